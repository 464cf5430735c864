//! Cursor: its permissions, sandbox, hooks and cloud environment. No two of these files share a key.

use std::path::Path;

use super::SettingsBuilder;
use super::spelling::*;
use crate::formats::tree::Node;
use crate::formats::{Format, NameMatch, Reading, json, without_credentials};
use crate::model::{Approved, Setting};
use crate::{Loader, Sources, Span, shell};

const FILES: &[&str] = &[
    "cli.json",
    "cli-config.json",
    "permissions.json",
    "sandbox.json",
    "hooks.json",
    "environment.json",
];

pub(in crate::formats) struct Cursor;

impl Format for Cursor {
    fn is_discovered(&self, path: &Path) -> bool {
        is_in(path, ".cursor") && FILES.iter().any(|name| path.ends_with(name))
    }

    fn matches(&self, path: &Path) -> Option<NameMatch> {
        (is_in(path, "cursor") && FILES.iter().any(|name| path.ends_with(name)))
            .then_some(NameMatch::Possible)
    }

    fn matches_text(&self, text: &str) -> bool {
        let marks =
            ["\"Shell(", "\"terminalAllowlist\"", "\"beforeShellExecution\"", "\"afterFileEdit\""];
        is_json_with(text, &marks)
    }

    fn read(&self, path: &Path, loader: &Loader, sources: &mut Sources) -> Reading {
        super::read(path, loader, sources, json::parse, |root, _, builder| {
            permissions(root, builder);
            sandbox(root, builder);
            environment(root, builder);
            if let Some(hooks) = root.get("hooks") {
                builder.hooks(hooks);
            }
        })
    }
}

fn permissions(root: &Node, builder: &mut SettingsBuilder) {
    let denied = strings(root.list_at(&["permissions", "deny"]));
    for (span, rule) in strings(root.list_at(&["permissions", "allow"])) {
        match tool_and_argument(&rule) {
            ("Shell", command) => allow_shell(span, command, builder),
            ("WebFetch", host) => allow_host(builder, span, host, "`WebFetch`"),
            (tool @ ("Read" | "Write"), path) if path.starts_with(['/', '~']) => {
                builder.folder(span, folder_of(path), tool == "Write");
            }
            _ => builder.add(span, Setting::Other(format!("use `{rule}` without asking"))),
        }
    }
    for (span, rule) in denied {
        if rule.contains('(') || rule.chars().all(char::is_alphabetic) {
            builder.add(span, Setting::Restriction(format!("denies `{rule}`")));
        } else {
            let message = "this rule names no tool, so Cursor denies nothing for it".into();
            let help = "write `Shell(…)`, `Read(…)` or `Write(…)` around it";
            builder.ineffective(span, &rule, message, help, None);
        }
    }
    for (span, command) in strings(root.list("terminalAllowlist")) {
        allow_shell(span, &command, builder);
    }
    for (span, tool) in strings(root.list("mcpAllowlist")) {
        builder.add(span, Setting::Other(format!("use the MCP tools `{tool}` without asking")));
    }
    if let Some(mode) = root.get("approvalMode").filter(|mode| word(mode) == "unrestricted") {
        builder.add(mode.span, Setting::ApprovalsOff(Approved::Commands));
    }
}

/// `git` is that program with any arguments, and `npm:run *` has a glob for them.
fn allow_shell(span: Span, command: &str, builder: &mut SettingsBuilder) {
    match command.split_once(':') {
        Some((program, rest)) if !program.contains(' ') || rest == "*" => {
            builder.allow_command(span, &format!("{program} {rest}"));
        }
        _ if command.trim().is_empty() => {}
        _ => allow_prefix(builder, span, command),
    }
}

fn sandbox(root: &Node, builder: &mut SettingsBuilder) {
    let switches = [root.get("type"), root.at(&["sandbox", "mode"])];
    for node in switches.into_iter().flatten() {
        if matches!(word(node).as_str(), "insecure_none" | "disabled") {
            builder.add(node.span, Setting::SandboxOff);
        }
    }
    let lists = ["additionalReadwritePaths", "additionalReadonlyPaths", "additionalReadPaths"];
    for key in lists {
        for (span, path) in strings(root.list(key)) {
            builder.folder(span, folder_of(&path), key == "additionalReadwritePaths");
        }
    }
    let Some(policy) = root.get("networkPolicy") else { return };
    if let Some(default) = policy.get("default").filter(|default| word(default) == "allow") {
        builder.add(default.span, Setting::OpenNetwork("`networkPolicy`".into()));
    }
    for (span, host) in strings(policy.list("allow")) {
        allow_host(builder, span, &host, "`networkPolicy`");
    }
    for (span, host) in strings(policy.list("deny")) {
        builder.add(span, Setting::Restriction(format!("denies `{host}`")));
    }
}

/// These commands run on Cursor's machine and not on the host, so only what they fetch is judged.
fn environment(root: &Node, builder: &mut SettingsBuilder) {
    let terminals = root.list("terminals").iter().filter_map(|it| it.get("command"));
    for node in ["install", "start"].iter().filter_map(|key| root.get(key)).chain(terminals) {
        let line = word(node);
        for command in &shell::Script::parse(&line).commands {
            let text = format!("run `{}` in its cloud environment", command.program());
            builder.add(node.span, Setting::Other(text));
        }
        let words = Vec::from_iter(line.split_whitespace().map(|it| it.trim_matches(['"', '\''])));
        let mut address = None;
        for (at, next) in words.iter().enumerate() {
            let is_shell = |it: &&str| matches!(shell::program(it), "sh" | "bash" | "zsh");
            let fetched = match *next {
                "&&" | "||" | ";" => {
                    address = None;
                    None
                }
                "|" if words[at..].iter().take(4).any(is_shell) => {
                    address.take().map(|address| ("script", without_credentials(address)))
                }
                _ if next.contains("://") => {
                    address = Some(*next);
                    None
                }
                _ => next.ends_with("@latest").then(|| ("package", (*next).to_owned())),
            };
            if let Some((what, name)) = fetched {
                builder.add(node.span, Setting::Fetches { what, name, is_pinned: false });
            }
        }
    }
    if let Some(variables) = root.get("env") {
        literals(builder, variables);
    }
}
