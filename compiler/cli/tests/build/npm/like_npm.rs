//! What npm accepts of a registry and of a tarball.

use super::*;

#[test]
fn the_default_registry_gets_its_token_and_its_refusal_is_named() {
    let registry = Registry::start();
    let needs = json!({ "bin": "package.json", "optionalDependencies": { "cli-darwin": "1" } });
    registry.publish("cli@1.0.0", needs, &[]);
    let (guarded, files) = (Site::http(), registry.files.clone());
    guarded.answer("/", move |seen| {
        let is_known = seen.header("authorization").as_deref() == Some("Bearer fake-token");
        let found = files.lock().unwrap().get(&seen.path[1..]).filter(|_| is_known).cloned();
        found.map_or(answer(403, "", ""), |body| answer(200, "", body))
    });
    let mut project = registry.project(r#"tool npm="cli""#);
    project.set("ENVC_SOURCE_NPM", guarded.url());
    project.envc("lock").fails(3, &["answered 403", "envc found none"]);
    project.write("../home/.npmrc", format!("//127.0.0.1:{}/:_authToken=fake-token", guarded.port));
    project.envc("lock").succeeds();
    assert!(project.lock().contains("npm \"cli\"") && !project.lock().contains("fake-token"));
}

#[test]
fn a_program_may_have_no_name_and_a_first_line_from_windows() {
    let (registry, script) = (Registry::start(), "#!/bin/sh\r\nrest\r\n");
    registry.publish("listed@1.0.0", json!({ "bin": ["./one"] }), &[("one", script)]);
    let folder = json!({ "directories": { "bin": "./all" } });
    registry.publish("folder@1.0.0", folder, &[("all/two", script)]);
    let image = registry.project("tool npm=listed\ntool npm=folder").image();
    for (name, path) in [("one", "listed/one"), ("two", "folder/all/two")] {
        let path = format!("opt/envc/tools/npm/node_modules/{path}");
        assert_eq!(image.text(&format!("opt/envc/tools/bin/{name}")), format!("/{path}"));
        assert_eq!(image.text(&path), "#!/bin/sh\nrest\r\n");
        assert_eq!(image.get(&path).rights, "755 0:0");
    }
}
