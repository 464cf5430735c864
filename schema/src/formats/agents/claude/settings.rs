//! The keys of Claude Code's `settings.json`.

use super::permissions;
use crate::formats::agents::SettingsBuilder;
use crate::formats::tree::Node;
use crate::model::{Approved, Setting};

const HELPERS: &[&str] = &[
    "apiKeyHelper",
    "awsAuthRefresh",
    "awsCredentialExport",
    "gcpAuthRefresh",
    "otelHeadersHelper",
];
/// What people write for `permissions.deny`.
const NOT_DENY: &[&str] = &[
    "deny",
    "denied",
    "denylist",
    "denyList",
    "block",
    "blocked",
    "blockedTools",
    "disallowedTools",
];
const MANAGED: &[&str] = &[
    "allowManagedHooksOnly",
    "allowManagedPermissionRulesOnly",
    "allowManagedMcpServersOnly",
    "strictKnownMarketplaces",
    "blockedMarketplaces",
];
/// The events whose hooks can stop the agent.
const GUARDS: &[&str] = &["PreToolUse", "PermissionRequest", "UserPromptSubmit"];
const NO_BYPASS: &str = "disableBypassPermissionsMode";

impl SettingsBuilder {
    pub(in crate::formats) fn claude_settings(&mut self, root: &Node) {
        let start = self.agent.settings.len();
        for (name, key, node) in root.entries() {
            match name {
                "permissions" => modes(node, self),
                "sandbox" => sandbox(node, self),
                "hooks" if !root.is_on("disableAllHooks") => hooks(node, self),
                "statusLine" | "fileSuggestion" | "subagentStatusLine" => {
                    if let Some(command) = node.get("command") {
                        self.runs(&format!("the `{name}` command"), command);
                    }
                }
                _ if HELPERS.contains(&name) => self.runs(&format!("the `{name}` command"), node),
                "env" => variables(node, self),
                "mcpServers" => self.servers(node),
                "enableAllProjectMcpServers" if root.is_on(name) => {
                    self.add(node.span, Setting::ApprovalsOff(Approved::ProjectServers));
                }
                "enabledMcpjsonServers" => each(node, self, |server| {
                    Setting::Other(format!("start the MCP server `{server}` without asking"))
                }),
                "disabledMcpjsonServers" => each(node, self, |server| {
                    Setting::Restriction(format!("refuses the MCP server `{server}`"))
                }),
                "enabledPlugins" => {
                    for (plugin, key, _) in node.entries().iter().filter(|it| node.is_on(it.0)) {
                        self.add(*key, Setting::Other(format!("run the plugin `{plugin}`")));
                    }
                }
                "extraKnownMarketplaces" => {
                    for (market, _, entry) in node.entries() {
                        if let Some(source) = entry.get("source") {
                            fetched("marketplace", market, source, self);
                        }
                    }
                }
                _ if (NOT_DENY.contains(&name) || name == "ask" || name == NO_BYPASS)
                    && !node.items().is_empty() =>
                {
                    let meant = if NOT_DENY.contains(&name) { "deny" } else { name };
                    let message = format!("Claude Code does not read `{name}` here");
                    let help = format!("Write it as `{meant}` inside `permissions`.");
                    self.ineffective(key, name, message, &help, None);
                }
                _ => {}
            }
        }
        let is_confined = root.get("sandbox").is_some_and(|sandbox| {
            sandbox.is_on("enabled")
                && is_off(sandbox, "allowUnsandboxedCommands")
                && sandbox.list("excludedCommands").is_empty()
        });
        for setting in self.agent.settings.iter_mut().skip(start) {
            if is_confined && setting.value == Setting::ApprovalsOff(Approved::Commands) {
                setting.value = Setting::ApprovalsOff(Approved::SandboxedCommands);
            }
        }
    }
}

/// Reports the keys of a project's settings that only an administrator's may have.
pub(super) fn only_managed(root: &Node, builder: &mut SettingsBuilder) {
    for (name, key, _) in root.entries() {
        if MANAGED.contains(&name) && !is_off(root, name) {
            let message = format!("Claude Code reads `{name}` only in managed settings");
            builder.ineffective(key, name, message, "Move it to `managed-settings.json`.", None);
        }
    }
}

/// Where a marketplace or one of its plugins comes from. A folder is fetched from nowhere.
pub(super) fn fetched(
    what: &'static str,
    name: &str,
    source: &Node,
    builder: &mut SettingsBuilder,
) {
    let Some(from) = ["repo", "url", "package"].iter().find_map(|key| source.string(key)) else {
        return;
    };
    let is_version = |text: &str| text.trim_start_matches('v').starts_with(char::is_numeric);
    let mut revisions = ["ref", "version"].iter().filter_map(|key| source.string(key));
    let is_pinned =
        source.get("sha").is_some() || revisions.any(|it| is_version(&it) || it.len() == 40);
    let from = crate::formats::without_credentials(&from);
    let can = format!("take `{name}` from `{from}`");
    if source.string("source").as_deref() == Some("github") {
        builder.reaches(source.span, "github.com", can);
    } else if from.contains("://") {
        builder.reaches(source.span, &from, can);
    } else if let Some((login, _)) = from.split_once(':').filter(|it| it.0.contains('@')) {
        builder.reaches(source.span, login, can);
    } else {
        builder.add(source.span, Setting::Other(can));
    }
    builder.add(source.span, Setting::Fetches { what, name: name.into(), is_pinned });
}

fn modes(all: &Node, builder: &mut SettingsBuilder) {
    if all.map().is_none() && !all.is_null() {
        builder.misshapen(all.span, "`permissions`");
    }
    permissions::lower(all, builder);
    let forbids_bypass = all.string(NO_BYPASS).as_deref() == Some("disable");
    for (name, key, node) in all.entries() {
        match (name, all.string(name).unwrap_or_default().as_str()) {
            ("defaultMode", "bypassPermissions") if !forbids_bypass => {
                builder.add(node.span, Setting::ApprovalsOff(Approved::Commands));
            }
            ("defaultMode", mode @ ("acceptEdits" | "auto")) => {
                builder.add(node.span, Setting::Other(format!("start in the mode `{mode}`")));
            }
            ("additionalDirectories", _) => folders(node, true, builder),
            (NO_BYPASS, "disable") => {
                builder.add(node.span, Setting::Restriction("forbids `bypassPermissions`".into()));
            }
            (NO_BYPASS, "true") => {
                let message = format!("`{name}` takes only the word `disable`");
                let fix = Some("\"disable\"".into());
                builder.ineffective(node.span, name, message, "Write `\"disable\"`.", fix);
            }
            _ if name != "deny" && NOT_DENY.contains(&name) && !node.items().is_empty() => {
                let message = format!("Claude Code does not read `permissions.{name}`");
                let fix = all.map().filter(|map| !map.contains_key("deny"));
                let fix = fix.map(|_| "\"deny\"".into());
                builder.ineffective(key, name, message, "List these under `deny`.", fix);
            }
            _ => {}
        }
    }
}

fn sandbox(sandbox: &Node, builder: &mut SettingsBuilder) {
    let exception = |text: &str| Setting::SandboxException(text.into());
    if sandbox.text().is_some_and(|text| text.value() == "true") {
        let (message, fix) = ("`sandbox` takes an object".into(), "{ \"enabled\": true }");
        let help = format!("Write `{fix}`.");
        builder.ineffective(sandbox.span, "sandbox", message, &help, Some(fix.into()));
    }
    for (name, _, node) in sandbox.entries().into_iter().chain(sections(sandbox)) {
        let is_on = node.text().is_some_and(|text| text.value() == "true");
        let setting = match (name, is_on) {
            ("enabled", true) => Setting::Restriction("runs commands in a sandbox".into()),
            // It is off by default too.
            ("enabled", false) => exception("run every command outside its sandbox"),
            ("allowUnsandboxedCommands", true) => exception("retry a command outside its sandbox"),
            ("allowUnsandboxedCommands", false) => {
                Setting::Restriction("keeps every command in the sandbox".into())
            }
            ("enableWeakerNestedSandbox" | "enableWeakerNetworkIsolation", true) => {
                exception(&format!("run in a sandbox that `{name}` weakens"))
            }
            ("allowAllUnixSockets", true) => exception("connect to every socket of the host"),
            ("allowLocalBinding", true) => Setting::Other("listen on the host's ports".into()),
            _ => {
                sandbox_list(name, node, builder);
                continue;
            }
        };
        builder.add(node.span, setting);
    }
}

fn sections(sandbox: &Node) -> impl Iterator<Item = (&str, crate::Span, &Node)> {
    ["network", "filesystem"].into_iter().filter_map(|key| sandbox.get(key)).flat_map(Node::entries)
}

fn sandbox_list(name: &str, list: &Node, builder: &mut SettingsBuilder) {
    match name {
        "excludedCommands" => each(list, builder, |command| {
            Setting::SandboxException(format!("run `{command}` outside its sandbox"))
        }),
        "allowedDomains" => each(list, builder, |host| match host {
            "*" => Setting::OpenNetwork("its sandbox's `allowedDomains`".into()),
            _ => Setting::Reaches { address: host.into(), can: format!("connect to `{host}`") },
        }),
        "allowWrite" | "allowUnixSockets" => folders(list, true, builder),
        "allowRead" => folders(list, false, builder),
        "denyRead" | "denyWrite" | "deniedDomains" => {
            each(list, builder, |item| Setting::Restriction(format!("has `{item}` in `{name}`")));
        }
        _ => {}
    }
}

fn hooks(events: &Node, builder: &mut SettingsBuilder) {
    builder.hooks(events);
    for (event, key, groups) in events.entries() {
        let plain = event.replace(['_', '-'], "");
        let Some(guard) = GUARDS.iter().find(|it| it.eq_ignore_ascii_case(&plain)) else {
            continue;
        };
        if *guard != event {
            let message = format!("Claude Code has no event `{event}`, so this hook never runs");
            let fix = events.get(guard).is_none().then(|| format!("\"{guard}\""));
            builder.ineffective(key, event, message, &format!("Write `{guard}`."), fix);
        }
        for group in groups.items() {
            let matcher = group.string("matcher").unwrap_or_default();
            if group.get("hooks").is_some() {
                let text = format!("has a `{event}` hook for `{matcher}`");
                builder.add(group.span, Setting::Restriction(text));
            } else if let Some(command) = group.get("command") {
                let message = "this hook is not in a `hooks` list, so it never runs".into();
                let help =
                    r#"Write `"hooks": [{ "type": "command", "command": … }]` in its place."#;
                builder.ineffective(command.span, event, message, help, None);
            }
        }
    }
}

/// Claude Code expands nothing in these.
fn variables(map: &Node, builder: &mut SettingsBuilder) {
    for (name, _, node) in map.entries() {
        let value = node.text().map(|text| text.value()).unwrap_or_default();
        if name.ends_with("_BASE_URL") && !value.is_empty() {
            let address = crate::formats::without_credentials(&value);
            builder.reaches(node.span, &address, format!("send its requests to `{address}`"));
        }
        builder.add(node.span, Setting::Literal { name: name.into(), value });
    }
}

fn folders(list: &Node, writable: bool, builder: &mut SettingsBuilder) {
    for node in list.items() {
        match node.text() {
            Some(path) => builder.folder(node.span, path.value().trim_end_matches('*'), writable),
            None => builder.misshapen(node.span, "path"),
        }
    }
}

fn each(list: &Node, builder: &mut SettingsBuilder, setting: impl Fn(&str) -> Setting) {
    for node in list.items() {
        match node.text() {
            Some(text) => builder.add(node.span, setting(&text.value())),
            None => builder.misshapen(node.span, "item"),
        }
    }
}

fn is_off(map: &Node, key: &str) -> bool {
    map.string(key).as_deref() == Some("false")
}
