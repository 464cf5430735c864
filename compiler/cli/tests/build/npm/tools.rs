use envc_schema::lock::Lock;

use super::*;

const TOOL: &str = r#"tool npm="cli""#;
const FOLDER: &str = "opt/envc/tools/npm/node_modules/cli";

fn publish_cli(registry: &Registry, version: &str, mut more: Value) {
    more["bin"] = "./run.js".into();
    registry.publish(&format!("cli@{version}"), more, &[("run.js", "#!/usr/bin/env node\n")]);
}

/// Each npm line as `place=name@version`.
fn locked(project: &Project) -> Vec<String> {
    let lock = Lock::parse(&project.lock()).unwrap();
    let packages = lock.environments[0].packages_of("npm").iter();
    packages.map(|it| format!("{}={}@{}", it.archive, it.name, it.version)).collect()
}

#[test]
fn a_tool_gets_the_tree_that_node_needs_on_this_platform() {
    let registry = Registry::start();
    for (package, more) in [
        ("shared@2.1.0", json!({})),
        ("shared@2.0.0", json!({})),
        ("shared@1.0.0", json!({ "dependencies": { "a": "*" } })),
        ("shared@3.0.0-rc.1", json!({})),
        ("deep@1.0.0", json!({ "bin": { "helper": "package.json" } })),
        ("a@1.0.0", json!({ "dependencies": { "shared": "1.x || 0.9", "deep": "latest" } })),
        ("b@1.0.0", json!({ "peerDependencies": { "shared": ">=2" } })),
        ("@s/native@1.0.0-gnu", json!({ "os": ["linux"], "libc": ["glibc"] })),
        ("musl@1.0.0", json!({ "os": ["linux"], "libc": ["musl"] })),
    ] {
        registry.publish(package, more, &[]);
    }
    let needs = json!({
        "dependencies": { "a": "^1", "b": "~1.0", "shared": ">=2", "inside": "1" },
        "bundleDependencies": ["inside"],
        "optionalDependencies": { "gnu": "npm:@s/native@1.0.0-gnu", "musl": "1", "cli-win32": "1" },
    });
    publish_cli(&registry, "1.0.0", needs);
    let project = registry.project(TOOL);
    let ran = project.envc("build --format json").says(&["`cli` needs Node.js"]);
    let expected = [
        "cli=cli@1.0.0",
        "cli a=a@1.0.0",
        "cli a shared=shared@1.0.0",
        "cli b=b@1.0.0",
        "cli deep=deep@1.0.0",
        "cli gnu=@s/native@1.0.0-gnu",
        "cli shared=shared@2.1.0",
    ];
    assert_eq!(locked(&project), expected);
    assert!(!project.lock().contains("127.0.0.1"));

    let image = Image::read(&ran.artifacts()[0].path);
    let nested = image.get(&format!("{FOLDER}/node_modules/a/node_modules/shared/package.json"));
    assert!(nested.text.contains("\"1.0.0\"") && nested.rights == "644 0:0");
    assert_eq!(image.text("opt/envc/tools/bin/cli"), format!("/{FOLDER}/run.js"));
    assert_eq!(image.get(&format!("{FOLDER}/run.js")).rights, "755 0:0");
    assert!(image.find("opt/envc/tools/bin/helper").is_none());
    assert!(image.config["config"]["Env"].to_string().contains("PATH=/opt/envc/tools/bin:"));
}

#[test]
fn a_locked_version_stays_until_it_is_updated_or_another_is_named() {
    let registry = Registry::start();
    publish_cli(&registry, "1.0.0", json!({}));
    let project = registry.project(TOOL);
    project.envc("lock").succeeds();
    publish_cli(&registry, "2.0.0", json!({}));
    registry.publish("more@1.0.0", json!({}), &[]);
    project.ask_for_more("tool", &format!("{TOOL}\ntool npm=more"));
    project.envc("build --locked").fails(2, &["is stale"]);
    project.envc("lock").succeeds();
    assert_eq!(locked(&project), ["cli=cli@1.0.0", "more=more@1.0.0"]);
    project.envc("lock --update").succeeds();
    assert_eq!(locked(&project)[0], "cli=cli@2.0.0");
    project.ask_for_more("tool", r#"tool npm="cli@1.0.0""#);
    project.envc("lock").succeeds();
    assert_eq!(locked(&project), ["cli=cli@1.0.0"]);
}

#[test]
fn what_cannot_be_resolved_is_named() {
    let registry = Registry::start();
    let project = registry.project(TOOL);
    project.envc("lock").fails(2, &["has no package `cli`", "envc.kdl:6"]);
    for (package, more) in [
        ("a@1.0.0", json!({ "dependencies": { "b": "1" } })),
        ("b@1.0.0", json!({ "dependencies": { "a": "2" } })),
        ("a@2.0.0", json!({ "dependencies": { "b": "2" } })),
        ("b@2.0.0", json!({ "dependencies": { "a": "1" } })),
        ("plugin@1.0.0", json!({ "peerDependencies": { "cli": "9" } })),
        ("mac@1.0.0", json!({ "os": "darwin" })),
    ] {
        registry.publish(package, more, &[]);
    }
    for (needs, phrase) in [
        (json!({ "a": "3" }), "`a` has no version that matches `3`"),
        (json!({ "a": "github:acme/a" }), "`a` does not come from the npm registry"),
        (json!({ "../a": "npm:a@1" }), "`../a` does not come from the npm registry"),
        (json!({ "a": "1" }), "the dependencies of `cli` do not end"),
        (json!({ "plugin": "1" }), "the peer `cli@9` conflicts with `cli@1.0.0`"),
        (json!({ "mac": "1" }), "`mac@1.0.0` is not for linux/"),
    ] {
        publish_cli(&registry, "1.0.0", json!({ "dependencies": needs }));
        project.envc("lock").fails(2, &[phrase, "envc.kdl:6"]);
    }
    let natives = json!({ "cli-linux-x64": "1", "cli-linux-arm64": "1" });
    publish_cli(&registry, "1.0.0", json!({ "optionalDependencies": natives }));
    project.envc("lock").fails(2, &["has no package `cli-linux-", "`cli@1.0.0` needs it"]);
    registry.replace("cli", b"<html>");
    project.envc("lock").fails(3, &["is not a list of versions"]);
    assert_eq!(project.lock(), "");
}

#[test]
fn a_replaced_tarball_is_neither_locked_nor_built() {
    let registry = Registry::start();
    publish_cli(&registry, "1.0.0", json!({}));
    let (first, second) = (registry.project(TOOL), registry.project(TOOL));
    first.envc("lock").succeeds();
    registry.replace("cli/-/cli-1.0.0.tgz", b"other");
    second.envc("lock").fails(3, &["cli-1.0.0.tgz has the wrong hash"]);
    second.write("envc.lock", first.lock());
    second.envc("build --locked").fails(3, &["cli-1.0.0.tgz has the wrong hash"]);
    second.assert_store_is_sound();
}

#[test]
fn only_an_optional_package_may_stay_uncompiled() {
    let registry = Registry::start();
    let project = registry.project(TOOL);
    registry.publish("native@1.0.0", json!({}), &[("binding.gyp", "")]);
    let build = |list: &str| {
        publish_cli(&registry, "1.0.0", json!({ list: { "native": "1" } }));
        project.envc("lock --update").succeeds();
        project.envc("build")
    };
    build("optionalDependencies").succeeds();
    build("dependencies").fails(2, &["`native@1.0.0` must be compiled"]);
}

#[test]
fn a_package_that_leaves_its_folder_or_cannot_be_installed_is_refused() {
    let registry = Registry::start();
    let project = registry.project(TOOL);
    for (bin, file, code, phrase) in [
        (json!("a"), "../../../etc/planted", 3, "leaves the root"),
        (json!("../../../../../../usr/lib/library.so"), "a", 3, "leaves its folder"),
        (json!({ "..": "a" }), "a", 3, "leaves its folder"),
        (json!("a"), "b", 3, "lacks the file of its program `cli`"),
        (json!({}), "a", 2, "has no program"),
        (json!("a"), "binding.gyp", 2, "must be compiled with node-gyp"),
    ] {
        registry.publish("cli@1.0.0", json!({ "bin": bin }), &[(file, "")]);
        project.envc("lock --update").succeeds();
        project.envc("build").fails(code, &[phrase, "`cli@1.0.0`"]);
    }
    project.edit("envc.lock", r#"archive="cli""#, r#"archive="cli ..""#);
    project.envc("build").fails(2, &["lines for the tool `cli` are damaged"]);
}

#[test]
#[ignore = "needs the Debian archive"]
fn install_scripts_run_in_order_with_no_network() {
    let registry = Registry::start();
    let mut project = Project::on_system(BARE_SYSTEM);
    project.set("ENVC_SOURCE_NPM", registry.site.url());
    project.define(&format!("image {{ debian trixie; {TOOL} }}"));
    let maker = json!({ "bin": "make", "scripts": { "install": "echo echo made >> make" } });
    registry.publish("maker@1.0.0", maker, &[("make", "#!/bin/sh\n")]);
    let build_with = |script: &str| {
        let more =
            json!({ "dependencies": { "maker": "1" }, "scripts": { "postinstall": script } });
        publish_cli(&registry, "1.0.0", more);
        project.envc("lock --update").succeeds();
        project.envc("build --format json")
    };
    let image = Image::read(&build_with("maker > result").artifacts()[0].path);
    assert_eq!(image.get(&format!("{FOLDER}/result")).text, "made\n");
    build_with(&format!("bash -c ': < /dev/tcp/127.0.0.1/{}'", registry.site.port))
        .fails(2, &["the postinstall script of `cli@1.0.0` ended with 1", "Connection refused"]);
}

#[test]
fn a_line_of_the_lock_must_name_the_package_that_its_hash_and_its_place_are_for() {
    let registry = Registry::start();
    registry.publish("a@1.0.0", json!({}), &[]);
    registry.publish("b@1.0.0", json!({}), &[]);
    publish_cli(&registry, "1.0.0", json!({ "dependencies": { "a": "1", "b": "1" } }));
    let project = registry.project(TOOL);
    project.build("");
    let lock = project.lock();
    let swapped =
        lock.replace("cli a", "cli x").replace("cli b", "cli a").replace("cli x", "cli b");
    for (edited, code, phrase) in [
        (lock.replace(r#""a" version="1.0.0""#, r#""a" version="1.0.1""#), 3, "it holds `a@1.0.0`"),
        (lock.replace(r#"npm "a""#, r#"npm "c""#), 3, "it holds `a@1.0.0`"),
        (swapped, 2, "lines for the tool `cli` are damaged"),
    ] {
        project.write("envc.lock", edited);
        project.envc("build --offline").fails(code, &[phrase]);
    }
}
