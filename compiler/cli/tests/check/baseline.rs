//! Baselines, waivers for one repository, and `envc show`.

use super::*;

const WRITE: &str = "check --write-baseline known.json";
const CHECK: &str = "check --baseline known.json";
const TOKEN: &str = "f8a2c41d09be77350c1e";

#[test]
fn a_baseline_hides_only_what_it_lists() {
    let allow = |line: &str| format!("network {{ {line} }}");
    let old = allow(r#"allow "*.old.example" methods="GET POST""#);
    let project = Project::new(&format!("{old}\n{SOCKET}\nenv API_TOKEN=\"{TOKEN}\""));
    project.write("envc.policy.kdl", policy("egress { }; permit baseline"));
    project.envc(WRITE).succeeds();
    assert!(!project.read("known.json").contains(TOKEN));
    for (body, code) in [
        (format!("// moved\n{SOCKET}\n{old}"), 0),
        (allow(r#"allow "a.old.example" "b.old.example" methods=GET"#), 0),
        (allow(r#"allow "*.old.example""#), 1),
        (allow(r#"allow "new.example" methods=GET"#), 1),
        (format!("{SOCKET}\nprivileges {{ privileged }}"), 1),
        ("netwrok".into(), 2),
    ] {
        project.define(&body);
        assert_eq!(project.envc(CHECK).code, code, "{body}");
    }
    let before = project.read("known.json");
    assert_eq!((project.envc(WRITE).code, project.read("known.json")), (2, before));
    project.define("");
    assert!(
        project.envc(CHECK).succeeds().stderr.contains("Stale entry: envc.kdl: [runtime-socket]")
    );
    assert_eq!(project.envc("check --write-baseline envc.kdl").code, 2);
    assert_eq!(project.envc("check --baseline absent.json").code, 2);
}

#[test]
fn a_baseline_does_not_get_round_the_company() {
    let project = Project::new(SOCKET);
    project.envc(WRITE).succeeds();
    project.write("envc.policy.kdl", policy("permit baseline"));
    for rules in ["forbid runtime-socket", "waivers own", r#"limits waiver="30d""#] {
        project.write("../machine.kdl", policy(rules));
        assert_eq!(project.envc(CHECK).code, 1, "{rules}");
        project.write("../machine.kdl", policy(&format!("{rules}; permit baseline")));
        project.envc(CHECK).succeeds();
    }
}

#[test]
fn a_waiver_for_one_repository_goes_by_what_no_commit_can_change() {
    let mut project = Project::new(&format!("{SOCKET}\nwaive runtime-socket reason=Mine"));
    let waiver = r#"waive runtime-socket repository="git.example/team/shop" reason=Agreed"#;
    project.write("../machine.kdl", policy(&format!("waivers own; {waiver}")));
    assert_eq!(project.envc("check").code, 1);
    project.write(".git/config", "[remote \"origin\"]\n\turl = git@git.example:team/shop.git\n");
    assert!(project.envc("check").succeeds().stdout.contains("Agreed"));
    project.set("GITHUB_SERVER_URL", "https://git.example");
    project.set("GITHUB_REPOSITORY", "team/other");
    project.point("GITHUB_WORKSPACE", "../shop");
    assert_eq!(project.envc("check").code, 1);
    project.envc("check --repository git.example/team/shop").succeeds();
}

#[test]
fn since_does_not_bring_back_an_old_finding_with_a_new_one() {
    let project = Project::committed("workspace mode=bind");
    project.write(".pre-commit-config.yaml", "repos: []\n");
    let found = rules(&project.json(&["--since", "HEAD"]));
    assert!(
        found.contains("hook-manager-config-writable") && !found.contains("git-hooks-writable")
    );
}

#[test]
fn show_gives_the_model_with_places_and_without_secrets() {
    let text = definition(&format!("use web\nenv API_TOKEN=\"{TOKEN}\""))
        + "template web { network { allow \"api.example\" } }\n";
    let server = json!({ "mcpServers": { "a": { "command": "a", "args": ["--token", TOKEN] } } });
    let project = Project::with_files(&[
        ("envc.kdl", &text),
        (".mcp.json", &server.to_string()),
        (".env", &format!("X={TOKEN}")),
        ("compose.yaml", "services:\n  agent:\n    image: a\n    command: run ${X}\n"),
    ]);
    let shown = project.envc("show --format json").succeeds().json();
    let grants = shown["environments"][0]["grants"].as_array().unwrap();
    let connect = grants.iter().find(|it| it["kind"] == "connect").unwrap();
    assert_eq!(connect["details"]["host"], "api.example");
    assert_eq!([&connect["place"]["line"], &connect["via"][0]["line"]], [&json!(7), &json!(4)]);
    for file in ["envc.kdl", ".mcp.json", "compose.yaml"] {
        for format in ["json", "human"] {
            let run = project.envc(&format!("show {file} --format {format}")).succeeds();
            assert!(run.stdout.contains(file) && !run.stdout.contains(TOKEN), "{}", run.stdout);
        }
    }
}
