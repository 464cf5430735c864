//! `envc gc`.

use std::io::{BufRead, BufReader};

use crate::*;

fn blobs(project: &Project) -> usize {
    fs::read_dir(project.path("../store/v1/blobs/sha256")).unwrap().count()
}

#[test]
fn only_the_latest_image_of_a_definition_that_exists_is_kept() {
    let project = Project::tool();
    let old = project.build("");
    project.add_to_image("copy key.asc to=\"/opt/key\"");
    let new = project.build("--target bundle,oci");

    let count = blobs(&project);
    assert!(project.envc("gc --dry-run").succeeds().stdout.contains("and 1 artifact\n"));
    assert_eq!(blobs(&project), count);
    project.envc("gc").succeeds();
    assert!(!old.path.exists() && new.path.exists() && blobs(&project) < count);
    assert!(!project.envc("build").succeeds().stderr.contains("Building"));
    assert_eq!(project.build("--target bundle --offline --no-cache").digest, new.digest);

    project.output("mv envc.kdl away; $ENVC gc; mv away envc.kdl");
    assert_eq!((blobs(&project), new.path.exists()), (0, false));
    assert_eq!(project.build("--target bundle").digest, new.digest);
    project.output("find ../store/v1/records -exec touch -d '3 days ago' {} +");
    project.envc("gc --older-than 4d").succeeds();
    assert!(new.path.exists());
    project.envc("gc --older-than 2d").succeeds();
    assert_eq!(blobs(&project), 0);
    project.assert_store_is_sound();
}

#[test]
fn it_waits_for_a_command_that_has_the_store_open() {
    let project = Project::tool();
    let store = envc_store::Store::open(&project.path("../store")).unwrap();
    let blob = store.put(b"not yet in any image").unwrap();
    let mut gc = project.program(ENVC);
    let mut gc =
        gc.args(["gc", "--all"]).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let second = BufReader::new(gc.stderr.take().unwrap()).lines().nth(1).unwrap().unwrap();
    assert!(second.contains("Waiting") && store.has(blob), "{second}");
    drop(store);
    assert!(gc.wait().unwrap().success());
    assert_eq!(blobs(&project), 0);
}
