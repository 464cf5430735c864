//! The gateway's reading of hosts, paths and first bytes, beside the `url` crate's.
//!
//! An input's lines are a host with its port, a path and a pattern. The pattern is also a secret
//! to mask in the path.

use envc_gateway::fuzzing::{destination, first_bytes, masked, normalise, verdict};
use envc_schema::matches_glob;
use envc_schema::model::Network;
use url::Url;

use crate::{Target, checked, texts};

const RULES: &str = r#"allow "*.shop.example" "192.0.2.0/24"; deny "vault.shop.example" "192.0.2.7"
    allow "docs.example" path="/open/*""#;

pub const GATEWAY: Target = Target {
    run,
    seeds: || {
        texts(&[
            "docs.example:443\n/open/a/../%2e%2e/b%2Fc\n/open/*/b*",
            "Vault.Shop.Example.:443\n/\n*",
            "[::ffff:192.0.2.7]:443\n//a\\b/%252e;x\n/a/*",
            "a.example\n/key%2Fa/key/a\nkey/a",
            "005e0000000000000000000000000000000000000000 1111111111111111111111111111111111111111 \
             refs/a\0 0000PACK",
            "192.0.2.8:8443\n/a.git/info/refs\n/*.git/*",
            "\x16\x03\x01\0\x3d\x01\0\0\x39\x03\x03xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx\0\0\x02ab\x01\0\
             \0\x0e\0\0\0\x0a\0\x08\0\0\x05a.b.c",
        ])
    },
};

fn run(bytes: &[u8]) {
    first_bytes(bytes);
    let text = String::from_utf8_lossy(bytes);
    let mut lines = text.split('\n');
    let [authority, path, pattern] = [(); 3].map(|()| lines.next().unwrap_or_default());
    if pattern.len() < 40 {
        assert_eq!(
            matches_glob(pattern, path),
            matches_slowly(pattern.as_bytes(), path.as_bytes())
        );
        let (secret, shown) = (pattern.trim(), masked(pattern, path.as_bytes(), usize::MAX));
        assert_eq!((shown.len(), &shown), (path.len(), &masked(pattern, path.as_bytes(), 3)));
        for (at, _) in path.match_indices(secret) {
            assert!(shown[at..at + secret.len()].iter().all(|byte| *byte == b'*'));
        }
    }
    let normal = normalise(path);
    if let Some(normal) = &normal {
        assert_eq!(normalise(normal).as_ref(), Some(normal));
        assert_eq!(Url::parse(&format!("https://a.example{normal}")).unwrap().path(), normal);
    }

    let Some(canonical) = destination(authority) else { return };
    assert_eq!(destination(&canonical).as_ref(), Some(&canonical));
    let host = |authority: &str| Url::parse(&format!("https://{authority}/")).ok();
    if let Some(url) = host(authority) {
        let theirs = format!("{}:{}", url.host().unwrap(), url.port_or_known_default().unwrap());
        assert_eq!(destination(&theirs).as_ref(), Some(&canonical));
    }
    match verdict(network(""), authority, path) {
        Ok(()) if canonical == "docs.example:443" => assert!(normal.unwrap().starts_with("/open/")),
        Ok(()) => {
            assert!(canonical.ends_with(".shop.example:443") || canonical.starts_with("192.0.2."));
            assert!(!["vault.shop.example:443", "192.0.2.7:443"].contains(&&*canonical));
        }
        // The line that `envc suggest` offers must be one grant, and must do what it is for.
        Err(Some(line)) => {
            let wider = network(&line);
            assert_eq!(wider.allow.len(), network("").allow.len() + 1, "{line}");
            assert_eq!(verdict(wider, authority, path), Ok(()), "{line}");
        }
        Err(None) => {}
    }
}

fn network(line: &str) -> Network {
    let load = || {
        let body = format!("image {{ debian trixie }}\nnetwork {{\n{RULES}\n{line}\n}}");
        let definition = checked::load(format!("envc 1\nenvironment a {{\n{body}\n}}"));
        definition.expect(line).environments.remove(0).network
    };
    static PLAIN: std::sync::OnceLock<Network> = std::sync::OnceLock::new();
    if line.is_empty() { PLAIN.get_or_init(load).clone() } else { load() }
}

/// For each length, whether the pattern so far matches that much of the path.
fn matches_slowly(pattern: &[u8], path: &[u8]) -> bool {
    let mut reached = Vec::from_iter((0..=path.len()).map(|length| length == 0));
    for wanted in pattern {
        let first = reached.iter().position(|is| *is).unwrap_or(usize::MAX);
        let next = |length: usize| match wanted {
            b'*' => length >= first,
            _ => length > 0 && reached[length - 1] && path[length - 1] == *wanted,
        };
        reached = (0..=path.len()).map(next).collect();
    }
    reached[path.len()]
}
