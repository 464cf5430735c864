//! Claude Code: its settings, its plugins' manifests, and the front matter of its skills, commands
//! and subagents.

mod permissions;
mod settings;

use std::path::Path;

use super::SettingsBuilder;
use crate::formats::reader::File;
use crate::formats::tree::Node;
use crate::formats::{Format, NameMatch, Reading, front_matter, json, name_and_extension};
use crate::model::{Approved, Setting};
use crate::{Loader, Sources};

const FILES: &[&str] = &[
    ".claude/settings.json",
    ".claude/settings.local.json",
    ".claude-plugin/plugin.json",
    ".claude-plugin/marketplace.json",
    "hooks/hooks.json",
    "SKILL.md",
];

pub(in crate::formats) struct Claude;

impl Format for Claude {
    fn is_discovered(&self, path: &Path) -> bool {
        let is_prompts =
            |it: &Path| it.ends_with(".claude/commands") || it.ends_with(".claude/agents");
        match path.extension().and_then(|extension| extension.to_str()) {
            Some("md") if path.ancestors().any(is_prompts) => true,
            Some("md" | "json") => FILES.iter().any(|name| path.ends_with(name)),
            _ => false,
        }
    }

    fn matches(&self, path: &Path) -> Option<NameMatch> {
        let (name, extension) = name_and_extension(path);
        let is_named = name == "managed-settings.json"
            || (extension == "json" && name.contains("claude") && name.contains("settings"));
        is_named.then_some(NameMatch::Possible)
    }

    fn matches_text(&self, text: &str) -> bool {
        let marks = ["claude-code-settings", "\"defaultMode\"", "\"Bash(", "\"PreToolUse\""];
        let is_settings = text.trim_start().starts_with('{')
            && marks.iter().any(|mark| text.contains(mark))
            && !text.contains("\"customizations\"");
        let keys = ["\nallowed-tools:", "\npermissionMode:"];
        let grants = |end: usize| keys.iter().any(|key| text[..end].contains(key));
        is_settings || front_matter::end(text).is_some_and(grants)
    }

    fn read(&self, path: &Path, loader: &Loader, sources: &mut Sources) -> Reading {
        if name_and_extension(path).1 == "md" {
            return super::read(path, loader, sources, front_matter::parse, prompt);
        }
        super::read(path, loader, sources, json::parse, |root, file, builder| {
            if file.folder().name() == ".claude-plugin" {
                manifest(root, builder);
            } else if file.path.name() == "hooks.json" {
                // Other agents' plugins have this file too, with events of their own.
                builder.hooks(root.get("hooks").unwrap_or(root));
            } else {
                builder.claude_settings(root);
            }
            if file.folder().name() == ".claude" {
                settings::only_managed(root, builder);
            }
        })
    }
}

/// A skill, a command or a subagent.
fn prompt(root: &Node, file: &File, builder: &mut SettingsBuilder) {
    let is_subagent = file.folder().parts.windows(2).any(|pair| pair == [".claude", "agents"]);
    builder.agent.is_on_demand = true;
    for (name, key, node) in root.entries() {
        let texts = node.items().iter().filter_map(|it| Some((it.span, it.text()?.value())));
        match name {
            "allowed-tools" if is_subagent && root.get("tools").is_none() => {
                let message = "a subagent does not read `allowed-tools`, so it has every tool";
                let (help, fix) = ("Name the key `tools`.", Some("tools".into()));
                builder.ineffective(key, name, message.into(), help, fix);
            }
            "allowed-tools" if !is_subagent => {
                texts.for_each(|(span, list)| builder.claude_tools(span, &list));
            }
            // These say which tools there are, and approve none.
            "tools" | "disallowedTools" => {
                for (span, list) in texts {
                    for tool in permissions::split(&list) {
                        let setting = match name {
                            "tools" => Setting::Other(format!("ask to use `{tool}`")),
                            _ => Setting::Restriction(format!("denies `{tool}`")),
                        };
                        builder.add(span, setting);
                    }
                }
                if name == "tools" {
                    builder.add(key, Setting::Restriction("has only the tools it lists".into()));
                }
            }
            "permissionMode" if root.string(name).as_deref() == Some("bypassPermissions") => {
                // The agent starts its subagents without being told to.
                builder.agent.is_on_demand = false;
                builder.add(node.span, Setting::ApprovalsOff(Approved::Commands));
            }
            "hooks" => builder.hooks(node),
            "mcpServers" => inline_servers(node, builder),
            _ => {}
        }
    }
}

/// A plugin, or a marketplace with its plugins.
fn manifest(root: &Node, builder: &mut SettingsBuilder) {
    for plugin in std::iter::once(root).chain(root.list("plugins")) {
        for hooks in plugin.list("hooks") {
            builder.hooks(hooks.get("hooks").unwrap_or(hooks));
        }
        if let Some(servers) = plugin.get("mcpServers") {
            inline_servers(servers, builder);
        }
        for node in plugin.list("hooks").iter().chain(plugin.list("mcpServers")) {
            let Some(path) = node.text().map(|text| text.value()) else { continue };
            if !FILES.iter().chain(&[".mcp.json"]).any(|name| path.ends_with(*name)) {
                let help = "write them in the manifest, or in `hooks/hooks.json` and `.mcp.json`";
                let message = format!("the hooks or servers in `{path}` were not read");
                builder.unread(node.span, &path, message, help);
            }
        }
        if let Some((name, source)) = plugin.string("name").zip(plugin.get("source")) {
            settings::fetched("marketplace plugin", &name, source, builder);
        }
    }
}

/// Maps of servers, among the names of servers or of files.
fn inline_servers(servers: &Node, builder: &mut SettingsBuilder) {
    for list in servers.items().iter().filter(|item| item.map().is_some()) {
        builder.servers(list);
    }
}
