//! Logins, refusals and pauses, against servers on loopback.

use std::time::{Duration, Instant};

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

/// Reads one file for each of `delays` at once, from a server that may be busy for four `stall`s.
fn read_together(site: &Site, stall: Duration, delays: &[u64]) -> Result<Vec<Option<Vec<u8>>>> {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(&folder.path().join("store")).unwrap();
    let settings = FetchSettings { stall_timeout: stall, ..FetchSettings::default() };
    let fetcher = Fetcher::new(&store, &settings);
    let address = Address::parse(&site.url()).unwrap().without_proxy();
    each(delays, |delay| {
        let started = Instant::now();
        while *delay > 0 && site.requests().is_empty() && started.elapsed() < stall {
            std::thread::sleep(Duration::from_millis(5));
        }
        std::thread::sleep(Duration::from_millis(*delay));
        fetcher.read(&address, 100)
    })
}

#[test]
fn downloads_from_a_busy_server_wait_together_for_as_long_as_it_asks() {
    let by_date =
        "Date: Sun, 06 Nov 1994 08:49:07 GMT\r\nRetry-After: Sun, 06 Nov 1994 08:49:09 GMT";
    let (site, first) = (Site::http(), std::sync::OnceLock::new());
    site.answer("/", move |_| match first.get_or_init(Instant::now).elapsed().as_secs() {
        0 | 1 => answer(429, by_date, ""),
        _ => answer(200, "", "file"),
    });
    let files = read_together(&site, Duration::from_secs(30), &[0, 1000, 1000]).unwrap();
    assert_eq!(files, vec![Some(b"file".to_vec()); 3]);
    assert_eq!(site.requests().len(), 4, "only the first request may be refused");
}

#[test]
fn a_busy_server_that_names_no_time_gets_more_tries_than_a_broken_one() {
    let (site, count) = (Site::http(), std::sync::atomic::AtomicUsize::new(0));
    site.answer("/", move |_| {
        let at = count.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        answer([429, 503, 429, 503].get(at).copied().unwrap_or(200), "", "")
    });
    read_together(&site, Duration::from_secs(30), &[0]).unwrap();
}

#[test]
fn the_wait_for_a_busy_server_has_a_limit() {
    let (site, slow) = (Site::http(), Site::http());
    site.answer("/", |_| answer(429, "Retry-After: 3600", ""));
    let message = read_together(&site, Duration::from_secs(30), &[0]).unwrap_err().message;
    assert!(message.contains("a wait of 3600 s; envc waits up to 120 s"), "{message}");
    assert_eq!(site.requests().len(), 1);

    slow.answer("/", |_| answer(503, "", ""));
    let message = read_together(&slow, Duration::from_millis(500), &[0]).unwrap_err().message;
    assert!(message.contains("503") && message.contains("still busy after 2 s"), "{message}");
}
