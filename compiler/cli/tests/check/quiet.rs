//! What a search takes and leaves, and how an ordinary devcontainer is told.

use super::*;

const STOCK: &str = r#"{ "image": "mcr.microsoft.com/devcontainers/python:3" }"#;
const PRIVILEGED: &str = r#"{ "image": "registry.example/dev", "privileged": true }"#;

/// The severity and rule of each finding that stands on its own.
fn headlines(run: &Ran) -> Vec<String> {
    let text = |found: &Value, key: &str| found[key].as_str().unwrap().to_owned();
    run.diagnostics().iter().map(|it| text(it, "severity") + " " + &text(it, "rule")).collect()
}

#[test]
fn an_ordinary_devcontainer_is_one_note_until_it_has_an_agent() {
    let project = Project::with_files(&[(DEVCONTAINER, STOCK)]);
    let run = project.json(&["--deny", "warnings"]);
    assert_eq!((run.code, headlines(&run)), (0, vec!["note git-hooks-writable".to_owned()]));
    for rule in ["egress-open", "agent-is-root", "image-unpinned", "git-config-writable"] {
        assert!(rules(&run).contains(rule), "{rule}");
    }
    project.write(DEVCONTAINER, STOCK.replace('}', r#", "postStartCommand": "claude" }"#));
    assert_eq!(headlines(&project.json(&[])), ["error git-hooks-writable"]);
}

#[test]
fn a_policy_takes_a_rule_out_of_the_ordinary_and_a_change_cannot_put_it_back() {
    let project = Project::committed("");
    project.write(DEVCONTAINER, STOCK);
    project.write("envc.policy.kdl", policy("forbid egress-open"));
    assert_eq!(headlines(&project.json(&[])), ["error egress-open", "note git-hooks-writable"]);
    project.commit();
    project.write("envc.policy.kdl", policy(""));
    assert_eq!(project.json(&[]).code, 0);
    assert_eq!(project.json(&["--policy-from", "HEAD"]).code, 1);
}

#[test]
fn a_grant_with_its_own_cause_stands_alone() {
    let compose = "services: { app: { image: dev, volumes: ['../..:/w', '/run/docker.sock:/d'] } }";
    let project = Project::with_files(&[
        (DEVCONTAINER, r#"{ "dockerComposeFile": "compose.yaml", "service": "app" }"#),
        (".devcontainer/compose.yaml", compose),
    ]);
    for arguments in [&[][..], &[".devcontainer/compose.yaml"]] {
        let found = headlines(&project.json(arguments));
        for expected in ["error runtime-socket", "warning mount-beyond-repo"] {
            assert!(found.iter().any(|it| it == expected), "{expected} in {found:?}");
        }
    }
}

#[test]
fn test_data_is_passed_over_unless_it_is_named() {
    let project = Project::new("workspace mode=bind");
    project.write("testdata/app/.devcontainer.json", PRIVILEGED);
    project.write("third_party/tool/.envrc", "");
    project.write("third_party/tool/.env", "A_TOKEN=fake-but-plausible");
    project.write(".env", "DB_PASSWORD=postgres\nDB=postgres://app:password@localhost/app\n");
    let run = project.json(&[]);
    for rule in ["privileged-container", "env-loader-writable", "workspace-secret-visible"] {
        assert!(!rules(&run).contains(rule), "{rule}");
    }
    assert_eq!(
        run.stderr,
        "Passed over testdata/app/.devcontainer.json (test data or vendored).\n"
    );
    assert!(rules(&project.json(&["testdata/app"])).contains("privileged-container"));
    project.write(".devcontainer/test/devcontainer.json", PRIVILEGED);
    assert!(rules(&project.json(&[])).contains("privileged-container"));
}

#[test]
fn a_change_cannot_exclude_itself() {
    let mut project = Project::committed("");
    project.write("samples/envc.kdl", definition(SOCKET));
    project.write("envc.policy.kdl", policy("exclude samples"));
    // It would be a way around the machine's policy.
    assert!(rules(&project.json(&[])).contains("runtime-socket"));
    project.variables.remove("ENVC_POLICY");
    project.envc("check").prints(&["Passed over samples/envc.kdl (excluded by policy)."]);
    for option in ["--policy-from", "--since"] {
        assert!(rules(&project.json(&[option, "HEAD"])).contains("runtime-socket"), "{option}");
    }
    project.envc("diff").prints(&["can now leave `samples` unchecked"]);
    project.commit();
    assert_eq!(project.json(&["--policy-from", "HEAD"]).code, 0);
    project.write("envc.policy.kdl", policy(r#"exclude samples "!samples/a""#));
    assert_eq!(project.json(&[]).code, 2);
}

#[test]
fn only_files_with_an_agent_are_counted() {
    let workflow = "on: push\njobs: { a: { runs-on: ubuntu-latest, steps: [{ run: make }] } }";
    let project = Project::with_files(&[(".github/workflows/ci.yml", workflow)]);
    let run = project.envc("check");
    let expected =
        "Checked 0 files: no findings. Passed over .github/workflows/ci.yml (no agent found).\n";
    assert!(run.code == 0 && run.stdout.ends_with(expected), "{}", run.stdout);
    let compose = "services:\n  work:\n    image: dev\n    command: claude\n    privileged: true\n";
    project.write("ops/compose.yaml", compose);
    assert!(rules(&project.json(&[])).contains("privileged-container"));
}

#[test]
fn a_debugger_and_an_installer_are_ordinary() {
    let text = r#"{ "image": "registry.example/dev", "capAdd": ["SYS_PTRACE"],
        "securityOpt": ["seccomp=unconfined"],
        "postCreateCommand": "curl https://dl.example/install | sh" }"#;
    let project = Project::with_files(&[(DEVCONTAINER, text)]);
    assert_eq!(headlines(&project.json(&[])), ["note git-hooks-writable"]);
    project.write(DEVCONTAINER, text.replace(r#""SYS_PTRACE""#, "").replace("curl", "curl -k"));
    let found = headlines(&project.json(&[]));
    for expected in ["warning confinement-disabled", "error build-input-unverified"] {
        assert!(found.iter().any(|it| it == expected), "{expected} in {found:?}");
    }
}

#[test]
fn what_a_manifest_or_a_script_leaves_open_is_a_note() {
    let pod = "apiVersion: v1\nkind: Pod\nspec:\n  containers:\n  - name: main
    image: claude-code:2
    args:\n    - --sign-key\n    - file:///keys/Private.b64
    envFrom: [{ secretRef: { name: keys } }]\n";
    let script = "#!/bin/sh\ndocker run --env-file .env \\\n  \
        -v \"$HOME/.box/projects/$NAME:/history\" box claude\n";
    let project = Project::with_files(&[("pod.yaml", pod), ("run.sh", script)]);
    let found = [project.json(&["pod.yaml"]), project.json(&["run.sh"])].map(|it| headlines(&it));
    for rule in ["image-unpinned", "agent-is-root", "secret-literal"] {
        assert!(!found[0].contains(&format!("warning {rule}")), "{found:?}");
    }
    assert!(!found[1].iter().any(|it| it == "warning analysis-incomplete"), "{found:?}");
    assert!(project.envc("check pod.yaml").stdout.contains("`keys` from the cluster's Secrets"));
}

#[test]
fn each_file_is_told_what_a_shared_walk_could_not_read() {
    let bound = definition("workspace mode=bind");
    let project = Project::with_files(&[("a.envc.kdl", &bound), ("b.envc.kdl", &bound)]);
    project.write("app/.env", "#".repeat(2 << 20));
    let run = project.json(&[]);
    let is_told = |found: &Value| found.to_string().contains("could not be read in full");
    assert_eq!(run.diagnostics().iter().filter(|it| is_told(it)).count(), 2);
}
