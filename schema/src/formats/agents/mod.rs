//! Agents' own settings. Each reader tells a [`SettingsBuilder`] what its file means.

pub(super) mod claude;
pub(super) mod codex;
mod codex_rules;
pub(super) mod copilot;
pub(super) mod cursor;
pub(super) mod gemini;
pub(super) mod mcp;
pub(super) mod opencode;
mod regex_globs;
mod spelling;
pub(super) mod vscode;

use std::path::Path;

use super::builder::ContainerBuilder;
use super::reader::{File, FileReader};
use super::tree::Node;
use super::{Reading, waivers};
use crate::model::*;
use crate::{Loader, Problem, Sources, Span, Spanned};

/// Gives a file's values and the places of its comments.
pub(super) type Parse = fn(&File) -> Result<(Node, Vec<Span>), Problem>;

/// One file of settings, or one CI job, as it is being described.
pub(super) struct SettingsBuilder {
    pub environment: Environment,
    pub agent: AgentSettings,
    /// The folder that relative paths start from.
    pub project: HostPath,
}

/// [`Format::read`](super::Format::read) for a file that is one agent's settings.
pub(super) fn read(
    path: &Path,
    loader: &Loader,
    sources: &mut Sources,
    parse: Parse,
    lower: impl FnOnce(&Node, &File, &mut SettingsBuilder),
) -> Reading {
    let mut reader = FileReader::new(loader, sources);
    let environment = reader.open_named(path).and_then(|file| {
        let name = Span::new(file.id, 0..0).with(file.path.to_string());
        // What follows front matter is prose.
        let end = super::front_matter::end(&file.text);
        let end =
            end.unwrap_or(if file.path.name().ends_with(".md") { 0 } else { file.text.len() });
        let mut builder = SettingsBuilder::new(name, Span::new(file.id, 0..end));
        builder.project = project_of(&file);
        // Tools make empty files, and agents take those for no settings.
        if !file.text.trim().is_empty() {
            let (root, comments) = reader.accept(parse(&file))?;
            builder.environment.waivers = waivers::read(&file, &comments, &mut reader);
            lower(&root, &file, &mut builder);
        }
        Some(builder.finish())
    });
    let environments = Vec::from_iter(environment);
    (Definition { environments, files: reader.files, ..Definition::default() }, reader.problems)
}

/// The folder above the nearest one such as `.claude`, or else the file's own.
fn project_of(file: &File) -> HostPath {
    let mut folder = file.folder();
    if let Some(at) = folder.parts.iter().rposition(|part| part.starts_with('.') && part != "..") {
        folder.parts.truncate(at);
    }
    folder
}

impl SettingsBuilder {
    pub(super) fn new(name: Spanned<String>, extent: Span) -> Self {
        let environment = ContainerBuilder::new(name, extent, Default::default()).environment;
        let project = HostPath::new(Anchor::Repository);
        Self { environment, agent: AgentSettings::default(), project }
    }

    pub(super) fn finish(self) -> Environment {
        Environment { agent: Some(self.agent), ..self.environment }
    }

    pub(super) fn add(&mut self, span: Span, setting: Setting) {
        self.agent.settings.push(span.with(setting));
    }

    /// Commands that need no approval, with `*` for any text.
    pub(super) fn allow_command(&mut self, span: Span, pattern: &str) {
        let pattern = pattern.trim();
        if pattern.contains('*') && pattern.chars().all(|next| matches!(next, '*' | ' ')) {
            self.add(span, Setting::ApprovalsOff(Approved::Commands));
        } else if !pattern.is_empty() {
            self.add(span, Setting::AllowCommand(pattern.into()));
        }
    }

    /// A host or a URL that is reached unasked. `can` says so in words that follow "can".
    pub(super) fn reaches(&mut self, span: Span, address: &str, can: String) {
        self.add(span, Setting::Reaches { address: address.into(), can });
    }

    /// A command that runs unasked, written as a string or as a list of words.
    pub(super) fn runs(&mut self, what: &str, command: &Node) {
        let line = command.command_line();
        if !line.trim().is_empty() {
            self.add(command.span, Setting::Runs { what: what.into(), line });
        }
    }

    /// Hooks by event, each `{ command }` or `{ hooks: [{ command }] }`.
    pub(super) fn hooks(&mut self, events: &Node) {
        for (event, _, groups) in events.entries() {
            let what = format!("the `{event}` hook");
            for group in groups.items() {
                for hook in std::iter::once(group).chain(group.list("hooks")) {
                    self.hook(&what, hook);
                }
            }
        }
    }

    fn hook(&mut self, what: &str, hook: &Node) {
        for command in ["command", "bash", "powershell"].iter().filter_map(|key| hook.get(key)) {
            match hook.get("args") {
                None => self.runs(what, command),
                Some(arguments) => {
                    let line = format!("{} {}", command.command_line(), arguments.command_line());
                    self.add(command.span, Setting::Runs { what: what.into(), line });
                }
            }
        }
        if let Some((url, address)) = hook.get("url").zip(hook.string("url")) {
            let address = super::without_credentials(&address);
            self.reaches(url.span, &address, format!("have {what} post to `{address}`"));
        }
        for values in ["env", "headers"].iter().filter_map(|key| hook.get(key)) {
            self.variables(values, what);
        }
    }

    pub(super) fn folder(&mut self, span: Span, path: &str, writable: bool) {
        let names = [("${workspaceFolder}", "."), ("${userHome}", "~"), ("${env:HOME}", "~")];
        let path = names.iter().fold(path.to_owned(), |path, (name, is)| path.replace(name, is));
        let path = HostPath::parse(&path, &self.project);
        self.add(span, Setting::Folder { path, writable });
    }

    /// A map of variables or headers that `to` is given.
    pub(super) fn variables(&mut self, map: &Node, to: &str) {
        for (name, _, node) in map.entries() {
            if let Some(text) = node.text() {
                self.value(node.span, name, &text.value(), to);
            }
        }
    }

    /// A value that is written out, or that names the host's variables in any agent's spelling.
    pub(super) fn value(&mut self, span: Span, name: &str, value: &str, to: &str) {
        let (literal, variables) = split_references(value);
        if variables.is_empty() || !literal.trim().is_empty() {
            self.add(span, Setting::Literal { name: name.into(), value: literal });
        }
        for name in variables {
            self.add(span, Setting::Passes { name, to: to.into() });
        }
    }

    /// A restriction that the agent does not read. `replacement` is for all of `span`, with any quotes.
    pub(super) fn ineffective(
        &mut self,
        span: Span,
        subject: &str,
        message: String,
        help: &str,
        replacement: Option<String>,
    ) {
        let fix = replacement.map(|replacement| crate::Fix { span, replacement });
        let (subject, help) = (subject.into(), help.into());
        self.add(span, Setting::Ineffective { subject, message, help, fix });
    }

    pub(super) fn unread(&mut self, span: Span, subject: &str, message: String, help: &str) {
        let unread = Unread { message, subject: subject.into(), help: help.into() };
        self.add(span, Setting::Unread(unread));
    }

    pub(super) fn misshapen(&mut self, span: Span, what: &str) {
        let message = format!("this {what} has a form that envc does not know");
        self.unread(span, what, message, "compare it with the format's reference");
    }
}

/// The text without its references, and the variables that they name: `$A`, `${A}`, `${A:-default}`,
/// `${env:A}` and `{env:A}`. What is asked for or read from a file names none.
fn split_references(mut rest: &str) -> (String, Vec<String>) {
    let is_name = |next: char| next.is_ascii_alphanumeric() || next == '_';
    let (mut literal, mut variables) = (String::new(), Vec::new());
    while let Some(first) = rest.chars().next() {
        let is_braced = ["${", "{env:", "{file:"].iter().any(|start| rest.starts_with(start));
        // A `$` inside a word is more likely part of a password.
        let is_bare = first == '$'
            && !literal.ends_with(is_name)
            && rest[1..].starts_with(|next: char| next.is_ascii_uppercase());
        if is_braced {
            let (inner, after) = rest.split_once('}').unwrap_or((rest, ""));
            let inner = inner.trim_start_matches(['$', '{', ' ']);
            let prefixes = ["env:", "localEnv:", "secrets."];
            let inner = prefixes.iter().find_map(|it| inner.strip_prefix(it)).unwrap_or(inner);
            let (name, default) = inner.split_once(":-").unwrap_or((inner.trim_end(), ""));
            if !name.is_empty() && name.chars().all(is_name) {
                variables.push(name.to_owned());
            }
            literal.push_str(default);
            rest = after.trim_start_matches('}');
        } else if is_bare {
            let end = rest[1..].find(|next| !is_name(next)).map_or(rest.len(), |at| at + 1);
            variables.push(rest[1..end].to_owned());
            rest = &rest[end..];
        } else {
            literal.push(first);
            rest = &rest[first.len_utf8()..];
        }
    }
    (literal, variables)
}
