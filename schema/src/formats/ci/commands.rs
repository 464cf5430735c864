//! The agents that a job's shell script installs and starts.

use super::actions::Started;
use super::in_repository;
use super::launch::{Arguments, Launch, as_shell, locate};
use crate::Span;
use crate::formats::agents::SettingsBuilder;
use crate::formats::reader::{File, FileReader};
use crate::model::*;
use crate::shell::{Command, Script};

/// Each agent's program, its package and its name.
const AGENTS: &[(&str, &str, &str)] = &[
    ("aider", "aider-chat", "aider"),
    ("claude", "@anthropic-ai/claude-code", "Claude Code"),
    ("codex", "@openai/codex", "Codex"),
    ("copilot", "@github/copilot", "Copilot CLI"),
    ("cursor-agent", "", "Cursor"),
    ("gemini", "@google/gemini-cli", "Gemini CLI"),
    ("goose", "", "goose"),
    ("opencode", "opencode-ai", "OpenCode"),
    ("qwen", "@qwen-code/qwen-code", "Qwen Code"),
];
const INSTALLERS: &[&str] = &[
    "aider.chat/install",
    "claude.ai/install",
    "cursor.com/install",
    "gh.io/copilot-install",
    "opencode.ai/install",
];
const PACKAGE_TOOLS: &[&str] =
    &["npm", "npx", "pnpm", "pnpx", "yarn", "bun", "bunx", "pip", "pip3", "pipx", "uv", "uvx"];
/// With one of these first, an agent's program manages itself and asks no model.
const CHORES: &[&str] = &[
    "--version",
    "-v",
    "-V",
    "--help",
    "-h",
    "auth",
    "config",
    "doctor",
    "extensions",
    "install",
    "login",
    "mcp",
    "plugin",
    "update",
];

/// `places` are the values in which `text` is written.
pub(super) fn started(
    text: &str,
    places: &[Span],
    file: &File,
    builder: &mut SettingsBuilder,
    reader: &mut FileReader,
) -> Vec<Started> {
    let Some(&first) = places.first() else { return Vec::new() };
    let place_of = |word: &str| {
        let has = |span: &&Span| file.text.get(span.range()).is_some_and(|it| it.contains(word));
        places.iter().filter(|span| span.file == file.id).rfind(has).copied().unwrap_or(first)
    };
    let open = |name: &str| reader.read(&in_repository(name)).ok().filter(|_| name.contains('.'));
    let mut script = Script::following(&as_shell(text), open);
    script.resolve_variables(|_| true);
    let mut found = Vec::new();
    for command in &script.commands {
        for (word, fetched) in fetches(command) {
            builder.add(locate(file, place_of(word), word), fetched);
        }
        let Some((at, program, name)) = agent_in(command) else { continue };
        let word = command.words[at].as_str();
        let arguments = Arguments { words: command.words[at + 1..].to_vec(), span: place_of(word) };
        if !asks_model(program, &arguments) {
            continue;
        }
        let start = command.words[at..].iter().take(2).cloned().collect::<Vec<_>>().join(" ");
        let mut launch =
            Launch::new(locate(file, arguments.span, &start).with(name), file, builder);
        if program == "claude" && reader.exists(&in_repository(".claude/settings.json")) {
            launch.grant(JobTools::Unknown);
        }
        lower(program, &arguments, &mut launch);
        let is_checked = program == "opencode" && arguments.has(&["github"]);
        let starter = if is_checked { Starter::Maintainer } else { Starter::Anyone };
        let agent = launch.finish();
        found.push(Started { agent, admits: (starter, None), reads_event: is_checked });
    }
    for unread in &script.unread {
        let words = Vec::from_iter(unread.words());
        let is_agent = |word: &str| AGENTS.iter().any(|it| it.0 == word);
        let is_start =
            |it: &&[&str]| is_agent(it[0]) && (it[1].starts_with('-') || it[1] == "exec");
        if let Some(pair) = words.windows(2).find(is_start) {
            let message = format!("this script may start `{}`, and envc cannot read it", pair[0]);
            let help = "start the agent in a step of its own, in plain shell";
            builder.unread(place_of(pair[0]), pair[0], message, help);
        }
    }
    found
}

/// The agents' packages and installers that a command fetches, each with its word.
fn fetches(command: &Command) -> Vec<(&str, Setting)> {
    let mut fetched = Vec::new();
    for (at, word) in command.words.iter().enumerate() {
        if is_workspace(command, at) {
            continue;
        }
        let installer = INSTALLERS.iter().find(|address| word.contains(**address));
        if let Some(address) = installer.filter(|_| command.uses(&["curl", "wget"])) {
            let name = address.to_string();
            fetched
                .push((word.as_str(), Setting::Fetches { what: "script", name, is_pinned: false }));
        } else if let Some((_, version)) = package(word).filter(|_| command.uses(PACKAGE_TOOLS)) {
            let is_pinned =
                version.starts_with(|first: char| first.is_ascii_digit() || first == '$');
            let name = word.clone();
            fetched.push((word.as_str(), Setting::Fetches { what: "package", name, is_pinned }));
        }
    }
    fetched
}

/// Whether the word at `at` picks one of the repository's own packages.
fn is_workspace(command: &Command, at: usize) -> bool {
    let before = command.words[..at].last().map_or("", String::as_str);
    // To pnpm, `-w` is a switch.
    matches!(before, "--workspace" | "workspace" | "--filter" | "-F")
        || (before == "-w" && command.program() == "npm")
}

/// The program of the agent whose package `word` names, and the version that it asks for.
fn package(word: &str) -> Option<(&'static str, &str)> {
    AGENTS.iter().filter(|it| !it.1.is_empty()).find_map(|&(program, package, _)| {
        let rest = word.strip_prefix(package)?;
        let version = rest.strip_prefix('@').or(rest.strip_prefix("=="));
        version.or(rest.is_empty().then_some("")).map(|version| (program, version))
    })
}

/// The word that starts an agent, with that agent's program and name.
fn agent_in(command: &Command) -> Option<(usize, &'static str, &'static str)> {
    let known = |at: usize, program: &str| {
        AGENTS.iter().find(|it| it.0 == program).map(|&(program, _, name)| (at, program, name))
    };
    let second = command.words.get(1).map_or("", String::as_str);
    let is_runner = command.uses(&["npx", "pnpx", "bunx", "uvx"])
        || (command.uses(PACKAGE_TOOLS) && matches!(second, "dlx" | "exec" | "run" | "x"))
        || (command.program().starts_with("python") && second == "-m");
    if !is_runner {
        return known(0, command.program());
    }
    let words = command.words.iter().enumerate().take(6).skip(1);
    let mut words = words.filter(|(at, _)| !is_workspace(command, *at));
    words.find_map(|(at, word)| known(at, package(word).map_or(word.as_str(), |it| it.0)))
}

fn asks_model(program: &str, arguments: &Arguments) -> bool {
    let first = arguments.words.first().map_or("", String::as_str);
    match program {
        // Other tools have these names too: AWS Copilot, and a runner of database migrations.
        "copilot" => {
            arguments.has(&["-p", "--prompt", "--allow-all-tools", "--allow-tool", "--yolo"])
                && first.starts_with('-')
        }
        "goose" => first == "run",
        "codex" => arguments.has(&["exec", "e", "-q", "--quiet", "--full-auto"]),
        "opencode" => arguments.has(&["run"]),
        _ => !CHORES.contains(&first),
    }
}

fn lower(program: &str, arguments: &Arguments, launch: &mut Launch) {
    let span = launch.name.span;
    match program {
        "claude" => launch.claude(arguments),
        "codex" => launch.codex(arguments, span.with("read-only".into())),
        "gemini" | "qwen" => gemini(arguments, launch),
        "copilot" => copilot(arguments, launch),
        "cursor-agent" => match launch.find(arguments, &["--force", "-f", "--yolo"]) {
            Some(span) => launch.approve_all(span),
            None => launch.grant(JobTools::Unknown),
        },
        // It edits and commits, but even `--yes-always` runs no command that the model suggests.
        "aider" => launch.grant(JobTools::Limited),
        // OpenCode and goose ask for nothing unless they are told to.
        _ => launch.grant(JobTools::AnyCommand),
    }
}

fn gemini(arguments: &Arguments, launch: &mut Launch) {
    let mode = arguments.values(&["--approval-mode"]).first().copied();
    let by_mode = (mode == Some("yolo")).then_some(launch.name.span);
    if let Some(span) = launch.find(arguments, &["--yolo", "-y"]).or(by_mode) {
        launch.gemini_unasked(span, None);
    } else if matches!(mode, Some("auto_edit" | "auto-edit")) {
        launch.grant(JobTools::Limited);
    }
    if let Some(span) = launch.find(arguments, &["--allowed-tools"]) {
        for tool in arguments.values(&["--allowed-tools"]).join(",").split(',') {
            launch.gemini_tool(span, tool);
        }
    }
}

fn copilot(arguments: &Arguments, launch: &mut Launch) {
    let has_shell = !arguments.values(&["--deny-tool"]).contains(&"shell");
    if let Some(span) = launch.find(arguments, &["--allow-all-tools", "--allow-all", "--yolo"]) {
        launch.grant(JobTools::Limited);
        if has_shell {
            launch.approve_all(span);
        }
    }
    if let Some(span) = launch.find(arguments, &["--allow-all-urls"]) {
        launch.builder.add(span, Setting::OpenNetwork("`--allow-all-urls`".into()));
    }
    if let Some(span) = launch.find(arguments, &["--allow-url"]) {
        let all = arguments.values(&["--allow-url"]).join(",");
        for address in all.split(',').filter(|it| !it.is_empty()) {
            let shown = crate::formats::without_credentials(address);
            launch.builder.reaches(span, address, format!("reach `{shown}` through `--allow-url`"));
        }
    }
    let Some(span) = launch.find(arguments, &["--allow-tool"]) else { return };
    launch.grant(JobTools::Limited);
    for tool in arguments.values(&["--allow-tool"]).join(",").split(',').filter(|_| has_shell) {
        if let Some(rest) = tool.trim().strip_prefix("shell") {
            let prefix = rest.trim_matches(['(', ')']).trim_end_matches([':', '*']);
            launch.builder.allow_command(span, &format!("{prefix} *"));
        }
    }
}
