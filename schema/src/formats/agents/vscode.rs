//! What VS Code's settings, tasks and workspace files say about agents, and Zed's MCP servers.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::spelling::*;
use super::{SettingsBuilder, regex_globs};
use crate::formats::reader::File;
use crate::formats::tree::{Node, Value};
use crate::formats::{Format, NameMatch, Reading, json};
use crate::model::{Approved, Setting};
use crate::{Loader, Problem, Sources, Span, shell};

/// Settings with the values that approve every tool.
const APPROVALS: &[(&str, &[&str])] = &[
    ("chat.tools.autoApprove", &["true"]),
    ("chat.tools.global.autoApprove", &["true"]),
    ("chat.permissions.default", &["autoApprove", "autopilot"]),
    ("chat.defaultConfiguration.approvals", &["allowAll"]),
    ("claudeCode.initialPermissionMode", &["bypassPermissions"]),
    ("geminicodeassist.agentYoloMode", &["true"]),
];
/// Maps from commands to whether they are approved.
const COMMAND_MAPS: &[&str] = &[
    "chat.tools.terminal.autoApprove",
    "chat.agent.terminal.autoApprove",
    "chat.agent.terminal.allowList",
    "github.copilot.chat.agent.terminal.allowList",
];
const COMMAND_LISTS: &[&str] =
    &["roo-cline.allowedCommands", "kilo-code.allowedCommands", "kiroAgent.trustedCommands"];
/// Switches that no rule judges, with what the agent can then do.
const SWITCHES: &[(&str, &str)] = &[
    ("chat.useClaudeHooks", "run Claude Code's hooks in VS Code"),
    ("chat.tools.terminal.ignoreDefaultAutoApproveRules", "ignore VS Code's own command rules"),
    ("claudeCode.allowDangerouslySkipPermissions", "be switched to `bypassPermissions`"),
];
/// A file with none of these, in lower case, has nothing that is judged. An escape can spell any.
const MARKS: &[&str] = &[
    "autoapprove",
    "autopilot",
    "allowall",
    "allowlist",
    "allowedcommands",
    "trustedcommands",
    "claudecode",
    "yolomode",
    "agent.sandbox",
    "\"chat\"",
    "\"mcp\"",
    "\"mcp.servers",
    "context_servers",
    "folderopen",
    "\\u00",
];

pub(in crate::formats) struct VsCode;

impl Format for VsCode {
    fn is_discovered(&self, path: &Path) -> bool {
        let files = [".vscode/settings.json", ".vscode/tasks.json", ".zed/settings.json"];
        files.iter().any(|file| path.ends_with(file)) || has_extension(path, "code-workspace")
    }

    fn matches(&self, path: &Path) -> Option<NameMatch> {
        self.is_discovered(path).then_some(NameMatch::Possible)
    }

    fn matches_text(&self, text: &str) -> bool {
        is_json_with(text, &["\"chat.tools.", "\"chat.permissions.", "\"folderOpen\""])
    }

    fn read(&self, path: &Path, loader: &Loader, sources: &mut Sources) -> Reading {
        super::read(path, loader, sources, parse, |root, _, builder| {
            // A workspace file holds both, each one level down.
            settings(root, builder);
            if let Some(inner) = root.get("settings") {
                settings(inner, builder);
            }
            tasks(
                root.get("tasks").filter(|it| it.get("tasks").is_some()).unwrap_or(root),
                builder,
            );
        })
    }
}

/// VS Code reads past a syntax error, so one matters only where it could hide something.
fn parse(file: &File) -> Result<(Node, Vec<Span>), Problem> {
    json::parse(file).or_else(|problem| {
        let text = file.text.to_lowercase();
        let lines = text.split(['\n', '\r', '\u{2028}', '\u{2029}']);
        let mut code = lines.filter(|it| !it.trim_start().starts_with("//") || it.contains("*/"));
        if code.any(|line| MARKS.iter().any(|mark| line.contains(mark))) {
            return Err(problem);
        }
        Ok((Node::new(Value::Null, file.whole()), Vec::new()))
    })
}

/// Any dot in a setting's name may be written as nesting instead.
fn setting<'a>(node: &'a Node, name: &str) -> Option<&'a Node> {
    node.get(name).or_else(|| {
        let mut dots = name.match_indices('.');
        dots.find_map(|(at, _)| setting(node.get(&name[..at])?, &name[at + 1..]))
    })
}

fn settings(root: &Node, builder: &mut SettingsBuilder) {
    let set_to = |name: &str, values: &[&str]| {
        setting(root, name).filter(|node| values.contains(&word(node).as_str()))
    };
    for (name, values) in APPROVALS {
        if let Some(node) = set_to(name, values) {
            builder.add(node.span, Setting::ApprovalsOff(Approved::Commands));
        }
    }
    for (name, can) in SWITCHES {
        if let Some(node) = set_to(name, &["true"]) {
            builder.add(node.span, Setting::Other((*can).into()));
        }
    }
    if let Some(node) = set_to("chat.agent.sandbox.enabled", &["off", "false"]) {
        builder.add(node.span, Setting::SandboxOff);
    }
    if set_to("chat.tools.terminal.enableAutoApprove", &["false"]).is_none() {
        for map in COMMAND_MAPS.iter().filter_map(|name| setting(root, name)) {
            commands(map, builder);
        }
    }
    for list in COMMAND_LISTS.iter().filter_map(|name| setting(root, name)) {
        for (span, prefix) in strings(list.items()).into_iter().filter(|it| !it.1.is_empty()) {
            allow_prefix(builder, span, &prefix);
        }
    }
    let map = |name: &str| setting(root, name).map(Node::entries).unwrap_or_default();
    for (address, span, value) in map("chat.tools.urls.autoApprove") {
        if word(value) == "true" || value.is_on("approveRequest") {
            allow_host(builder, span, address, "`chat.tools.urls.autoApprove`");
        }
    }
    for (glob, span, value) in map("chat.tools.edits.autoApprove") {
        let setting = match word(value).as_str() {
            "true" => Setting::Other(format!("edit `{glob}` without asking")),
            _ => Setting::Restriction(format!("asks before editing `{glob}`")),
        };
        builder.add(span, setting);
    }
    for servers in ["mcp.servers", "context_servers"].iter().filter_map(|it| setting(root, it)) {
        builder.servers(servers);
    }
}

/// Each key is the start of a command, or a regular expression between slashes.
fn commands(map: &Node, builder: &mut SettingsBuilder) {
    for (key, span, value) in map.entries() {
        let regex = key.strip_prefix('/').and_then(|rest| rest.rsplit_once('/'));
        let regex = regex.filter(|(_, flags)| flags.chars().all(|it| "dgimsuvy".contains(it)));
        match (word(value.get("approve").unwrap_or(value)).as_str(), regex) {
            ("true", Some((regex, _))) if !regex.is_empty() => {
                regex_globs::allow(builder, span, regex);
            }
            ("true", _) if !key.trim().is_empty() => allow_prefix(builder, span, key),
            ("false", _) => builder.add(span, Setting::Restriction(format!("asks before `{key}`"))),
            _ => {}
        }
    }
}

/// The tasks that run when the folder is opened, and those that they depend on.
fn tasks(root: &Node, builder: &mut SettingsBuilder) {
    let all = root.list("tasks");
    let labelled = BTreeMap::from_iter(all.iter().filter_map(|it| Some((it.string("label")?, it))));
    let is_automatic = |task: &&Node| {
        let when = task.at(&["runOptions", "runOn"]);
        when.is_some_and(|when| word(when).eq_ignore_ascii_case("folderOpen"))
    };
    let mut pending = Vec::from_iter(all.iter().filter(is_automatic));
    let mut seen = BTreeSet::new();
    while let Some(task) = pending.pop() {
        if !seen.insert(task.span) {
            continue;
        }
        let what = "a task that starts when the folder is opened";
        let mut lines = BTreeSet::new();
        let systems = ["linux", "osx", "windows"].iter().filter_map(|system| task.get(system));
        for variant in std::iter::once(task).chain(systems) {
            if let Some((span, line)) = command(variant, task, root)
                && lines.insert(line.clone())
            {
                builder.add(span, Setting::Runs { what: what.into(), line });
            }
        }
        for (span, label) in strings(task.list("dependsOn")) {
            if let Some(other) = labelled.get(&label) {
                pending.push(*other);
            } else {
                // Extensions supply tasks with such labels as `npm: watch`.
                let line = label.replacen("npm: ", "npm run ", 1);
                builder.add(span, Setting::Runs { what: what.into(), line });
            }
        }
    }
}

/// What a task runs on one system, whose own settings are `variant`.
fn command(variant: &Node, task: &Node, root: &Node) -> Option<(Span, String)> {
    let quoted = |node: &Node| node.get("value").unwrap_or(node).command_line();
    let Some(program) = variant.get("command").or(task.get("command")) else {
        if let Some(script) = task.get("script") {
            return Some((script.span, format!("npm run {}", word(script))));
        }
        let kind = task.get("type").filter(|it| !matches!(word(it).as_str(), "shell" | "process"));
        return kind.or(root.get("command")).map(|node| (node.span, quoted(node)));
    };
    let arguments = variant.get("args").or(task.get("args")).map(Node::items).unwrap_or_default();
    let arguments = Vec::from_iter(arguments.iter().map(quoted));
    let line = format!("{} {}", quoted(program), shell::join(&arguments));
    Some((program.span, line.trim().to_owned())).filter(|(_, line)| !line.is_empty())
}
