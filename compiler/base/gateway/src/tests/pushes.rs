//! Requests to `git-receive-pack` that git itself would not make.

use envc_fixtures::gzip;

use super::*;
use crate::push::{ParseError, Push};

const URL: &str = "http://api.example:HTTP/r/git-receive-pack";

/// `IDS` in a line stands for the old and the new id.
fn packets(lines: &[&str]) -> String {
    let ids = format!("{} {}", "0".repeat(40), "a".repeat(40));
    let lines = lines.iter().map(|line| line.replace("IDS", &ids));
    lines.map(|line| format!("{:04x}{line}", line.len() + 4)).collect::<String>() + "0000"
}

fn certificate(middle: &[&str]) -> String {
    let start = ["push-cert\0", "certificate version 0.1\n"];
    packets(&[&start, middle, &["push-cert-end\n"]].concat())
}

fn refs(body: &str) -> Result<Vec<String>, ParseError> {
    Ok(Push::parse(body.as_bytes(), true)?.updates.into_iter().map(|it| it.name).collect())
}

#[test]
fn only_the_grammar_of_a_push_is_read() {
    let (own, signed) = ("IDS refs/heads/a\n", "-----BEGIN PGP SIGNATURE-----\n");
    let two = packets(&["IDS refs/heads/a\0 report-status\n", "IDS refs/heads/b"]) + "PACK";
    assert_eq!(refs(&two).unwrap(), ["refs/heads/a", "refs/heads/b"]);
    assert_eq!(refs(&certificate(&["\n", own, signed])).unwrap(), ["refs/heads/a"]);
    for length in 0..two.len() {
        assert_eq!(Push::parse(&two.as_bytes()[..length], false), Err(ParseError::Short));
    }
    let mut invalid = vec![
        packets(&[own, "IDS refs/heads/a\0b"]),
        packets(&[own, "shallow 1"]),
        packets(&["shallow 1", own]),
        packets(&[&format!("{} {} refs/heads/a", "0".repeat(40), "a".repeat(64))]),
        packets(&[&format!("{} {} refs/heads/a", "0".repeat(40), "g".repeat(40))]),
        packets(&[own]) + &packets(&[own]),
        packets(&[own]).replacen('0', "+", 1),
        format!("0000{}", packets(&[own])),
        "0000PACK".into(),
        "00010000".into(),
        "00040000".into(),
        certificate(&["\n", own, signed, own, signed]),
        certificate(&["\n", own, signed, "push-cert-end\n"]),
        certificate(&["pusher a\n\nIDS refs/heads/b\n", "\n", own, signed]),
        certificate(&["pusher a", "\n", own, signed]),
        certificate(&[own, "\n", own, signed]),
        certificate(&["\n", own]),
    ];
    let names = ["a/../b", "a..b", "/a", "a/", ".a", "a.", "a.lock", "a b", "a\nb", "a*", "a@{1}"];
    invalid.extend(names.map(|name| packets(&[&format!("IDS refs/heads/{name}")])));
    for body in invalid {
        assert_eq!(refs(&body), Err(ParseError::Invalid), "{body:?}");
    }
}

#[test]
fn no_byte_of_a_push_passes_before_all_of_its_refs_are_known() {
    let world = World::new();
    // The wider rule does not reach this address, so it must not lend the other its reach.
    let guest = world.guest(&format!(
        r#"allow "api.example" @http git=push branches=a; allow "api.example" port={}"#,
        world.http.port
    ));
    let push = |body: &[u8], headers: &str| {
        fs::write(guest.home.path().join("body"), body).unwrap();
        let kind = "Content-Type:application/x-git-receive-pack-request";
        guest.curl(&format!("-H {kind} {headers}--data-binary @body {URL}"))
    };
    let zipped = "-H Content-Encoding:gzip -H Transfer-Encoding:chunked ";
    let own = packets(&["IDS refs/heads/a"]) + "PACK and the rest";
    let other = packets(&["IDS refs/heads/a", "IDS refs/heads/main"]);
    assert_has(&push(other.as_bytes(), ""), "502 envc");
    assert_has(&push(&gzip(other.as_bytes()), zipped), "502 envc");
    for (body, headers) in [
        (gzip(own.as_bytes()), ""),
        (own.clone().into(), zipped),
        (own.clone().into(), "-H Content-Encoding:compress "),
        (own[..50].into(), ""),
        (packets(&["IDS refs/heads/a"; 20_000]).into(), ""),
    ] {
        push(&body, headers);
        assert!(!guest.last_event().allowed, "{headers}");
    }
    assert_eq!(world.http.connections(), 0);

    assert_has(&push(&gzip(own.as_bytes()), zipped), "\r\n\r\nok\n");
    let seen = &world.http.requests()[0];
    assert_eq!((&*seen.body, seen.header("content-encoding")), (own.as_bytes(), None));
}
