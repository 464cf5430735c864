//! An index is trusted only as far as its signature reaches.

use envc_fixtures::Key;

use crate::*;

const IN_RELEASE: &str = "../served/debian/dists/trixie/InRelease";

fn assert_refused(spoil: impl Fn(&Project), phrases: &[&str]) {
    let project = Project::tool();
    spoil(&project);
    project.envc("build").fails(3, phrases);
    assert_eq!(project.lock(), "");
    project.assert_store_is_sound();
}

#[test]
fn an_altered_release_is_refused() {
    let alter = |project: &Project| {
        project.write(IN_RELEASE, project.read(IN_RELEASE).replace("01 Jun", "02 Jun"))
    };
    assert_refused(
        alter,
        &["the index of `trixie`", "does not match its signature", "another mirror"],
    );
}

#[test]
fn another_key_is_refused() {
    let resign = |project: &Project| {
        Release::new("trixie", &[]).publish(&project.path("../served/debian"), &Key::new(2))
    };
    assert_refused(resign, &["is not signed by a trusted key, but by"]);
}

#[test]
fn an_unsigned_release_is_refused() {
    assert_refused(
        |project| project.server.fail("InRelease", Fault::Status(404), usize::MAX),
        &["has no signature"],
    );
}

#[test]
fn an_index_with_the_wrong_hash_is_refused() {
    assert_refused(
        |project| project.server.fail("trixie/main", Fault::Corrupt, 9),
        &["Packages.xz has the wrong hash"],
    );
}

#[test]
fn another_release_cannot_stand_in() {
    let swap = |project: &Project| {
        project.write(IN_RELEASE, project.read("../served/debian/dists/trixie-updates/InRelease"))
    };
    assert_refused(swap, &["is that of another release (trixie-updates)"]);
}

#[test]
fn a_mirror_cannot_leave_out_security_updates() {
    let hide =
        |project: &Project| project.server.fail("trixie-security", Fault::Status(404), usize::MAX);
    assert_refused(hide, &["no package source has the suite `trixie-security`"]);
}

#[test]
fn a_mirror_cannot_bring_its_own_archive_keys() {
    let pose = |project: &Project| {
        let keyring = Deb::new("debian-archive-keyring", "1")
            .file("usr/share/keyrings/debian.asc", mirrors::KEY.public());
        project.publish("debian", &Release::new("trixie", &[keyring]));
        project.define("image { debian trixie }");
    };
    assert_refused(pose, &["does not lead to debian's pinned keys"]);
}

#[test]
fn text_outside_the_signature_is_never_read() {
    let project = Project::tool();
    let signed = project.read(IN_RELEASE);
    project.publish("debian", &Release::new("trixie", &tool_and_library("6")));
    let forged = project.read("../served/debian/dists/trixie/Release");
    for document in [format!("{forged}\n{signed}"), format!("{signed}\n{forged}")] {
        project.write(IN_RELEASE, document);
        assert_eq!((project.envc("lock").code, project.lock()), (3, String::new()));
    }
}

#[test]
fn an_expired_index_stops_lock_but_not_a_locked_build() {
    let project = Project::tool();
    project.envc("lock").succeeds();
    let expired = Release {
        fields: "Valid-Until: Mon, 08 Jun 2020 12:00:00 UTC\n",
        ..Release::new("trixie-security", &[])
    };
    project.publish("debian-security", &expired);
    project.envc("lock --update").fails(3, &["expired on Mon, 08 Jun 2020"]);
    project.build("--locked");
}
