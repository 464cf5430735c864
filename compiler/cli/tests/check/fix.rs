//! `envc check --fix`.

use super::*;

const BROKEN: &str = "# é😀\nenvironment agent {\n  image { debian trixie; conda python=3.10 } // kept\n  \
    netwrok { alow \"a.example\" }\n  mount ~/data at=/data writable=false /* kept */\n}";
const FIXED: &str = "envc 1\n// é😀\nenvironment agent {\n  image { debian trixie; conda \"python=3.10\" } // kept\n  \
    network { allow \"a.example\" }\n  mount \"~/data\" at=\"/data\" writable=#false /* kept */\n}";

#[test]
fn fixes_converge_in_every_encoding_and_change_nothing_else() {
    for (broken, fixed) in saved_forms(BROKEN).into_iter().zip(saved_forms(FIXED)) {
        let project = Project::new("");
        project.write("envc.kdl", broken);
        let run = project.json(&["--fix"]);
        assert_eq!(project.bytes("envc.kdl"), fixed, "{}", run.stderr);
        let told = "Fixed envc.kdl:4:3: unknown node `netwrok`; wrote `network`\n";
        assert!(run.stderr.contains(told));
        let again = project.json(&["--fix"]);
        assert_eq!((again.code, again.stdout, again.stderr), (run.code, run.stdout, "".into()));
    }
}

#[test]
fn what_is_not_certain_stays_and_is_reported() {
    let project = Project::new("");
    let text =
        "// a\r\nenvcc 1\nenvironment a {\r\n  image { debian trixie; conda a /* b */ =1 }\n}\n";
    project.write("envc.kdl", text);
    let run = project.json(&["--fix"]);
    assert_eq!(project.bytes("envc.kdl"), text.replace("envcc", "envc").as_bytes());
    assert_eq!((run.code, run.findings()), (2, vec!["invalid-input envc.kdl:4".into()]));
    assert_eq!(Project::new("env COLOUR=#fff").json(&["--fix"]).stderr, "");
}

#[test]
fn a_file_of_another_kind_is_not_rewritten_as_kdl() {
    let project = Project::new("");
    project.write("NOTES.md", "# Notes\n");
    assert_eq!(project.run(&["check", "--fix", "NOTES.md"]).code, 2);
    assert_eq!(project.bytes("NOTES.md"), b"# Notes\n");
}

#[test]
fn more_mistakes_than_one_check_shows_are_all_fixed() {
    let project = Project::new(&"# comment\n".repeat(350));
    let run = project.run(&["check", "--fix"]);
    assert_eq!((run.code, run.stderr.lines().count()), (0, 350));
}

#[test]
fn policies_of_the_machine_or_from_elsewhere_are_never_changed() {
    let project = Project::new("");
    let policy = "envc 1\npolcy";
    project.write("machine.kdl", policy);
    project.write("../team.kdl", policy);
    let mut command = project.command(&["check", "--fix", "--policy", "../team.kdl"]);
    let run: Ran = command.env("ENVC_POLICY", "machine.kdl").output().unwrap().into();
    assert_eq!((run.code, run.stderr.matches("did not fix").count()), (2, 2), "{}", run.stderr);
    assert_eq!([project.read("machine.kdl"), project.read("../team.kdl")], [policy; 2]);
}

#[cfg(unix)]
#[test]
fn links_and_modes_are_kept_and_no_link_is_followed_out() {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let project = Project::new("");
    let path = |name: &str| project.path(name);
    for name in ["real.kdl", "locked.kdl", "../outside/envc.kdl"] {
        project.write(name, BROKEN);
    }
    fs::set_permissions(path("real.kdl"), fs::Permissions::from_mode(0o750)).unwrap();
    fs::set_permissions(path("locked.kdl"), fs::Permissions::from_mode(0o444)).unwrap();
    symlink("real.kdl", path("in.envc.kdl")).unwrap();
    symlink("../outside/envc.kdl", path("out.envc.kdl")).unwrap();
    symlink("../outside", path("folder")).unwrap();

    let run = project.run(&["check", "--fix", "--all", "real.kdl", "folder/envc.kdl"]);
    assert_eq!((run.code, project.bytes("real.kdl")), (2, FIXED.into()), "{}", run.stderr);
    assert!(path("in.envc.kdl").is_symlink());
    assert_eq!(fs::metadata(path("real.kdl")).unwrap().permissions().mode() & 0o777, 0o750);
    assert_eq!(project.bytes("../outside/envc.kdl"), BROKEN.as_bytes());
    assert_eq!(project.run(&["check", "--fix", "locked.kdl"]).code, 3);
    assert_eq!(project.bytes("locked.kdl"), BROKEN.as_bytes());

    project.write("../outside/envc.kdl", "a  b");
    assert_eq!(project.run(&["fmt", "out.envc.kdl", "folder"]).code, 2);
    assert_eq!(project.bytes("../outside/envc.kdl"), b"a  b");
    assert_eq!(project.run(&["fmt", "../outside/envc.kdl"]).code, 0);
}
