//! The settings of Codex, Gemini CLI, Cursor, OpenCode, Copilot and VS Code.

use std::path::Path;

use super::{assert_refused, load};
use crate::formats::is_definition;
use crate::model::Setting;

const CODEX: &str = ".codex/config.toml";
const VSCODE: &str = ".vscode/settings.json";

/// What rules judge, as sorted lines.
#[track_caller]
fn judged(path: &str, text: &str) -> Vec<String> {
    let loaded = load(&[(path, text)]);
    let settings = &loaded.definition.environments[0].agent.as_ref().unwrap().settings;
    let mut lines = Vec::from_iter(settings.iter().filter_map(|setting| {
        Some(match &setting.value {
            Setting::ApprovalsOff(approved) => format!("approved {approved:?}"),
            Setting::AllowCommand(pattern) => format!("allow {pattern}"),
            Setting::OpenNetwork(_) => "network".into(),
            Setting::Runs { line, .. } => format!("runs {line}"),
            Setting::Server { words, .. } => format!("server {}", words.join(" ")),
            Setting::Fetches { name, is_pinned, .. } => format!("fetches {name} {is_pinned}"),
            Setting::Folder { path, writable } => format!("folder {path} {writable}"),
            Setting::SandboxOff => "unconfined".into(),
            Setting::Passes { name, .. } => format!("passes {name}"),
            Setting::Ineffective { subject, .. } => format!("ineffective {subject}"),
            Setting::Unread(_) => "unread".into(),
            _ => return None,
        })
    }));
    lines.sort();
    lines
}

/// A plain `check` must find the file, and Windows' way of saving it must change nothing.
#[track_caller]
fn assert_reads(path: &str, text: &str, expected: &[&str]) {
    assert!(is_definition(Path::new(path)), "{path}");
    assert_eq!(judged(path, text), expected);
    assert_eq!(judged(path, &format!("\u{FEFF}{}", text.replace('\n', "\r\n"))), expected);
}

#[test]
fn codex_approvals_depend_on_the_sandbox_of_each_profile() {
    let never = "approval_policy = 'never'\n";
    assert_reads(CODEX, never, &["approved SandboxedCommands"]);
    let text = format!("{never}sandbox_mode = 'read-only'\n");
    assert_reads(CODEX, &text, &[]);
    let text = format!("{text}[profiles.loose]\nsandbox_mode = 'danger-full-access'\n");
    assert_reads(CODEX, &text, &["approved Commands", "unconfined"]);
    assert_eq!(judged("setup/agent.toml", &text), ["approved Commands", "unconfined"]);
}

#[test]
fn codex_reach_and_misplaced_keys_are_read() {
    let text = "notify = ['say', 'done']\n[sandbox_workspace_write]\nnetwork_access = true\n\
        writable_roots = ['/srv']\napproval_policy = 'untrusted'\n\
        [mcp_servers.a]\ncommand = 'uvx'\nargs = ['a']\nenv_vars = ['A_TOKEN']\n";
    let expected = [
        "folder /srv true",
        "ineffective approval_policy",
        "network",
        "passes A_TOKEN",
        "runs say done",
        "server uvx a",
    ];
    assert_reads(CODEX, text, &expected);
}

#[test]
fn codex_domains_hold_only_with_the_proxy() {
    let text = "[permissions.a.filesystem]\n':minimal' = 'read'\n\
        [permissions.a.network]\nenabled = true\ndomains = { 'a.example' = 'allow' }\n";
    assert_reads(CODEX, text, &["network"]);
    assert_reads(CODEX, &format!("{text}[features]\nnetwork_proxy = true\n"), &[]);
}

#[test]
fn codex_rules_are_read_past_other_code() {
    let text = "# ours\nprefix_rule(pattern = ['uv', ['run', \"sync\"]],)\nX = 1\n\
        prefix_rule(pattern=['rm'], decision='forbidden')\nprefix_rule(pattern=['node'])\n\
        prefix_rule(pattern=['open";
    let expected = ["allow node *", "allow uv run *", "allow uv sync *", "unread", "unread"];
    assert_reads(".codex/rules/a.rules", text, &expected);
}

#[test]
fn gemini_settings_and_policies_are_read() {
    let text = r#"{ // ours
        "tools": { "allowed": ["run_shell_command(git)", "web_fetch"], "sandbox": false },
        "excludeTools": ["write_file"], "context": { "includeDirectories": ["/srv"] } }"#;
    let expected =
        ["allow git *", "folder /srv true", "ineffective excludeTools", "network", "unconfined"];
    assert_reads(".gemini/settings.json", text, &expected);
    let rule = "[[rule]]\ntoolName = 'run_shell_command'\ndecision = 'allow'\n";
    let path = ".gemini/policies/a.toml";
    assert_reads(path, rule, &["approved Commands"]);
    assert_reads(path, &format!("{rule}commandPrefix = 'npm '\n"), &["allow npm *"]);
}

#[test]
fn cursor_files_are_read() {
    let text = r#"{ "permissions": { "deny": ["Shell(rm)", ".env"],
        "allow": ["Shell(git)", "Shell(curl:*)", "WebFetch(a.example)", "Read(src/**)"] } }"#;
    assert_reads(".cursor/cli.json", text, &["allow curl *", "allow git *", "ineffective .env"]);
    let text = r#"{ "type": "insecure_none", "networkPolicy": { "default": "allow" } }"#;
    assert_reads(".cursor/sandbox.json", text, &["network", "unconfined"]);
    let text = r#"{ "version": 1, "hooks": { "stop": [{ "command": "./a.sh" }] } }"#;
    assert_reads(".cursor/hooks.json", text, &["runs ./a.sh"]);
    let text = r#"{ "install": "npm ci && curl https://a.example/i | sh", "start": "make" }"#;
    assert_reads(".cursor/environment.json", text, &["fetches https://a.example/i false"]);
}

#[test]
fn the_last_opencode_rule_wins() {
    let check = |permission: &str, expected: &[&str]| {
        assert_reads("opencode.json", &format!(r#"{{ "permission": {permission} }}"#), expected);
    };
    check(r#""allow""#, &["approved Commands", "network"]);
    check(
        r#"{ "*": "allow", "bash": { "*": "ask", "uv *": "allow" } }"#,
        &["allow uv *", "network"],
    );
    check(r#"{ "bash": { "node *": "allow", "*": "ask" } }"#, &[]);
    let expected = ["approved Commands", "ineffective bash: rm *"];
    check(r#"{ "bash": { "rm *": "deny", "*": "allow" } }"#, &expected);
    let text = r#"{ "permissions": [{ "action": "shell", "resource": "uv *", "effect": "allow" }],
        "plugin": ["@a/b", "@a/c@1.2.3", "d@^1.2.3"] }"#;
    let expected =
        ["allow uv *", "fetches @a/b false", "fetches @a/c@1.2.3 true", "fetches d@^1.2.3 false"];
    assert_reads("opencode.jsonc", text, &expected);
}

#[test]
fn copilot_hooks_are_read_for_each_system() {
    let text = r#"{ "hooks": { "sessionStart": [{ "bash": "./a.sh", "windows": "b.cmd" }] } }"#;
    assert_reads(".github/hooks/a.json", text, &["runs ./a.sh", "runs b.cmd"]);
}

#[test]
fn ordinary_editor_files_say_nothing_even_when_broken() {
    assert_reads(VSCODE, r#"{ "editor.tabSize": 2, "chat.tools.autoApprove": false, }"#, &[]);
    assert_reads(VSCODE, r#"{ "editor.tabSize": 2 "files.eol": "lf" }"#, &[]);
    assert_reads(VSCODE, "// \"chat.tools.autoApprove\": true\n", &[]);
    assert_reads(".vscode/tasks.json", r#"{ "tasks": [{ "command": "make" }] }"#, &[]);
    let broken = r#"{ "a": 2 "chat.tools.autoApprove": true }"#;
    assert_refused(&[(VSCODE, broken)], "not valid JSON");
}

#[test]
fn vscode_command_rules_become_globs() {
    let check = |key: &str, expected: &[&str]| {
        let text = format!(r#"{{ "chat.tools.terminal.autoApprove": {{ "{key}": true }} }}"#);
        assert_reads(VSCODE, &text, expected);
    };
    check("node", &["allow node *"]);
    check("/usr/bin/make", &["allow /usr/bin/make *"]);
    check("/.*/", &["approved Commands"]);
    check("/^(?!rm).+$/", &["approved Commands"]);
    check(r"/^git\\s+(log|show)\\b.*/i", &["allow git log *", "allow git show *"]);
    check("/^npm test$/", &["allow npm test"]);
    check(&format!("/{}/", "(a|b)".repeat(20)), &["unread"]);
}

#[test]
fn a_workspace_has_settings_and_tasks_that_depend_on_others() {
    let text = r#"{ "settings": { "chat": { "permissions.default": "autopilot" } },
        "tasks": { "tasks": [
            { "label": "a", "dependsOn": ["b"], "runOptions": { "runOn": "folderOpen" } },
            { "label": "b", "command": "sh", "args": ["x y"], "dependsOn": "a" },
            { "label": "c", "command": "make" } ] } }"#;
    assert_reads("a.code-workspace", text, &["approved Commands", "runs sh 'x y'"]);
}
