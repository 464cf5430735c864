//! The human form of the main diagnostics.

use super::*;

#[track_caller]
fn assert_reported(rule: &str, code: i32, project: &Project) {
    let run = project.run(&["check", "--as-of", "2030-06-15"]);
    assert_eq!((run.code, run.stderr.as_str()), (code, ""), "{}", run.stdout);
    assert!(run.stdout.contains(&format!("[{rule}]")), "{}", run.stdout);
    assert_snapshot(rule, &run.stdout);
}

fn check_of(path: &str, text: &str) -> String {
    let project = Project::new("");
    project.write(path, text);
    project.run(&["check", path]).stdout
}

#[test]
fn findings_in_one_file() {
    let expired = "user root\nwaive agent-is-root reason=Installer until=\"2030-06-14\"";
    let invalid =
        "netwrok { }\nimage { conda python=3.10 }\nmount ~/data at=\"/data\" writable=true";
    let leaking = "env API_TOKEN=\"fake-but-plausible\"\nnetwork { allow \"github.com\" }";
    for (rule, code, body) in [
        ("runtime-socket", 1, SOCKET),
        ("git-hooks-writable", 1, r#"workspace "." mode=bind"#),
        ("credential-file-mounted", 1, r#"mount "~/.aws" at="~/.aws""#),
        ("mount-home", 1, r#"mount "~" at="/host-home""#),
        ("egress-open", 1, r#"network { allow "*" }"#),
        ("agent-is-root", 0, "user root"),
        ("secret-literal", 1, r#"env DB_URL="postgres://app:fake-password@db.example/app""#),
        ("waiver-expired", 1, expired),
        ("invalid-input", 2, invalid),
        ("secret-exfiltration-path", 1, leaking),
    ] {
        assert_reported(rule, code, &Project::new(body));
    }
}

#[test]
fn a_finding_in_an_imported_template_shows_each_use() {
    let project = Project::new("");
    project.write("envc.kdl", definition("use builder") + "import \"team/tools.envc.kdl\"\n");
    let templates = "envc 1\ntemplate builder { use nested }\ntemplate nested {\n    privileges { privileged }\n}\n";
    project.write("team/tools.envc.kdl", templates);
    assert_reported("privileged-container", 1, &project);
}

#[test]
fn a_breach_of_policy_shows_the_limit() {
    let project = Project::new(r#"network { allow "api.example" }"#);
    project
        .write("envc.policy.kdl", "envc 1\npolicy {\n    egress { allow \"*.corp.example\" }\n}\n");
    assert_reported("policy-violation", 1, &project);
}

#[test]
fn a_stock_devcontainer_gives_a_handful() {
    let text = r#"{
  "name": "Shop",
  "image": "mcr.microsoft.com/devcontainers/python:3",
  "features": {
    "ghcr.io/devcontainers/features/node:1": {},
    "ghcr.io/devcontainers/features/github-cli:1": {}
  },
  "forwardPorts": [8000],
  "postCreateCommand": "make install",
  "remoteUser": "vscode"
}
"#;
    assert_snapshot("devcontainer", &check_of(DEVCONTAINER, text));
}

#[test]
fn a_compose_project() {
    let text = r#"services:
  agent:
    image: registry.example/agent:2
    user: dev
    volumes:
      - ./src:/work
    environment:
      DATABASE_URL: postgres://shop:fake-password@db/shop
      GH_TOKEN: ${GH_TOKEN}
  db:
    image: postgres:17
    ports:
      - 5432:5432
  tools:
    image: registry.example/mcp-gateway:1
    volumes:
      - /var/run/docker.sock:/var/run/docker.sock
"#;
    assert_snapshot("compose", &check_of("compose.yaml", text));
}

#[test]
fn repeats_take_one_line_each() {
    let project =
        Project::new("env A_TOKEN=fake-one\nenv B_TOKEN=fake-two\nenv C_TOKEN=fake-three");
    assert_snapshot("repeats", &project.envc("check").stdout);
    assert_eq!(project.json(&[]).diagnostics().len(), 3);
}
