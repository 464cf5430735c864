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
