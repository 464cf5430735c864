//! Scopes that .npmrc sends to a private registry.

use super::*;

/// Both have the same names, and the private one has the lower versions.
fn registries() -> (Registry, Registry) {
    let (public, private) = (Registry::start(), Registry::start());
    for (registry, version) in [(&public, "99.0.0"), (&private, "1.0.0")] {
        registry.publish(&format!("@acme/lib@{version}"), json!({}), &[]);
        registry.publish(&format!("@acme/cli@{version}"), json!({ "bin": "package.json" }), &[]);
    }
    let needs = json!({ "@acme/lib": "*", "alias": "npm:@acme/lib@*" });
    public.publish("open@1.0.0", json!({ "bin": "package.json", "dependencies": needs }), &[]);
    (public, private)
}

fn assert_unasked(public: &Registry) {
    for seen in public.site.requests() {
        assert!(!seen.path.contains("acme") && seen.header("authorization").is_none(), "{seen:?}");
    }
}

/// Sends the scope to `private`, with a login that comes from a variable.
fn write_npmrc(project: &mut Project, path: &str, private: &Registry) {
    let (url, port) = (private.site.url(), private.site.port);
    project.write(path, format!("@acme:registry={url}\n//127.0.0.1:{port}/:_authToken=${{TOKEN}}"));
    project.set("TOKEN", "fake-token");
}

#[test]
fn tools_their_dependencies_and_aliases_come_from_the_scopes_registry_with_its_login() {
    let (public, private) = registries();
    let mut project = public.project("tool npm=\"@acme/cli\"\ntool npm=open");
    write_npmrc(&mut project, "../home/.npmrc", &private);
    project.envc("lock").succeeds();
    project.empty_the_store();
    project.build("");
    let lock = project.lock();
    assert_eq!(lock.matches("npm \"@acme/").count(), 3);
    assert!(!lock.contains("99.0.0") && !lock.contains("fake-token"), "{lock}");
    let asked = private.site.requests();
    assert!(asked.iter().all(|seen| seen.header("authorization").unwrap() == "Bearer fake-token"));

    public.publish("@acme/only@1.0.0", json!({}), &[]);
    project.ask_for_more("tool", "tool npm=\"@acme/only\"");
    project.envc("lock").fails(2, &["its scope's registry", "has no package `@acme/only`"]);
    project.write("../home/.npmrc", "@acme:registry=${UNSET}");
    project.envc("lock").fails(2, &["needs the variable `UNSET`"]);
    assert_unasked(&public);
}

#[test]
fn a_projects_npmrc_sends_its_dependencies_there_and_gets_no_variable() {
    let (public, private) = registries();
    let mut project = public.project(r#"dependencies npm="web/pnpm-lock.yaml""#);
    let integrity = private.publish("@acme/lib@1.0.0", json!({}), &[]);
    let entry = format!("'@acme/lib@1.0.0': {{resolution: {{integrity: {integrity}}}}}");
    project.write("web/pnpm-lock.yaml", format!("lockfileVersion: '9.0'\npackages:\n  {entry}\n"));
    write_npmrc(&mut project, "web/.npmrc", &private);

    // This registry keeps the tarball at a path of its own.
    let mut files = private.files.lock().unwrap();
    let (usual, own) = ("@acme/lib/-/lib-1.0.0.tgz", "download/1");
    let tarball = files.remove(usual).unwrap();
    let document = String::from_utf8_lossy(&files["@acme/lib"]).replace(usual, own);
    files.extend([(own.into(), tarball), ("@acme/lib".into(), document.into())]);
    drop(files);

    project.build("");
    assert!(private.site.requests().iter().all(|seen| seen.header("authorization").is_none()));
    assert_unasked(&public);
}

#[test]
#[ignore = "needs the Debian archive"]
fn a_guest_is_refused_the_scope_at_the_default_registry() {
    let (public, private) = registries();
    let mut project = Project::on_system(SYSTEM);
    project.set("ENVC_SOURCE_NPM", public.site.url());
    project.write(".npmrc", format!("@acme:registry={}", private.site.url()));
    // A project's file opens nothing, so the private registry is refused too.
    let (open, closed) = (public.site.url(), private.site.url());
    let addresses =
        format!("$r/open $r/@acme%2fcli $r/@acme/cli/-/cli-99.0.0.tgz {closed}/@acme/cli");
    let curl = "curl -s --noproxy '' -o /dev/null -w '%{http_code} '";
    let run = format!("r={open}; for a in {addresses}; do {curl} $a; done > /codes");
    let step = format!("step ask {{ allow registry=npm; run \"{run}\" }}");
    project.define(&format!("image {{ {SYSTEM}; {step} }}"));
    assert_eq!(project.image().text("codes"), "200 403 403 403 ");
    assert_unasked(&public);
    assert_eq!(private.site.connections(), 0);
}
