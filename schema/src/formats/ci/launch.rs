//! One start of an agent, and the tools that its arguments and settings give it.

use std::rc::Rc;

use super::{has_any, text_of};
use crate::formats::agents::SettingsBuilder;
use crate::formats::json;
use crate::formats::reader::File;
use crate::formats::tree::{Node, Value};
use crate::model::*;
use crate::{Span, Spanned};

pub(super) struct Launch<'a> {
    pub builder: &'a mut SettingsBuilder,
    file: &'a File,
    /// How many settings the job had before this agent.
    first_setting: usize,
    pub name: Spanned<&'static str>,
    pub tools: JobTools,
    /// Its shell is taken away, whatever else is approved.
    has_no_shell: bool,
}

/// A command's arguments, and the value in which they are written.
pub(super) struct Arguments {
    pub words: Vec<String>,
    pub span: Span,
}

impl Arguments {
    pub(super) fn has(&self, options: &[&str]) -> bool {
        self.words.iter().any(|word| options.contains(&word.split('=').next().unwrap_or(word)))
    }

    /// All that follows each of `options`, up to the next option.
    pub(super) fn values(&self, options: &[&str]) -> Vec<&str> {
        let (mut values, mut is_inside) = (Vec::new(), false);
        for word in &self.words {
            if word.starts_with('-') {
                let pair = word.split_once('=');
                is_inside = options.contains(&pair.map_or(word.as_str(), |it| it.0));
                values.extend(pair.filter(|_| is_inside).map(|it| it.1));
            } else if is_inside {
                values.push(word.as_str());
            }
        }
        values
    }
}

impl<'a> Launch<'a> {
    pub(super) fn new(
        name: Spanned<&'static str>,
        file: &'a File,
        builder: &'a mut SettingsBuilder,
    ) -> Self {
        let first_setting = builder.agent.settings.len();
        Self { builder, file, first_setting, name, tools: JobTools::None, has_no_shell: false }
    }

    /// The agent, with no opening and no token yet.
    pub(super) fn finish(self) -> JobAgent {
        let (mut tools, mut commands) = (self.tools, Vec::new());
        for setting in &self.builder.agent.settings[self.first_setting..] {
            tools = tools.max(match &setting.value {
                Setting::ApprovalsOff(Approved::Commands) => JobTools::AnyCommand,
                Setting::AllowCommand(pattern) => {
                    commands.push(pattern.clone());
                    JobTools::Limited
                }
                Setting::ApprovalsOff(_) | Setting::Server { .. } => JobTools::Limited,
                _ => JobTools::None,
            });
        }
        if self.has_no_shell {
            tools = tools.min(JobTools::Limited);
            commands.clear();
        }
        JobAgent { name: self.name, opening: None, tools, commands, token: None }
    }

    pub(super) fn grant(&mut self, tools: JobTools) {
        self.tools = self.tools.max(tools);
    }

    pub(super) fn approve_all(&mut self, span: Span) {
        self.builder.add(span, Setting::ApprovalsOff(Approved::Commands));
    }

    /// The place of the first of `options` that is given.
    pub(super) fn find(&self, arguments: &Arguments, options: &[&str]) -> Option<Span> {
        let option = options.iter().find(|option| arguments.has(&[**option]))?;
        Some(locate(self.file, arguments.span, option))
    }

    /// JSON that is written inside a value. A file's name, or anything else, counts as unknown tools.
    pub(super) fn inline_json(&mut self, text: &str, span: Span) -> Option<Node> {
        let text = replace_expressions(text, |expression| {
            let secret = expression.strip_prefix("secrets.").filter(|it| !it.contains(' '));
            secret.map_or("null".into(), |name| format!("${{{name}}}"))
        });
        let file = File { text: text.as_str().into(), ..self.file.clone() };
        let Ok((root, _)) = json::parse(&file) else {
            self.grant(JobTools::Unknown);
            if text.trim_start().starts_with('{') {
                self.builder.misshapen(span, "inline JSON");
            }
            return None;
        };
        Some(placed(&root, self.file, span))
    }

    pub(super) fn claude(&mut self, arguments: &Arguments) {
        if let Some(span) = self.find(arguments, &["--dangerously-skip-permissions"]) {
            self.approve_all(span);
        }
        match arguments.values(&["--permission-mode"]).first().copied() {
            Some("bypassPermissions") => {
                self.approve_all(locate(self.file, arguments.span, "bypassPermissions"));
            }
            Some("acceptEdits" | "auto") => self.grant(JobTools::Limited),
            _ => {}
        }
        let allowed = ["--allowedTools", "--allowed-tools"];
        if let Some(span) = self.find(arguments, &allowed) {
            self.claude_tools(span, &arguments.values(&allowed).join(" "));
        }
        let has_bash = |options: &[&str]| {
            let lists = arguments.values(options);
            lists
                .iter()
                .flat_map(|list| list.split([',', ' ']))
                .any(|it| it == "Bash" || it == "default")
        };
        self.has_no_shell |= has_bash(&["--disallowedTools", "--disallowed-tools"])
            || (arguments.has(&["--tools"]) && !has_bash(&["--tools"]));
        for text in arguments.values(&["--settings"]) {
            self.claude_settings(text, arguments.span);
        }
        for text in arguments.values(&["--mcp-config"]) {
            self.servers(text, arguments.span);
        }
    }

    pub(super) fn claude_tools(&mut self, span: Span, list: &str) {
        self.builder.claude_tools(span, &list.replace('\n', ","));
        if has_any(list, &["edit", "write", "mcp__"]) {
            self.grant(JobTools::Limited);
        } else if list.contains('$') {
            self.grant(JobTools::Unknown);
        }
    }

    pub(super) fn claude_settings(&mut self, text: &str, span: Span) {
        if let Some(settings) = self.inline_json(text, span) {
            self.builder.claude_settings(&settings);
            self.grant(JobTools::Unknown);
        }
    }

    pub(super) fn servers(&mut self, text: &str, span: Span) {
        let root = self.inline_json(text, span);
        if let Some(servers) = root.as_ref().and_then(|root| root.get("mcpServers")) {
            self.builder.servers(servers);
        }
    }

    /// `sandbox` is the mode that holds if the arguments name none.
    pub(super) fn codex(&mut self, arguments: &Arguments, sandbox: Spanned<String>) {
        let settings = arguments.values(&["-c", "--config"]).join(" ").replace(['"', '\''], "");
        let settings = settings.replace(" = ", "=");
        let modes = arguments.values(&["--sandbox", "-s"]);
        let set = settings.split(' ').find_map(|it| it.strip_prefix("sandbox_mode="));
        let automatic = arguments.has(&["--full-auto"]).then_some("workspace-write");
        let (mode, span) = match modes.first().copied().or(set).or(automatic) {
            Some(mode) => (mode, locate(self.file, arguments.span, mode)),
            None => (sandbox.value.as_str(), sandbox.span),
        };
        let bypass =
            self.find(arguments, &["--dangerously-bypass-approvals-and-sandbox", "--yolo"]);
        if let Some(span) = bypass.or((mode == "danger-full-access").then_some(span)) {
            self.approve_all(span);
            self.builder.add(span, Setting::SandboxOff);
        } else if mode != "read-only" {
            self.grant(JobTools::Limited);
            if settings.contains("network_access=true") {
                let span = locate(self.file, arguments.span, "network_access");
                self.builder.add(span, Setting::OpenNetwork("`network_access`".into()));
                self.grant(JobTools::AnyCommand);
            }
        }
    }

    /// Gemini CLI with every tool approved, of those that `settings` leave it.
    pub(super) fn gemini_unasked(&mut self, span: Span, settings: Option<&Node>) {
        let list = |new: &str, old: &str| {
            settings.and_then(|root| root.at(&["tools", new]).or(root.get(old)))
        };
        let excluded = list("exclude", "excludeTools").into_iter().flat_map(Node::items);
        self.has_no_shell |= excluded.map(text_of).any(|tool| is_gemini_shell(&tool));
        match list("core", "coreTools") {
            Some(core) => {
                core.items().iter().for_each(|it| self.gemini_tool(it.span, &text_of(it)))
            }
            None if self.has_no_shell => self.grant(JobTools::Limited),
            None => self.approve_all(span),
        }
        if let Some(servers) = settings.and_then(|root| root.get("mcpServers")) {
            self.builder.servers(servers);
            self.grant(JobTools::Limited);
        }
    }

    pub(super) fn gemini_tool(&mut self, span: Span, tool: &str) {
        match tool.trim().split_once('(') {
            Some((name, prefix)) if is_gemini_shell(name) => {
                self.builder.allow_command(span, &format!("{} *", prefix.trim_end_matches(')')));
            }
            _ if is_gemini_shell(tool.trim()) => self.approve_all(span),
            _ if has_any(tool, &["web_fetch", "webfetch"]) => {
                self.builder.add(span, Setting::OpenNetwork("`web_fetch`".into()));
            }
            _ if has_any(tool, &["write", "edit", "replace"]) => self.grant(JobTools::Limited),
            _ => {}
        }
    }
}

fn is_gemini_shell(tool: &str) -> bool {
    matches!(tool, "run_shell_command" | "ShellTool")
}

/// The first `needle` inside `span`, or else all of `span`.
pub(super) fn locate(file: &File, span: Span, needle: &str) -> Span {
    let text = file.text.get(span.range()).filter(|_| span.file == file.id && !needle.is_empty());
    match text.and_then(|text| text.find(needle)) {
        Some(at) => Span::new(file.id, span.start + at..span.start + at + needle.len()),
        None => span,
    }
}

/// A copy of inline JSON whose places are in the file that holds it.
fn placed(node: &Node, file: &File, span: Span) -> Node {
    let value = match &node.value {
        Value::List(items) => {
            Value::List(Rc::new(items.iter().map(|item| placed(item, file, span)).collect()))
        }
        Value::Map(map) => {
            let entries =
                map.iter().map(|(key, it)| (key.clone(), (span, placed(&it.1, file, span))));
            Value::Map(Rc::new(entries.collect()))
        }
        other => other.clone(),
    };
    Node::new(value, locate(file, span, &text_of(node)))
}

/// Replaces each `${{ … }}`, given its trimmed contents.
pub(super) fn replace_expressions(mut rest: &str, replace: impl Fn(&str) -> String) -> String {
    let mut text = String::new();
    while let Some((before, after)) = rest.split_once("${{")
        && let Some((expression, after)) = after.split_once("}}")
    {
        text.push_str(before);
        text.push_str(&replace(expression.trim()));
        rest = after;
    }
    text + rest
}

/// The text with a shell's variable for each expression, so that it splits as it will when run.
pub(super) fn as_shell(text: &str) -> String {
    replace_expressions(text, |expression| {
        let secret = expression.strip_prefix("secrets.").filter(|it| !it.contains(' '));
        format!("${{{}}}", secret.unwrap_or("_"))
    })
}
