use std::path::Path;

use envc_facts::Checkout;
use envc_schema::model::Severity::{self, Error, Note, Warning};
use envc_schema::model::parse_date;
use envc_schema::{Loader, Repository, Sources};

use crate::tests::{ROOT, check, files};
use crate::{Finding, Inputs, Judgement, Policies, across_files, rule_ids};

const BYPASS: &str = r#"claude: "permissions": { "defaultMode": "bypassPermissions" }"#;
const SETTINGS: &str = ".claude/settings.json";

fn worst(findings: &[Finding], rule: &str) -> Option<Severity> {
    let all = findings.iter().flat_map(Finding::with_related);
    all.filter(|finding| finding.rule.id == rule).map(|finding| finding.severity).max()
}

/// The findings of several files of one case.
fn together(case: &str, names: &[&str]) -> Vec<Finding> {
    let (files, root) = (files(case), Path::new(ROOT));
    let (repository, mut sources) = (Repository::around(&files, root), Sources::new(ROOT));
    let loader = Loader { repository: &repository, rules: &rule_ids() };
    let project = loader.policy(&root.join("envc.policy.kdl"), &mut sources).ok();
    let read = |name: &&str| loader.definition(&root.join(name), &mut sources).unwrap();
    let definitions = Vec::from_iter(names.iter().map(read));
    let policies = &Policies { project, ..Policies::default() };
    let (checkout, today) = (&Checkout::new(&repository), parse_date("2030-06-15").unwrap());
    let inputs = Inputs { sources: &sources, checkout, policies, today, target: None };
    let mut judgements = Vec::from_iter(definitions.iter().map(|it| crate::check(it, &inputs)));
    let mut pairs = Vec::from_iter(definitions.iter().zip(&mut judgements));
    across_files(&mut pairs, &files, &sources, today);
    Judgement::from_iter(judgements).findings
}

#[test]
fn the_rules_for_guests_judge_settings_too() {
    let list = |key: &str, item: &str| format!(r#"claude: "permissions": {{ "{key}": [{item}] }}"#);
    let server = |rest: &str| format!(r#"mcp: "command": "docker", {rest}"#);
    let sandbox = r#"claude: "sandbox": { "excludedCommands": ["git"] }"#;
    let hook = r#"claude: "hooks": { "Stop": [{ "hooks": [{ "command": "./check" }] }] }"#;
    let cases = [
        (hook.into(), "host-command", Some(Note)),
        (sandbox.into(), "confinement-disabled", Some(Note)),
        (list("allow", r#""WebFetch""#), "egress-open", Some(Warning)),
        (list("allow", r#""Bash(curl -s:*)""#), "egress-open", Some(Warning)),
        (list("allow", r#""WebFetch(domain:docs.example)""#), "egress-open", None),
        (list("additionalDirectories", r#""~""#), "mount-home", Some(Error)),
        (list("additionalDirectories", r#""~/notes""#), "mount-beyond-repo", Some(Note)),
        (list("additionalDirectories", r#""docs""#), "mount-beyond-repo", None),
        (list("allow", r#""Read(~/.aws/**)""#), "credential-file-mounted", Some(Error)),
        (list("allow", r#""Read(~/**/NOTES.md)""#), "mount-home", None),
        (list("deny", r#""Write(.env)""#), "protection-ineffective", Some(Warning)),
        (list("deny", r#""Write(.env)", "Edit(.env)""#), "protection-ineffective", None),
        (list("deny", "{}"), "analysis-incomplete", Some(Warning)),
        (server(r#""args": ["run", "-v", "/:/host", "a"]"#), "mount-system-path", Some(Error)),
        (server(r#""env": { "API_KEY": "f3a9c1d07be24455" }"#), "secret-literal", Some(Warning)),
        (server(r#""env": { "API_KEY": "${API_KEY}" }"#), "secret-literal", None),
        (server(r#""env": { "A": "${env:API_KEY}" }"#), "secret-env-passthrough", Some(Note)),
    ];
    for (case, rule, expected) in cases {
        assert_eq!(worst(&check(&case), rule), expected, "{rule} in {case}");
    }
}

#[test]
fn a_rule_that_is_not_read_comes_with_its_replacement() {
    let found = check(r#"claude: "permissions": { "deny": ["Read(/etc/shadow)"] }"#);
    assert_eq!(found[0].fix.as_ref().unwrap().replacement, r#""Read(//etc/shadow)""#);
}

#[test]
fn many_wide_rules_in_one_file_are_one_warning() {
    let rules = ["find", "node", "git", "uv"].map(|it| format!("\"Bash({it} *)\"")).join(",\n");
    let name = ".claude/settings.local.json";
    let text = format!(r#"{{ "permissions": {{ "allow": [{rules}] }} }}"#);
    let found = together(&format!("{BYPASS}\n--- {name}\n{text}"), &[name]);
    let loud = Vec::from_iter(found.iter().filter(|it| it.severity == Warning));
    assert_eq!((found.len(), loud.len()), (4, 1));
    assert!(loud[0].message.contains("`node *`"), "{}", loud[0].message);
}

#[test]
fn the_servers_of_a_gemini_extension_are_judged() {
    let name = "gemini-extension.json";
    let text = r#"{ "mcpServers": { "shop": { "command": "uvx", "args": ["tools"] } } }"#;
    let found = together(&format!("{BYPASS}\n--- {name}\n{text}"), &[name]);
    assert_eq!(worst(&found, "tool-unpinned"), Some(Warning));
}

#[test]
fn a_server_in_a_job_is_noted_only_for_secrets() {
    let name = ".github/workflows/agent.yml";
    let passing = |value: &str| {
        let server = format!(r#"{{ "command": "./serve", "env": {{ "A": "{value}" }} }}"#);
        let with = format!(r#"{{ mcp_config: '{{ "mcpServers": {{ "shop": {server} }} }}' }}"#);
        let step = format!("{{ uses: anthropics/claude-code-action@v1, with: {with} }}");
        let text = format!("{{ on: push, jobs: {{ a: {{ steps: [{step}] }} }} }}");
        let found = together(&format!("{BYPASS}\n--- {name}\n{text}"), &[name]);
        worst(&found, "secret-env-passthrough")
    };
    assert_eq!(passing("${REGION}"), None);
    assert_eq!(passing("${{ secrets.REGION }}"), Some(Note));
}

#[test]
fn front_matter_is_read_as_people_save_it() {
    let name = ".claude/commands/ship.md";
    let text = "\u{FEFF}---\r\nhint: [a] [b]\r\nallowed-tools: Read, Bash(node *)\r\n---\r\nShip.";
    let found = together(&format!("{BYPASS}\n--- {name}\n{text}"), &[name]);
    assert_eq!(worst(&found, "allow-runs-anything"), Some(Note));
}

#[test]
fn only_a_tight_environment_around_the_settings_lowers_them() {
    let beside = |name: &str, body: &str, more: &str| {
        let case = format!("{BYPASS}\n--- {name}\nenvc 1\nenvironment agent {{\n{body}\n}}{more}");
        worst(&together(&case, &[SETTINGS, name]), "approvals-off")
    };
    assert_eq!(beside("envc.kdl", "", ""), Some(Note));
    assert_eq!(beside("demo/envc.kdl", "", ""), Some(Error));
    assert_eq!(beside("envc.kdl", "", "\n--- policy { forbid approvals-off }"), Some(Error));
    let waived = "mount \"~\" at=\"/me\"\nwaive mount-home reason=Backups";
    assert_eq!(beside("envc.kdl", waived, ""), Some(Error));
}

#[test]
fn approvals_off_beside_a_socket_is_one_finding() {
    let socket = r#"mount "/var/run/docker.sock" at="/var/run/docker.sock""#;
    let case = format!("{BYPASS}\n--- envc.kdl\nenvc 1\nenvironment agent {{\n{socket}\n}}");
    let mut found = together(&case, &[SETTINGS, "envc.kdl"]);
    found.retain(|finding| finding.severity == Error);
    assert_eq!((found.len(), found[0].rule.id), (1, "approvals-off"));
    assert_eq!(worst(&found, "runtime-socket"), Some(Error));
    assert_eq!(found[0].path[0], "untrusted text");
    assert!(found[0].path.last().unwrap().contains("host"), "{:?}", found[0].path);
}
