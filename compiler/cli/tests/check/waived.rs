//! What a waiver lets pass is still in the report.

use super::*;

const WAIVED: &str =
    "user root\nwaive agent-is-root reason=\"Tests an installer\" until=\"2999-01-31\"";

#[test]
fn a_waived_finding_is_listed_and_counted_and_fails_nothing() {
    let run = Project::new(WAIVED).run(&["check", "--deny", "warnings"]);
    assert_eq!(run.code, 0);
    assert_snapshot("waived", &run.stdout);
}

#[test]
fn json_keeps_the_waived_apart_with_their_waivers() {
    let project = Project::new(&format!("{WAIVED}\nprivileges {{ privileged }}"));
    project.write("envc.policy.kdl", policy("waive privileged-container reason=Trusted"));
    let report = project.json(&[]).json();
    let brief = |it: &Value| {
        let finding = ["rule", "severity", "line"].map(|key| it[key].clone());
        let waiver = ["file", "line", "reason", "until"].map(|key| it["waiver"][key].clone());
        Value::from_iter(finding.into_iter().chain(waiver))
    };
    assert_eq!(
        Value::from_iter(report["waived"].as_array().unwrap().iter().map(brief)),
        json!([
            ["privileged-container", "error", 6, "envc.policy.kdl", 3, "Trusted", null],
            ["agent-is-root", "warning", 4, "envc.kdl", 5, "Tests an installer", "2999-01-31"],
        ])
    );
    assert_eq!(report["diagnostics"], json!([]));
    let own = json!({ "file": "envc.policy.kdl", "owner": "repository", "revision": null });
    assert_eq!(report["policies"][0], own);
    assert_eq!(report["policies"][1]["owner"], "machine");

    let log = project.envc("check --format sarif").json();
    let suppression = |at: usize| log["runs"][0]["results"][at]["suppressions"][0].clone();
    assert_eq!([&suppression(0)["kind"], &suppression(1)["kind"]], ["external", "inSource"]);
    assert_eq!(suppression(0)["justification"], "Trusted");
}

#[test]
fn a_waiver_that_clears_nothing_is_not_counted() {
    let project = Project::new(WAIVED);
    let counts = |arguments: &[&str]| {
        let report = project.json(arguments).json();
        ["diagnostics", "waived"].map(|list| report[list].as_array().unwrap().len())
    };
    assert_eq!(counts(&["--as-of", "2999-02-01"]), [2, 0]);
    project.write("envc.policy.kdl", policy("forbid agent-is-root"));
    assert_eq!(counts(&[]), [1, 0]);
}

#[test]
fn since_lists_what_the_change_waives() {
    let project = Project::committed("user root");
    project.define(WAIVED);
    let waived = || project.json(&["--since", "HEAD"]).json()["waived"].as_array().unwrap().len();
    assert_eq!(waived(), 1);
    project.commit();
    assert_eq!(waived(), 0);
}

#[test]
fn a_comment_in_a_compose_file_is_listed_too() {
    let project = Project::new("");
    let service =
        "image: a\n    # envc: waive privileged-container -- Builds images\n    privileged: true";
    project.write("compose.yaml", format!("services:\n  agent:\n    {service}\n"));
    let stdout = project.run(&["check", "--format", "short", "compose.yaml"]).stdout;
    assert!(stdout.contains("compose.yaml:5:17: waived[privileged-container]"), "{stdout}");
    assert!(stdout.ends_with(", 1 waived.\n"), "{stdout}");
}
