//! Verdicts on single requests: nothing here connects to anything.

use envc_schema::model::Registry;

use super::*;
use crate::Masker;
use crate::destination::Destination;
use crate::policy::NetworkPolicy;
use crate::push::Push;
use crate::rule::RequestSummary;

fn policy(network: &str, source: &str) -> envc_error::Result<NetworkPolicy> {
    let sources = [(Registry::Npm, Vec::from_iter(source.parse().ok()))];
    NetworkPolicy::new(spec(network, "").network, &sources, &Masker::default())
}

fn destination() -> Destination {
    Destination::parse("a.example:443", None).unwrap()
}

fn asked(method: &str, target: &str) -> RequestSummary {
    let (path, query) = target.split_once('?').map_or((target, None), |(a, b)| (a, Some(b.into())));
    RequestSummary {
        method: method.into(),
        path: Some(path.into()),
        query,
        content_types: vec!["application/x-git-receive-pack-request".into()],
        is_tls: true,
        ..RequestSummary::default()
    }
}

#[test]
fn fetch_admits_only_the_files_of_a_repository() {
    let policy = policy(r#"allow "a.example" git=fetch"#, "").unwrap();
    let admits = |asked: RequestSummary| policy.rules_admitting(&destination(), &asked).is_ok();
    let object = format!("/r/objects/ab/{}", "c".repeat(38));
    assert!(admits(asked("GET", &object)));
    assert!(!admits(RequestSummary { has_body: true, ..asked("GET", &object) }));
    for target in [
        "/r/settings?service=git-upload-pack".into(),
        format!("{object}c"),
        object.replace("cc", "xx"),
        object.replace("ab/c", "abc/"),
    ] {
        assert!(!admits(asked("GET", &target)), "{target}");
    }
}

#[test]
fn no_line_is_suggested_that_would_be_invalid_or_too_wide() {
    let policy = policy(r#"allow "a.example" git=push"#, "").unwrap();
    let refusal = policy.rules_admitting(&destination(), &asked("PURGE", "/a")).err().unwrap();
    assert_eq!(refusal.suggestion, None);
    let body = format!("0062{} {} refs/heads/a0000", "0".repeat(40), "1".repeat(40));
    let (push, rules) = (Push::parse(body.as_bytes(), true).unwrap(), [&policy.rules[0]]);
    for (repository, is_suggested) in [("/r", true), ("/*", false)] {
        let asked = asked("POST", &format!("{repository}/git-receive-pack"));
        let refusal = policy.rules_admitting_push(&destination(), &asked, &rules, &push);
        assert_eq!(refusal.err().unwrap().suggestion.is_some(), is_suggested);
    }
}

#[test]
fn only_a_deny_of_addresses_on_that_port_needs_a_names_addresses() {
    let policy = policy(r#"deny "b.example"; deny "192.0.2.0/24" port=22"#, "").unwrap();
    assert_eq!([22, 443].map(|port| policy.denies_addresses(port)), [true, false]);
}

#[test]
fn a_source_is_a_web_address_that_is_at_most_private() {
    assert!(policy("allow registry=npm", "ftp://a.example/").is_err());
    let policy = policy("allow registry=npm", "https://a.example/").unwrap();
    for (address, passes) in [("10.0.0.1", true), ("224.0.0.1", false)] {
        let addresses = [address.parse().unwrap()];
        let verdict = policy.check_addresses(&policy.rules[0], &destination(), &addresses, &[]);
        assert_eq!(verdict.is_ok(), passes);
    }
}

#[test]
fn a_source_comes_before_a_wider_rule_only_to_add_its_login() {
    for (source, logs_in) in [("https://me:fake@a.example/", true), ("https://a.example/", false)] {
        let policy = policy(r#"allow "a.example"; allow registry=npm"#, source).unwrap();
        let rules = policy.rules_admitting(&destination(), &asked("GET", "/a")).unwrap();
        assert_eq!(rules[0].package_source().is_some(), logs_in);
        assert_eq!(policy.logs_in_at(&destination().host), logs_in);
    }
}
