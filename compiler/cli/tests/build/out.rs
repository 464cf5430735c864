//! `--out` keeps what is the user's, and no artifact is reported once it has rotted.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, PermissionsExt};

use envc_store::Store;
use envc_targets::{Form, Machine, Output};

use crate::*;

const ALL: &str = "build --format json --target oci,archive,bundle";

fn change(project: &Project) {
    project.add_to_image("");
    project.edit("envc.kdl", "image {", "env A=b\nimage {");
}

/// Flips a bit, and keeps the file's size, time and mode.
fn rot(path: &Path, at: u64) {
    let (found, byte) = (fs::metadata(path).unwrap(), fs::read(path).unwrap()[at as usize]);
    fs::set_permissions(path, PermissionsExt::from_mode(0o644)).unwrap();
    let file = File::options().write(true).open(path).unwrap();
    file.write_all_at(&[byte ^ 1], at).unwrap();
    file.set_modified(found.modified().unwrap()).unwrap();
    file.set_permissions(found.permissions()).unwrap();
}

#[test]
fn a_file_of_the_users_is_never_replaced() {
    let project = Project::tool();
    for (target, make) in [
        ("archive", "echo mine > agent.tar"),
        ("archive", "echo mine > mine; tar cf agent.tar mine"),
        ("archive", "echo mine > mine; tar rf agent.tar mine"),
        ("archive", "mv agent.tar mine; ln -s mine agent.tar"),
        ("oci", "rm -r agent.oci; echo mine > agent.oci"),
        ("oci", "echo mine > agent.oci/index.json"),
        ("oci", "echo mine > agent.oci/oci-layout"),
        ("bundle", "echo mine > agent.bundle/notes"),
        ("bundle", "echo mine > agent.bundle/rootfs/notes"),
        ("bundle", "echo >> agent.bundle/config.json"),
    ] {
        let build = format!("build --out out --target {target}");
        project.ask_for("tool");
        project.output(&format!("rm -rf out; $ENVC {build}; cd out; {make}"));
        let before = project.contents("out");
        change(&project);
        project.envc(&build).fails(2, &["exists", "--out"]);
        assert_eq!(project.contents("out"), before, "{make}");
    }
}

#[test]
fn its_own_are_replaced_after_a_copy_and_with_another_store() {
    let project = Project::tool();
    project.output(&format!("$ENVC {ALL} --out first; cp -r first out; rm -r ../store"));
    let foreign = format!("out/agent.oci/blobs/sha256/{}", Digest::of("mine").hex());
    project.write(&foreign, "mine");
    change(&project);
    let digest = project.envc(&format!("{ALL} --out out")).artifacts().remove(0).digest;
    assert!(project.shell("tar xOf out/agent.tar index.json").stdout.contains(&digest));
    assert!(project.read("out/agent.bundle/config.json").contains("A=b"));
    assert_eq!(project.read(&foreign), "mine");
}

#[test]
fn a_layout_keeps_the_users_blobs_and_an_image_of_theirs_keeps_its_tag() {
    let project = Project::tool();
    project.build("--out out");
    let (index, blob) = ("out/agent.oci/index.json", Digest::of("mine"));
    let path = format!("out/agent.oci/blobs/sha256/{}", blob.hex());
    project.write(&path, "mine");
    change(&project);
    project.build("--out out");
    assert_eq!(project.read(&path), "mine");

    let mut theirs = project.read_json(index);
    theirs["manifests"][0]["digest"] = json!(blob);
    project.write(index, theirs.to_string());
    project.envc("build --out out").fails(2, &["has an image `agent` that envc did not write"]);
    assert_eq!(project.read(index), theirs.to_string());
}

#[test]
fn an_artifact_that_has_rotted_is_written_again() {
    let project = Project::tool();
    for flags in ["", "--out out"] {
        let build = || project.envc(&format!("{ALL} {flags}")).artifacts();
        let built = build();
        let blobs = fs::read_dir(built[0].path.join("blobs/sha256")).unwrap();
        let mut files = Vec::from_iter(blobs.map(|entry| (entry.unwrap().path(), 1)));
        // In a header, and in what a member holds.
        files.extend([0, 520].map(|at| (built[1].path.clone(), at)));
        let in_bundle = ["rootfs/usr/bin/tool", "config.json"];
        files.extend(in_bundle.map(|name| (built[2].path.join(name), 1)));
        for (path, at) in files {
            let whole = fs::read(&path).unwrap();
            rot(&path, at);
            assert_eq!(build()[0].digest, built[0].digest);
            assert!(fs::read(&path).unwrap() == whole, "{}", path.display());
        }
    }
}

#[test]
fn gc_frees_nothing_while_it_cannot_read_what_an_image_needs() {
    let project = Project::tool();
    let built = project.build("");
    project.output("for root in ../store/v1/records/root/*; do echo '{' > $root; done");
    project.envc("gc").fails(3, &["is damaged or from a newer envc", "--all"]);
    assert!(built.path.exists());
    project.envc("gc --all").succeeds();
}

#[test]
fn the_files_of_a_vm_or_a_disk_are_repaired_but_never_take_the_place_of_the_users() {
    let project = Project::tool();
    let (store, out) = (Store::open(&project.path("../store")).unwrap(), project.path("../out"));
    let output =
        Output { store: &store, folder: Some(&out), redo: false, in_worker: &|_| Ok(None) };
    for (form, from, file) in [
        (Form::Vm, "../in", "../out/agent.vm/rootfs.img"),
        (Form::RawDisk, "../in/disk.raw", "../out/agent.raw"),
    ] {
        let write = |content: &str| {
            form.files().iter().for_each(|name| project.write(&format!("../in/{name}"), content));
            let machine =
                Machine::import(form, &project.path(from), "linux/amd64", &store).unwrap();
            machine.write("agent", &output).map(drop)
        };
        write("first").and_then(|()| write("second")).unwrap();
        rot(&project.path(file), 1);
        write("second").unwrap();
        assert_eq!(project.read(file), "second");

        project.write(file, "mine");
        assert!(write("third").unwrap_err().message.contains("envc did not write it"));
        assert_eq!(project.read(file), "mine");
        assert_eq!(project.read("../out/agent.vm/kernel"), "second");
    }
}
