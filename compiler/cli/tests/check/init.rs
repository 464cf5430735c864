//! `envc init`.

use super::*;

fn written(project: &Project, arguments: &[&str]) -> String {
    project.run(&[&["init"], arguments].concat()).succeeds();
    assert_eq!(project.run(&["fmt", "--check"]).code, 0);
    project.read("envc.kdl")
}

fn failing_rules(project: &Project) -> BTreeSet<String> {
    let run = project.json(&["envc.kdl"]);
    assert_eq!(run.code, 1, "{}", run.stdout);
    rules(&run)
}

#[test]
fn a_repository_gets_a_clean_definition_for_what_it_holds() {
    let toolchain = "\u{feff}[toolchain]\r\n# channel = \"1.2\"\r\nchannel = \"1.90.0\"\r\n";
    let mixed = [
        ("Cargo.toml", ""),
        ("Cargo.lock", ""),
        ("rust-toolchain.toml", toolchain),
        ("package.json", "{}"),
        (".nvmrc", "v24.1.0\n"),
        ("requirements.txt", "flask\n"),
        ("CLAUDE.md", ""),
        (".github/workflows/ci.yml", ""),
    ];
    for (name, files) in [("init-empty", &[][..]), ("init-mixed", &mixed)] {
        let project = Project::with_files(files);
        assert_snapshot(name, &written(&project, &[]));
        assert_eq!(project.json(&[]).findings(), [""; 0]);
    }
}

#[test]
fn a_pinned_python_comes_with_an_installer() {
    let files = [("pyproject.toml", ""), (".python-version", "3.12.4"), ("uv.lock", "")];
    assert!(written(&Project::with_files(&files[..2]), &[]).contains("conda pip"));
    assert!(!written(&Project::with_files(&files), &[]).contains("conda pip"));
}

#[test]
fn a_newcomer_is_led_to_the_next_command() {
    let project =
        Project::with_files(&[(".devcontainer/devcontainer.json", r#"{"image": "dev"}"#)]);
    assert!(project.run(&["lock"]).stderr.contains("`envc init` writes one"));
    assert!(project.run(&["init"]).stderr.contains("--from .devcontainer/devcontainer.json"));
    assert!(project.envc_in(".devcontainer", "lock").stderr.contains(": ../envc.kdl"));
    fs::remove_file(project.path("envc.kdl")).unwrap();
    assert!(written(&project, &["--from", ".devcontainer"]).contains("from "));
}

#[test]
fn nothing_is_overwritten_and_a_failure_writes_nothing() {
    let project = Project::new("");
    assert_eq!(project.run(&["init"]).code, 2);
    assert_eq!(project.bytes("envc.kdl"), definition("").as_bytes());

    let project =
        Project::with_files(&[("compose.yaml", "services: ["), ("a.envc.kdl", &definition(""))]);
    for file in ["compose.yaml", "absent.json", "a.envc.kdl"] {
        assert_eq!(project.run(&["init", "--from", file]).code, 2, "{file}");
        assert!(!project.path("envc.kdl").exists());
    }
}

#[test]
fn a_devcontainer_keeps_its_hazards_and_none_of_its_secrets() {
    let text = r#"{
  "name": "My \"Shop\"", "image": "registry.example/dev:1", "remoteUser": "dev",
  "features": { "registry.example/features/go:1": {} },
  "mounts": ["source=/var/run/docker.sock,target=/var/run/docker.sock,type=bind",
    "source=${localEnv:HOME}/.aws,target=/aws,type=bind,readonly", "source=cache,target=/cache,type=volume"],
  "runArgs": ["--cap-add=SYS_ADMIN", "--cap-add=NOTHING", "--memory=1g", "--sysctl=a.b=1"],
  "containerEnv": { "ODD": "a\n\" } $b \u202e", "not a name": "x", "DB_PASSWORD": "fake-but-plausible", "GH_TOKEN": "${localEnv:GITHUB_TOKEN}", "TZ": "${localEnv:TZ}" },
  "forwardPorts": [3000], "appPort": ["80:8080"],
  "initializeCommand": "make host", "postCreateCommand": "make deps",
  "postStartCommand": "login --password fake-but-plausible"
}"#;
    let path = DEVCONTAINER;
    let clean = written(&Project::with_files(&[(path, text)]), &["--from", path]);
    assert_snapshot("init-devcontainer", &clean);
    assert!(!clean.contains("plausible"));
    for form in saved_forms(text) {
        let project = Project::with_files(&[]);
        project.write(path, form);
        assert_eq!(written(&project, &["--from", path]), clean);
    }
    let found = failing_rules(&Project::with_files(&[("envc.kdl", &clean)]));
    for rule in [
        "runtime-socket",
        "credential-file-mounted",
        "git-hooks-writable",
        "egress-open",
        "dangerous-capability",
        "secret-env-passthrough",
        "todo-unsettled",
    ] {
        assert!(found.contains(rule), "{rule}: {found:?}");
    }
}

#[test]
fn each_compose_service_becomes_an_environment_and_no_waiver_settles_a_todo() {
    let text = "services:
  web_app: { build: ., user: '1234', command: [serve, --port, '80'], networks: [inner], volumes: ['../data:/data:ro'] }
  web-app: { image: postgres, privileged: true, environment: { NOTE: '${FROM_FILE}' } }
networks: { inner: { internal: true } }";
    let files = [
        ("deploy/compose.yaml", text),
        ("deploy/.env", "FROM_FILE=private"),
        ("deploy/Dockerfile", "FROM debian\nRUN make"),
    ];
    let converted = written(&Project::with_files(&files), &["--from", "deploy/compose.yaml"]);
    assert_snapshot("init-compose", &converted);
    assert!(!converted.contains("private"));

    let waived = Project::new("todo \"Decide\"\nwaive todo-unsettled reason=Later");
    assert!(failing_rules(&waived).contains("todo-unsettled"));
}
