//! `envc init`.

use super::*;

fn written(project: &Project, arguments: &[&str]) -> String {
    project.run(&[&["init"], arguments].concat()).succeeds();
    assert_eq!(project.run(&["fmt", "--check"]).code, 0);
    project.read("envc.kdl")
}

#[track_caller]
fn assert_parts(text: &str, present: &[&str], absent: &[&str]) {
    for part in present {
        assert!(text.contains(part), "no `{part}` in {text}");
    }
    for part in absent {
        assert!(!text.contains(part), "`{part}` in {text}");
    }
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
fn an_agent_is_offered_and_not_switched_on() {
    let project = Project::with_files(&[("AGENTS.md", "")]);
    assert!(project.run(&["init"]).stderr.contains(r#"uncomment `use "envc:codex"`"#));
    assert!(project.read("envc.kdl").contains(r#"// use "envc:codex""#));
}

#[test]
fn projects_are_found_in_subfolders_with_the_versions_above_them() {
    let library = r#"{"dependencies": {"a": "1"}}"#;
    let mut files = vec![
        (".tool-versions", "nodejs 22.3.0\n"),
        ("apps/frontend/package.json", library),
        ("apps/frontend/generator/package.json", library),
        ("backend/requirements.txt", "flask\n"),
        ("worker/requirements.txt", "celery\n"),
        ("examples/shop/package.json", library),
        ("end-to-end-tests/package.json", library),
    ];
    let text = written(&Project::with_files(&files), &[]);
    let parts = ["\"apps/frontend/", "\"backend/", "nodejs=22", "left out: worker"];
    assert_parts(&text, &parts, &["generator", "examples/", "end-to-end"]);

    files.push(("Cargo.toml", "[package]\nname = \"a\"\n"));
    assert_parts(
        &written(&Project::with_files(&files), &[]),
        &["\"backend/"],
        &["apps/", "worker"],
    );
}

#[test]
fn packages_and_databases_come_from_the_jobs_that_test_on_linux() {
    let workflow = "jobs:
  unit:
    runs-on: ${{ matrix.os }}
    strategy: { matrix: { os: [ubuntu-latest, macos-latest] } }
    services:
      db:
        image: postgres:16
        env: { POSTGRES_USER: app, POSTGRES_PASSWORD: fake-but-plausible, POSTGRES_DB: shop }
        ports: ['5433:5432']
      cache: { image: redis, ports: [6379] }
    env:
      DATABASE_URL: postgres://app:fake-but-plausible@localhost:5433/shop
      PGPASSWORD: fake-but-plausible
      REDIS_PORT: ${{ job.services.cache.ports[6379] }}
      UPLOAD_TOKEN: ${{ secrets.UPLOAD }}
    steps:
      - run: sudo apt-get install -y libpq-dev libmysqlclient-dev ubuntu-only ${{ matrix.more }}
      - { if: matrix.full, run: sudo apt-get install -y ffmpeg }
      - run: pytest
  docs:
    runs-on: ubuntu-latest
    steps: [{ run: sudo apt-get install -y pandoc && make test }]";
    let dockerfile = "FROM debian\nRUN apt-get update && apt-get install -y libxml2-dev=1.0";
    let project =
        Project::with_files(&[(".github/workflows/ci.yml", workflow), ("Dockerfile", dockerfile)]);
    let parts = [
        "apt libpq-dev default-libmysqlclient-dev postgresql redis-server\n",
        "ci.yml also installs: ubuntu-only\n",
        "// From Dockerfile.\n        apt libxml2-dev\n",
        r#"DATABASE_URL="postgres://app:placeholder@127.0.0.1:5433/shop""#,
        r#"REDIS_PORT="6379""#,
        r#"CREATE DATABASE \"shop\""#,
        "-p 5433 -U app",
        "service redis",
    ];
    assert_parts(&written(&project, &[]), &parts, &["plausible", "UPLOAD", "ffmpeg", "pandoc"]);
    assert_eq!(project.json(&["envc.kdl"]).findings(), [""; 0]);
}

#[test]
fn a_dockerfile_becomes_packages_copies_and_steps() {
    let dockerfile = "FROM node:22 AS builder
RUN make tool
FROM node:22 AS unused
RUN make never
FROM node:22
ARG EXTRA=jq
ENV PATH=/opt/bin:$PATH MODE=test
RUN apt-get update && apt-get install -y make $EXTRA && rm -rf /var/lib/apt/lists/*
RUN npm install -g prettier@3.6.2
RUN useradd -m dev
COPY --from=builder /out/tool /opt/bin/
COPY *.conf /etc/tool/
USER dev
WORKDIR /app
RUN <<END
npm ci
END
RUN --mount=type=secret,id=key make private
RUN login --password fake-but-plausible";
    let project = Project::with_files(&[("Dockerfile", dockerfile), ("a.conf", "")]);
    let parts = [
        r#"apt "make" "jq""#,
        r#"tool npm="prettier@3.6.2""#,
        r#"run "make tool""#,
        "cp -a '/out/tool' '/opt/bin/'",
        r#"copy "./a.conf" to="/etc/tool/a.conf""#,
        "run \"export EXTRA='jq'; cd '/app'; npm ci\"\n            user \"dev\"\n            allow registry=npm",
        r#"env PATH="/opt/bin:$PATH""#,
        r#"todo "The instruction at Dockerfile:18 "#,
        r#"todo "The instruction at Dockerfile:19 "#,
    ];
    let text = written(&project, &["--from", "Dockerfile"]);
    assert_parts(&text, &parts, &["never", "useradd", "plausible"]);
    assert_eq!(text.matches("todo ").count(), 2, "{text}");
}

#[test]
fn features_a_database_and_a_firewall_become_nodes_and_the_safe_form_passes() {
    let devcontainer = r#"{
  "dockerComposeFile": "compose.yaml", "service": "app", "workspaceFolder": "/code",
  "features": {
    "ghcr.io/devcontainers/features/node:1": { "version": "22.3" },
    "ghcr.io/anthropics/devcontainer-features/claude-code:1": {}
  },
  "postStartCommand": "sudo sh /code/firewall.sh"
}"#;
    let compose = "services:
  app:
    image: node:22
    user: node
    cap_add: [NET_ADMIN, SYS_ADMIN]
    volumes: ['..:/code', '~/.ssh:/home/node/.ssh']
    environment:
      - ANTHROPIC_API_KEY
      - DATABASE_URL=mysql://app:fake-but-plausible@db/shop
  db: { image: 'mariadb:11', environment: { MARIADB_DATABASE: shop } }";
    let firewall = "for name in docs.rs github.com; do
  iptables -A OUTPUT -d \"$name\" -j ACCEPT
done
iptables -P OUTPUT DROP";
    let files = [
        (DEVCONTAINER, devcontainer),
        (".devcontainer/compose.yaml", compose),
        ("firewall.sh", firewall),
    ];
    let shared = [
        r#"conda "nodejs=22""#,
        r#"tool npm="@anthropic-ai/claude-code""#,
        "service mysql",
        "mysql://app:placeholder@127.0.0.1/shop",
        r#"allow "docs.rs""#,
    ];
    let faithful = written(&Project::with_files(&files), &["--from", DEVCONTAINER]);
    assert_parts(&faithful, &shared, &["todo ", "firewall.sh", "NET_ADMIN", r#"allow "*""#]);
    assert_parts(&faithful, &["mode=bind", "mount \"~/.ssh", "expose env=", "SYS_ADMIN"], &[]);

    let project = Project::with_files(&files);
    assert_eq!(project.run(&["init", "--safe"]).code, 2);
    let safe = written(&project, &["--from", DEVCONTAINER, "--safe"]);
    assert_parts(&safe, &shared, &["mount \"", "expose", "privileges {"]);
    let parts = ["mode=clone", r#"inject "api.anthropic.com""#, r#""github.com" git=fetch"#];
    assert_parts(&safe, &parts, &[]);
    project.run(&["check", "envc.kdl"]).succeeds();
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
  web-app: { image: nginx, privileged: true, environment: { NOTE: '${FROM_FILE}' } }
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
