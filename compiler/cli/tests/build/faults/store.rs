//! A store that is damaged, or shared.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;

use super::{BUILD, project};
use crate::*;

#[test]
fn a_damaged_blob_or_record_is_made_again() {
    let project = project();
    let printed = project.envc(BUILD).succeeds().stdout;
    let written = project.contents("../out");
    let files = project.shell("find ../store/v1/blobs ../store/v1/records -type f").stdout;
    for path in files.lines().map(|file| project.root().join(file)) {
        let size = fs::metadata(&path).unwrap().len() as usize;
        fs::remove_file(&path).unwrap();
        fs::write(&path, vec![0; size]).unwrap();
        fs::remove_dir_all(project.path("../out")).unwrap();
        assert_eq!(project.envc(BUILD).succeeds().stdout, printed, "{}", path.display());
        assert_eq!(project.contents("../out"), written);
    }
}

#[test]
fn damage_that_keeps_a_blobs_size_and_time_reaches_no_artifact_or_registry() {
    let (project, registry) = (project(), Mock::start());
    let (push, pull) = (format!("push {}", registry.image()), format!("pull {}", registry.image()));
    let layout = project.build("").path.display().to_string();
    let whole = project.contents(&layout);
    for command in [BUILD, &push] {
        let printed = project.envc(command).succeeds().stdout;
        let written = project.contents("../out");
        registry.contents().clear();
        for entry in fs::read_dir(project.path("../store/v1/blobs/sha256")).unwrap().flatten() {
            let (found, bytes) = (entry.metadata().unwrap(), fs::read(entry.path()).unwrap());
            fs::set_permissions(entry.path(), PermissionsExt::from_mode(0o644)).unwrap();
            let mut file = File::create(entry.path()).unwrap();
            file.write_all(&Vec::from_iter(bytes.iter().map(|byte| byte ^ 1))).unwrap();
            file.set_modified(found.modified().unwrap()).unwrap();
        }
        project.output("rm -rf ../out/*");
        let first = project.envc(command);
        if first.code != 0 {
            first.fails_clearly(&["damaged in the store", "run the command again"]);
        }
        assert_eq!(project.envc(command).succeeds().stdout, printed);
        project.envc(BUILD).succeeds();
        assert_eq!(project.contents("../out"), written);
        project.build("");
        assert_eq!(project.contents(&layout), whole);
    }
    project.empty_the_store();
    project.envc(&pull).succeeds();
}

#[test]
fn eight_builds_and_a_collector_share_a_store_and_a_lock() {
    let project = project();
    let outcomes: Vec<Ran> = std::thread::scope(|scope| {
        let build = |number: usize| {
            // Half write into the store, and half into one folder.
            let flags = ["", "--out ../out", "--no-cache", "--no-cache --out ../out"][number % 4];
            let project = &project;
            scope.spawn(move || {
                project.envc(&format!("build --format json --target oci,archive,bundle {flags}"))
            })
        };
        let builds = Vec::from_iter((0..8).map(build));
        while builds.iter().any(|build| !build.is_finished()) {
            project.envc("gc --all").succeeds();
        }
        builds.into_iter().map(|build| build.join().unwrap()).collect()
    });
    project.assert_store_is_sound();
    let written = project.contents("../out");
    project.output("rm -r ../out ../store");
    let digests = |ran: Ran| Vec::from_iter(ran.artifacts().into_iter().map(|each| each.digest));
    let alone = digests(project.envc(&format!("{BUILD} --format json")));
    outcomes.into_iter().for_each(|ran| assert_eq!(digests(ran), alone));
    assert_eq!(project.contents("../out"), written);
}
