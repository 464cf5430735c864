//! Finding definitions, and facts about a real checkout.

use super::*;

#[test]
fn every_definition_is_found_from_any_folder() {
    let project = Project::new("");
    project.write("services/api/ci.envc.kdl", definition("user root"));
    project.write("services/notenvc.kdl", "not read");
    project.write("vendor/lib/.git/HEAD", "");
    project.write("vendor/lib/envc.kdl", "not read");
    assert_eq!(project.json(&[]).findings(), ["agent-is-root services/api/ci.envc.kdl:4"]);
    let run = project.envc_in("services", "check --format json");
    assert_eq!(run.findings(), ["agent-is-root api/ci.envc.kdl:4"]);
}

#[test]
fn a_large_repository_is_searched_through_its_index() {
    let project = Project::new("");
    (0..2_100).for_each(|number| project.write(&format!("assets/{number}"), ""));
    project.write(&format!("assets/{}", "long".repeat(50)), "");
    project.write("deep/er/envc.kdl", definition("user root"));
    project.write("deep/untracked.envc.kdl", "found only by a walk");
    for (hash, version) in [("sha1", 2), ("sha1", 4), ("sha256", 4)] {
        fs::remove_dir_all(project.path(".git")).unwrap();
        project.output(&format!("git init --quiet --object-format={hash}"));
        assert_eq!(project.json(&[]).code, 2, "with no index, the whole tree is walked");
        project.output("git add assets deep/er");
        project.output(&format!("git update-index --index-version {version}"));
        assert_eq!(project.json(&[]).findings(), ["agent-is-root deep/er/envc.kdl:4"]);
    }
}

#[test]
fn devcontainers_are_found_where_their_tools_look() {
    let project = Project::new("");
    let found = [
        ".devcontainer.json",
        ".devcontainer/devcontainer.json",
        ".devcontainer/gpu/devcontainer.json",
        "api/.devcontainer/devcontainer.json",
    ];
    let others = ["devcontainer.json", ".devcontainer/a/b/devcontainer.json", "compose.yaml"];
    found.iter().chain(&others).for_each(|file| project.write(file, "does not parse"));
    let reported = || {
        let mut findings = project.json(&[]).findings();
        findings.sort();
        findings
    };
    let expected = found.map(|file| format!("invalid-input {file}:1"));
    assert_eq!(reported(), expected);

    // Past the walk's budget, those at the root are found even if git does not track them.
    (0..2_100).for_each(|number| project.write(&format!("{number}"), ""));
    project.output("git init --quiet");
    project.output("git add api");
    assert_eq!(reported(), expected);
}

#[test]
fn a_template_is_judged_where_it_is_used_or_else_alone() {
    let project = Project::new("");
    project.write("docker.envc.kdl", format!("envc 1\ntemplate docker {{ {SOCKET} }}"));
    assert_eq!(project.json(&[]).findings(), ["runtime-socket docker.envc.kdl:2"]);
    let user = definition("use docker\nwaive runtime-socket reason=Trusted");
    project.write("envc.kdl", user + "import \"docker.envc.kdl\"");
    assert_eq!(project.json(&[]).findings(), [""; 0]);
}

#[test]
fn git_config_is_read_and_never_obeyed() {
    let project = Project::new(r#"workspace mode=bind { protect ".git" }"#);
    project.output("git init --quiet");
    project.output("git config include.path ../team.gitconfig");
    project.write("team.gitconfig", "[core]\nhooksPath = hooks\nfsmonitor = touch ran\n");
    let stdout = project.run(&["check"]).stdout;
    assert!(stdout.contains("`team.gitconfig`") && stdout.contains("git-hooks-path-writable"));
    assert!(!project.path("ran").exists());
}

#[cfg(unix)]
#[test]
fn pipes_and_huge_files_do_not_hold_a_check_up() {
    let project = Project::new("workspace mode=bind");
    project.output("mkfifo .env .git/config pipe.kdl");
    fs::File::create(project.path(".envrc")).unwrap().set_len(1 << 34).unwrap();
    assert!(project.run(&["check"]).stdout.contains("`.envrc` could not be read in full"));
    assert!(project.run(&["check", "pipe.kdl"]).stdout.contains("not a regular file"));
}

#[cfg(unix)]
#[test]
fn links_are_followed_but_never_to_print_a_private_file() {
    let project = Project::new(r#"mount "docs" at="/docs""#);
    project.write("../private/notes", "private words {");
    std::os::unix::fs::symlink("..", project.path("docs")).unwrap();
    std::os::unix::fs::symlink("../private/notes", project.path("a.envc.kdl")).unwrap();
    let stdout = project.run(&["check"]).stdout;
    assert!(stdout.contains("mount-beyond-repo") && stdout.contains("does not stay inside"));
    assert!(!stdout.contains("private words"));
}

#[test]
fn nothing_to_check_is_not_clean_and_a_compose_file_is_suggested() {
    let project = Project::with_files(&[]);
    assert_eq!(project.envc("check").code, 2);
    project.write("compose.yaml", "services: { web: { image: dev } }");
    let run = project.run(&["check"]);
    assert!(run.code == 2 && run.stdout.contains("`envc check compose.yaml`"), "{}", run.stdout);
}

#[test]
fn a_compose_file_that_is_passed_over_is_named() {
    let project = Project::new("");
    project.write("compose.yaml", "services: { web: { image: dev } }");
    let passed = "Passed over compose.yaml (no agent found).\n";
    for arguments in ["check", "check --all"] {
        project.envc(arguments).prints(&[&format!("\nChecked envc.kdl: no findings. {passed}")]);
    }
    assert_eq!(project.json(&[]).stderr, passed);
    let devcontainer = r#"{ "dockerComposeFile": "compose.yaml", "service": "web" }"#;
    project.write(".devcontainer.json", devcontainer);
    assert!(!project.run(&["check"]).stdout.contains("Passed over"));
}

#[test]
fn files_above_the_working_directory_are_named_from_it() {
    let project = Project::new(SOCKET);
    project.write("a/b/notes", "");
    let run = project.envc_in("a/b", "check --format short");
    assert!(run.stdout.starts_with("../../envc.kdl:4:"), "{}", run.stdout);
}
