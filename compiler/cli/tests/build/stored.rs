//! What users stored with each released format still opens.
//!
//! The files in `stored/v1` are never changed. A new format gets a folder beside it.

use crate::*;

/// A machine on which version 1 was used, in `/srv`, and which has no package source.
fn restored() -> Project {
    let mut project = Project::with_mirror(&[], "absent");
    let script = format!(
        "cd ..; rm -r served; cp -r {}/compiler/cli/tests/build/stored/v1/. .; mv project/* shop
        sed -i \"s|/srv/shop|$PWD/shop|g\" store/v1/records/root/* state/v1/approvals/*
        mv state/v1/approvals/* state/v1/approvals/{}",
        env!("CARGO_MANIFEST_DIR"),
        Digest::of(project.root().as_os_str().as_encoded_bytes()).hex(),
    );
    project.output(&script);
    project.point("XDG_CONFIG_HOME", "../config");
    project
}

#[test]
fn a_lock_and_a_store_give_their_digest_with_no_network() {
    let project = restored();
    let lock = project.lock();
    project.envc("gc").succeeds();
    let digest = "sha256:c7c6e5ed5d2ee0fe62280c6cacb67037cdd9b9b4836702514f87644303158b04";
    for flags in ["--offline", "--offline --no-cache"] {
        assert_eq!(project.build(flags).digest, digest);
    }
    assert_eq!(project.lock(), lock);
}

#[test]
fn a_lock_with_every_kind_of_line_is_read_whole() {
    let text = restored().read("../everything/envc.lock");
    assert_eq!(envc_schema::lock::Lock::parse(&text).ok().map(|lock| lock.to_string()), Some(text));
}

#[test]
fn a_definition_and_a_policy_with_every_node_are_valid() {
    let ran =
        restored().envc("check --format json ../everything/envc.kdl ../everything/envc.policy.kdl");
    assert!(ran.code == 1 && !ran.stdout.contains("invalid-input"), "{}", ran.stdout);
}

#[test]
fn the_users_settings_name_a_source() {
    let mut project = restored();
    project.variables.remove("ENVC_SOURCE_APT");
    project.envc("lock --update").fails(3, &["file:///nowhere/debian"]);
}

#[test]
fn tasks_logs_and_approvals_open() {
    let project = restored();
    project.envc("ls").succeeds().prints(&["agent/done", "kept"]);
    project.envc("rm refused").fails(2, &["has work that is on no branch"]);

    let log = project.envc("log done --format json").succeeds().stdout;
    let entries = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let brief = |it: Value| format!("{} {}", it["kind"], it["verdict"]).replace('"', "");
    let entries = Vec::from_iter(entries.map(brief));
    assert_eq!(entries.len() + 1, project.read("../state/v1/tasks/done/log").lines().count());
    for kind in ["exec allowed", "read allowed", "connect denied", "handoff allowed"] {
        assert!(entries.contains(&kind.into()), "{entries:?}");
    }

    // With no git to be found, `run` stops just after the approval.
    let run = || project.shell("PATH= $ENVC run -- true");
    run().fails(125, &["could not run git"]);
    project.output("rm ../state/v1/approvals/*");
    run().fails(125, &["listen on port 5173"]);
}
