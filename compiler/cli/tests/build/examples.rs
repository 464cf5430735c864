//! The projects in examples/, built from the machine's package sources and run with no network.

use crate::*;

/// A copy in a new repository. It passes `check`, and a cold build gives the digest of the first.
fn example(name: &str) -> Project {
    let mut project = Project::online();
    project.set("EXAMPLE", in_workspace("examples").join(name).display().to_string());
    project.output(r#"rm key.asc; cp -R "$EXAMPLE"/. .; rm -f envc.lock; $ENVC lock"#);
    project.commit();
    project.envc("check --deny warnings").succeeds();
    assert_eq!(project.build("--locked").digest, project.build("--locked --no-cache").digest);
    project
}

#[test]
#[ignore = "needs root, runc and the package sources"]
fn the_node_example_passes_its_tests_with_no_network_under_pnpm_and_npm() {
    let project = example("node");
    // Whatever an install leaves in the workspace would be handed off.
    let test = "node --test; test -z \"$(git status --porcelain)\"";
    let passes = |script: &str| {
        project.commit();
        let ran = project.task(&format!("{script}; {test}")).succeeds().prints(&["# pass 2"]);
        assert!(!ran.stderr.contains("Denied"), "{}", ran.stderr);
    };
    passes("pnpm test");

    // npm's lock file, with no `resolved` and then with it.
    project.write("package-lock.json", include_str!("examples/package-lock.json"));
    project.edit("envc.kdl", "setup \"pnpm install --frozen-lockfile\"", "");
    project.edit("envc.kdl", "pnpm-lock.yaml", "package-lock.json");
    let resolve = r#"s#"version": "7.7.2",#& "resolved": "https://npm.example/semver/-/x.tgz",#"#;
    passes(&format!(
        "npm ci; sed -i '{resolve}' package-lock.json; grep -q resolved package-lock.json
        npm ci; git checkout -q package-lock.json"
    ));

    // With the registry allowed, what is not in the image comes from there.
    project.edit("envc.kdl", "command ", "network { allow registry=npm }\ncommand ");
    passes("npm ci; npm i --no-save ms@2.0.0; rm -r node_modules; pnpm install --frozen-lockfile");
}

#[test]
#[ignore = "needs time, root, runc and the package sources"]
fn the_python_example_passes_its_tests_against_postgresql_with_no_network() {
    let ran = example("python").task("pip install -r requirements.txt; python -m pytest");
    ran.succeeds().prints(&[" 3 passed"]);
}

#[test]
#[ignore = "needs time, root, runc and the package sources"]
fn the_rust_example_passes_its_tests_with_no_network() {
    let mut project = example("rust");
    let others = cargo::extend_example(&mut project);
    let ran = project.task(&format!("cargo test; git diff --exit-code Cargo.lock; {others}"));
    ran.succeeds().prints(&["test result: ok. 3 passed", "from git"]);
}

#[test]
#[ignore = "needs time, root, runc and the package sources"]
fn the_yarn_example_passes_its_tests_with_no_network_under_each_client() {
    let project = example("yarn");
    let passes = |test: &str| {
        project.output("$ENVC lock");
        project.commit();
        let ran = project.task(&format!("{test}; git diff --exit-code"));
        let ran = ran.succeeds().prints(&["# pass 1"]);
        assert!(!ran.stderr.contains("Denied"), "{}", ran.stderr);
    };
    passes("yarn test");

    project.write("yarn.lock", include_str!("examples/berry.lock"));
    project.edit("envc.kdl", "yarn@1.22.22", "@yarnpkg/cli-dist@4.4.1");
    project.edit("envc.kdl", "--frozen-lockfile", "--immutable");
    passes("yarn test");

    // With no lock file, npm resolves it while envc locks.
    project.output("rm yarn.lock");
    project.edit("envc.kdl", "yarn install --immutable", "npm install --no-save");
    passes("npm test; test ! -e package-lock.json");

    project.write("bun.lock", include_str!("examples/bun.lock"));
    project.edit("envc.kdl", r#"tool npm="@yarnpkg/cli-dist@4.4.1""#, "conda bun");
    project.edit("envc.kdl", "npm install --no-save", "bun install --frozen-lockfile");
    passes("bun run test");
}
