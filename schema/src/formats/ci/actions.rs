//! The GitHub actions that run an agent, and their own checks of who started the run.

use super::launch::{Arguments, Launch, as_shell};
use super::{has_any, text_of};
use crate::formats::agents::SettingsBuilder;
use crate::formats::reader::File;
use crate::formats::tree::Node;
use crate::model::*;
use crate::{Span, shell};

/// An agent that a step starts, before the job's triggers and tokens are known.
pub(super) struct Started {
    pub agent: JobAgent,
    /// Who gets past its own check of the actor, and the input that lets them.
    pub admits: (Starter, Option<Span>),
    /// It fetches the event's text for itself.
    pub reads_event: bool,
}

type Lower = fn(&Inputs, &mut Launch) -> (Starter, Option<Span>);

const ACTIONS: &[(&str, &str, Lower)] = &[
    ("anthropics/claude-code-action", "Claude Code", claude),
    ("anthropics/claude-code-action/base-action", "Claude Code", claude_base),
    ("anthropics/claude-code-base-action", "Claude Code", claude_base),
    ("openai/codex-action", "Codex", codex),
    ("google-github-actions/run-gemini-cli", "Gemini CLI", gemini),
    ("google-gemini/gemini-cli-action", "Gemini CLI", gemini),
    ("qwenlm/qwen-code-action", "Qwen Code", gemini_fork),
    ("anomalyco/opencode/github", "OpenCode", opencode),
    ("sst/opencode/github", "OpenCode", opencode),
    ("ask-bonk/ask-bonk/github", "OpenCode", bonk),
];
const BRANCHES: &[&str] = &["main", "master", "dev", "beta", "latest"];
const UNCHECKED: (Starter, Option<Span>) = (Starter::Anyone, None);
const CHECKED: (Starter, Option<Span>) = (Starter::Maintainer, None);

/// A step's `with`.
struct Inputs<'a>(&'a Node);

impl Inputs<'_> {
    /// An input that is not empty. Releases differ in whether names have `-` or `_`.
    fn get(&self, name: &str) -> Option<(String, Span)> {
        let entries = self.0.get("with")?.entries();
        let is_it = |key: &str| key.replace('-', "_").eq_ignore_ascii_case(name);
        let (_, _, node) = entries.into_iter().find(|(key, ..)| is_it(key))?;
        Some((text_of(node).trim().to_owned(), node.span)).filter(|it| !it.0.is_empty())
    }

    fn is(&self, name: &str, value: &str) -> Option<Span> {
        self.get(name).filter(|it| it.0.eq_ignore_ascii_case(value)).map(|it| it.1)
    }

    /// Written as for a shell, with comment lines, or as a JSON array.
    fn arguments(&self, name: &str) -> Arguments {
        let (text, span) = self.get(name).unwrap_or((String::new(), self.0.span));
        let text = as_shell(&text);
        let lines = Vec::from_iter(text.lines().filter(|it| !it.trim_start().starts_with('#')));
        let words = serde_json::from_str::<Vec<String>>(&text);
        Arguments {
            words: words.unwrap_or_else(|_| shell::split(&lines.join("\n"), '\\', "$")),
            span,
        }
    }

    /// Whom a list of user names admits, if that may be more than those whom it names.
    fn users(&self, name: &str) -> Option<(Starter, Option<Span>)> {
        let (list, span) = self.get(name)?;
        if list == "*" || has_any(&list, &["github.actor", "triggering_actor", ".login"]) {
            return Some((Starter::Anyone, Some(span)));
        }
        list.contains("${{").then_some((Starter::Unsure, Some(span)))
    }
}

pub(super) fn started(step: &Node, file: &File, builder: &mut SettingsBuilder) -> Option<Started> {
    let uses = step.get("uses")?;
    let written = text_of(uses);
    let (action, version) = written.trim().split_once('@')?;
    let &(action, name, lower) = ACTIONS.iter().find(|it| it.0.eq_ignore_ascii_case(action))?;
    // Whether a tag should be a hash is a question for every action, and not envc's.
    let is_pinned = !BRANCHES.contains(&version);
    builder.add(uses.span, Setting::Fetches { what: "action", name: written.clone(), is_pinned });
    let (inputs, mut launch) = (Inputs(step), Launch::new(uses.span.with(name), file, builder));
    let admits = lower(&inputs, &mut launch);
    let mut agent = launch.finish();
    let (reads_event, has_app_token) = match (action, name) {
        ("anthropics/claude-code-action", _) => (true, inputs.get("github_token").is_none()),
        (_, "OpenCode") => (true, inputs.is("use_github_token", "true").is_none()),
        _ => (false, false),
    };
    if has_app_token {
        let name = "its app's token, which writes `contents`".into();
        agent.token = Some(JobToken { name, writes: TokenWrites::Code });
    }
    Some(Started { agent, admits, reads_event })
}

fn claude(inputs: &Inputs, launch: &mut Launch) -> (Starter, Option<Span>) {
    claude_base(inputs, launch);
    // When it answers a mention, it may edit, commit and push.
    if inputs.get("prompt").is_none() || inputs.is("track_progress", "true").is_some() {
        launch.grant(JobTools::Limited);
    }
    // The action ignores this list unless it is also given a token.
    let users = inputs.get("github_token").and(inputs.users("allowed_non_write_users"));
    let bots = inputs.is("allowed_bots", "*").map(|span| (Starter::Indirect, Some(span)));
    users.max(bots).unwrap_or(CHECKED)
}

fn claude_base(inputs: &Inputs, launch: &mut Launch) -> (Starter, Option<Span>) {
    launch.grant(JobTools::Unknown);
    launch.claude(&inputs.arguments("claude_args"));
    if let Some((list, span)) = inputs.get("allowed_tools") {
        launch.claude_tools(span, &as_shell(&list));
    }
    if let Some((text, span)) = inputs.get("settings") {
        launch.claude_settings(&text, span);
    }
    if let Some((text, span)) = inputs.get("mcp_config") {
        launch.servers(&text, span);
    }
    if let Some((list, span)) = inputs.get("plugins") {
        for name in list.split_whitespace().map(String::from) {
            launch.builder.add(span, Setting::Fetches { what: "plugin", name, is_pinned: false });
        }
    }
    UNCHECKED
}

fn codex(inputs: &Inputs, launch: &mut Launch) -> (Starter, Option<Span>) {
    let read_only =
        ["read-only", "read_only"].iter().find_map(|it| inputs.is("safety_strategy", it));
    let sandbox = read_only.map(|span| ("read-only".to_owned(), span)).or(inputs.get("sandbox"));
    let (mode, span) = sandbox.unwrap_or(("workspace-write".into(), launch.name.span));
    launch.codex(&inputs.arguments("codex_args"), span.with(mode));
    let off = inputs.is("require_repo_write", "false").map(|span| (Starter::Anyone, Some(span)));
    // Releases differ in which bots this admits.
    let bots = inputs.is("allow_bots", "true").map(|span| (Starter::Unsure, Some(span)));
    inputs.users("allow_users").max(off).max(bots).unwrap_or(CHECKED)
}

fn gemini(inputs: &Inputs, launch: &mut Launch) -> (Starter, Option<Span>) {
    let version = inputs.get("gemini_cli_version");
    let (version, span) = version.unwrap_or(("latest".into(), launch.name.span));
    if matches!(version.as_str(), "latest" | "preview" | "nightly" | "main") {
        let name = format!("@google/gemini-cli@{version}");
        launch.builder.add(span, Setting::Fetches { what: "package", name, is_pinned: false });
    }
    gemini_fork(inputs, launch)
}

/// These always pass `--yolo`, and check nobody's rights.
fn gemini_fork(inputs: &Inputs, launch: &mut Launch) -> (Starter, Option<Span>) {
    let span = launch.name.span;
    match inputs.get("settings").or(inputs.get("settings_json")) {
        Some((text, at)) => {
            if let Some(settings) = launch.inline_json(&text, at) {
                launch.gemini_unasked(span, Some(&settings));
            }
        }
        None => launch.gemini_unasked(span, None),
    }
    UNCHECKED
}

fn bonk(inputs: &Inputs, launch: &mut Launch) -> (Starter, Option<Span>) {
    launch.grant(JobTools::AnyCommand);
    // This turns off the action's check, and leaves whichever OpenCode makes.
    inputs.is("permissions", "any").map_or(CHECKED, |span| (Starter::Unsure, Some(span)))
}

fn opencode(inputs: &Inputs, launch: &mut Launch) -> (Starter, Option<Span>) {
    launch.grant(JobTools::AnyCommand);
    // Some releases skip their check when they are given the job's token.
    inputs.is("use_github_token", "true").map_or(CHECKED, |span| (Starter::Unsure, Some(span)))
}
