//! OpenCode: `opencode.json` in its first and second versions, and agents' front matter.

use std::collections::BTreeMap;
use std::path::Path;

use super::SettingsBuilder;
use super::spelling::*;
use crate::formats::tree::Node;
use crate::formats::{
    Format, NameMatch, Reading, front_matter, json, name_and_extension, without_credentials,
};
use crate::model::Setting;
use crate::{Loader, Sources, Span};

pub(in crate::formats) struct OpenCode;

impl Format for OpenCode {
    fn is_discovered(&self, path: &Path) -> bool {
        let is_agent = is_in(path, ".opencode/agent") || is_in(path, ".opencode/agents");
        path.ends_with("opencode.json")
            || path.ends_with("opencode.jsonc")
            || (is_agent && has_extension(path, "md"))
    }

    fn matches(&self, path: &Path) -> Option<NameMatch> {
        let (name, extension) = name_and_extension(path);
        (name.contains("opencode") && extension.starts_with("json")).then_some(NameMatch::Possible)
    }

    fn matches_text(&self, text: &str) -> bool {
        is_json_with(text, &["opencode.ai/config.json"])
    }

    fn read(&self, path: &Path, loader: &Loader, sources: &mut Sources) -> Reading {
        if has_extension(path, "md") {
            return super::read(path, loader, sources, front_matter::parse, |root, _, builder| {
                builder.agent.is_on_demand = true;
                permissions(root, builder);
            });
        }
        super::read(path, loader, sources, json::parse, |root, _, builder| settings(root, builder))
    }
}

fn settings(root: &Node, builder: &mut SettingsBuilder) {
    permissions(root, builder);
    for (_, _, agent) in ["agent", "agents", "mode"].iter().flat_map(|key| entries(root, &[*key])) {
        if !agent.is_on("disable") && !agent.is_on("disabled") {
            permissions(agent, builder);
        }
    }
    if let Some(servers) = root.at(&["mcp", "servers"]).or(root.get("mcp")) {
        builder.servers(servers);
    }
    if let Some(servers) = root.get("mcpServers") {
        builder.servers(servers);
    }
    for entry in root.list("plugin").iter().chain(root.list("plugins")) {
        // A plugin with options is a pair or an object.
        if let Some(name) = entry.get("package").or(entry.items().first()) {
            plugin(name, builder);
        }
    }
    for (key, what) in [("formatter", "formatter"), ("lsp", "language server")] {
        for (name, _, tool) in entries(root, &[key]) {
            if let Some(command) = tool.get("command").filter(|_| !tool.is_on("disabled")) {
                builder.runs(&format!("the {what} `{name}`"), command);
            }
        }
    }
    for (_, _, provider) in ["provider", "providers"].iter().flat_map(|key| entries(root, &[*key]))
    {
        let maps = [provider.get("options"), provider.at(&["options", "headers"])];
        for map in maps.into_iter().chain([provider.get("settings")]).flatten() {
            literals(builder, map);
        }
    }
    if let Some(share) = root.get("share").filter(|share| word(share) == "auto") {
        builder.add(share.span, Setting::Other("publish every session at a public link".into()));
    }
}

fn plugin(node: &Node, builder: &mut SettingsBuilder) {
    let name = word(node);
    if name.starts_with(['.', '/', '~']) || name.starts_with("file:") {
        builder.runs("a plugin", node);
    } else if !name.is_empty() && !name.starts_with('-') {
        let version = name.rsplit_once('@').map_or("", |(_, version)| version);
        let mut numbers = version.trim_start_matches('v').split(['.', '-', '+']);
        let is_exact = (0..3).all(|_| numbers.next().is_some_and(|it| it.parse::<u64>().is_ok()));
        let commit = name.rsplit_once('#').map_or("", |(_, commit)| commit);
        let is_commit = commit.len() >= 40 && commit.chars().all(|next| next.is_ascii_hexdigit());
        let (name, is_pinned) = (without_credentials(&name), is_exact || is_commit);
        builder.add(node.span, Setting::Fetches { what: "plugin", name, is_pinned });
    }
}

struct Rule {
    span: Span,
    tool: String,
    pattern: String,
    effect: String,
}

/// The rules in the order in which they are written.
fn rules(owner: &Node, builder: &mut SettingsBuilder) -> Vec<Rule> {
    let mut rules = Vec::new();
    let mut add = |span: Span, tool: &str, pattern: &str, effect: &Node| {
        let tool = if tool == "shell" { "bash" } else { tool };
        if effect.text().is_some() {
            let (tool, pattern) = (tool.to_owned(), pattern.to_owned());
            rules.push(Rule { span, tool, pattern, effect: word(effect) });
        }
    };
    if let Some(all) = owner.get("permission") {
        add(all.span, "*", "*", all);
        for (tool, span, effect) in all.entries() {
            add(span, tool, "*", effect);
            for (pattern, span, effect) in effect.entries() {
                add(span, tool, pattern, effect);
            }
        }
    }
    for rule in owner.list("permissions") {
        match (rule.get("action"), rule.get("resource"), rule.get("effect")) {
            (Some(tool), Some(pattern), Some(effect)) => {
                add(rule.span, &word(tool), &word(pattern), effect);
            }
            _ => builder.misshapen(rule.span, "permission rule"),
        }
    }
    rules
}

/// The last rule that matches wins, so a rule for everything cancels those before it.
fn permissions(owner: &Node, builder: &mut SettingsBuilder) {
    let rules = rules(owner, builder);
    let mut later = BTreeMap::<&str, &str>::new();
    for Rule { span, tool, pattern, effect } in rules.iter().rev() {
        let shown = if pattern == "*" { tool.clone() } else { format!("{tool}: {pattern}") };
        let cancelled = later.get(tool.as_str()).or(later.get("*")).copied();
        match (effect.as_str(), cancelled) {
            ("deny" | "ask", Some("allow")) => {
                let message = format!("a later `*` that allows overrides the rule for `{shown}`");
                let help = "put the `*` rule first, since the last rule that matches wins";
                builder.ineffective(*span, &shown, message, help, None);
            }
            (_, Some(_)) => {}
            ("allow", None) if tool == "*" => {
                for tool in ["bash", "webfetch"].iter().filter(|it| !later.contains_key(**it)) {
                    allow(*span, tool, pattern, builder);
                }
            }
            ("allow", None) => allow(*span, tool, pattern, builder),
            ("ask", None) => {
                builder.add(*span, Setting::Restriction(format!("asks before `{shown}`")))
            }
            ("deny", None) => builder.add(*span, Setting::Restriction(format!("denies `{shown}`"))),
            _ => builder.misshapen(*span, "permission rule"),
        }
        if cancelled.is_none() && matches!(pattern.as_str(), "*" | "**") {
            later.insert(tool, effect);
        }
    }
    for (tool, span, is_on) in entries(owner, &["tools"]) {
        if word(is_on) == "false" {
            builder.add(span, Setting::Restriction(format!("denies `{tool}`")));
        }
    }
}

fn allow(span: Span, tool: &str, pattern: &str, builder: &mut SettingsBuilder) {
    match tool {
        "bash" => builder.allow_command(span, pattern),
        "webfetch" => allow_host(builder, span, pattern, "`webfetch`"),
        "external_directory" if matches!(pattern, "*" | "**") => builder.folder(span, "/", true),
        "external_directory" => builder.folder(span, folder_of(pattern), true),
        _ => {
            builder.add(span, Setting::Other(format!("use `{tool}` on `{pattern}` without asking")))
        }
    }
}
