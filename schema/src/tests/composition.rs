//! Imports and templates.

use super::*;

fn with_templates(templates: &str, body: &str) -> String {
    wrap(body) + templates
}

#[test]
fn grants_add_up_and_own_values_win() {
    let agent = environment(with_templates(
        "template base { image { apt git }; env A=base B=base; command sh; workspace { only a } }\n\
         template left { use base; env A=left; image { apt make \"git=2\" } }\n\
         template right { use base; image { apt jq } }",
        "command bash\nworkspace { only b }\nuse left right\nenv C=own",
    ));
    let apt: Vec<_> =
        agent.image.apt.iter().map(|p| (p.name.as_str(), p.version.as_deref())).collect();
    assert_eq!(apt, [("git", Some("2")), ("make", None), ("jq", None)]);
    let values: Vec<_> = agent.env.iter().map(|variable| variable.value.value.as_str()).collect();
    assert_eq!(values, ["left", "base", "own"]);
    assert_eq!(agent.command.unwrap().value, ["bash"]);
    assert_eq!(agent.workspace.only.iter().map(|only| only.as_str()).collect::<Vec<_>>(), ["b"]);
}

#[test]
fn templates_must_agree_unless_overridden() {
    let templates = "template a { user x }\ntemplate b { user y }\ntemplate c { user x }";
    assert_refused(&with_templates(templates, "use a b"), "user y <- two templates disagree");
    assert_eq!(environment(with_templates(templates, "use a c")).user.name, "x");
    assert_eq!(environment(with_templates(templates, "use a b; user z")).user.name, "z");
    assert_refused(&wrap("user x; user y"), "user y <- `user` is set twice");
}

#[test]
fn spans_remember_each_use() {
    let text = with_templates("template a { use b }\ntemplate b { keep \"/x\" }", "use a");
    let (definition, sources) = load(&checkout(text));
    let span = definition.unwrap().environments[0].keep[0].span;
    assert_eq!(sources.uses(span).map(|span| sources.text(span)).collect::<Vec<_>>(), ["b", "a"]);
}

#[test]
fn faults_in_templates_are_reported_once() {
    let cycle = "template a { use b }\ntemplate b { use a }";
    assert_refused(&with_templates(cycle, "use a"), "a → b → a");
    assert_refused(&with_templates("template idle { user X }", ""), "not a valid user name");
    let used_twice = "template t { user X }\nenvironment b { use t }";
    assert_refused(&with_templates(used_twice, "use t"), "user name");
    assert_refused(&with_templates("template t\ntemplate t", ""), "defined twice");
    assert_refused(&wrap("use \"envc:nothing\""), "unknown template");
    assert_refused(&wrap("use missing"), "unknown template `missing`");
}

#[test]
fn a_template_is_applied_once_however_often_it_is_used() {
    let doubling: String =
        (0..15).map(|n| format!("template t{n} {{ use t{0} t{0} t{0} }}\n", n + 1)).collect();
    let agent = environment(with_templates(&(doubling + "template t15 { setup x }"), "use t0"));
    assert_eq!(agent.setup.len(), 1);
}

#[test]
fn imports_stay_inside_the_repository() {
    let import = |path: &str| format!("{}import \"{path}\"", wrap("use editor"));
    assert_refused(&import("../other.kdl"), "does not stay inside");
    assert_refused(&import("missing.kdl"), "no file `missing.kdl`");
    assert_refused(&import("envc.kdl"), "import each other");
    for target in ["/elsewhere", "../elsewhere", "link"] {
        let mut files = checkout(import("link/a.kdl"));
        files.link("/repo/link", target);
        files.write("/elsewhere/a.kdl", "envc 1\ntemplate editor");
        assert!(mistakes(&files)[0].contains("does not stay inside"), "{target}");
    }
}

#[test]
fn paths_start_from_their_own_file_but_the_workspace_from_the_environment() {
    let mut files = checkout(wrap("use t") + "import \"lib/t.kdl\"");
    let template =
        "envc 1\ntemplate t { image { copy a to=\"/a\" }; mount b at=\"/b\"; workspace c }";
    files.write("/repo/lib/t.kdl", template);
    let agent = load(&files).0.unwrap().environments.remove(0);
    assert_eq!(agent.image.copies[0].source.path, "lib/a");
    assert_eq!(agent.mounts[0].source.to_string(), "lib/b");
    assert_eq!(agent.workspace.source.to_string(), "c");
}
