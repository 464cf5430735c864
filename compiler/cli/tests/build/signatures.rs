//! An index is trusted only as far as its signature reaches.

use crate::*;

const IN_RELEASE: &str = "../served/debian/dists/trixie/InRelease";

#[test]
fn an_index_that_is_altered_unsigned_swapped_or_missing_is_refused() {
    let refused = |spoil: &dyn Fn(&Project), phrases: &[&str]| {
        let project = Project::tool();
        spoil(&project);
        project.envc("build").fails(3, phrases);
        assert_eq!(project.lock(), "");
        project.assert_store_is_sound();
    };
    refused(
        &|project| project.edit(IN_RELEASE, "01 Jun", "02 Jun"),
        &["the index of `trixie`", "does not match its signature", "another mirror"],
    );
    let empty = Release::new("trixie", &[]);
    let resign = |project: &Project| empty.publish(&project.path("../served/debian"), &Key::new(2));
    refused(&resign, &["is not signed by a trusted key, but by"]);
    let updates = "../served/debian/dists/trixie-updates/InRelease";
    let swap = |project: &Project| project.write(IN_RELEASE, project.read(updates));
    refused(&swap, &["is that of another release (trixie-updates)"]);
    let absent = Fault::Status(404);
    for (path, fault, phrase) in [
        ("InRelease", absent.clone(), "has no signature"),
        ("trixie/main", Fault::Corrupt, "Packages.xz has the wrong hash"),
        ("trixie-security", absent, "no package source has the suite `trixie-security`"),
    ] {
        refused(&|project| project.server.fail(path, fault.clone(), usize::MAX), &[phrase]);
    }
    let bring_own_keys = |project: &Project| {
        let keyring = Deb::new("debian-archive-keyring", "1")
            .file("usr/share/keyrings/debian.asc", mirrors::KEY.public());
        project.publish("debian", &Release::new("trixie", &[keyring]));
        project.define("image { debian trixie }");
    };
    refused(&bring_own_keys, &["does not lead to debian's pinned keys"]);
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
    let fields = "Valid-Until: Mon, 08 Jun 2020 12:00:00 UTC\n";
    let expired = Release { fields, ..Release::new("trixie-security", &[]) };
    project.publish("debian-security", &expired);
    project.envc("lock --update").fails(3, &["expired on Mon, 08 Jun 2020"]);
    project.build("--locked");
}
