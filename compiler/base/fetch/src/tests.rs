//! Logins and refusals, against servers on loopback.

use envc_fixtures::{Site, answer};

use super::*;

fn read(address: &Address) -> Result<Option<(Vec<u8>, Url)>> {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(&folder.path().join("store")).unwrap();
    Fetcher::new(&store, &FetchSettings::default()).read_page(address, ANYTHING, 100)
}

fn with_token(site: &Site) -> Address {
    let mut url = Url::parse(&site.url()).unwrap();
    set_authorization(&mut url, "Bearer hunter2/%41=");
    Address::parse(url.as_str()).unwrap().without_proxy()
}

#[test]
fn a_token_goes_to_its_own_server_and_not_to_where_that_redirects() {
    let (own, other) = (Site::http(), Site::http());
    let moved = format!("{}/moved", other.url());
    let location = format!("Location: {moved}");
    own.answer("/", move |_| answer(302, &location, ""));
    other.answer("/", |_| answer(200, "", "page"));
    let (_, url) = read(&with_token(&own).join("a")).unwrap().unwrap();
    assert_eq!(url.as_str(), moved);
    let (first, second) = (own.requests(), other.requests());
    let sent = first[0].headers.iter().filter(|(name, _)| name == "authorization");
    assert_eq!(Vec::from_iter(sent.map(|(_, value)| value.as_str())), ["Bearer hunter2/%41="]);
    assert!(second[0].header("authorization").is_none());
}

#[test]
fn a_refusal_is_named_unless_it_is_a_403_for_an_optional_file() {
    for status in [401, 403] {
        let site = Site::http();
        site.answer("/", move |_| answer(status, "", ""));
        let error = format!("{:?}", read(&with_token(&site)).unwrap_err());
        assert!(error.contains(&format!("answered {status}")) && !error.contains("hunter2"));
        assert_eq!(matches!(read(&with_token(&site).optional()), Ok(None)), status == 403);
    }
}

#[test]
fn a_projects_address_leads_to_no_private_server_but_a_named_source() {
    let (named, other) = (Site::http(), Site::http());
    let location = format!("Location: {}/a", other.url());
    named.answer("/", move |seen| match seen.path.as_str() {
        "/moved" => answer(302, &location, ""),
        _ => answer(200, "", "file"),
    });
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(&folder.path().join("store")).unwrap();
    let source = NamedSource { setting: String::new(), addresses: named.url() };
    let sources = Ok([("npm".into(), source)].into());
    let fetcher = Fetcher::new(&store, &FetchSettings { sources, ..FetchSettings::default() });
    let read = |site: &Site, path: &str| {
        let address = Address::parse(&site.url()).unwrap().without_proxy();
        fetcher.read(&address.join(path).named_by_project(), 100)
    };
    assert_eq!(read(&named, "a").unwrap().unwrap(), b"file");
    for refused in [read(&named, "moved"), read(&other, "a")] {
        assert!(refused.unwrap_err().message.contains("which is private"));
    }
    assert_eq!(other.connections(), 0);
}
