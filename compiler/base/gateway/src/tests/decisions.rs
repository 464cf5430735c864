//! Verdicts alone: nothing here connects to anything.

use envc_schema::model::Allow;

use super::*;
use crate::destination::Destination;
use crate::event::Refusal;
use crate::path;
use crate::upstream::Traffic;

/// The grant for a tunnel, where every name resolves to `addresses`.
fn verdict(network: &str, authority: &str, addresses: &str) -> Result<String, Refusal> {
    let addresses: Vec<_> = addresses.split(' ').map(|text| text.parse().unwrap()).collect();
    let resolver = Box::new(move |_: &str| Ok(addresses.clone()));
    let nearby = || Ok(["192.0.2.1/32", "2001:db8:1::5/64"].map(|it| it.parse().unwrap()).into());
    let host = envc_host::HostEnvironment { variables: [].into() };
    let gateway =
        Gateway::on(Machine { host, resolver, nearby, ..Machine::current() }, spec(network, ""));
    let parts = gateway.unwrap().shared.clone();
    let destination = Destination::parse(authority, None)?;
    let policy = parts.policy();
    let rules = policy.rules_for(&destination)?;
    let route = parts.upstream.route(&policy, &rules, &destination, Traffic::Tunnel);
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    Ok(runtime.block_on(route)?.0.grant.clone())
}

const PUBLIC: &str = "203.0.113.7";

#[test]
fn deny_wins_however_a_name_is_spelled() {
    let network = r#"allow "*.corp.example"; deny "vault.corp.example""#;
    let grant = verdict(network, "Wiki.corp.example.:443", PUBLIC).unwrap();
    assert_eq!(grant, r#"allow "*.corp.example""#);
    for name in ["vault.corp.example", "Vault.CORP.example."] {
        let refusal = verdict(network, &format!("{name}:443"), PUBLIC).unwrap_err();
        assert_eq!(refusal, Refusal::new("a `deny` covers vault.corp.example:443"));
    }
    let invalid = "vault.corp.example..:443 vault\0.corp.example:443 va\u{ad}ult.corp.example:443 \
        a@b.corp.example:443 *.corp.example:443 a.corp.example a.corp.example:+443 \
        a.corp.example:65979 2130706433:443 127.1:443 0x7f.1:443 ::1:443 10.0.0.0/8:443";
    for authority in invalid.split(' ') {
        let refusal = verdict(r#"allow "*" port="*""#, authority, PUBLIC).unwrap_err();
        assert_has(&refusal.reason, "not a valid host");
    }
    for authority in ["corp.example:443", "xcorp.example:443", "wiki.corp.example:22"] {
        assert_has(&verdict(network, authority, PUBLIC).unwrap_err().reason, "no rule allows");
    }
}

#[test]
fn deny_covers_resolved_and_written_addresses() {
    let network = r#"allow "*"; allow "pinned.example" address="10.0.0.1"
        deny "203.0.113.0/24" "10.0.0.0/8"; deny "198.51.100.1" port=22"#;
    for found in [PUBLIC, "198.51.100.1 203.0.113.7", "::ffff:203.0.113.7", "64:ff9b::cb00:7107"] {
        assert_has(&verdict(network, "a.example:443", found).unwrap_err().reason, "`deny`");
    }
    for authority in ["pinned.example:443", "[::ffff:203.0.113.7]:443"] {
        assert_has(&verdict(network, authority, "198.51.100.1").unwrap_err().reason, "`deny`");
    }
    assert!(verdict(network, "a.example:443", "198.51.100.1").is_ok());
}

#[test]
fn only_public_addresses_pass_unless_they_are_named() {
    let private = "10.1.2.3 172.16.0.1 192.168.1.1 127.0.0.1 127.9.9.9 100.64.0.1 ::1 fd12::1 \
        fec0::1 ::ffff:10.1.2.3 64:ff9b::7f00:1 64:ff9b:1::1 2002:a01:203:: ::10.1.2.3";
    let special = "0.0.0.0 169.254.169.254 224.0.0.1 255.255.255.255 100.100.100.200 :: fe80::1 \
        ff02::1 fd00:ec2::254 ::ffff:169.254.169.254 64:ff9b::a9fe:a9fe";
    for (list, is_suggested) in [(private, true), (special, false)] {
        for address in list.split(' ') {
            let literal = Destination::at(address.parse().unwrap(), 443).to_string();
            let mixed = format!("{PUBLIC} {address}");
            for (authority, found) in [("a.example:443", &*mixed), (&literal, PUBLIC)] {
                let refusal = verdict(r#"allow "*""#, authority, found).unwrap_err();
                assert_has(&refusal.reason, "not a public address");
                assert_eq!(refusal.suggestion.is_some(), is_suggested, "{address}");
                if let Some(line) = refusal.suggestion {
                    assert_eq!(verdict(&line, authority, address), Ok(line));
                }
            }
            let refusal = verdict("", &literal, PUBLIC).unwrap_err();
            assert_eq!(refusal.suggestion.is_some(), is_suggested);
        }
    }
    for address in [PUBLIC, "172.32.0.1", "100.128.0.1", "2001:db8::1", "64:ff9b::cb00:7107"] {
        assert!(verdict(r#"allow "*""#, "a.example:443", address).is_ok(), "{address}");
    }
}

#[test]
fn the_machines_own_public_addresses_must_be_named_too() {
    for address in ["192.0.2.1", "64:ff9b::c000:201", "2001:db8:1::5", "2001:db8:1::9"] {
        let refusal = verdict(r#"allow "*""#, "a.example:443", address).unwrap_err();
        assert_has(&refusal.reason, "on this machine or its network");
        let line = refusal.suggestion.unwrap();
        assert_eq!(verdict(&line, "a.example:443", address), Ok(line));
    }
    assert!(verdict(r#"allow "*""#, "a.example:443", "192.0.2.2 2001:db8:2::5").is_ok());
    assert!((Machine::current().nearby)().unwrap().contains(&"127.0.0.1/32".parse().unwrap()));
}

#[test]
fn a_range_admits_only_its_own_addresses() {
    let network = r#"allow "a.example" address="10.1.0.0/16"; allow "10.2.0.0/16""#;
    assert!(verdict(network, "a.example:443", "10.1.2.3").is_ok());
    assert!(verdict(network, "10.2.0.1:443", PUBLIC).is_ok());
    assert!(verdict(network, "a.example:443", "10.2.0.1").is_err());
    assert!(verdict(network, "b.example:443", "10.2.0.1").is_err());
    assert!(verdict(network, "10.1.2.3:443", PUBLIC).is_err());
}

#[test]
fn paths_have_one_spelling_or_none() {
    for (written, normal) in [
        ("/a/./b/../c", "/a/c"),
        ("/a/%2e%2E/b", "/b"),
        ("/../../a", "/a"),
        ("//a///b/", "/a/b/"),
        (r"/a\..\b", "/b"),
        ("/a/..", "/"),
        ("/%61%7e/%c3%a9/é", "/a~/%C3%A9/%C3%A9"),
        ("/@scope%2fname", "/@scope%2Fname"),
        ("/100%/x", "/100%25/x"),
    ] {
        assert_eq!(path::normalise(written).as_deref(), Some(normal));
    }
    let unclear = "/a/..;/b /a;x/b /a%3bx /a/..%2fb /a/%2e%2e%5cb /a/%252e%252e/b /a/%%32%65%%32%65/b \
        /a%00 /a%0d%0a /a/%c0%ae%c0%ae/b /a/..%20/b /a%3f/b /a/%u002e /%2525252525 * a";
    for written in unclear.split(' ') {
        assert_eq!(path::normalise(written), None, "{written}");
    }
}

#[test]
fn a_described_rule_reads_back_as_itself() {
    for line in [
        "allow registry=npm",
        r#"allow "a.example""#,
        r#"allow "*.a.example" port="*" methods="GET HEAD" path="/a\"b/*" address="10.0.0.0/8""#,
        r#"allow "2001:db8::1" port=8443 git=push"#,
    ] {
        let allow: &Allow = &spec(line, "").network.allow[0];
        assert_eq!(allow.to_string(), line);
    }
}
