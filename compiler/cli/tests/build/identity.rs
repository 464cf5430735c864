//! A deb must be the package that its line in the lock names. The other kinds have their own tests.

use crate::*;

#[test]
fn a_stored_deb_does_not_pass_for_another_name_version_or_architecture() {
    let project = Project::with_mirror(&[Deb::new("tool", "1").architecture("amd64")], "tool");
    project.add_to_image(r#"platform "linux/amd64""#);
    project.build("");
    let lock = project.lock();
    for (from, to, told) in [
        (r#"version="1""#, r#"version="2""#, "the package tool 2 is refused"),
        (r#"deb "tool""#, r#"deb "other""#, "the package other 1 is refused"),
    ] {
        project.write("envc.lock", lock.replace(from, to));
        project.envc("build --offline").fails(3, &[told, "its file holds tool 1"]);
    }

    let foreign = Deb::new("tool", "1").architecture("arm64").bytes();
    let (own, hash) = (Deb::new("tool", "1").architecture("amd64").bytes(), Digest::of);
    let line =
        |bytes: &Vec<u8>| format!("size={} sha256=\"{}\"", bytes.len(), hash(bytes.clone()).hex());
    project.write("envc.lock", lock.replace(&line(&own), &line(&foreign)));
    project.write("../served/debian/pool/tool_1.deb", foreign);
    project.envc("build").fails(3, &["its file is for `arm64`, not for amd64"]);
}
