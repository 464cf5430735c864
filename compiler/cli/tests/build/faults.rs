//! Mirrors and stores that misbehave.

use std::fs;
use std::process::Stdio;

use envc_fixtures::{Fault, Server};

use crate::project::{ENVC, Project, tool_and_library};

fn project() -> Project {
    Project::new(&tool_and_library("1"), "tool")
}

#[test]
fn a_bad_download_is_one_clear_error_and_the_next_build_works() {
    for (fault, phrase) in [
        (Fault::Corrupt, "tool_1.deb has the wrong hash"),
        (Fault::Truncate, "tool_1.deb: it was cut short after"),
        (Fault::Status(503), "the server answered 503"),
    ] {
        let project = project();
        project.envc("lock").succeeds();
        let lock = project.lock();
        project.server.fail("tool_1.deb", fault, usize::MAX);
        let ran = project.envc("build").fails(3, &[phrase, "another mirror", "envc.kdl:5:9"]);
        assert_eq!(ran.stderr.matches("error").count(), 1, "{}", ran.stderr);
        project.assert_store_is_sound();

        project.server.recover();
        project.build("--locked");
        assert_eq!(project.lock(), lock);
    }
}

#[test]
fn a_passing_fault_is_retried() {
    let project = project();
    project.server.fail("tool_1.deb", Fault::Truncate, 1);
    project.server.fail("InRelease", Fault::Status(429), 1);
    project.build("");
}

#[test]
fn a_mirrors_password_reaches_no_other_server_and_no_message() {
    let mut project = project();
    let other = Server::start(&project.path("served"));
    project
        .variables
        .insert("ENVC_SOURCE_APT", project.server.url.replace("//", "//me:hunter2@") + "/debian");
    project.server.fail("tool_1.deb", Fault::Redirect(other.url.clone()), usize::MAX);
    other.fail("tool_1.deb", Fault::Redirect(other.url.clone()), 1);
    other.fail("tool_1.deb", Fault::Corrupt, 1);
    let ran = project.envc("build").fails(3, &["wrong hash"]);
    project.build("");

    let has_login = |request: &String| request.to_lowercase().contains("authorization:");
    assert!(project.server.take_requests().iter().all(has_login));
    assert_eq!(Vec::from_iter(other.take_requests().iter().map(has_login)), [false; 3]);
    assert!(!ran.stderr.contains("hunter2"));
    assert_eq!(project.shell("grep -rl hunter2 ..").stdout, "");
}

#[test]
fn damaged_blobs_are_made_again() {
    let project = project();
    let digest = project.build("").digest;
    for entry in fs::read_dir(project.path("store/v1/blobs/sha256")).unwrap().flatten() {
        let size = entry.metadata().unwrap().len() as usize;
        fs::remove_file(entry.path()).unwrap();
        fs::write(entry.path(), vec![0; size]).unwrap();
    }
    let rebuilt = project.build("");
    assert_eq!(rebuilt.digest, digest);
    assert_eq!(crate::image::Image::read(&rebuilt.path).get("usr/bin/tool").text, "tool 1");
}

#[test]
fn builds_may_share_a_store_and_a_lock() {
    let project = project();
    let start = |_| {
        let mut command = project.command(ENVC);
        command
            .args(["build", "--target", "oci,archive,bundle"])
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
    };
    let builds: Vec<_> = (0..6).map(start).collect();
    let outputs: Vec<_> =
        builds.into_iter().map(|build| build.unwrap().wait_with_output().unwrap()).collect();
    assert!(
        outputs.iter().all(|output| output.status.success() && output.stdout == outputs[0].stdout),
        "{outputs:?}"
    );
    project.assert_store_is_sound();
}
