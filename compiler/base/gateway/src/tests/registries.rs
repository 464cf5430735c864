//! Download-only access to the machine's package sources.

use envc_schema::model::Registry;

use super::*;

#[test]
fn a_source_is_for_downloads_below_its_path() {
    let world = World::new();
    let mut spec = world.spec("allow registry=npm", "");
    let urls = [
        format!("https://me:{TOKEN}@near.example:{}/npm/", world.https.port),
        format!("http://near.example:{}/files", world.http.port),
    ];
    spec.registries = vec![(Registry::Npm, urls.iter().map(|url| url.parse().unwrap()).collect())];
    let guest = world.start(spec);
    let own = "-H Authorization:mine -H Cookie:mine -H X-Vendor-Token:mine -H Range:bytes=0-";
    guest.passes(&format!("{own} https://near.example:HTTPS/npm/@a%2fb"));
    guest.passes(&format!("{own} http://near.example:HTTP/files/b.tgz"));
    assert_eq!(guest.last_event().grant.unwrap(), "allow registry=npm");
    assert_has(&guest.curl("-I https://near.example:HTTPS/npm"), "ength: 3");

    for request in ["-X PUT URL/npm/a", "-d x URL/npm/a", "URL/npmx", "URL/npm/../admin"] {
        guest.is_refused(&request.replace("URL", "https://near.example:HTTPS"), "no rule allows");
    }
    guest.is_refused("http://near.example:HTTPS/npm/a", "no rule allows");
    guest.is_refused("https://files.example/a.tgz", "list both addresses in ENVC_SOURCE_NPM");

    assert_eq!(paths(&world.https), ["GET /npm/@a%2Fb", "HEAD /npm"]);
    let (index, files) = (&world.https.requests()[0], &world.http.requests()[0]);
    assert_eq!(index.header("authorization").unwrap(), "Basic bWU6ZmFrZS10b2tlbi1mb3ItdGVzdHM=");
    assert_eq!(files.header("authorization"), None);
    assert_eq!(files.header("range").unwrap(), "bytes=0-");
    assert!(!format!("{index:?} {files:?}").contains("mine"));
    assert_eq!(guest.gateway.masker().mask(TOKEN), "[secret]");
}

#[test]
fn a_sources_token_is_sent_as_it_is_and_kept_secret() {
    let world = World::new();
    let mut spec = world.spec("allow registry=npm", "");
    let mut url = format!("https://near.example:{}/npm/", world.https.port).parse().unwrap();
    envc_fetch::set_authorization(&mut url, &format!("Bearer {TOKEN}"));
    spec.registries = vec![(Registry::Npm, vec![url])];
    let guest = world.start(spec);
    guest.passes("https://near.example:HTTPS/npm/a");
    let sent = world.https.requests()[0].header("authorization");
    assert_eq!(sent, Some(format!("Bearer {TOKEN}")));
    assert_eq!(guest.gateway.masker().mask(TOKEN), "[secret]");
}

#[test]
fn a_registry_with_no_source_is_refused() {
    let world = World::new();
    assert!(Gateway::on(world.machine(), world.spec("allow registry=npm", "")).is_err());
}
