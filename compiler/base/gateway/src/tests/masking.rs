//! The search for secrets, with no connection.

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE, Engine};

use crate::range::{ByteRange, Part};
use crate::websocket::Frames;
use crate::withheld::Withheld;

const KEY: &str = "fake/key+0é\"1&2=?~>";

fn withheld(secrets: &[&str]) -> Withheld {
    let withheld = Withheld::default();
    secrets.iter().for_each(|secret| withheld.add(secret, &format!("Bearer {secret}")));
    withheld
}

/// The result must not depend on where the text is cut.
#[track_caller]
fn masked(withheld: &Withheld, text: &str) -> String {
    let in_pieces = |size| {
        let (mut stream, mut all) = (withheld.stream(false), Vec::new());
        for piece in text.as_bytes().chunks(size) {
            stream.push(piece);
            all.extend(stream.take_safe());
        }
        String::from_utf8([all, stream.take_all()].concat()).unwrap()
    };
    let whole = in_pieces(text.len());
    (1..text.len()).for_each(|size| assert_eq!(in_pieces(size), whole, "in pieces of {size}"));
    whole
}

#[test]
fn a_secret_is_masked_in_each_spelling_wherever_it_is_cut() {
    let withheld = withheld(&[KEY]);
    for spelled in [
        KEY,
        "FAKE/KEY+0é\"1&2=?~>",
        "fake%2Fkey%2B0%C3%A9%221%262%3D%3F~%3E",
        "%66ake/key%2b0%c3%a9%221&2=?%7e>",
        "fake%252Fkey%252B0%25C3%25A9%25221%25262%253D%253F~%253E",
        r#"fake\/key\u002B0\u00e9\"1\u00262=?~\u003e"#,
        r#"fake\\\/key+0\\u00e9\\\"1&2=?~>"#,
        "fake&#x2F;key&#43;0é&quot;1&amp;2&#061;?~&gt;",
        "fake/key 0Ã©\"1&2=?~>",
        &KEY.bytes().map(|byte| format!("{byte:02X}")).collect::<String>(),
    ] {
        let stars = "*".repeat(spelled.len());
        let shown = masked(&withheld, &format!("fak{spelled}{spelled}, f"));
        assert_eq!(shown, format!("fak{stars}{stars}, f"));
    }
    for engine in [BASE64_STANDARD, BASE64_URL_SAFE] {
        for before in ["a:", "ab:", "abc:"] {
            let shown = masked(&withheld, &engine.encode(format!("{before}{KEY}!")));
            assert!(shown.contains(&"*".repeat(KEY.len() * 4 / 3 - 1)), "{shown}");
        }
    }
    let near = "fake/key+0é\"1& ake/key+0é\"1&2=?~>";
    assert_eq!(masked(&withheld, near), near);
}

#[test]
fn overlapping_secrets_and_the_token_within_a_value_are_masked() {
    let withheld =
        withheld(&["abababab", "abababab-one", "one-two-three", "Token fake-0123456789ab"]);
    let shown = masked(&withheld, "ababababab-one-two-three. abababab-on fake-0123456789ab Token");
    assert_eq!(shown, "************************. ********-on ***************** Token");
}

#[test]
fn a_secret_is_found_after_any_length_of_padding() {
    let withheld = withheld(&["x-fake-xx-key"]);
    for length in 250..520 {
        assert!(withheld.is_in(format!("{}-fake-xx-key", "x".repeat(length)).as_bytes()));
    }
}

#[test]
fn a_short_value_is_left_where_it_may_be_a_word() {
    let withheld = withheld(&["test"]);
    assert_eq!(masked(&withheld, "a test of Bearer test"), "a test of ***********");
    let mut in_an_error = withheld.stream(true);
    in_an_error.push(b"bad key test");
    assert_eq!(in_an_error.take_all(), b"bad key ****");
}

#[test]
fn what_waits_tells_nothing_of_the_secret_until_the_server_pauses() {
    for (guess, after_pause) in [("fake/k", "> "), ("fake/x", "> fake/x")] {
        let mut stream = withheld(&[KEY]).stream(false);
        stream.push(format!("line\n> {guess}").as_bytes());
        assert_eq!(stream.take_lines(), b"line\n");
        assert_eq!(stream.take_safe(), after_pause.as_bytes());
        stream.push(&[b'f'; 100_000]);
        assert!(stream.take_lines().len() > 90_000);
    }
}

#[test]
fn frames_keep_their_bounds_and_a_message_is_masked_across_them() {
    let withheld = withheld(&["fake-token"]);
    let frames = |start: &str, end: &str| {
        let whole = format!("{start}{end}");
        let long = [&[0x82, 126, 1, 0], format!("{whole:256}").as_bytes()].concat();
        let longer = [&[0x82, 127, 0, 0, 0, 0, 0, 0, 0, 10], whole.as_bytes()].concat();
        let (start, whole, end) = (start.as_bytes(), whole.as_bytes(), end.as_bytes());
        let fragments = [b"\x01\x05", start, b"\x89\x0a", whole, b"\x00\x00\x80\x05", end].concat();
        [&fragments[..], &long, &longer, b"\x81\x04fake\x88\x00"].concat()
    };
    let sent = frames("fake-", "token");
    for size in 1..=sent.len() {
        let mut reader = Frames::new(&withheld);
        let shown = sent.chunks(size).flat_map(|piece| reader.push(piece).unwrap());
        assert_eq!(Vec::from_iter(shown), frames("*****", "*****"), "in pieces of {size}");
    }
    let endless = [&b"\x01\x01f"[..], &[0; 20_000]].concat();
    for unreadable in [b"\xc1\x01a", &b"\x89\x7e\x01\x00"[..], &endless] {
        assert!(Frames::new(&withheld).push(unreadable).is_err());
    }
}

#[test]
fn a_range_is_given_only_where_its_margins_were_seen() {
    let part = |asked, sent| ByteRange::parse(asked).unwrap().part_of(sent, 10);
    let within = |range, described: &str| Some(Part::Within(range, described.into()));
    assert_eq!(part("bytes=20-29", "bytes 10-39/99"), within(10..20, "bytes 20-29/99"));
    assert_eq!(part("bytes=20-", "bytes 10-34/*"), within(10..15, "bytes 20-24/*"));
    assert_eq!(part("bytes=-5", "bytes 84-98/99"), within(10..15, "bytes 94-98/99"));
    assert_eq!(part("bytes=99-", "bytes 89-98/99"), Some(Part::Outside("bytes */99".into())));
    for sent in ["bytes 11-39/99", "bytes 10-29/99", "bytes 10-/99", "bytes */99"] {
        assert_eq!(part("bytes=20-29", sent), None, "{sent}");
    }
}

#[test]
fn a_secret_file_counts_by_its_long_lines_and_its_keys() {
    let file = "-----BEGIN FAKE KEY-----\nregion = somewhere-far\nkey = fake-0123456789abcdef\nx\n";
    let lines = Vec::from_iter(crate::secret_lines(file.as_bytes()));
    let wanted = [file.trim(), "key = fake-0123456789abcdef", "region = somewhere-far"];
    assert_eq!(lines, wanted.map(str::as_bytes));
    assert_eq!(Vec::from_iter(crate::secret_tokens(file)), ["fake-0123456789abcdef"]);
}
