use super::*;

const ONE: &str = r#"dependencies npm="package-lock.json""#;

fn npm_lock(integrity: &str) -> String {
    let address = "https://elsewhere.example/@s/a/-/a-1.0.0.tgz";
    let entry = json!({ "version": "1.0.0", "integrity": integrity, "resolved": address });
    format!("{:#}", json!({ "lockfileVersion": 3, "packages": { "node_modules/@s/a": entry } }))
}

fn pnpm_lock(version: &str, integrity: &str) -> String {
    let entry = format!("'@s/a@{version}':\n    resolution: {{integrity: {integrity}}}");
    format!("lockfileVersion: '9.0'\npackages:\n  {entry}\n")
}

#[test]
fn lock_files_add_up_to_one_image_behind_any_registry() {
    let built = [(); 2].map(|()| {
        let registry = Registry::start();
        let [one, two] =
            ["@s/a@1.0.0", "@s/a@2.0.0"].map(|it| registry.publish(it, json!({}), &[]));
        let project = registry.project(&format!("{ONE}\ndependencies npm=\"web/pnpm-lock.yaml\""));
        project.write("package-lock.json", npm_lock(&one));
        project.write("web/pnpm-lock.yaml", pnpm_lock("2.0.0", &two));
        let built = project.build("");
        assert_eq!(project.build("--offline --no-cache").digest, built.digest);
        assert_eq!(registry.site.requests().len(), 2);

        let image = Image::read(&built.path);
        image.get("opt/envc/npm/registry/@s/a/-/a-1.0.0.tgz");
        image.get("opt/envc/npm/registry/@s/a/-/a-2.0.0.tgz");
        let cached = image.paths().filter(|path| path.starts_with("home/agent/.npm"));
        let cached: Vec<_> = cached.map(|path| image.get(path)).collect();
        assert!(cached.iter().all(|entry| entry.rights.ends_with(" 1000:1000")));
        assert!(cached.iter().any(|entry| entry.text.contains(&one) && entry.text.contains(&two)));
        assert!(!image.paths().any(|path| image.get(path).text.contains("elsewhere.example")));
        built.digest
    });
    assert_eq!(built[0], built[1]);
}

#[test]
fn a_tarball_that_is_missing_or_has_another_hash_stops_the_build() {
    let registry = Registry::start();
    let project = registry.project(ONE);
    project.envc("build").fails(2, &["there is no file `package-lock.json`", "envc.kdl:6"]);
    let integrity = registry.publish("other@1.0.0", json!({}), &[]);
    project.write("package-lock.json", npm_lock(&integrity));
    project.envc("build").fails(3, &["has no tarball of `@s/a@1.0.0`", "ENVC_SOURCE_NPM"]);
    registry.publish("@s/a@1.0.0", json!({}), &[]);
    project.envc("build").fails(3, &["a-1.0.0.tgz has the wrong hash", "envc.kdl:6"]);
    project.write("package-lock.json", npm_lock("sha512-AAAA"));
    project.envc("build").fails(2, &["package-lock.json:4: `@s/a` has a damaged `integrity`"]);
    project.assert_store_is_sound();
}

#[test]
fn two_lock_files_cannot_disagree_on_one_version() {
    let registry = Registry::start();
    let project = registry.project(ONE);
    let first = registry.publish("@s/a@1.0.0", json!({}), &[]);
    project.write("package-lock.json", npm_lock(&first));
    project.build("");
    let second = registry.publish("@s/a@1.0.0", json!({}), &[("other", "")]);
    project.write("pnpm-lock.yaml", pnpm_lock("1.0.0", &second));
    project.ask_for_more("tool", &format!("{ONE}\ndependencies npm=\"pnpm-lock.yaml\""));
    project.envc("build").fails(2, &["`@s/a@1.0.0` has another hash in an earlier lock file"]);
}

#[test]
fn a_project_that_names_its_own_registry_is_warned_of() {
    let registry = Registry::start();
    let project = registry.project(r#"dependencies npm="pnpm-lock.yaml""#);
    let integrity = registry.publish("@s/a@1.0.0", json!({}), &[]);
    project.write("pnpm-lock.yaml", pnpm_lock("1.0.0", &integrity));
    project.write(".npmrc", format!("@unused:registry=x\n@s:registry = {}\n", registry.site.url()));
    project.envc("build").succeeds().says(&[".npmrc:2 names a registry"]);
}

#[test]
fn a_stored_tarball_does_not_pass_for_another_version() {
    let registry = Registry::start();
    let project = registry.project(r#"dependencies npm="pnpm-lock.yaml""#);
    let integrity = registry.publish("@s/a@1.0.0", json!({}), &[]);
    project.write("pnpm-lock.yaml", pnpm_lock("1.0.0", &integrity));
    project.build("");
    project.write("pnpm-lock.yaml", pnpm_lock("2.0.0", &integrity));
    project.envc("build --offline").fails(3, &["`@s/a@2.0.0` is refused: it holds `@s/a@1.0.0`"]);
}

#[test]
fn what_a_lock_file_does_not_pin_is_pinned_in_envc_lock() {
    let registry = Registry::start();
    let project = registry.project(r#"dependencies npm="package.json""#);
    let integrity = registry.publish("@s/a@1.0.0", json!({ "dependencies": { "b": "1" } }), &[]);
    registry.publish("b@1.0.0", json!({}), &[]);
    let tarball = registry.files.lock().unwrap()["b/-/b-1.0.0.tgz"].clone();
    registry.files.lock().unwrap().insert("files/1.tgz".into(), tarball);
    let address = format!("{}/files/1.tgz", registry.site.url());
    let lock = |sha1: &str| {
        format!(
            "\"@s/a@1\":\n  version \"1.0.0\"\n  \
             resolved \"https://elsewhere.example/@s/a/-/a-1.0.0.tgz{sha1}\"\n\
             \"other@{address}\":\n  resolved \"{address}\"\n"
        )
    };
    project.write("package.json", "{}");
    project.write("yarn.lock", lock(&format!("#{}", "0".repeat(40))));
    project.envc("build").fails(3, &["`@s/a@1.0.0` has another hash than the lock file says"]);

    project.write("yarn.lock", lock(""));
    let built = project.build("");
    let lines = project.output("cat envc.lock");
    assert!(lines.contains("@s/a/-/a-1.0.0.tgz") && lines.contains(&address), "{lines}");
    assert!(!lines.contains("elsewhere.example"), "{lines}");
    registry.replace("@s/a/-/a-1.0.0.tgz", b"changed");
    assert_eq!(project.build("--locked --offline --no-cache").digest, built.digest);

    let image = Image::read(&built.path);
    image.get("opt/envc/npm/bin/with-npm-packages");
    let manifest = &image.get("opt/envc/npm/registry/@s/a/-/manifests/1.0.0").text;
    assert!(manifest.contains(&integrity) && manifest.contains(r#""b":"1""#), "{manifest}");
    assert!(image.paths().any(|path| path.starts_with("opt/envc/npm/registry/-/")));
}

#[test]
fn a_recipe_is_not_run_for_a_host_that_a_policy_leaves_out() {
    let registry = Registry::start();
    let project = registry.project(r#"dependencies npm="package.json""#);
    let manifest = json!({ "dependencies": { "a": format!("{}/a.tgz", registry.site.url()) } });
    project.write("package.json", manifest.to_string());
    project.write("envc.policy.kdl", "envc 1\npolicy { egress { allow registry=npm } }\n");
    for command in ["lock", "build"] {
        project.envc(command).fails(2, &["which a policy's `egress` does not permit"]);
    }
    project.write("envc.policy.kdl", "envc 1\npolicy { sources { allow registry=npm } }\n");
    project.envc("lock").fails(2, &["which a policy's `sources` does not permit"]);
    project.write("envc.policy.kdl", "envc 1\npolicy { ban host=\"127.0.0.1\" }\n");
    project.envc("lock").fails(2, &["which a policy's `ban` covers"]);
    assert_eq!(registry.site.connections(), 0);
}
