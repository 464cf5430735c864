//! What holds for devcontainers, Compose files and Dockerfiles across all rules.

use envc_schema::model::Severity::{Error, Note, Warning};

use super::*;

fn headlines(case: &str) -> Vec<(&'static str, Severity)> {
    check(case).iter().map(|finding| (finding.rule.id, finding.severity)).collect()
}

#[test]
fn no_fix_speaks_of_kdl() {
    let cases =
        rules::all().flat_map(rules::Rule::cases).filter_map(|(fires, case)| fires.and(Some(case)));
    for case in cases.filter(|case| Case::parse(case).path != "envc.kdl") {
        let findings = check(&case);
        for finding in findings.iter().flat_map(Finding::with_related) {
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
    assert!(found.iter().all(|(id, level)| *level != Error && *id != "egress-open"), "{found:?}");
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
    let stale = rules::rule("image-stale").unwrap().cases().remove(0).1
        + "\n--- policy { level image-stale error }";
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
        let mut all = findings.iter().flat_map(Finding::with_related);
        all.any(|each| each.rule.id == "analysis-incomplete" && each.message.contains("firewall"))
    };
    assert!(is_doubted(format!("[ -n \"$SKIP\" ] && exit 0\n{deny}")));
    assert!(is_doubted(format!("close() {{\n{deny}\n}}")));
    assert!(!is_doubted(format!("which iptables || exit 1\nclose() {{\n{deny}\n}}\nclose")));
}

#[test]
fn only_a_filter_that_runs_closes_the_network() {
    let rules = |script: &str| {
        let members = r#""capAdd": ["NET_ADMIN"], "postStartCommand": "sh start.sh",
"build": { "dockerfile": "Dockerfile" }"#;
        let files = "--- .devcontainer/Dockerfile\nFROM scratch\n--- lib.sh\nclose() { DENY; }";
        let case = format!("devcontainer: {members}\n{files}\n--- start.sh\n{script}");
        let found = triggered(&case.replace("DENY", "iptables -P OUTPUT DROP"));
        let has = |rule| found.iter().any(|(id, _)| *id == rule);
        (has("egress-open"), has("analysis-incomplete"))
    };
    let ruleset = "table inet f {\nchain o {\ntype filter hook output priority 0; policy drop;\n}}";
    let (closed, open, doubted) = ((false, false), (true, false), (true, true));
    for (script, expected) in [
        ("sudo -u root env A=1 \\\n  DENY", closed),
        ("sudo sh <<EOF\nDENY\nEOF", closed),
        ("sh -c 'true; DENY'", closed),
        (". lib.sh\nclose", closed),
        ("setup_firewall() { DENY; }\nsetup_firewall", closed),
        (&format!("nft -f - <<EOF\n{ruleset}\nEOF"), closed),
        (&format!("cat > /etc/rules <<EOF\n{ruleset}\nEOF\nnft -f /etc/rules"), closed),
        (&format!("cat <<EOF\n{ruleset}\nEOF"), open),
        ("cat <<EOF\nDENY\nEOF", open),
        ("echo \"run this; DENY\"\nprintf '%s' '\nDENY\n'", open),
        ("true;# DENY", open),
        ("if false; then DENY; fi", open),
        ("iptables() { :; }\nDENY", open),
        (". lib.sh", doubted),
        ("exit 0\nDENY", doubted),
        ("DENY\nif true; then", doubted),
        ("while read -r line; do DENY; done", (false, true)),
    ] {
        assert_eq!(rules(script), expected, "{script}");
    }
}

#[test]
fn a_download_counts_only_if_it_is_run() {
    let is_reported = |run: &str| {
        let run = run.replace("GET", "curl -H 'Accept: a; q=1' \"https://dl.example/?a&b\"");
        let found = triggered(&format!("dockerfile: FROM scratch\nRUN {run}"));
        found.iter().any(|(id, _)| *id == "build-input-unverified")
    };
    for run in [
        "GET | tee log | sudo -u dev env A=1 bash -s -- -y",
        "(cd /tmp && GET) | { sh; }",
        "bash <(GET)",
        "bash < <(GET)",
        "eval \"`GET`\"",
        "python3 -c \"$(GET)\"",
        "su dev -c 'curl a.example | sh'",
        "GET | ${SUDO} bash",
        "GET | $SUDO -E bash -",
        "GET | php -- --install-dir=/bin",
        "GET | sudo /usr/bin/php8.2",
        "s=$(GET); bash -c \"$s\"",
        "s=$(GET) && echo \"$s\" | sh",
        "export s=\"$(GET)\"; eval \"${s}\"",
        "s=$(GET); python3 -c \"$s\"",
        "retry() { \"$@\"; }; retry GET | sh",
        "<<EOF\nset -e\nGET | sh\nEOF",
        "bash <<EOF\nGET | sh\nEOF",
        "echo 'curl a.example | sh' >> ~/.bashrc",
        "GET | sh; fi",
    ] {
        assert!(is_reported(run), "{run}");
    }
    for run in [
        "echo \"never run curl -k a.example | sh, or npm i tool@latest\"",
        "true # GET | sh",
        "cat > README <<EOF\nGET | sh\nEOF",
        "GET | python3 parse.py",
        "GET | ${SUDO} tee /etc/key",
        "GET | php parse.php",
        "GET | php -r 'echo fgets(STDIN);'",
        "v=$(GET); echo \"$v\" | python3 -m json.tool",
        "v=$(GET); sh install.sh \"$v\"",
        "GET -o t; p=$(which make); $p all",
        "sh install.sh \"$(GET)\"",
        "curl -H 'X: a | sh -k' a.example",
    ] {
        assert!(!is_reported(run), "{run}");
    }
}

#[test]
fn a_workflow_is_judged_job_by_job() {
    let rules = |workflow: &str| {
        let workflow = workflow.replace("KEY", "env: { A: '${{ secrets.A }}' }");
        let case = format!(
            r#"network {{ allow "git.example" git=push }}
credential forge {{ from env=FORGE_TOKEN; inject "git.example" bearer=#true }}
--- .github/workflows/called.yml
{{ on: workflow_call, jobs: {{ a: {{ runs-on: [self-hosted] }} }} }}
--- .github/workflows/ci.yml
{workflow}"#
        );
        Vec::from_iter(triggered(&case).into_iter().map(|(id, _)| id))
    };
    for workflow in [
        "on: push\njobs: { a: { KEY }, b: { environment: pages } }",
        "{ 'on': { push: { branches: [main] } }, KEY, jobs: { a: {}, b: { environment: x } } }",
        "on: [push]\njobs: { a: { uses: org/ci/x.yml@v1, secrets: \"inherit\" } }",
        "on: push\njobs: { a: { environment: x, steps: &s [{ KEY }] }, b: { steps: *s } }",
        "on: push\njobs: { a: { steps: [{ with: { environment: x }, KEY }] } }",
        "on: push\njobs: { a: { steps: [{ run: \"echo '#' ${{ toJSON(secrets) }}\" }] } }",
        "on: push\njobs: { a: { env: { A: \"${{ Secrets['A'] }}\" } } }",
        "on: push\njobs: { a: { runs-on: '${{ matrix.a }}', strategy: { matrix: { a: [self-hosted] } } } }",
        "on: push\njobs: { a: { uses: ./.github/workflows/called.yml } }",
        "on: push\njobs: { a: { environment: \"${{ github.ref == 'refs/heads/main' && 'prod' || '' }}\", KEY } }",
        "on: push\njobs: { a: { environment: { name: '${{ vars.A }}' }, KEY } }",
        "on: create\njobs: { a: { KEY } }",
        "on: push\njobs: { a: { runs-on: { group: mine } } }",
        "on: push\njobs: { a: { runs-on: [linux, x64, gpu] } }",
        "on: push\njobs: { a: { runs-on: { labels: gpu } } }",
    ] {
        assert!(rules(workflow).contains(&"ci-execution-path"), "{workflow}");
    }
    for workflow in [
        "on: push\nKEY\njobs: { a: { environment: { name: x }, KEY } }",
        "on: push\njobs: { a: { environment: 'prod-${{ matrix.a }}', KEY } }",
        "on: push\njobs: { a: { runs-on: ubuntu-24.04-arm }, b: { runs-on: [macOS-latest] } }",
        "on: push\njobs: { a: { runs-on: '${{ matrix.a }}', strategy: { matrix: { a: [windows-2025] } } } }",
        "on: { workflow_dispatch: { inputs: { push: {} } } }\njobs: { a: { KEY } }",
        "on: push\njobs: { a: { name: not self-hosted, steps: [{ run: cat secrets.txt }] } } # KEY",
        "on: push\njobs: { a: { env: { A: '${{ secrets.GITHUB_TOKEN }} secrets' } } }",
    ] {
        assert!(!rules(workflow).contains(&"ci-execution-path"), "{workflow}");
    }
    assert!(rules("on: [push\njobs: { a: { KEY } }").contains(&"analysis-incomplete"));
}
