//! Which policy judges a change, and policies that judge nothing.

use super::*;

const POLICY: &str = "envc.policy.kdl";
const FROM_HEAD: &[&str] = &["--policy-from", "HEAD"];
const HOST: &str = r#"network { allow "b.example" }"#;

fn under(rules: &str, body: &str) -> Project {
    let project = Project::committed(body);
    project.write(POLICY, policy(rules));
    project.commit();
    project
}

#[test]
fn the_new_policy_must_parse_and_hold_as_well() {
    let project = under(r#"egress { allow "b.example" }"#, &format!("{HOST}\nuser root"));
    for flag in ["--policy-from", "--since"] {
        for (rules, error) in [
            ("egress { }", "policy-violation envc.kdl:4"),
            ("level agent-is-root error", "agent-is-root envc.kdl:5"),
            ("forbid runtime-sock", "invalid-input envc.policy.kdl:3"),
        ] {
            project.write(POLICY, policy(rules));
            assert_eq!(project.errors(&[flag, "HEAD"]), [error]);
        }
    }
    project.write(POLICY, policy("level agent-is-root error"));
    assert_eq!(project.json(FROM_HEAD).findings(), ["agent-is-root envc.kdl:5"], "said once");
    let stdout = project.run(&["check", "--policy-from", "HEAD"]).stdout;
    assert!(stdout.contains("Policy: envc.policy.kdl, envc.policy.kdl at HEAD, "), "{stdout}");
}

#[test]
fn a_waiver_counts_only_if_both_policies_have_it() {
    let waiver = "waive runtime-socket reason=Trusted";
    for (old, new) in [("", waiver), (waiver, "")] {
        let project = under(old, SOCKET);
        project.write(POLICY, policy(new));
        assert_eq!(project.errors(FROM_HEAD), ["runtime-socket envc.kdl:4"]);
        assert!(project.json(FROM_HEAD).stdout.contains(r#""waived": []"#));
    }
}

#[test]
fn an_expired_waiver_can_be_taken_out_of_the_policy() {
    let project = under(r#"waive mount-home reason=Old until="2020-01-31""#, "");
    assert_eq!(project.json(FROM_HEAD).findings(), ["waiver-expired envc.policy.kdl:3"]);
    project.write(POLICY, policy(""));
    assert_eq!(project.json(FROM_HEAD).findings(), [""; 0]);
}

#[test]
fn a_repair_passes_and_can_neither_widen_nor_drop_a_limit_unseen() {
    let project = under("forbid runtime-sock\negress { }", "");
    let strictly = || project.json(&["--policy-from", "HEAD", "--deny", "warnings"]);
    let widens = || project.run(&["diff", "--fail-on", "widen"]).code == 1;
    assert_eq!(strictly().code, 2);
    project.write(POLICY, policy("forbid runtime-socket\negress { }"));
    assert_eq!((strictly().code, widens()), (0, false));
    assert_eq!(strictly().findings(), ["analysis-incomplete envc.policy.kdl:1"]);

    project.write(POLICY, policy("forbid runtime-socket"));
    assert_eq!((project.json(FROM_HEAD).code, strictly().code, widens()), (0, 1, true));
    assert!(strictly().stdout.contains("no longer limits where environments may connect"));
    for (text, line) in [(definition(HOST), 4), (definition("").replace("trixie", "bookworm"), 3)] {
        project.write("envc.kdl", text);
        for flag in ["--policy-from", "--since"] {
            let expected = format!("policy-violation envc.kdl:{line}");
            assert_eq!(project.errors(&[flag, "HEAD"]), [expected]);
        }
    }
}

#[test]
fn a_policy_that_is_no_kdl_can_be_repaired_with_a_warning() {
    let project = under("egress {", "");
    project.write(POLICY, policy(""));
    let run = project.json(FROM_HEAD);
    assert_eq!((run.code, &run.diagnostics()[0]["severity"]), (0, &"warning".into()));
    assert!(project.changes(&[])[0].starts_with("widens envc.policy.kdl"));
    project.define(HOST);
    assert_eq!(project.errors(FROM_HEAD), ["policy-violation envc.kdl:4"]);
}

#[test]
fn a_policy_that_git_cannot_give_is_not_taken_for_none() {
    let project = under("egress { }", "");
    project.output("rm -f .git/objects/$(git rev-parse HEAD:envc.policy.kdl | sed 's|..|&/|')");
    project.write(POLICY, policy(""));
    assert_eq!((project.json(FROM_HEAD).code, project.run(&["diff"]).code), (2, 2));
}

#[test]
fn diff_judges_with_the_policy_that_a_change_drops_and_with_the_machines() {
    let project = under("level agent-is-root error\negress { }\nimages \"debian:trixie\"", "");
    project.write("../machine.kdl", policy(r#"production "b.example""#));
    project.write(POLICY, policy(""));
    project
        .write("envc.kdl", definition(&format!("{HOST}\nuser root")).replace("trixie", "bookworm"));
    let stdout = project.run(&["diff"]).stdout;
    for expected in [
        "error[policy-violation]: The environment is outside what a policy permits\n         error[production-endpoint]",
        "error[agent-is-root]",
        "widens  in `agent`, the policy does not permit the image `debian:bookworm`",
        "Policy: envc.policy.kdl, envc.policy.kdl at HEAD, ",
    ] {
        assert!(stdout.contains(expected), "{expected}\n{stdout}");
    }
    project.write("../machine.kdl", policy("forbid nothing"));
    assert_eq!(project.run(&["diff"]).code, 2);
}

#[test]
fn a_policy_that_applies_to_nothing_is_a_finding() {
    let project = Project::new("");
    project.write("api/envc.kdl", definition(""));
    for stray in ["api/envc.policy.kdl", ".github/envc.policy.kdl", "policy.kdl"] {
        project.write(stray, policy("egress { }"));
    }
    project.write("other/privacy-policy.kdl", "another program has this");
    let mut findings = project.json(&[]).findings();
    findings.sort();
    let places = [".github/envc.policy.kdl:1", "api/envc.kdl:2", "policy.kdl:1"];
    assert_eq!(findings, places.map(|place| format!("policy-unused {place}")));
    assert_eq!(project.json(&["--policy", "api/envc.policy.kdl", "api"]).findings(), [""; 0]);
    let named = project.json(&["--deny", "warnings", "policy.kdl"]);
    assert_eq!((named.code, named.findings()), (0, vec!["policy-unused policy.kdl:1".into()]));

    project
        .write(POLICY, policy(r#"waive policy-unused file="policy.kdl" reason="For the runners""#));
    assert_eq!(project.json(&[]).findings().len(), 2);
}

#[test]
fn with_no_repository_a_policy_above_a_definition_is_a_finding() {
    let project = Project::new("");
    fs::remove_dir_all(project.path(".git")).unwrap();
    project.write(POLICY, policy("egress { }"));
    project.write("api/envc.kdl", definition(HOST));
    assert_eq!(project.json(&[]).findings(), ["policy-unused api/envc.kdl:2"]);
}

#[test]
fn a_policy_is_read_where_there_is_no_definition() {
    let project = Project::with_files(&[(POLICY, &policy(""))]);
    assert_eq!(project.json(&["--all"]).findings(), ["policy-unused envc.policy.kdl:1"]);
    project.write("deploy/compose.yaml", "services: { agent: { image: dev } }");
    assert_eq!(project.json(&["--all"]).findings(), [""; 0]);
    project.write(POLICY, policy("forbid nothing"));
    assert_eq!(project.json(&["--all"]).code, 2);
}
