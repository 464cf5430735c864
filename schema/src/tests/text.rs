//! Encodings, syntax errors and hostile text.

use super::*;

#[test]
fn encodings_and_line_ends_change_nothing() {
    let text = wrap("description \"café\"\nsetup \"\"\"\n  a\n  b\n  \"\"\"");
    let model = |bytes: Vec<u8>| serde_json::to_string(&environment(bytes)).unwrap();
    let (windows, marked) = (text.replace('\n', "\r\n"), format!("\u{FEFF}{text}"));
    for variant in [
        marked.clone().into_bytes(),
        windows.into_bytes(),
        text.replace('\n', "\r").into_bytes(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
    ] {
        assert_eq!(model(variant), model(text.clone().into_bytes()));
    }
    let unmarked = Vec::from_iter("envc 1\n".encode_utf16().flat_map(u16::to_le_bytes));
    assert!(!mistakes(&checkout(unmarked)).is_empty());
    let latin1 = checkout(*b"envc 1\n// caf\xE9\n");
    assert_eq!(mistakes(&latin1), [" <- the text is neither UTF-8 nor UTF-16 here"]);
}

#[test]
fn comments_grant_nothing_and_hide_nothing() {
    let agent = environment(wrap(
        "// keep \"/a\"\n/* keep \"/b\" /* nested */\n*/ /- keep \"/c\"\n/-\nnetwork { allow x }\n\
         keep /-\"/d\" \"/e//f\" /* inline */ \\ // continued\n #\"/g/*\"# /-{ h }",
    ));
    assert_eq!(agent.keep.iter().map(|path| path.as_str()).collect::<Vec<_>>(), ["/e/f", "/g/*"]);
    assert!(agent.network.allow.is_empty());
}

#[test]
fn syntax_errors_name_their_cause() {
    for (body, expected) in [
        ("image {", "{ <- this block is never closed"),
        ("}", "} <- this `}` has no matching `{`"),
        ("image\n{ }", "{ <- this block belongs to no node"),
        ("image { } user x", "user <- nothing may follow"),
        ("description \"open", "\" <- this string is never closed"),
        ("description = \"x\"", "= <- this `=` follows no property name"),
        ("description \"a\"b", "b <- no space before"),
        ("description \"C:\\q\"", "unknown escape"),
        ("description (x)y", "no type annotations"),
        ("description \"\"\"x\"\"\"", "multi-line string is malformed"),
        ("env A=", "= <- this property has no value"),
        ("env A=x A=y", "A <- `A` is given twice"),
        ("/* open", "comment is never closed"),
        ("// note\u{2028}user root", "invisible character U+2028"),
        ("// note\ruser root", "invisible character U+000D"),
        ("description \"\u{202E}\"", "invisible character U+202E"),
    ] {
        assert_refused(&wrap(body), expected);
    }
    assert_refused("envc 2\nfuture { }", "2 <- this envc reads only version 1");
    assert_refused("envc 1", "defines no environment");
}

#[test]
fn all_fixes_together_mend_the_file() {
    let mut text = String::from(
        "environment agent {\n# note\nimgae { }\nimage { debian trixi; conda python=3.10; max-age 14d }\n\
         mount ~/data at=r\"/data\" writable=true\nenv N=1 U=\"a\\/b\" W=https://a.example/b\n\
         workspace mdoe=clone { hide libs/* }\nuser dev uid=\"7\"\n}",
    );
    let problems = load(&checkout(text.clone())).0.unwrap_err();
    assert_eq!(problems.len(), 15, "{problems:#?}");
    for fix in problems.into_iter().rev().map(|problem| problem.fix.unwrap()) {
        text.replace_range(fix.span.range(), &fix.replacement);
    }
    let agent = environment(text);
    assert_eq!(agent.image.conda[0].value, "python=3.10");
    assert_eq!(agent.env[2].value.value, "https://a.example/b");
    assert_eq!(agent.workspace.hide[0].value, "libs/*");
    assert!(agent.mounts[0].writable);
}

#[test]
fn hostile_text_is_refused_or_read_at_once() {
    assert_refused(&"a {".repeat(3000), "nest more than 16 deep");
    assert_refused(&"a /-{".repeat(3000), "nest more than 16 deep");
    assert_refused(&"/-".repeat(3000), "comments out nothing");
    assert_refused(&" ".repeat(2 << 20), "larger than 1 MiB");
    assert_refused(&"a\n".repeat(200_000), "more than 100,000");
    assert_refused(&wrap(&("a {".repeat(15) + &"}".repeat(15))), "unknown node `a`");
    assert_eq!(mistakes(&checkout(wrap(&"x\n".repeat(5000)))).len(), 101);
    for harmless in [
        "/-a ".to_owned() + &"/-{ a ".repeat(15) + &"}".repeat(15),
        format!("/* {} */", "* ".repeat(50_000)),
        "/*".repeat(50_000) + &"*/".repeat(50_000),
    ] {
        assert_eq!(environment(wrap(&harmless)).name.value, "agent");
    }
}

#[test]
fn mutated_files_never_panic_or_reach_the_parser_malformed() {
    let pieces: Vec<_> =
        "{ } \" \\ /- /* */ // = # #\" r\" \"\"\" \n ; é ( 1 . - \u{A0}".split(' ').collect();
    let mut random = Random(0x2545_F491_4F6C_DD1D);
    for _ in 0..600 {
        let mut text = FULL.to_owned();
        for _ in 0..=random.below(3) {
            let start = text.floor_char_boundary(random.below(text.len()));
            let end = text.floor_char_boundary(start + random.below(4));
            text.replace_range(start..end, pieces[random.below(pieces.len())]);
        }
        let (result, sources) = load(&checkout(text.clone()));
        for problem in result.err().unwrap_or_default() {
            let span = problem.span.unwrap();
            assert!(sources.get(span.file).text.get(span.range()).is_some(), "{text}");
            assert!(!problem.message.starts_with("not valid KDL"), "{problem:?}\n{text}");
            assert!(problem.help.is_some() || problem.fix.is_some(), "{problem:?}");
        }
    }
}
