//! Folding, waivers and policy.

use envc_schema::model::Severity::{Error, Note, Warning};

use super::*;

const SOCKET: &str = "mount \"/run/docker.sock\" at=\"/d\"";

fn policy(path: &str, body: &str) -> String {
    format!("\n--- {path}\nenvc 1\npolicy {{ {body} }}")
}

#[test]
fn one_cause_is_one_finding() {
    for (case, rule, related) in [
        ("workspace mode=bind", "git-hooks-writable", "git-config-writable"),
        ("mount \"~\" at=\"/h\" writable=#true", "mount-home", "credential-file-mounted"),
    ] {
        let findings = check(case);
        assert_eq!(findings.iter().map(|finding| finding.rule.id).collect::<Vec<_>>(), [rule]);
        assert!(findings[0].related.iter().any(|finding| finding.rule.id == related));
    }
}

#[test]
fn paths_lead_from_the_agent() {
    let path = |case: &str| check(case).pop().unwrap().path.join(" → ");
    assert_eq!(
        path("workspace mode=bind"),
        "agent → writes /workspace/.git/hooks → run by git on the host"
    );
    assert_eq!(
        path("mount \"~/.aws\" at=\"/aws\"\nnetwork { allow \"github.com\" }"),
        "agent → reads /aws → holds your AWS credentials → sent to github.com"
    );
}

#[test]
fn a_waiver_clears_only_its_rule_and_subject() {
    let found = triggered("workspace mode=bind\nwaive git-hooks-writable reason=x");
    assert!(found.contains(&("git-config-writable", Error)));
    assert!(!found.contains(&("git-hooks-writable", Error)));
    let findings = check(
        "mount \"~/.aws\" at=\"/a\"; mount \"~/.kube\" at=\"/k\"\n\
         waive credential-file-mounted on=\"$HOME/.aws/\" reason=x",
    );
    assert_eq!(Vec::from_iter(findings.iter().map(|it| &it.subjects[0])), ["~/.kube"]);
}

#[test]
fn an_expired_waiver_fails_a_check_but_not_a_build() {
    let until = |day: &str| format!("{SOCKET}\nwaive runtime-socket reason=x until=\"{day}\"");
    assert_eq!(triggered(&until("2030-06-15")), []);
    let expired = until("2030-06-14");
    assert_eq!(triggered(&expired), [("runtime-socket", Error), ("waiver-expired", Error)]);
    let stops = |case: &str| check(case).iter().any(|finding| finding.stops_build("agent"));
    assert!(!stops(&expired));
    assert!(stops(SOCKET));
    assert!(stops(&(expired + &policy("envc.policy.kdl", "forbid runtime-socket"))));
    assert!(stops("workspace mode=bind\nwaive git-hooks-writable reason=x until=\"2020-01-01\""));
}

#[test]
fn a_project_can_only_tighten_the_machine() {
    let with = |machine: Option<&str>, project: &str| {
        let machine = machine.map(|body| policy(MACHINE_POLICY, body)).unwrap_or_default();
        triggered(&format!("user root{machine}{}", policy("envc.policy.kdl", project)))
    };
    let at = |severity| [("agent-is-root", severity)];
    assert_eq!(with(None, "level agent-is-root note"), at(Note));
    assert_eq!(with(Some(""), "level agent-is-root note"), at(Warning));
    assert_eq!(with(Some("level agent-is-root error"), "level agent-is-root note"), at(Error));
    assert_eq!(with(Some("level agent-is-root note"), "level agent-is-root error"), at(Error));
    assert_eq!(with(None, "waive agent-is-root reason=x"), []);
    assert_eq!(with(Some("forbid agent-is-root"), "waive agent-is-root reason=x"), at(Error));
}

#[test]
fn a_breach_of_policy_cannot_be_waived_or_lowered() {
    let case = "network { allow a }\nwaive policy-violation reason=x".to_owned()
        + &policy("envc.policy.kdl", "egress { }; level policy-violation note");
    assert_eq!(triggered(&case), [("policy-violation", Error), ("waiver-unused", Warning)]);
}

#[test]
fn a_waiver_stays_in_its_environment() {
    let case = format!(
        "use t\nwaive runtime-socket reason=x }}\ntemplate t {{ {SOCKET} }}\nenvironment other {{ use t"
    );
    let findings = check(&case);
    assert_eq!(findings.len(), 1);
    assert!(findings[0].stops_build("other") && !findings[0].stops_build("agent"));
}

#[test]
fn any_id_can_be_named() {
    for id in rule_ids() {
        let case =
            format!("waive {id} reason=x{}", policy("envc.policy.kdl", &format!("forbid {id}")));
        assert!(!check(&case).iter().any(Finding::is_invalid_input), "{id}");
    }
}
