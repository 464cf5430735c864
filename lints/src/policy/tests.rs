//! The owners' own rules, and whose waivers count.

use envc_schema::model::Severity::{self, Error, Note, Warning};

use crate::Finding;
use crate::tests::check;

fn breach(case: &str, rules: &str) -> Option<Severity> {
    let findings = check(&format!("{case}\n--- policy {{\n{rules}\n}}"));
    assert!(!findings.iter().any(Finding::is_invalid_input), "{case}: {findings:?}");
    let all = findings.iter().flat_map(Finding::with_related);
    all.filter(|it| it.rule.id == "policy-violation").map(|it| it.severity).max()
}

#[test]
fn protect_is_judged_by_what_the_patterns_cover() {
    for (required, written, is_met) in [
        (".github/workflows", r#"".github""#, true),
        (".github/workflows", r#"".github/**""#, true),
        (".github/workflows", r#"".github/workflows/*.yml""#, false),
        (".github/workflows", r#"".github/*" "!.github/workflows""#, false),
        (".github/workflows", r#"".github" "*.md" "!README.md""#, true),
        ("**/*.pem", r#""*.pem""#, true),
        ("**/*.pem", r#""/*.pem""#, false),
        ("**/*.pem", r#""?.pem""#, false),
        ("**/*.pem", r#""*.pem" "!test.pem""#, false),
    ] {
        let case = format!("workspace {{ protect {written} }}");
        let found = breach(&case, &format!("require protect=\"{required}\""));
        assert_eq!(found.is_none(), is_met, "{required} by {written}");
    }
    let case = r#"workspace { protect "ci" }; mount "." at="/all" writable=#true"#;
    assert_eq!(breach(case, r#"require protect="/ci""#), Some(Error));
}

#[test]
fn a_requirement_is_never_met_by_silence() {
    let rule = r#"require timeout="4h""#;
    assert_eq!(breach(r#"resources timeout="4h""#, rule), None);
    assert_eq!(breach(r#"resources timeout="5h""#, rule), Some(Error));
    assert_eq!(breach("user dev", rule), Some(Error));
    assert_eq!(breach("service: user: dev", rule), Some(Error));
    assert_eq!(breach(r#"mcp: "command": "tools""#, rule), Some(Note));
}

#[test]
fn a_template_of_the_same_name_is_not_the_required_one() {
    let own = "use base }\ntemplate base {";
    assert_eq!(breach(own, "require template=base"), None);
    assert_eq!(breach("user dev", "require template=base"), Some(Error));
    assert_eq!(breach(own, r#"require template=base from="shared/*""#), Some(Error));
    let machine = "\n--- /etc/envc/policy.kdl\nenvc 1\npolicy { require template=base }";
    assert_eq!(breach(&format!("{own}{machine}"), ""), Some(Error));
}

#[test]
fn a_banned_host_is_found_on_every_way_to_it() {
    let rules = r#"ban host="a.paste.example"; ban host="10.1.0.0/16""#;
    for case in [
        r#"network { allow "*.paste.example" }"#,
        r#"network { allow "198.0.0.0/8" }"#,
        r#"network { allow "wiki.example" address="10.0.0.0/8" }"#,
        r#"network { forward db host="10.1.2.3:5432" port=5432 }"#,
        r#"image { step s { run make; allow "a.paste.example" } }"#,
        r#"image { from "a.paste.example/base" }"#,
        r#"service: user: dev"#,
        r#"mcp: "url": "https://a.paste.example/mcp""#,
    ] {
        assert_eq!(breach(case, rules), Some(Error), "{case}");
    }
    let denied = r#"network { allow "*.paste.example"; deny "a.paste.example" }"#;
    assert_eq!(breach(denied, rules), None);
}

#[test]
fn a_banned_package_is_found_wherever_it_is_named() {
    let rules = r#"ban package="left-pad"; ban package=telnet ecosystem=apt"#;
    for case in [
        "image { apt telnet }",
        r#"image { tool python="Left_Pad" }"#,
        "image { dependencies npm=\"package-lock.json\" }\n--- package-lock.json\n\
         {\"packages\": {\"node_modules/a/node_modules/left-pad\": {}}}",
        "dockerfile: FROM scratch\nRUN apt-get install -y telnet=1.0",
        r#"mcp: "command": "npx", "args": ["left-pad@1.0.0"]"#,
    ] {
        assert_eq!(breach(case, rules), Some(Error), "{case}");
    }
    assert_eq!(breach(r#"image { tool npm="telnet" }"#, rules), None);
    assert_eq!(breach("image { debian trixie }", rules), Some(Warning), "it is not locked");
}

#[test]
fn sources_take_the_place_of_egress() {
    let hash = "0".repeat(64);
    let case = format!(r#"image {{ download "https://dl.example/a/x" sha256="{hash}" to="/x" }}"#);
    assert_eq!(breach(&case, "egress { }"), Some(Error));
    assert_eq!(breach(&case, r#"egress { }; sources { allow "dl.example" path="/a/*" }"#), None);
    assert_eq!(breach(&case, r#"egress { allow "dl.example" }; sources { }"#), Some(Error));
    assert_eq!(breach("image { conda nodejs }", "sources { }"), Some(Error));
    assert_eq!(breach("image { conda nodejs }", "sources { allow registry=conda }"), None);
}

#[test]
fn a_server_is_known_by_what_it_runs() {
    let rules =
        r#"mcp { npm "@corp/mcp"; command "corp" "serve" "*"; url "https://*.corp.example/*" }"#;
    for (server, is_listed) in [
        (r#""command": "npx", "args": ["-y", "@corp/mcp@1.2.3", "--port=1"]"#, true),
        (r#""command": "npx", "args": ["@corp/mcp@npm:other"]"#, false),
        (r#""command": "npx", "args": ["--registry=https://a.example", "@corp/mcp"]"#, false),
        (r#""command": "./npx", "args": ["@corp/mcp"]"#, false),
        (r#""command": "npx", "args": ["@corp/mcp"], "env": {"NODE_OPTIONS": "-r ./x"}"#, false),
        (r#""command": "corp", "args": ["serve"]"#, true),
        (r#""command": "corp", "args": ["exec"]"#, false),
        (r#""url": "https://mcp.corp.example/v1""#, true),
        (r#""url": "https://a.example/.corp.example/""#, false),
    ] {
        assert_eq!(breach(&format!("mcp: {server}"), rules).is_none(), is_listed, "{server}");
    }
}

#[test]
fn only_the_policy_that_is_broken_can_waive_that() {
    let (ban, waiver) = (r#"ban host="a.example""#, "waive policy-violation reason=x");
    let case = |rules: &str| {
        format!(
            "network {{ allow \"a.example\" }}\n--- /etc/envc/policy.kdl\nenvc 1\npolicy {{ {rules} }}"
        )
    };
    assert_eq!(breach(&case(ban), waiver), Some(Error));
    assert_eq!(breach(&case(&format!("{ban}; {waiver}")), ""), None);
    let elsewhere = format!("{ban}; {waiver} repository=\"git.example/team/shop\"");
    assert_eq!(breach(&case(&elsewhere), ""), Some(Error));
}

#[test]
fn a_repository_cannot_call_a_wildcard_its_own_against_the_machine() {
    let egress = r#"egress { allow "*.a.example" }"#;
    let is_found = |machine: &str| {
        let findings = check(&format!(
            "network {{ allow \"*.a.example\" }}\n--- /etc/envc/policy.kdl\nenvc 1\n\
             policy {{ {machine} }}\n--- policy {{\n{egress}\n}}"
        ));
        assert!(!findings.iter().any(Finding::is_invalid_input), "{findings:?}");
        findings.iter().flat_map(Finding::with_related).any(|it| it.rule.id == "egress-wildcard")
    };
    assert!(!is_found(""));
    assert!(is_found("forbid egress-wildcard") && is_found("waivers own"));
    assert!(!is_found(&format!("forbid egress-wildcard; {egress}")));
}

#[test]
fn a_host_in_an_agents_settings_is_judged() {
    let allow = |rule: &str| format!(r#"claude: "permissions": {{ "allow": ["{rule}"] }}"#);
    let domain = |it: &str| {
        format!(r#"claude: "sandbox": {{ "network": {{ "allowedDomains": ["{it}"] }} }}"#)
    };
    let (ban, other_ban) = (r#"ban host="docs.vendor.example""#, r#"ban host="a.test""#);
    for case in [
        allow("WebFetch(domain:docs.vendor.example)"),
        allow("WebFetch(domain:*.vendor.example)"),
        domain("docs.vendor.example:443"),
        domain("docs.*.example"),
        domain("**.docs.vendor.example"),
        r#"mcp: "url": "https://docs.vendor.example/mcp""#.into(),
    ] {
        assert_eq!(breach(&case, ban), Some(Error), "{case}");
        assert_eq!(breach(&case, other_ban), None, "{case}");
        assert_eq!(breach(&case, r#"egress { allow "a.test" }"#), Some(Error), "{case}");
    }
    for case in [
        allow("Bash(curl https://docs.vendor.example/*)"),
        r#"claude: "env": { "HTTPS_PROXY": "http://docs.vendor.example:3128" }"#.into(),
    ] {
        assert_eq!(breach(&case, ban), Some(Error), "{case}");
    }
    let egress = r#"egress { allow "*.vendor.example" methods=GET; allow registry=python }"#;
    assert_eq!(breach(&allow("WebFetch(domain:docs.vendor.example)"), egress), None);
    assert_eq!(breach(&domain("python.example"), egress), Some(Error));
    assert_eq!(breach(&allow("WebFetch"), egress), Some(Error));
    assert_eq!(breach(&domain("${HOST}"), ban), Some(Warning));
}

#[test]
fn each_broken_rule_keeps_its_message_and_reason() {
    let findings = check(
        r#"devcontainer: "name": "shop"
--- policy { require timeout="1h" reason=Short; ban host="a.example" reason=Leaks; ban host="b.example" }"#,
    );
    for (text, reason) in [
        ("`timeout`", Some("Short")),
        ("bans `a.example`", Some("Leaks")),
        ("bans `b.example`", None),
    ] {
        let mut all = findings.iter().flat_map(Finding::with_related);
        let found = all.find(|it| it.message.contains(text)).expect(text);
        assert_eq!(found.reason.as_deref(), reason, "{text}");
        assert!(!found.message.contains("(also"), "{}", found.message);
    }
}
