//! Exit codes, JSON, policies from outside the repository, and what must never be printed.

use super::*;

#[test]
fn the_smallest_definition_is_clean() {
    let run = Project::new("").run(&["check", "--deny", "warnings"]);
    let lines = Vec::from_iter(run.stdout.lines().skip(1));
    assert_eq!((run.code, lines), (0, vec!["Checked envc.kdl: no findings."]));
}

#[test]
fn warnings_fail_only_when_denied_and_notes_never() {
    let codes = |body| {
        let project = Project::new(body);
        (project.run(&["check"]).code, project.run(&["check", "--deny", "warnings"]).code)
    };
    assert_eq!(codes("user root"), (0, 1));
    assert_eq!(codes("privileges { capability SYS_PTRACE }"), (0, 0));
}

#[test]
fn json_has_the_promised_fields() {
    let run = Project::new("description \"é\"; workspace mode=bind").json(&[]);
    assert_eq!((run.code, run.findings()), (1, vec!["git-hooks-writable envc.kdl:4".into()]));
    let found = &run.diagnostics()[0];
    assert_eq!((&found["severity"], &found["column"]), (&"error".into(), &22.into()));
    let path = ["agent", "writes /workspace/.git/hooks", "run by git on the host"];
    assert_eq!(found["path"], json!(path));
    assert_eq!(found["related"][0]["rule"], "git-config-writable");
    assert_eq!(found["related"][0]["line"], 4);
}

#[test]
fn a_broken_file_does_not_stop_the_others() {
    let project = Project::new(SOCKET);
    project.write("broken.envc.kdl", "envc 1\nenvironment a {");
    let run = project.json(&[]);
    assert_eq!(run.findings(), ["invalid-input broken.envc.kdl:2", "runtime-socket envc.kdl:4"]);
    assert_eq!(run.code, 2);
}

#[test]
fn a_compose_file_that_another_extends_is_still_checked() {
    let project = Project::new("");
    project.write("base.yaml", "services:\n  a: { image: a }\n  b: { image: b, privileged: true }");
    project.write("compose.yaml", "services:\n  a: { extends: { file: base.yaml, service: a } }");
    let findings = project.json(&["base.yaml", "compose.yaml"]).findings();
    assert!(findings.contains(&"privileged-container base.yaml:3".into()), "{findings:?}");
}

#[test]
fn only_kdl_is_locked_or_built() {
    let project = Project::new("");
    project.write("Dockerfile", "FROM registry.example/base");
    let run = project.run(&["lock", "Dockerfile"]);
    assert!(run.code == 2 && run.stderr.contains("only a KDL definition"), "{}", run.stderr);
}

#[test]
fn broken_and_missing_files_are_errors() {
    let project = Project::new(SOCKET);
    for name in ["compose.yaml", "Dockerfile", "devcontainer.json"] {
        project.write(name, "{ [");
        let run = project.json(&[name, "envc.kdl"]);
        assert_eq!(run.code, 2);
        let findings = run.findings().join(" ");
        assert!(findings.contains(&format!("invalid-input {name}:1")), "{findings}");
        assert!(findings.contains("runtime-socket"), "{findings}");
    }
    assert_eq!(project.json(&["missing.kdl"]).findings(), ["invalid-input missing.kdl:1"]);
    assert_eq!(project.json(&["--policy", "gone.kdl"]).findings(), ["invalid-input gone.kdl:1"]);
    assert_eq!(project.run(&["check", "--as-of", "01/02/2030"]).code, 2);
}

#[test]
fn a_named_policy_replaces_the_repositorys_but_not_the_machines() {
    let project = Project::new(SOCKET);
    project.write("envc.policy.kdl", "envc 1\npolicy { waive runtime-socket reason=Trusted }");
    project.write("strict.kdl", "envc 1\npolicy");
    assert_eq!(project.run(&["check"]).code, 0);
    assert_eq!(project.run(&["check", "--policy", "strict.kdl"]).code, 1);
    project.write("../machine.kdl", "envc 1\npolicy { forbid runtime-socket }");
    assert_eq!(project.run(&["check", "--policy", "envc.policy.kdl"]).code, 1);
    project.write("../machine.kdl", "envc 1\npolicy { forbid runtime-sockets }");
    assert_eq!(project.run(&["check"]).code, 2);
}

#[test]
fn no_secret_is_printed() {
    let secret = "Zq7".repeat(12);
    for body in [
        "env A=\"ghp_SECRET\"; user root",
        "env API_KEY=\"SECRET\"; user root\nwaive secret-literal reason=Fake",
        "user root\nwaive agent-is-root reason=\"It has ghp_SECRET\"",
        "env API_KEY=SECRET/x",
        "env API_KEY \"SECRET\"",
        "env \"API_KEY=SECRET\"",
        "env API_KEY=\"SECRET",
        "env API_KEY=\"\"\"\nSECRET\n\"\"\"; user root",
        "ghp_SECRET",
        "image { repository \"https://u:SECRET@apt.example\" suite=a key=k }",
        "setup \"curl -k -H 'Authorization: Bearer SECRET' https://a.example\"",
        "mount \"$ghp_SECRET\" at=\"/a\"",
    ] {
        let project = Project::new(&body.replace("SECRET", &secret));
        let formats = ["human", "short", "json", "sarif", "github", "markdown"];
        let runs = formats.map(|format| project.run(&["check", "--format", format]));
        for run in &runs {
            let places = ["envc.kdl:4", "envc.kdl:5", "envc.kdl:6", "\"line\"", "\"startLine\""];
            assert!(places.iter().any(|place| run.stdout.contains(place)), "{body}");
        }
        let edits = [project.run(&["fmt"]), project.run(&["check", "--fix"])];
        for Ran { stdout, stderr, .. } in runs.into_iter().chain(edits) {
            assert!(!format!("{stdout}{stderr}").contains("Zq7Zq7"), "{stdout}{stderr}");
        }
    }
}

#[test]
fn users_text_cannot_drive_the_terminal() {
    for body in [r#""\u{1b}[2J\u{202e}""#, "// \u{1b}[2J \u{202e}", r#"mount "$A\u{202e}" at="/a""#]
    {
        let stdout = Project::new(body).run(&["check"]).stdout;
        assert!(stdout.contains(r"\u{202e}"), "{stdout}");
        assert!(!stdout.contains(['\u{1b}', '\u{202e}']), "{stdout}");
    }
}

#[test]
fn a_closed_pipe_keeps_the_verdict() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let run: Ran = Project::new(SOCKET).command(&["check"]).stdout(writer).output().unwrap().into();
    assert_eq!((run.code, run.stderr.as_str()), (1, ""));
}

#[test]
fn explain_and_schema() {
    let project = Project::new("");
    assert!(project.run(&["explain"]).stdout.contains("  runtime-socket "));
    assert!(project.run(&["explain", "mount-home"]).stdout.starts_with("# mount-home\n"));
    // A rule that is spelt alike, and one that shares a word.
    for (asked, offered) in
        [("mount-hom", "did you mean `mount-home`?"), ("docker-socket", "runtime-socket")]
    {
        let unknown = project.run(&["explain", asked]);
        assert!(unknown.code == 2 && unknown.stderr.contains(offered), "{}", unknown.stderr);
    }
    let stored = fs::read_to_string(in_workspace("schema/envc.schema.json")).unwrap();
    assert!(project.run(&["schema"]).stdout == stored);
}

#[test]
fn completions_know_the_commands_and_their_values() {
    let project = Project::new("");
    for shell in ["bash", "zsh", "fish"] {
        let run = project.run(&["completions", shell]);
        assert!(run.code == 0 && run.stdout.contains("fmt") && run.stdout.contains("sarif"));
    }
    assert_eq!(project.run(&["completions", "dos"]).code, 2);
}

#[test]
fn all_adds_the_repository_to_the_named_files_and_may_find_nothing() {
    let project = Project::new(SOCKET);
    project.write("other.kdl", definition("user root"));
    let findings = project.json(&["--all", "other.kdl"]).findings();
    assert_eq!(findings, ["runtime-socket envc.kdl:4", "agent-is-root other.kdl:4"]);
    fs::remove_file(project.path("envc.kdl")).unwrap();
    assert_eq!((project.json(&["--all"]).code, project.json(&[]).code), (0, 2));
}
