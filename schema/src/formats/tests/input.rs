//! Encodings, mistakes and limits.

use super::*;
use crate::model::ContainerFormat::{Compose, Devcontainer, Dockerfile};

const SAMPLES: Tree = &[
    (
        DEVCONTAINER,
        "// é\n{\n\"image\": \"a\",\n\"runArgs\": [\"-itv\", \"${env:A:é}:/b\"],\n\"mounts\": [{\"target\": \"/é\"}]}\n",
    ),
    (
        "compose.yaml",
        "x-a: &a {user: 'é'}\nservices:\n  app: # envc: waive egress-open -- é\n    <<: *a\n    command: |\n      é\n    volumes:\n      - \"${A:-./é}:/b\"\n",
    ),
    (
        "Dockerfile",
        "ARG A=é\nFROM ${A:-b}\nRUN <<E \\\n  é\nb\nE\nENV A=\"é\" B=$A\nCOPY --chown=é a /b\n",
    ),
];

#[test]
fn encodings_and_line_ends_change_nothing() {
    for (path, text) in SAMPLES {
        let windows = format!("\u{FEFF}{}", text.replace('\n', "\r\n"));
        let wide = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [windows.into_bytes(), wide] {
            let mut files = MemoryFiles::default();
            files.write(Path::new("/repo").join(path), bytes);
            assert_eq!(try_load(&files, path).0.unwrap(), load(&[(path, text)]).definition);
        }
    }
}

#[test]
fn no_cut_or_slip_panics_or_loses_its_place() {
    for (path, text) in SAMPLES {
        for (at, _) in text.char_indices() {
            let (before, after) = text.split_at(at);
            let slips = "é\"'\\$:{[#-\n\t*&!|".chars().map(|slip| format!("{before}{slip}{after}"));
            for damaged in slips.chain([before.into(), after.into()]) {
                let (result, sources) = try_load(&memory(&[(path, &damaged)]), path);
                for problem in result.err().unwrap_or_default() {
                    let span = problem.span.unwrap();
                    assert!(sources.get(span.file).text.get(span.range()).is_some(), "{damaged}");
                }
            }
        }
    }
}

#[test]
fn content_decides_for_an_unusual_name() {
    for ((_, text), format) in SAMPLES.iter().zip([Devcontainer, Compose, Dockerfile]) {
        let loaded = load(&[("sandbox.txt", text)]);
        assert_eq!(loaded.definition.environments[0].container.as_ref().unwrap().format, format);
    }
}

#[test]
fn mistakes_have_a_place_and_a_next_step() {
    for (path, text, expected) in [
        (DEVCONTAINER, "{\n\"a\": 1\n\"b\": 2 }", "not valid JSON"),
        (DEVCONTAINER, "{\n'a': 1 }", "2: this is not valid JSON"),
        (DEVCONTAINER, "[]", "no JSON object"),
        (DEVCONTAINER, "{} // envc: waive egress-open", "no reason"),
        (DEVCONTAINER, "{} // envc: waive egress-opne -- why", "unknown rule"),
        (DEVCONTAINER, "{\n// a\r\"privileged\": true\n}", "2: programs disagree"),
        ("compose.yaml", "services:\n  a: [\n", "not valid YAML"),
        ("compose.yaml", "services:\n  a: {}\n  a: {}", "3: this key is given twice"),
        ("compose.yaml", "services: [a]", "expected a map"),
        ("compose.yaml", "app: { privileged: true }", "not a Compose file"),
        ("compose.yaml", "", "empty"),
        ("compose.yaml", "services: { a: { user: '${A' } }", "never closed"),
        ("compose.yaml", "services: &a { b: *a }", "names no anchor"),
        ("compose.yaml", "services:\n  a: [!reset, b]", "2: this is not valid YAML"),
        ("compose.yaml", "services: { a: { extends: b }, b: { extends: a } }", "circle"),
        ("compose.yaml", "services: { a: { volumes_from: [a] } }", "circle"),
        ("compose.yaml", "include: [compose.yaml]", "include each other"),
        ("Dockerfile", "FROM a\nRUN b\n  && c", "3: this line starts with no"),
        ("Dockerfile", "FROM a\nRUN <<END\nb", "2: this here-document never ends"),
        ("Dockerfile", "# nothing", "no `FROM`"),
    ] {
        assert_refused(&[(path, text)], expected);
    }
}

#[test]
fn growth_is_refused_at_a_limit() {
    let lines = |line: &dyn Fn(usize) -> String| (0..40).map(line).collect::<String>();
    let aliases = lines(&|at| format!("x-{}: &a{} [*a{at}, *a{at}]\n", at + 1, at + 1));
    let defaults = "${A:-".repeat(9_000) + &"}".repeat(9_000);
    let chain = lines(&|at| format!("  s{at}: {{ extends: s{} }}\n", at + 1));
    for (path, text, expected) in [
        ("compose.yaml", format!("x-0: &a0 b\n{aliases}"), "aliases expand"),
        ("compose.yaml", format!("services:\n{chain}  s40: {{}}"), "32 deep"),
        ("compose.yaml", "- ".repeat(100_000), "64 deep"),
        ("compose.yaml", format!("name: {defaults}"), "32 deep"),
        ("compose.yaml", "#".repeat((1 << 20) + 1), "larger than 1 MiB"),
        (DEVCONTAINER, format!("{{\"a\": {}{}}}", "[".repeat(99), "]".repeat(99)), "64 deep"),
        (DEVCONTAINER, "[".repeat(100_000), "64 deep"),
        ("Dockerfile", format!("FROM a\nENV A=a\n{}", "ENV A=$A$A\n".repeat(40)), "1 MiB"),
    ] {
        assert_refused(&[(path, &text)], expected);
    }
    let twice =
        |at: usize| (format!("{at}.yaml"), format!("include: [{0}.yaml, {0}.yaml]", at + 1));
    let files: Vec<_> = (0..20).map(twice).collect();
    let tree: Vec<_> = files.iter().map(|(path, text)| (path.as_str(), text.as_str())).collect();
    assert_refused(&tree, "at most 256");
}

#[test]
fn many_services_are_within_the_limits() {
    let service =
        |at| format!("  s{at}: {{ extends: base, build: d{at}, volumes: ['./d{at}:/d'] }}\n");
    let services: String = (0..3_000).map(service).collect();
    let loaded =
        load(&[("compose.yaml", &format!("services:\n  base: {{ user: me }}\n{services}"))]);
    assert_eq!(loaded.facts("s2999", "bind user"), ["bind d2999 /d rw", "user me"]);
    assert!(loaded.container("s2999").inputs.len() < 20);
}

#[test]
fn a_link_never_leads_to_a_private_file() {
    let mut files = memory(&[("compose.yaml", "services: { app: { build: . } }")]);
    files.write("/private/notes", "private words");
    files.link("/repo/Dockerfile", "/private/notes");
    let definition = try_load(&files, "compose.yaml").0.unwrap();
    assert!(facts(&definition.environments[0]).contains(&"unread Dockerfile".into()));
    let problems = try_load(&files, "Dockerfile").0.unwrap_err();
    assert!(problems[0].message.contains("does not stay inside"));
}
