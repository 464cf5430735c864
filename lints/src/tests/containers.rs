//! What holds for devcontainers, Compose files and Dockerfiles across all rules.

use envc_schema::model::Severity::{Error, Note, Warning};

use super::*;

fn headlines(case: &str) -> Vec<(&'static str, Severity)> {
    check(case).iter().map(|finding| (finding.rule.id, finding.severity)).collect()
}

#[test]
fn no_fix_speaks_of_kdl() {
    let cases = rules::all().flat_map(|rule| rule.fires).map(|(_, case)| case);
    for case in cases.filter(|case| Case::parse(case).path != "envc.kdl") {
        let findings = check(case);
        for finding in findings.iter().flat_map(|top| std::iter::once(top).chain(&top.related)) {
            let help = finding.help.as_deref().unwrap();
            let kdl = "inject mode=clone protect hide keep forward credential allow dependencies \
                download namespace ttl git=fetch copy";
            let is_used =
                |word| [' ', '`'].iter().any(|end| help.contains(&format!("`{word}{end}")));
            assert!(!kdl.split_whitespace().any(is_used), "{}: {help}", finding.rule.id);
        }
    }
}

#[test]
fn a_neighbour_gets_notes_but_for_its_inputs_and_secrets() {
    let found = triggered(
        r#"devcontainer: "dockerComposeFile": "compose.yaml", "service": "agent"
--- .devcontainer/compose.yaml
services:
  agent: { build: ., network_mode: none, user: dev }
  other: { image: tool, privileged: true, environment: { A_TOKEN: fake-but-plausible } }
--- .devcontainer/Dockerfile
FROM scratch"#,
    );
    for expected in
        [("privileged-container", Note), ("image-unpinned", Warning), ("secret-literal", Warning)]
    {
        assert!(found.contains(&expected), "{expected:?} in {found:?}");
    }
    assert!(
        found.iter().all(|(id, severity)| *severity != Error && *id != "egress-open"),
        "{found:?}"
    );
}

#[test]
fn a_pivot_is_followed_through_a_relay() {
    let findings = check(
        r#"devcontainer: "dockerComposeFile": "compose.yaml", "service": "agent"
--- .devcontainer/compose.yaml
services:
  agent: { image: dev, networks: [front] }
  jump: { image: openssh, networks: [front, back] }
  engine: { image: "docker:dind", privileged: true, networks: [back] }
networks: { front: { internal: true }, back: { internal: true } }"#,
    );
    let pivot = findings.iter().find(|finding| finding.rule.id == "neighbour-pivot").unwrap();
    assert_eq!(
        pivot.path.join(" → "),
        "agent → is in network front → reaches service jump → is in network back → \
         reaches service engine → holds every privilege"
    );
}

#[test]
fn what_many_services_share_is_told_once() {
    let project = |count| {
        let first = "compose: s0: &base { image: tool, privileged: true }".to_owned();
        (1..count).fold(first, |text, index| text + &format!("\ns{index}: *base"))
    };
    assert_eq!(headlines(&project(200)), headlines(&project(2)));
    let findings = check(&project(200));
    assert!(findings.iter().all(|finding| finding.environments.len() == 200));
}

#[test]
fn a_stale_or_damaged_lock_stops_no_build() {
    let stale = rules::rule("image-stale").unwrap().fires[0].1.to_owned()
        + "\n--- envc.policy.kdl\nenvc 1\npolicy { level image-stale error }";
    assert_eq!(headlines(&stale), [("image-stale", Error)]);
    for case in [&stale, "image { debian trixie }\n--- envc.lock\nnonsense"] {
        let findings = check(case);
        assert!(!findings.is_empty() && !findings.iter().any(|found| found.stops_build("agent")));
    }
}

#[test]
fn a_firewall_script_that_is_not_understood_is_told() {
    let with = |script: &str| {
        let start = r#"service: build: .
cap_add: [NET_ADMIN]
entrypoint: /opt/firewall.sh
--- Dockerfile
FROM scratch
COPY *.sh /opt/"#;
        triggered(&format!("{start}\n--- firewall.sh\n{script}"))
            .contains(&("analysis-incomplete", Warning))
    };
    assert!(with("filterctl apply") && !with("ufw default deny outgoing"));
}

#[test]
fn a_firewall_that_may_never_be_reached_is_not_trusted() {
    let deny = "iptables -P OUTPUT DROP";
    let is_doubted = |script: String| {
        let members = r#""capAdd": ["NET_ADMIN"], "postStartCommand": "sh fw.sh""#;
        let findings = check(&format!("devcontainer: {members}\n--- fw.sh\n{script}"));
        let mut all = findings.iter().flat_map(|each| std::iter::once(each).chain(&each.related));
        all.any(|each| each.rule.id == "analysis-incomplete" && each.message.contains("firewall"))
    };
    assert!(is_doubted(format!("[ -n \"$SKIP\" ] && exit 0\n{deny}")));
    assert!(is_doubted(format!("close() {{\n{deny}\n}}")));
    assert!(!is_doubted(format!("which iptables || exit 1\nclose() {{\n{deny}\n}}\nclose")));
}
