//! `envc fmt`.

use super::*;

#[test]
fn the_repositorys_files_are_named_then_formatted_then_left() {
    let project = Project::new("");
    project.write("envc.kdl", definition("") + "import  \"team/shared.kdl\"");
    let others = ["envc.policy.kdl", "team/ci.envc.kdl", "team/shared.kdl"];
    for name in others.iter().chain(&["envc.lock", "unrelated.kdl"]) {
        project.write(name, "envc  1\ntemplate  t");
    }
    let listing =
        |verb| ["envc.kdl"].iter().chain(&others).map(|name| format!("{verb} {name}\n")).collect();
    for (arguments, code, stdout) in [
        (&["fmt", "--check"][..], 1, listing("Would format")),
        (&["fmt"], 0, listing("Formatted")),
        (&["fmt", "--check"], 0, String::new()),
        (&["fmt", "envc.lock"], 2, String::new()),
        (&["fmt", "missing.kdl"], 2, String::new()),
    ] {
        let run = project.run(arguments);
        assert_eq!((run.code, run.stdout), (code, stdout), "{}", run.stderr);
    }
}

#[test]
fn a_broken_file_is_untouched_and_does_not_stop_the_others() {
    let project = Project::new("user  dev");
    project.write("a.envc.kdl", "envc  1\nenvironment a {");
    let run = project.envc("fmt");
    assert_eq!((run.code, run.stdout.as_str()), (2, "Formatted envc.kdl\n"));
    assert!(run.stderr.contains("a.envc.kdl:2:15"), "{}", run.stderr);
    assert_eq!(project.bytes("a.envc.kdl"), b"envc  1\nenvironment a {");
}

#[test]
fn the_encoding_and_line_ends_are_kept() {
    let tidy = saved_forms("envc 1\na {\n    b é // 😀\n}\n");
    for (untidy, tidy) in saved_forms("envc 1\na{b  é // 😀\n}").into_iter().zip(tidy) {
        let project = Project::new("");
        project.write("envc.kdl", untidy);
        assert_eq!((project.envc("fmt").code, project.bytes("envc.kdl")), (0, tidy));
    }
}

#[test]
fn the_examples_are_tidy() {
    let examples = in_workspace("examples");
    let run = Project::new("").run(&["fmt", "--check", examples.to_str().unwrap()]);
    assert_eq!((run.code, run.stdout + &run.stderr), (0, String::new()));
}
