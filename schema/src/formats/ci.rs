//! CI jobs that run an agent. Each is one environment, and every other job is passed over.
//!
//! `github` and `gitlab` find the jobs. `actions` and `commands` know the agents, `triggers` and
//! `condition` work out who can start a job, and `tokens` what it may write.

mod actions;
mod commands;
mod condition;
mod github;
mod gitlab;
mod launch;
#[cfg(test)]
mod tests;
mod tokens;
mod triggers;

use std::path::Path;

use super::agents::SettingsBuilder;
use super::reader::{File, FileReader};
use super::tree::Node;
use super::{Format, NameMatch, Reading, name_and_extension, waivers, yaml};
use crate::model::*;
use crate::{Loader, Sources, Span, Spanned};

/// Text with none of these starts no agent that envc knows.
const AGENT_WORDS: &[&str] = &[
    "aider",
    "anthropic",
    "ask-bonk",
    "claude",
    "codex",
    "copilot",
    "cursor",
    "gemini",
    "goose",
    "openai",
    "opencode",
    "qwen",
];

pub(super) struct Workflow;
pub(super) struct GitLab;

impl Format for Workflow {
    fn is_discovered(&self, path: &Path) -> bool {
        path.parent().is_some_and(|folder| folder.ends_with(".github/workflows")) && is_yaml(path)
    }

    fn matches(&self, path: &Path) -> Option<NameMatch> {
        self.is_discovered(path).then_some(NameMatch::Possible)
    }

    fn matches_text(&self, text: &str) -> bool {
        let has = |keys: &[&str]| text.lines().any(|it| keys.iter().any(|key| it.starts_with(key)));
        has(&["jobs:"]) && has(&["on:", "\"on\":", "'on':"])
    }

    fn read(&self, path: &Path, loader: &Loader, sources: &mut Sources) -> Reading {
        read(path, FileReader::new(loader, sources), ".github/actions", github::jobs)
    }
}

impl Format for GitLab {
    fn is_discovered(&self, path: &Path) -> bool {
        path.ends_with(".gitlab-ci.yml")
    }

    fn matches(&self, path: &Path) -> Option<NameMatch> {
        let is_named = name_and_extension(path).0.contains("gitlab-ci");
        (is_named && is_yaml(path)).then_some(NameMatch::Possible)
    }

    fn read(&self, path: &Path, loader: &Loader, sources: &mut Sources) -> Reading {
        read(path, FileReader::new(loader, sources), "include:", gitlab::jobs)
    }
}

/// A file of jobs, parsed.
struct Pipeline {
    file: File,
    root: Node,
    waivers: Vec<Spanned<Waiver>>,
}

/// A file with `borrows` in it may take an agent from another file.
fn read(
    path: &Path,
    mut reader: FileReader,
    borrows: &str,
    jobs: fn(&Pipeline, &mut FileReader) -> Option<Vec<Environment>>,
) -> Reading {
    let environments = reader.open_named(path).and_then(|file| {
        let is_named = names_agent(&file.text);
        if !is_named && !file.text.contains(borrows) {
            return None;
        }
        // A mistake in a file that names no agent is for other linters to report.
        let parsed = yaml::parse(&file);
        let (mut documents, comments) = if is_named { reader.accept(parsed) } else { parsed.ok() }?;
        let waivers = waivers::read(&file, &comments, &mut reader);
        jobs(&Pipeline { file, root: documents.pop()?, waivers }, &mut reader)
    });
    let environments = environments.unwrap_or_default();
    (Definition { environments, files: reader.files, ..Definition::default() }, reader.problems)
}

impl Pipeline {
    fn builder(&self, name: &str, key: Span, job: &Node) -> SettingsBuilder {
        let end = if job.span.file == key.file { job.span.end.max(key.end) } else { key.end };
        SettingsBuilder::new(key.with(name.to_owned()), Span::new(key.file, key.start..end))
    }

    /// A waiver in a job, or just above it, is that job's. One before `start` is every job's.
    fn finish(
        &self,
        mut builder: SettingsBuilder,
        agents: Vec<JobAgent>,
        start: usize,
        jobs: &[(&str, Span, &Node)],
    ) -> Environment {
        let applies = |waiver: &&Spanned<Waiver>| {
            let line = self.file.text[..waiver.span.start].rfind('\n').unwrap_or(0);
            let mut own = jobs.iter().filter(|(_, key, _)| key.file == self.file.id);
            let owner = own.find(|(_, key, job)| key.end.max(job.span.end) > line);
            waiver.span.start < start
                || owner.is_none_or(|(name, ..)| *name == builder.environment.name.value)
        };
        let waivers = self.waivers.iter().filter(applies).cloned().collect();
        builder.environment.waivers = waivers;
        for agent in &agents {
            describe(agent, &mut builder);
        }
        builder.agent.job = Some(Job { agents });
        builder.finish()
    }
}

/// Says what `diff` should show of an agent.
fn describe(agent: &JobAgent, builder: &mut SettingsBuilder) {
    let Spanned { value: name, span } = agent.name;
    builder.add(span, Setting::Other(format!("run {name} in CI")));
    if let Some(token) = &agent.token {
        builder.add(span, Setting::Other(format!("use {}", token.name)));
    }
    if let Some(opening) = agent.opening.as_ref().filter(|it| it.starter >= Starter::Indirect) {
        let ability = format!("be started by outsiders, with {}", opening.text);
        builder.add(opening.event.span, Setting::Other(ability));
    }
}

fn is_yaml(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "yml" || extension == "yaml")
}

fn names_agent(text: &str) -> bool {
    has_any(text, AGENT_WORDS)
}

/// `words` are in lower case.
fn has_any(text: &str, words: &[&str]) -> bool {
    let text = text.to_ascii_lowercase();
    words.iter().any(|word| text.contains(word))
}

/// Whether any key or text in `node` has one of `words`, which are in lower case.
fn mentions(node: &Node, words: &[&str]) -> bool {
    match (node.text(), node.map()) {
        (Some(text), _) => has_any(&text.value(), words),
        (_, Some(map)) => map.iter().any(|(key, it)| has_any(key, words) || mentions(&it.1, words)),
        _ => node.items().iter().any(|item| mentions(item, words)),
    }
}

/// Empty for anything but a text.
fn text_of(node: &Node) -> String {
    node.text().map(|text| text.value()).unwrap_or_default()
}

/// The root of a file that another names, if it can be read and `is_wanted` takes its text.
fn open_yaml(
    reader: &mut FileReader,
    path: &HostPath,
    is_wanted: impl Fn(&str) -> bool,
) -> Option<Node> {
    reader.read(path).ok().filter(|text| is_wanted(text))?;
    let file = reader.open(path).ok()?;
    let parsed = yaml::parse(&file);
    let parsed = if names_agent(&file.text) { reader.accept(parsed) } else { parsed.ok() };
    parsed?.0.pop()
}

fn in_repository(path: &str) -> HostPath {
    HostPath::new(Anchor::Repository).join(path.trim_start_matches('/'))
}
