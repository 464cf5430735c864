//! Mirrors and registries that misbehave.

use super::project;
use crate::*;
use envc_fixtures::{Answer, Seen, Server};

/// The cases mostly wait, so they run together.
fn each<T: Sync>(cases: &[T], test: impl Fn(&T, Project) + Sync) {
    std::thread::scope(|scope| {
        for case in cases {
            scope.spawn(|| {
                let mut project = project();
                project.set("ENVC_STALL_SECONDS", "2");
                test(case, project);
            });
        }
    });
}

#[test]
fn a_bad_mirror_is_one_clear_error_and_the_next_build_works() {
    let digest = project().build("").digest;
    let faults = [
        ("tool_1.deb", Fault::Corrupt, "tool_1.deb has the wrong hash"),
        ("tool_1.deb", Fault::Truncate, "tool_1.deb: it was cut short after"),
        ("tool_1.deb", Fault::Stall, "tool_1.deb: it was cut short after"),
        ("tool_1.deb", Fault::Status(429), "the server answered 429"),
        ("tool_1.deb", Fault::Status(500), "the server answered 500"),
        ("trixie/InRelease", Fault::Truncate, "could not download"),
        ("trixie/InRelease", Fault::Stall, "timed out"),
        ("trixie/main", Fault::Status(500), "the server answered 500"),
    ];
    each(&faults, |(file, fault, phrase), mut project| {
        project.server.fail(file, fault.clone(), usize::MAX);
        let place = if file.ends_with(".deb") { "envc.kdl:5:9" } else { "" };
        project.envc("build").fails_clearly(&[phrase, "another mirror", place]);
        project.assert_store_is_sound();
        project.server.recover();
        project.variables.remove("ENVC_STALL_SECONDS");
        assert_eq!(project.build("").digest, digest);
    });
}

#[test]
fn a_bad_registry_is_one_clear_error_and_the_next_transfer_works() {
    type Spoil = fn(&mut dyn FnMut() -> Answer) -> Answer;
    let stall: Spoil = |_| Answer { cut: None, stalls: true, ..answer(200, "", "") };
    let faults: [(&str, &str, Spoil, &str); 7] = [
        ("push", "/manifests/", stall, "timed out"),
        ("push", "/uploads/", |_| answer(429, "Retry-After: 1", ""), "429"),
        ("push", "/uploads/", |_| answer(500, "", ""), "500"),
        ("pull", "/blobs/", stall, "timed out"),
        ("pull", "/blobs/", |plain| Answer { cut: Some(1), ..plain() }, "could not fetch"),
        ("pull", "/manifests/", |_| answer(429, "", ""), "429"),
        ("pull", "/blobs/", |_| answer(500, "", ""), "500"),
    ];
    each(&faults, |&(command, part, spoil, phrase), mut project| {
        let (registry, digest) = (Mock::start(), project.build("").digest);
        if command == "pull" {
            project.push(&registry.image());
            project.empty_the_store();
        }
        registry.behave(move |seen, plain| {
            let is_hit = seen.path.contains(part) && (command == "pull" || seen.method == "PUT");
            if is_hit { spoil(plain) } else { plain() }
        });
        project.envc(&format!("{command} {}", registry.image())).fails_clearly(&[phrase]);
        project.assert_store_is_sound();
        registry.behave(|_, plain| plain());
        project.variables.remove("ENVC_STALL_SECONDS");
        if command == "push" {
            project.push(&registry.image());
            project.empty_the_store();
        }
        assert_eq!(project.pull(&registry.image()), digest);
    });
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
    let other = Server::start(&project.path("../served"));
    project.set("ENVC_SOURCE_APT", project.server.url.replace("//", "//me:hunter2@") + "/debian");
    project.server.fail("tool_1.deb", Fault::Redirect(other.url.clone()), usize::MAX);
    other.fail("tool_1.deb", Fault::Redirect(other.url.clone()), 1);
    other.fail("tool_1.deb", Fault::Corrupt, 1);
    let ran = project.envc("build").fails(3, &["wrong hash"]);
    project.build("");

    let has_login = |seen: &Seen| seen.header("authorization").is_some();
    assert!(project.server.take_requests().iter().all(has_login));
    assert_eq!(Vec::from_iter(other.take_requests().iter().map(has_login)), [false; 3]);
    assert!(!ran.stderr.contains("hunter2"));
    assert_eq!(project.shell("grep -rl hunter2 ..").stdout, "");
}
