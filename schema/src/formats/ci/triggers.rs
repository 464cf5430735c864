//! Who can start the jobs of a GitHub workflow.

use std::collections::BTreeMap;

use super::condition::{CHOSEN, Chance, UNKNOWN, Value, evaluate};
use super::{has_any, mentions, text_of};
use crate::Span;
use crate::formats::tree::Node;
use crate::model::{Opening, Starter};

/// An event that carries an outsider's text into a run with the repository's secrets.
struct Event {
    name: &'static str,
    text: &'static str,
    /// The types that need no rights.
    open_types: &'static [&'static str],
    /// The parts of its payload. The first is the one that the outsider wrote.
    parts: &'static [&'static str],
}

const WRITTEN: &[&str] = &["created", "edited"];
/// `pull_request` is not here, because a run from a fork gets no secrets and a read-only token.
const EVENTS: &[Event] = &[
    Event {
        name: "issues",
        text: "an issue",
        open_types: &["opened", "edited", "reopened", "closed"],
        parts: &["issue"],
    },
    Event {
        name: "issue_comment",
        text: "a comment",
        open_types: WRITTEN,
        parts: &["comment", "issue"],
    },
    Event {
        name: "pull_request_target",
        text: "a pull request",
        open_types: &["opened", "synchronize", "reopened", "edited", "ready_for_review", "closed"],
        parts: &["pull_request"],
    },
    Event {
        name: "pull_request_review",
        text: "a review",
        open_types: &["submitted", "edited"],
        parts: &["review", "pull_request"],
    },
    Event {
        name: "pull_request_review_comment",
        text: "a review comment",
        open_types: WRITTEN,
        parts: &["comment", "pull_request"],
    },
    Event { name: "discussion", text: "a discussion", open_types: WRITTEN, parts: &["discussion"] },
    Event {
        name: "discussion_comment",
        text: "a comment",
        open_types: WRITTEN,
        parts: &["comment", "discussion"],
    },
    Event {
        name: "workflow_run",
        text: "a fork's run",
        open_types: &["completed", "requested", "in_progress"],
        parts: &["workflow_run"],
    },
];
/// To be a contributor, an outsider needs one merged change.
const ASSOCIATIONS: &[(&str, Chance)] = &[
    ("none", Chance::Yes),
    ("first_time_contributor", Chance::Yes),
    ("contributor", Chance::Maybe),
];
const RIGHTS_CHECKS: &[&str] = &[
    "author_association",
    "checkcollaborator",
    "collaboratorpermission",
    "collaborators/",
    "membership",
    "/members/",
];
const MAX_NEEDS_DEPTH: usize = 64;

/// One way in which an outsider may start the workflow, with the chance that each job then runs.
#[derive(Clone)]
pub(super) struct Attempt {
    event: &'static Event,
    span: Span,
    action: &'static str,
    association: &'static str,
    /// The chance that the workflow starts at all.
    start: Chance,
    jobs: BTreeMap<String, Chance>,
}

/// The workflow's events, each with its place and its filters.
pub(super) fn events(root: &Node) -> Vec<(String, Span, &Node)> {
    let Some(on) = root.get("on") else { return Vec::new() };
    match on.map() {
        Some(_) => on.entries().into_iter().map(|(name, key, it)| (name.into(), key, it)).collect(),
        None => on.items().iter().map(|it| (text_of(it), it.span, it)).collect(),
    }
}

pub(super) fn attempts(root: &Node) -> Vec<Attempt> {
    let (written, mut attempts) = (events(root), Vec::new());
    for event in EVENTS {
        let Some((_, span, filters)) = written.iter().find(|it| it.0 == event.name) else {
            continue;
        };
        let mut types = Vec::from_iter(filters.list("types").iter().map(text_of));
        if types.is_empty() {
            let count = if event.name == "pull_request_target" { 3 } else { usize::MAX };
            types.extend(event.open_types.iter().take(count).map(|it| it.to_string()));
        }
        for &action in event.open_types {
            let is_listed = types.iter().any(|it| it == action);
            for &(association, chance) in ASSOCIATIONS {
                let start = match (is_listed, event.name) {
                    (false, _) => Chance::No,
                    // The other workflow decides whether a fork can start it.
                    (true, "workflow_run") => Chance::Maybe,
                    (true, _) => chance,
                };
                let jobs = BTreeMap::new();
                attempts.push(Attempt { event, span: *span, action, association, start, jobs });
            }
        }
    }
    attempts
}

impl Attempt {
    /// The same attempt, as it arrives in the workflow that the job `name` calls.
    pub(super) fn through(mut self, jobs: &Node, name: &str) -> Self {
        let start = self.job(jobs, name, 0);
        Self { start, jobs: BTreeMap::new(), ..self }
    }

    /// Who can have a step of the job `name` run. `steps` ends with that step.
    pub(super) fn opening(&mut self, jobs: &Node, name: &str, steps: &[Node]) -> Opening {
        let mut chance = self.job(jobs, name, 0).min(self.start);
        if let Some((step, before)) = steps.split_last().filter(|_| chance > Chance::No) {
            chance = chance.min(self.meets(step));
            if before.iter().any(checks_rights) {
                chance = chance.min(Chance::Maybe);
            }
        }
        let starter = match chance {
            Chance::No => Starter::Maintainer,
            Chance::Maybe => Starter::Unsure,
            Chance::Yes => Starter::Anyone,
        };
        let event = self.span.with(self.event.name.to_owned());
        Opening { event, text: self.event.text, starter, bypass: None }
    }

    fn job(&mut self, jobs: &Node, name: &str, depth: usize) -> Chance {
        let key = name.to_ascii_lowercase();
        if self.start == Chance::No {
            return Chance::No;
        } else if let Some(known) = self.jobs.get(&key) {
            return *known;
        }
        let Some(job) = jobs.get(name).filter(|_| depth < MAX_NEEDS_DEPTH) else {
            return Chance::Maybe;
        };
        // This also ends a cycle.
        self.jobs.insert(key.clone(), Chance::Maybe);
        let mut needs = Chance::Yes;
        for need in job.list("needs").iter().map(text_of) {
            let mut chance = self.job(jobs, &need, depth + 1);
            // What a called workflow checks is out of sight.
            let is_gate =
                |it: &Node| it.get("uses").is_some() || it.list("steps").iter().any(checks_rights);
            if chance == Chance::Yes && jobs.get(&need).is_some_and(is_gate) {
                chance = Chance::Maybe;
                self.jobs.insert(need.to_ascii_lowercase(), chance);
            }
            needs = needs.min(chance);
        }
        let mut chance = self.start.min(self.meets(job));
        // With one of these, a job runs even where those that it needs were skipped.
        if !job.get("if").is_some_and(|it| mentions(it, &["always()", "cancelled()"])) {
            chance = chance.min(needs);
        }
        // An environment may need a reviewer, which only the repository's settings show.
        if job.get("environment").is_some() {
            chance = chance.min(Chance::Maybe);
        }
        self.jobs.insert(key, chance);
        chance
    }

    fn meets(&self, job_or_step: &Node) -> Chance {
        let Some(condition) = job_or_step.string("if") else { return Chance::Yes };
        evaluate(&condition, &|name| self.value(name)).chances().0
    }

    fn value(&self, name: &str) -> Value {
        let text = |text: &str| Value::Text(text.into());
        let own = self.event.parts[0];
        match Vec::from_iter(name.split('.')).as_slice() {
            ["github", "event_name"] => text(self.event.name),
            ["github", "event", "action"] => text(self.action),
            ["github", "actor" | "actor_id" | "triggering_actor"]
            | ["github", "event", "sender", "login" | "id"] => Value::Stranger,
            ["github", "event", "sender", "type"] => text("user"),
            [
                "github",
                "event",
                "repository" | "organization" | "sender" | "changes" | "number",
                ..,
            ] => CHOSEN,
            ["github", "event", part, ..] if !self.event.parts.iter().any(|it| it == part) => {
                text("")
            }
            ["github", "event", _, "labels" | "assignee" | "assignees" | "merged", ..] => UNKNOWN,
            ["github", "event", part, rest @ ..] if *part == own => match rest {
                ["author_association"] => text(self.association),
                ["user", "type"] => text("user"),
                [.., "fork"] => Value::known(true),
                ["user" | "actor" | "triggering_actor", "login" | "id"]
                | ["head", "repo" | "user", _, ..]
                | ["head_repository", _, ..] => Value::Stranger,
                _ => CHOSEN,
            },
            ["github", "event", _, "user", "login" | "id"] => Value::Anybody,
            ["needs", job, part, ..] => match self.jobs.get(*job) {
                Some(Chance::No) => text(if *part == "result" { "skipped" } else { "" }),
                Some(Chance::Maybe) => UNKNOWN,
                _ => CHOSEN,
            },
            _ => CHOSEN,
        }
    }
}

/// Whether a step seems to look up who started the run. What it does then is not followed.
fn checks_rights(step: &Node) -> bool {
    let title = ["name", "id", "uses"].map(|key| step.string(key).unwrap_or_default()).join(" ");
    let title = title.to_ascii_lowercase().replace("checkout", "").replace("check out", "");
    let code = [step.get("run"), step.at(&["with", "script"]), step.get("env")];
    code.into_iter().flatten().any(|it| mentions(it, RIGHTS_CHECKS))
        || has_any(&title, &["authoriz", "authoris", "membership"])
        || (has_any(&title, &["check", "verify", "validate", "require"])
            && has_any(&title, &["permission", "access", "actor", "allowlist", "member", "user"]))
}
