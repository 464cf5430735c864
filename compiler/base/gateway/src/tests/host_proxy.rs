//! Behind the host's own proxy, which here is a second gateway or a site.

use super::*;

fn behind(world: &mut World, port: u16) {
    let address = format!("http://me:{TOKEN}@127.0.0.1:{port}");
    world.host.variables.extend([("HTTPS_PROXY", address.clone()), ("http_proxy", address)]);
}

#[test]
fn traffic_goes_through_the_proxy_but_for_its_exceptions() {
    let mut world = World::new();
    let outer = world.guest(r#"allow "far.example" @https tls=opaque; allow "far.example" @http"#);
    behind(&mut world, outer.port);
    world.host.variables.push(("NO_PROXY", "localhost, .api.example".into()));
    for limit in ["", "methods=GET"] {
        let guest = world
            .guest(&format!(r#"allow "far.example" port="*" {limit}; allow "api.example" @https"#));
        guest.passes("https://far.example:HTTPS/");
        guest.passes("http://far.example:HTTP/a");
        guest.passes("https://api.example:HTTPS/");
        assert_has(&guest.curl("https://far.example:1/"), "the host's proxy answered 403");
    }
    let passed = outer.events().into_iter().filter(|event| event.allowed).map(|event| event.detail);
    assert_eq!(Vec::from_iter(passed), ["tunnel", "GET /a", "tunnel", "GET /a"]);
}

#[test]
fn the_proxy_gets_its_login_and_no_refused_address() {
    let (mut world, proxy) = (World::new(), Site::http());
    behind(&mut world, proxy.port);
    let guest = world.guest(r#"allow "*" port="*""#);
    guest.is_refused("https://near.example:HTTPS/", "not a public address");
    let denying = world.guest(r#"allow "*"; deny "203.0.113.0/24""#);
    denying.is_refused("https://far.example/", "could not be enforced");
    assert_eq!(proxy.connections(), 0);

    guest.passes("http://far.example/a");
    guest.tunnel("far.example:22");
    assert_eq!(paths(&proxy), ["GET http://far.example/a", "CONNECT far.example:22"]);
    for seen in proxy.requests() {
        let login = seen.header("proxy-authorization").unwrap();
        assert_eq!(login, "Basic bWU6ZmFrZS10b2tlbi1mb3ItdGVzdHM=");
    }
}

#[test]
fn a_proxy_that_cannot_be_used_is_an_error() {
    let mut world = World::new();
    world.host.variables.push(("HTTPS_PROXY", format!("socks5://me:{TOKEN}@proxy.example")));
    let error = Gateway::on(world.machine(), world.spec(r#"allow "a.example""#, "")).err().unwrap();
    assert!(error.message.contains("HTTPS_PROXY") && !format!("{error:?}").contains(TOKEN));
}
