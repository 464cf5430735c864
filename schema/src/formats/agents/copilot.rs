//! GitHub Copilot's hooks and settings, as its CLI, its cloud agent and VS Code read them.

use std::path::Path;

use super::SettingsBuilder;
use super::spelling::*;
use crate::formats::tree::Node;
use crate::formats::{Format, NameMatch, Reading, json};
use crate::model::Setting;
use crate::{Loader, Sources};

const FILES: &[&str] = &["settings.json", "settings.local.json", "config.json", "mcp.json"];

pub(in crate::formats) struct Copilot;

impl Format for Copilot {
    fn is_discovered(&self, path: &Path) -> bool {
        (is_in(path, ".github/hooks") && has_extension(path, "json"))
            || (is_in(path, ".github/copilot") && FILES.iter().any(|name| path.ends_with(name)))
    }

    fn matches(&self, path: &Path) -> Option<NameMatch> {
        let is_own = is_in(path, ".copilot") || is_in(path, ".copilot/hooks");
        (is_own && has_extension(path, "json")).then_some(NameMatch::Possible)
    }

    fn matches_text(&self, text: &str) -> bool {
        is_json_with(text, &["\"timeoutSec\"", "\"userPromptSubmitted\"", "\"sessionStart\""])
    }

    fn read(&self, path: &Path, loader: &Loader, sources: &mut Sources) -> Reading {
        super::read(path, loader, sources, json::parse, |root, _, builder| settings(root, builder))
    }
}

fn settings(root: &Node, builder: &mut SettingsBuilder) {
    if let Some(hooks) = root.get("hooks") {
        builder.hooks(hooks);
    }
    // VS Code takes a command for each system as well.
    for (event, _, hooks) in entries(root, &["hooks"]) {
        for hook in hooks.items() {
            for command in ["linux", "osx", "windows"].iter().filter_map(|key| hook.get(key)) {
                builder.runs(&format!("the `{event}` hook"), command);
            }
        }
    }
    for servers in ["mcpServers", "servers"].iter().filter_map(|key| root.get(key)) {
        builder.servers(servers);
    }
    for key in ["allowedUrls", "allowed_urls"] {
        for (span, address) in strings(root.list(key)) {
            allow_host(builder, span, &address, &format!("`{key}`"));
        }
    }
    for (name, span, is_on) in entries(root, &["enabledPlugins"]) {
        if word(is_on) == "true" {
            builder.add(span, Setting::Other(format!("use the plugin `{name}`")));
        }
    }
}
