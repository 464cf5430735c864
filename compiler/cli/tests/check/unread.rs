//! What was not read, or could not be, is never called clean.

use super::*;

#[test]
fn a_named_file_of_another_kind_is_refused() {
    let project = Project::new("");
    for (name, text) in [
        ("compose.yaml", "name: shop\nservice:\n  agent: { image: a, privileged: true }"),
        ("Chart.yaml", "version: 1.0.0\nname: shop\napiVersion: v2"),
        ("package.json", r#"{ "name": "shop", "version": "1", "build": { "appId": "a" } }"#),
        ("task.json", r#"{ "name": "shop", "image": "a", "mountPoints": [] }"#),
        ("empty.json", "{}"),
        ("devcontainer-lock.json", r#"{ "features": {} }"#),
        ("devcontainer-feature.json", r#"{ "id": "a", "capAdd": ["SYS_ADMIN"] }"#),
        ("version.kdl", "envc 1"),
        ("Dockerfile", "# nothing\nARG A=b"),
        ("main.py", "from os import path"),
    ] {
        project.write(name, text);
        let run = project.json(&[name]);
        let is_refused = run.findings().iter().all(|it| it.starts_with("invalid-input"));
        assert!(run.code == 2 && is_refused, "{name}: {}", run.stdout);
    }
    assert!(project.json(&["compose.yaml"]).stdout.contains("did you mean `services`?"));
}

#[test]
fn a_devcontainer_of_another_name_is_still_judged() {
    let project = Project::new("");
    for text in [
        r#"{ "image": "a", "privileged": true }"#,
        r#"{ "runArgs": ["--privileged"], "ours": 1 } // a comment"#,
    ] {
        project.write("agent.json", text);
        assert!(project.json(&["agent.json"]).stdout.contains("privileged-container"), "{text}");
    }
}

#[test]
fn a_compose_file_with_nothing_to_judge_or_an_unknown_section_says_so() {
    let project = Project::new("");
    for (text, subject) in [
        ("name: shop", "services"),
        ("{}", "services"),
        ("version: '3'\nservices:\nnetworks: { inner: {} }", "services"),
        ("services: { a: { image: a } }\njobs: { b: { privileged: true } }", "jobs"),
    ] {
        project.write("compose.yaml", text);
        let found = project.json(&["compose.yaml"]).diagnostics();
        let is_said = |it: &Value| it["rule"] == "analysis-incomplete" && it["subject"] == subject;
        assert!(found.iter().any(is_said), "{text}: {found:#?}");
    }
}

#[test]
fn patterns_that_do_not_compile_are_refused() {
    let long = String::from_iter((0..40).map(|at| format!(" \"{at}{}\"", "?".repeat(4_000))));
    let project = Project::new(&format!("workspace {{ hide \".env\"{long} }}"));
    let run = project.json(&[]);
    assert!(run.code == 2 && run.stdout.contains("too large to compile"), "{:.500}", run.stdout);
}

#[test]
fn a_checkout_that_git_refuses_is_not_taken_for_no_repository() {
    let project = Project::committed("");
    for arguments in [&["diff"][..], &["diff", "envc.kdl"], &["check", "--since", "HEAD"]] {
        let mut command = project.command(arguments);
        command.env("GIT_CONFIG_GLOBAL", "/dev/null").env("GIT_CONFIG_NOSYSTEM", "1");
        let run = Ran::from(command.env("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1").output().unwrap());
        let said = run.stdout + &run.stderr;
        assert!(run.code == 2 && said.contains("safe.directory"), "{arguments:?}: {said}");
    }
    let listed = |folder: &Path| envc_facts::unignored_files(folder).map_err(|_| ());
    assert_eq!(listed(&project.root()), Ok(Some(vec!["envc.kdl".into()])));
    assert_eq!(listed(project.folder.path()), Ok(None));
    // git would pass over this one, and answer for the repository around it.
    project.write("inner/.git/HEAD", "damaged");
    assert_eq!(listed(&project.path("inner")), Err(()));
}

#[cfg(unix)]
#[test]
fn a_devcontainer_is_found_behind_a_link() {
    let project = Project::new("");
    project.write("tools/dev/devcontainer.json", r#"{ "image": "a", "privileged": true }"#);
    std::os::unix::fs::symlink("tools/dev", project.path(".devcontainer")).unwrap();
    assert!(project.json(&[]).stdout.contains("privileged-container"));

    project.write("../outside/devcontainer.json", "private words");
    fs::remove_file(project.path(".devcontainer")).unwrap();
    std::os::unix::fs::symlink("../outside", project.path(".devcontainer")).unwrap();
    assert_eq!(project.json(&[]).findings(), ["analysis-incomplete .devcontainer:1"]);
}

/// Runs envc while it may not read `closed`.
#[cfg(target_os = "linux")]
fn without(project: &Project, closed: &str, arguments: &[&str], variables: &[(&str, &str)]) -> Ran {
    use std::os::unix::fs::{MetadataExt, PermissionsExt};

    let path = project.path(closed);
    let before = fs::metadata(&path).unwrap();
    let mut command = project.program("setpriv");
    if before.uid() == 0 {
        command.args(["--bounding-set=-all", "--inh-caps=-all"]);
    }
    command.arg(ENVC).args(arguments);
    fs::set_permissions(&path, fs::Permissions::from_mode(0o000)).unwrap();
    let output = command.envs(variables.iter().copied()).output();
    fs::set_permissions(&path, before.permissions()).unwrap();
    output.unwrap().into()
}

#[cfg(target_os = "linux")]
#[test]
fn what_may_not_be_read_is_not_taken_for_absent() {
    let project = Project::committed("");
    project.write("api/envc.kdl", definition(SOCKET));
    let check = |closed| without(&project, closed, &["check", "--format", "json"], &[]);
    assert_eq!(check("api").findings(), ["analysis-incomplete api:1"]);
    project.write(".gitignore", "api\n");
    assert_eq!(check("api").findings(), [""; 0]);

    project.write(".gitignore", "");
    project.write("envc.lock", "format 1\n");
    project.write("envc.policy.kdl", policy(""));
    project.commit();
    assert!(check("api").findings().contains(&"invalid-input api/envc.kdl:1".into()));
    assert_eq!(check("envc.policy.kdl").code, 2);
    for closed in ["api", "envc.lock", "envc.policy.kdl", ".git/index"] {
        assert_eq!(without(&project, closed, &["diff"], &[]).code, 2, "{closed}");
    }

    project.write("../settings/envc/config.kdl", "envc 1");
    let settings = project.folder.path().join("settings");
    let variables = [("XDG_CONFIG_HOME", settings.to_str().unwrap())];
    let run = without(&project, "../settings", &["lock"], &variables);
    assert!(run.code != 0 && run.stderr.contains("config.kdl"), "{}", run.stderr);
}
