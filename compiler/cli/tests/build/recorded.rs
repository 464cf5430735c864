//! A step with `record`, on the real Debian.

use crate::*;

#[test]
#[ignore = "needs the Debian archive"]
fn a_recorded_step_is_locked_replayed_and_stale_alone() {
    let mut project = Project::on_system(SYSTEM);
    // The store outlasts a test, so the file must be this one's own.
    let content = project.root().display().to_string();
    project.write("../served/npm/a.tgz", &content);
    project.set("ENVC_SOURCE_NPM", format!("{}/npm", project.server.url));
    let step = r#"step get {
        allow registry=npm; record #true; input "list"
        run "curl -fsS ${npm_config_registry}$(cat list) > /got || true"
    }"#;
    let define = |more: &str| project.define(&format!("image {{ {SYSTEM}\n{more}\n{step}\n}}"));
    define("");
    project.write("list", "a.tgz");
    project.envc("build --locked").fails(2, &["the step `get` is not locked"]);
    project.envc("lock").succeeds().says(&["Recording", "{source:npm:0}/a.tgz (the step `get`)"]);
    let lock = project.lock();
    assert!(lock.contains(&Digest::of(&content).hex()) && !lock.contains("127.0.0.1"), "{lock}");

    project.server.take_requests();
    let built = &project.envc("build --offline --format json").succeeds().json()["artifacts"][0];
    assert_eq!(built["hermetic"], true);
    assert_eq!(Image::read(built["path"].as_str().unwrap().as_ref()).text("got"), content);
    assert!(project.server.take_requests().is_empty());

    // From the server, the image is the same as from the store.
    let blob = shared_store().join("v1/blobs/sha256").join(Digest::of(&content).hex());
    fs::remove_file(&blob).unwrap();
    project.envc("verify --locked").succeeds();
    assert_eq!(project.server.take_requests().len(), 1);

    // An earlier stage makes the step run again, and leaves its lines as they are.
    define(r#"copy "list" to="/list""#);
    fs::remove_file(&blob).unwrap();
    project.envc("build --offline").fails(3, &["is not in the store, and --offline is set"]);
    project.write("../served/npm/a.tgz", "another");
    project.envc("build").fails(3, &["has the wrong hash", "envc lock --update"]);
    assert_eq!(project.lock(), lock);

    project.write("list", "a.tgz\n");
    project.envc("build --locked").fails(2, &["is stale"]);
    project.envc("lock").succeeds().says(&["1 changed, 0 added, 0 removed"]);
}
