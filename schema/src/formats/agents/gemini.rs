//! Gemini CLI: `settings.json` and policy files.

use std::path::Path;

use super::spelling::*;
use super::{SettingsBuilder, regex_globs};
use crate::formats::tree::Node;
use crate::formats::{Format, NameMatch, Reading, json, name_and_extension, toml};
use crate::model::{Approved, Setting};
use crate::{Loader, Sources, Span};

/// Restrictions as early versions spelled them, and their places now.
const MOVED: &[(&str, &str, &str)] = &[
    ("coreTools", "tools", "core"),
    ("excludeTools", "tools", "exclude"),
    ("sandbox", "tools", "sandbox"),
    ("allowMCPServers", "mcp", "allowed"),
    ("excludeMCPServers", "mcp", "excluded"),
    ("disableYoloMode", "security", "disableYoloMode"),
];
/// Settings that name a command, in the same form.
const COMMANDS: &[(&str, &str, &str)] = &[
    ("toolDiscoveryCommand", "tools", "discoveryCommand"),
    ("toolCallCommand", "tools", "callCommand"),
    ("mcpServerCommand", "mcp", "serverCommand"),
];

pub(in crate::formats) struct Gemini;

impl Format for Gemini {
    fn is_discovered(&self, path: &Path) -> bool {
        path.ends_with(".gemini/settings.json")
            || (is_in(path, ".gemini/policies") && has_extension(path, "toml"))
    }

    fn matches(&self, path: &Path) -> Option<NameMatch> {
        let (name, extension) = name_and_extension(path);
        let is_named = name.contains("gemini") || is_in(path, "gemini") || is_in(path, ".gemini");
        (is_named && name.contains("settings") && extension == "json")
            .then_some(NameMatch::Possible)
    }

    fn matches_text(&self, text: &str) -> bool {
        is_json_with(text, &["\"run_shell_command", "\"ShellTool", "gemini-cli/main/schemas"])
    }

    fn read(&self, path: &Path, loader: &Loader, sources: &mut Sources) -> Reading {
        if has_extension(path, "toml") {
            return super::read(path, loader, sources, toml::parse, |root, _, builder| {
                for rule in root.list("rule") {
                    policy_rule(rule, builder);
                }
            });
        }
        super::read(path, loader, sources, json::parse, |root, file, builder| {
            settings(root, builder);
            // An extension's manifest still has the early spelling.
            if file.path.name() != "gemini-extension.json" {
                moved(root, builder);
            }
        })
    }
}

fn settings(root: &Node, builder: &mut SettingsBuilder) {
    // Early versions still grant what is written in their spelling.
    let either = |old: &str, table: &str, key: &str| root.at(&[table, key]).or(root.get(old));
    let list = |old: &str, table: &str, key: &str| {
        either(old, table, key).map(|node| strings(node.items())).unwrap_or_default()
    };
    for (span, rule) in list("allowedTools", "tools", "allowed") {
        let (tool, argument) = tool_and_argument(&rule);
        allow(span, tool, argument, builder);
    }
    for (span, rule) in strings(root.list_at(&["tools", "exclude"])) {
        builder.add(span, Setting::Restriction(format!("denies `{rule}`")));
    }
    if let Some(core) = root.at(&["tools", "core"]) {
        builder.add(core.span, Setting::Restriction("has only the tools in `tools.core`".into()));
        for (span, rule) in strings(core.items()) {
            builder.add(span, Setting::Other(format!("use `{rule}`")));
        }
    }
    for (span, path) in list("includeDirectories", "context", "includeDirectories") {
        builder.folder(span, &path, true);
    }
    for (old, table, key) in COMMANDS {
        if let Some(command) = either(old, table, key) {
            builder.runs(&format!("`{table}.{key}`"), command);
        }
    }
    if let Some(sandbox) = either("sandbox", "tools", "sandbox") {
        if word(sandbox.get("enabled").unwrap_or(sandbox)) == "false" {
            builder.add(sandbox.span, Setting::SandboxOff);
        } else if root.at(&["tools", "sandbox"]).is_some() {
            builder.add(sandbox.span, Setting::Restriction("has a sandbox".into()));
        }
    }
    for (span, path) in strings(root.list_at(&["tools", "sandboxAllowedPaths"])) {
        builder.folder(span, &path, true);
    }
    if let Some(node) = root.at(&["tools", "sandboxNetworkAccess"]).filter(|it| word(it) == "true")
    {
        builder.add(node.span, Setting::OpenNetwork("`sandboxNetworkAccess`".into()));
    }
    // Only a flag can choose `yolo`.
    if let Some(mode) = root.at(&["general", "defaultApprovalMode"])
        && word(mode) == "auto_edit"
    {
        builder.add(mode.span, Setting::Other("edit files without asking".into()));
    }
    let passed = root.list_at(&["security", "environmentVariableRedaction", "allowed"]);
    for (span, name) in strings(passed) {
        builder.add(span, Setting::Passes { name, to: "the agent's commands".into() });
    }
    if let Some(hooks) = root.get("hooks") {
        builder.hooks(hooks);
    }
    if let Some(servers) = root.get("mcpServers") {
        builder.servers(servers);
    }
}

fn moved(root: &Node, builder: &mut SettingsBuilder) {
    for (name, span, value) in root.entries() {
        for (old, table, key) in MOVED {
            let is_empty = value.items().is_empty() || word(value) == "false";
            if (name == *old || name.split_once('.') == Some((*table, *key)))
                && !is_empty
                && root.at(&[*table, *key]).is_none()
            {
                let message = format!("Gemini CLI does not read `{name}` at the top of the file");
                let help = format!("write it as `\"{table}\": {{ \"{key}\": … }}`");
                builder.ineffective(span, name, message, &help, None);
            }
        }
    }
}

fn allow(span: Span, tool: &str, argument: &str, builder: &mut SettingsBuilder) {
    match tool {
        "*" => builder.add(span, Setting::ApprovalsOff(Approved::Commands)),
        "run_shell_command" | "ShellTool" => allow_prefix(builder, span, argument),
        "web_fetch" | "WebFetchTool" => allow_host(builder, span, argument, "`web_fetch`"),
        _ => builder.add(span, Setting::Other(format!("use `{tool}` without asking"))),
    }
}

fn policy_rule(rule: &Node, builder: &mut SettingsBuilder) {
    let Some(decision) = rule.get("decision") else { return };
    let prefixes = strings(rule.list("commandPrefix"));
    let regex = rule.get("commandRegex");
    let mut tools = strings(rule.list("toolName"));
    if tools.is_empty() {
        tools.push((decision.span, "*".into()));
    }
    let modes = strings(rule.list("modes"));
    if word(decision) != "allow" {
        let verb = if word(decision) == "deny" { "denies" } else { "asks before" };
        let names = if prefixes.is_empty() { tools } else { prefixes };
        for (span, name) in names {
            builder.add(span, Setting::Restriction(format!("{verb} `{name}`")));
        }
    } else if !modes.is_empty() && modes.iter().all(|(_, mode)| mode == "yolo") {
        builder.add(decision.span, Setting::Other("use more tools in `yolo` mode".into()));
    } else if let Some(regex) = regex {
        regex_globs::allow(builder, regex.span, &word(regex));
    } else if !prefixes.is_empty() {
        for (span, prefix) in prefixes {
            allow_prefix(builder, span, &prefix);
        }
    } else {
        let limits = ["mcpName", "argsPattern", "toolAnnotations"];
        let limit = limits.iter().find(|key| rule.get(key).is_some());
        for (span, tool) in tools {
            if let Some(limit) = limit {
                let text = format!("use `{tool}` without asking, within its `{limit}`");
                builder.add(span, Setting::Other(text));
            } else {
                allow(span, &tool, "*", builder);
            }
        }
    }
}
