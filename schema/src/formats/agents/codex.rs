//! Codex: `config.toml` with its profiles, `hooks.json` and rules files.

use std::path::Path;

use super::spelling::*;
use super::{SettingsBuilder, codex_rules};
use crate::formats::tree::Node;
use crate::formats::{Format, NameMatch, Reading, first_line, json, name_and_extension, toml};
use crate::model::{Approved, Setting};
use crate::{Loader, Sources};

/// How lines start that no other tool's TOML has.
const MARKS: &[&str] = &[
    "approval_policy",
    "sandbox_mode",
    "default_permissions",
    "model_reasoning_effort",
    "[sandbox_workspace_write",
    "[shell_environment_policy",
    "[mcp_servers",
    "[model_providers",
];
/// Keys that Codex does not have, with the ones that were meant.
const MISSPELT: &[(&str, &str)] = &[
    ("sandbox", "sandbox_mode"),
    ("sandbox-mode", "sandbox_mode"),
    ("sandboxMode", "sandbox_mode"),
    ("approval_mode", "approval_policy"),
    ("approval-policy", "approval_policy"),
    ("approvalPolicy", "approval_policy"),
    ("ask_for_approval", "approval_policy"),
];

pub(in crate::formats) struct Codex;

impl Format for Codex {
    fn is_discovered(&self, path: &Path) -> bool {
        let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
        (is_in(path, ".codex") && (name.ends_with("config.toml") || name == "hooks.json"))
            || (is_in(path, ".codex/agents") && has_extension(path, "toml"))
            || (is_in(path, ".codex/rules") && has_extension(path, "rules"))
            || path.ends_with("codex/config.toml")
            || name == "codex-config.toml"
    }

    fn matches(&self, path: &Path) -> Option<NameMatch> {
        let (name, extension) = name_and_extension(path);
        let is_named = name.contains("codex") || is_in(path, ".codex");
        (is_named && matches!(&*extension, "toml" | "rules")).then_some(NameMatch::Possible)
    }

    fn matches_text(&self, text: &str) -> bool {
        // A script that writes such a file has the same lines further down.
        let first = first_line(text);
        let is_toml = (first.starts_with('[') && !first.starts_with("[ "))
            || first.split_whitespace().nth(1) == Some("=")
            || MARKS.iter().any(|mark| first.starts_with(mark));
        let is_marked = |line: &str| MARKS.iter().any(|mark| line.trim_start().starts_with(mark));
        (is_toml && text.lines().any(is_marked)) || first.starts_with("prefix_rule(")
    }

    fn read(&self, path: &Path, loader: &Loader, sources: &mut Sources) -> Reading {
        if has_extension(path, "rules") {
            super::read(path, loader, sources, codex_rules::parse, |root, _, builder| {
                codex_rules::lower(root, builder);
            })
        } else if has_extension(path, "json") {
            super::read(path, loader, sources, json::parse, |root, _, builder| {
                builder.hooks(root.get("hooks").unwrap_or(root));
            })
        } else {
            super::read(path, loader, sources, toml::parse, |root, _, builder| {
                layer(root, root, builder);
                // Any profile is one flag away, so each is judged as if it were chosen.
                for (_, _, profile) in entries(root, &["profiles"]) {
                    layer(profile, root, builder);
                }
                misplaced(root, builder);
            })
        }
    }
}

/// What the top of the file, or one profile over it, says.
fn layer(own: &Node, root: &Node, builder: &mut SettingsBuilder) {
    sandbox(own, root, builder);
    for (name, _, profile) in entries(own, &["permissions"]) {
        permissions(name, profile, root, builder);
    }
    if let Some(servers) = own.get("mcp_servers") {
        builder.servers(servers);
    }
    if let Some(hooks) = own.get("hooks") {
        builder.hooks(hooks);
    }
    if let Some(command) = own.get("notify") {
        builder.runs("the `notify` command", command);
    }
    if let Some(variables) = own.at(&["shell_environment_policy", "set"]) {
        literals(builder, variables);
    }
    if let Some(inherit) = own.at(&["shell_environment_policy", "inherit"])
        && word(inherit) != "all"
    {
        let text = format!("limits its commands' variables to `{}`", word(inherit));
        builder.add(inherit.span, Setting::Restriction(text));
    }
    if let Some(search) = own.get("web_search").filter(|search| word(search) == "live") {
        builder.add(search.span, Setting::Other("search the live web".into()));
    }
    for (_, _, provider) in entries(own, &["model_providers"]) {
        for key in ["experimental_bearer_token", "api_key"] {
            if let Some(token) = provider.get(key) {
                builder.add(token.span, Setting::Literal { name: key.into(), value: word(token) });
            }
        }
        for map in ["http_headers", "query_params"].iter().filter_map(|key| provider.get(key)) {
            literals(builder, map);
        }
    }
    for (wrong, right) in MISSPELT {
        if let Some(value) = own.get(wrong).filter(|it| restricts(it) && own.get(right).is_none()) {
            let message = format!("Codex does not read `{wrong}`");
            builder.ineffective(value.span, wrong, message, &format!("write `{right}`"), None);
        }
    }
}

fn sandbox(own: &Node, root: &Node, builder: &mut SettingsBuilder) {
    let inherited = |key: &str| own.get(key).or(root.get(key));
    // The older key wins over a permission profile.
    let mode = inherited("sandbox_mode").or(inherited("default_permissions"));
    let mode = mode.map(word).unwrap_or_default();
    let mode = mode.trim_start_matches(':');
    let own_mode = own.get("sandbox_mode").or(own.get("default_permissions"));
    if let Some(node) = own_mode {
        let setting = match mode {
            "danger-full-access" => Setting::SandboxOff,
            "read-only" => Setting::Restriction("has a sandbox that only reads".into()),
            _ => Setting::Other(format!("work in its `{mode}` sandbox")),
        };
        builder.add(node.span, setting);
    }
    if let Some(node) = own.get("approval_policy").or(own_mode) {
        let approved = match (inherited("approval_policy").map(word).as_deref(), mode) {
            (Some("never"), "danger-full-access") => Some(Approved::Commands),
            (Some("never" | "on-failure"), mode) if mode != "read-only" => {
                Some(Approved::SandboxedCommands)
            }
            _ => None,
        };
        if let Some(approved) = approved {
            builder.add(node.span, Setting::ApprovalsOff(approved));
        } else if word(node) == "untrusted" {
            builder.add(node.span, Setting::Restriction("asks before unknown commands".into()));
        }
    }
    if let (Some(chosen), Some(_)) = (own.get("default_permissions"), inherited("sandbox_mode"))
        && word(chosen) != ":danger-full-access"
    {
        let message = "Codex ignores `default_permissions` where `sandbox_mode` is set".into();
        let help = "remove `sandbox_mode` and `[sandbox_workspace_write]`";
        builder.ineffective(chosen.span, "default_permissions", message, help, None);
    }
    let Some(table) = own.get("sandbox_workspace_write") else { return };
    if mode == "read-only" && own.get("profiles").is_none() {
        return;
    }
    if let Some(node) = table.get("network_access").filter(|node| word(node) == "true") {
        network(node, &[], "`network_access`", root, builder);
    }
    for (span, path) in strings(table.list("writable_roots")) {
        builder.folder(span, &path, true);
    }
}

/// One `[permissions.NAME]`.
fn permissions(name: &str, profile: &Node, root: &Node, builder: &mut SettingsBuilder) {
    for (path, span, access) in entries(profile, &["filesystem"]) {
        match (path, word(access).as_str()) {
            (_, "deny" | "none") => {
                builder.add(span, Setting::Restriction(format!("denies `{path}` in `{name}`")));
            }
            (":root", "write") => builder.folder(span, "/", true),
            // These name what Codex's sandbox allows by default.
            _ if path.starts_with(':') => {}
            (_, "read") => builder.folder(span, folder_of(path), false),
            (_, "write") => builder.folder(span, folder_of(path), true),
            _ => {}
        }
        for (inner, span, access) in access.entries() {
            let whole = format!("{path}/{inner}");
            match word(access).as_str() {
                "deny" | "none" => {
                    let text = format!("denies `{whole}` in `{name}`");
                    builder.add(span, Setting::Restriction(text));
                }
                _ if path.starts_with(':') => {}
                access => builder.folder(span, folder_of(&whole), access == "write"),
            }
        }
    }
    for (path, span, is_on) in entries(profile, &["workspace_roots"]) {
        if word(is_on) == "true" {
            builder.folder(span, path, true);
        }
    }
    let Some(table) = profile.get("network") else { return };
    let Some(enabled) = table.get("enabled").filter(|node| word(node) == "true") else { return };
    network(enabled, &entries(table, &["domains"]), "`network.enabled`", root, builder);
    for (path, span, decision) in entries(table, &["unix_sockets"]) {
        if word(decision) == "allow" {
            builder.folder(span, path, true);
        }
    }
}

/// Network access that `switch` turns on. Lists of domains hold only while the proxy is on.
fn network(
    switch: &Node,
    domains: &[(&str, crate::Span, &Node)],
    through: &str,
    root: &Node,
    builder: &mut SettingsBuilder,
) {
    let proxy = root.at(&["features", "network_proxy"]);
    let Some(proxy) = proxy.filter(|proxy| word(proxy) == "true" || proxy.is_on("enabled")) else {
        let why = if domains.is_empty() { "" } else { " without `features.network_proxy`" };
        builder.add(switch.span, Setting::OpenNetwork(format!("{through}{why}")));
        return;
    };
    for (host, span, decision) in domains.iter().copied().chain(entries(proxy, &["domains"])) {
        if word(decision) == "allow" {
            allow_host(builder, span, host, through);
        }
    }
}

/// In TOML, a key that is written below a table's heading belongs to that table.
fn misplaced(root: &Node, builder: &mut SettingsBuilder) {
    for (name, _, table) in root.entries() {
        if matches!(name, "profiles" | "agents" | "apps") {
            continue;
        }
        let inner = table.entries().into_iter().map(|(_, _, inner)| inner);
        for table in std::iter::once(table).chain(inner) {
            for key in ["sandbox_mode", "approval_policy"] {
                if let Some(value) = table.get(key).filter(|it| restricts(it))
                    && root.get(key).map(word) != Some(word(value))
                {
                    let message = format!("Codex does not read `{key}` under `[{name}]`");
                    let help = "move this line above the file's first table";
                    builder.ineffective(value.span, key, message, help, None);
                }
            }
        }
    }
}

fn restricts(value: &Node) -> bool {
    matches!(word(value).as_str(), "read-only" | "workspace-write" | "untrusted" | "on-request")
}
