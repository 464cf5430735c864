use super::Example;

const PASSED: &str = "# pass 2";

#[test]
#[ignore = "needs the package sources and runc"]
fn the_node_example_passes_its_tests_with_no_network_under_pnpm_and_npm() {
    let example = Example::build("node");
    let Example(project) = &example;
    // Whatever an install leaves in the workspace would be handed off.
    let test = "node --test; test -z \"$(git status --porcelain)\"";
    let passes = |script: &str| {
        let ran = example.run(&format!("{script}; {test}")).succeeds();
        assert!(ran.stdout.contains(PASSED) && !ran.stderr.contains("Denied"), "{}", ran.stderr);
    };
    let redefine = |from: &str, to: &str| {
        let definition = project.read("project/envc.kdl");
        assert!(definition.contains(from));
        project.write("project/envc.kdl", definition.replace(from, to));
        project.shell("git add -A; git commit -qm change").succeeds();
    };
    passes("pnpm test");

    // npm's lock file, with no `resolved` and then with it.
    project.write("project/package-lock.json", include_str!("package-lock.json"));
    redefine("setup \"pnpm install --frozen-lockfile\"", "");
    redefine("pnpm-lock.yaml", "package-lock.json");
    let resolve = r#"s#"version": "7.7.2",#& "resolved": "https://npm.example/semver/-/x.tgz",#"#;
    passes(&format!(
        "npm ci; sed -i '{resolve}' package-lock.json; grep -q resolved package-lock.json
        npm ci; git checkout -q package-lock.json"
    ));

    // With the registry allowed, what is not in the image comes from there.
    redefine("command ", "network { allow registry=npm }\ncommand ");
    passes("npm ci; npm i --no-save ms@2.0.0; rm -r node_modules; pnpm install --frozen-lockfile");
}
