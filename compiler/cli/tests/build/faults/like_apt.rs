//! Mirrors that apt can use.

use crate::*;

#[test]
fn a_platform_comes_from_the_mirror_that_has_its_index() {
    let packages = [Deb::new("tool", "1").file("usr/bin/tool", "x")];
    let mut project = Project::with_mirror(&packages, "tool");
    // The two indexes have one hash, so the other order would find arm64's in the store.
    project.add_to_image(r#"platform "linux/arm64" "linux/amd64""#);
    project.server.fail("/debian/dists/trixie/main/binary-arm64", Fault::Status(404), usize::MAX);
    project.envc("lock").fails(3, &["binary-arm64/Packages.xz, which is missing", "ubuntu-ports"]);
    project.publish("ports", &Release::new("trixie", &packages));
    // The two servers need not be at the same date, so each index is read with its own release.
    project.publish("debian", &Release::new("trixie", &[Deb::new("tool", "2")]));
    project.set("ENVC_SOURCE_APT", format!("{0}/debian {0}/ports", project.server.url));
    project.empty_the_store();
    project.envc("lock").succeeds();
    let lock = project.lock();
    assert!(lock.contains("pool/tool_1.deb") && lock.contains("pool/tool_2.deb"), "{lock}");
}

#[test]
fn an_object_store_gets_a_plus_escaped_and_its_403_is_named_if_nothing_else_will_do() {
    let project = Project::with_mirror(&[Deb::new("tool", "1+b1").file("usr/bin/a", "x")], "tool");
    project.server.fail("/trixie/", Fault::Status(403), usize::MAX);
    project.envc("lock").fails(3, &["trixie/Release answered 403"]);
    project.server.recover();
    project.server.fail("+", Fault::Status(403), usize::MAX);
    project.build("");
    assert!(project.lock().contains("pool/tool_1+b1.deb"));
}
