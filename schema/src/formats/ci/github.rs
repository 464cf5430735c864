//! The jobs of a GitHub workflow, with the workflows that call it and the actions that it borrows.

use super::actions::{self, Started};
use super::launch::replace_expressions;
use super::triggers::{self, Attempt};
use super::{
    AGENT_WORDS, Pipeline, commands, in_repository, is_yaml, mentions, names_agent, open_yaml,
    text_of, tokens,
};
use crate::formats::agents::SettingsBuilder;
use crate::formats::reader::FileReader;
use crate::formats::tree::Node;
use crate::model::*;

/// A job with none of these gives its agent nothing of the event.
const EVENT_READS: &[&str] =
    &["github.event", "github_event_path", "head_ref", "context.", "inputs.", "needs.", "gh "];
/// With these, a job fetches outsiders' text whatever started it.
const FETCHES: &[&str] = &[
    "gh issue list",
    "gh issue view",
    "gh pr list",
    "gh search",
    "listforrepo",
    "list_issues",
    "search_issues",
];

/// How a workflow comes to run.
#[derive(Default)]
struct Starts {
    attempts: Vec<Attempt>,
    /// Its `workflow_call`, if not all that calls it is in sight.
    unseen_call: Option<Opening>,
    /// The permissions that its callers give it.
    inherited: Vec<Option<Node>>,
}

pub(super) fn jobs(pipeline: &Pipeline, reader: &mut FileReader) -> Option<Vec<Environment>> {
    let (root, file) = (&pipeline.root, &pipeline.file);
    let (jobs_key, jobs) = root.map()?.get("jobs")?;
    let (entries, mut starts, mut environments) = (jobs.entries(), None, Vec::new());
    for &(name, key, job) in &entries {
        let (mut builder, mut agents) = (pipeline.builder(name, key, job), Vec::new());
        let steps = job.list("steps");
        for (index, outer) in steps.iter().enumerate() {
            let borrowed = borrowed_steps(outer, reader);
            for step in std::iter::once(outer).chain(&borrowed) {
                let scopes = [root, job, outer, step].into_iter().filter_map(|it| it.get("env"));
                let scopes = Vec::from_iter(scopes);
                let mut found = Vec::from_iter(actions::started(step, file, &mut builder));
                // A step with a model's key may start its agent from a script.
                let has_key = || scopes.iter().any(|env| mentions(env, AGENT_WORDS));
                if let Some(run) = step.get("run")
                    && (mentions(run, AGENT_WORDS) || (mentions(run, &[".sh"]) && has_key()))
                {
                    let text = text_of(run);
                    found = commands::started(&text, &[run.span], file, &mut builder, reader);
                }
                for started in found {
                    reader.spend(root.weight(), key)?;
                    let starts = starts.get_or_insert_with(|| Starts::of(pipeline, reader));
                    let place = Place { root, jobs, name, job, steps: &steps[..=index] };
                    hand_over(step, &scopes, started.agent.name.value, &mut builder);
                    let opening = place.opening(&started, starts);
                    let token = place.token(&started, step, &scopes, starts);
                    agents.push(JobAgent { opening, token, ..started.agent });
                }
            }
        }
        let is_unread =
            builder.agent.settings.iter().any(|it| matches!(it.value, Setting::Unread(_)));
        if is_unread || !agents.is_empty() {
            environments.push(pipeline.finish(builder, agents, jobs_key.start, &entries));
        }
    }
    Some(environments)
}

/// The steps of a composite action of this repository that names an agent, with its inputs filled in.
fn borrowed_steps(step: &Node, reader: &mut FileReader) -> Vec<Node> {
    let Some(folder) = step.string("uses").filter(|it| it.starts_with("./")) else {
        return Vec::new();
    };
    let mut paths =
        ["action.yml", "action.yaml"].into_iter().map(|it| in_repository(&folder).join(it));
    let Some(action) = paths.find_map(|path| open_yaml(reader, &path, names_agent)) else {
        return Vec::new();
    };
    let input = |expression: &str| {
        let name = expression.strip_prefix("inputs.")?;
        let declared = action.at(&["inputs", name])?;
        Some(step.at(&["with", name]).or(declared.get("default")).map(text_of).unwrap_or_default())
    };
    let size = step.weight();
    let mut fill = |text: &str, span| {
        reader.spend(text.len() + text.matches("${{").count() * size, span)?;
        let filled =
            replace_expressions(text, |it| input(it).unwrap_or(format!("${{{{ {it} }}}}")));
        Some(filled.as_str().into())
    };
    action.list_at(&["runs", "steps"]).iter().filter_map(|it| it.map_text(&mut fill)).collect()
}

/// Records the variables that the agent gets. Of two with one name, the inner one counts.
fn hand_over(step: &Node, scopes: &[&Node], to: &str, builder: &mut SettingsBuilder) {
    let all = scopes.iter().flat_map(|env| env.entries()).map(|(name, _, value)| (name, value));
    let token = step.at(&["with", "github_token"]).map(|value| ("GITHUB_TOKEN", value));
    for (name, value) in std::collections::BTreeMap::from_iter(all.chain(token)) {
        tokens::pass(name, value, to, builder);
    }
}

impl Starts {
    fn of(pipeline: &Pipeline, reader: &mut FileReader) -> Self {
        let mut starts = Self { attempts: triggers::attempts(&pipeline.root), ..Self::default() };
        let is_call = |it: &(String, _, &Node)| it.0 == "workflow_call";
        let Some((name, span, _)) = triggers::events(&pipeline.root).into_iter().find(is_call)
        else {
            return starts;
        };
        let call = format!("./{}", pipeline.file.path.parts.join("/"));
        let folder = reader.loader.repository.root.join(".github/workflows");
        let mut siblings = reader.loader.repository.files.list(&folder).unwrap_or_default();
        siblings.sort_by(|left, right| left.0.cmp(&right.0));
        let mut is_nested = false;
        for (sibling, _) in siblings.iter().filter(|it| is_yaml(it.0.as_ref())) {
            let path = in_repository(".github/workflows").join(&sibling.to_string_lossy());
            let Some(caller) = open_yaml(reader, &path, |text| text.contains(&call)) else {
                continue;
            };
            let Some(jobs) = caller.get("jobs") else { continue };
            for (name, key, job) in jobs.entries() {
                if job.string("uses").as_ref() != Some(&call)
                    || reader.spend(caller.weight(), key).is_none()
                {
                    continue;
                }
                is_nested |= triggers::events(&caller).iter().any(is_call);
                let attempts = triggers::attempts(&caller).into_iter();
                starts.attempts.extend(attempts.map(|it| it.through(jobs, name)));
                starts
                    .inherited
                    .push(job.get("permissions").or(caller.get("permissions")).cloned());
            }
        }
        if is_nested || starts.inherited.is_empty() {
            let (event, text) = (span.with(name), "what its caller passes on");
            starts.unseen_call =
                Some(Opening { event, text, starter: Starter::Unsure, bypass: None });
        }
        starts
    }
}

/// Where an agent's step is.
struct Place<'a> {
    root: &'a Node,
    jobs: &'a Node,
    name: &'a str,
    job: &'a Node,
    /// The job's steps, up to and with the agent's.
    steps: &'a [Node],
}

impl Place<'_> {
    fn mentions(&self, words: &[&str]) -> bool {
        let scopes = [self.root, self.job].into_iter().chain(self.steps);
        let parts = scopes.flat_map(|it| ["env", "with", "run"].map(|key| it.get(key)));
        parts.flatten().any(|part| mentions(part, words))
    }

    fn opening(&self, started: &Started, starts: &mut Starts) -> Option<Opening> {
        let attempts = starts.attempts.iter_mut();
        let all = attempts.map(|it| it.opening(self.jobs, self.name, self.steps));
        let all = Vec::from_iter(all.chain(starts.unseen_call.clone()));
        let best = all.into_iter().rev().max_by_key(|it| it.starter).map(|mut opening| {
            let (admitted, bypass) = started.admits;
            opening.starter = opening.starter.min(admitted);
            if !started.reads_event && !self.mentions(EVENT_READS) {
                opening.starter = opening.starter.min(Starter::Unsure);
            }
            Opening { bypass, ..opening }
        });
        let events = triggers::events(self.root);
        let schedule = events.into_iter().find(|it| it.0 == "schedule" && self.mentions(FETCHES));
        let fetched = schedule.map(|(name, span, _)| Opening {
            event: span.with(name),
            text: "the issues that it fetches",
            starter: Starter::Unsure,
            bypass: None,
        });
        fetched.into_iter().chain(best).max_by_key(|it| it.starter)
    }

    /// A command can take the job's token from the runner, so it counts even if it is not handed over.
    fn token(
        &self,
        started: &Started,
        step: &Node,
        scopes: &[&Node],
        starts: &Starts,
    ) -> Option<JobToken> {
        let mut all = Vec::from_iter(started.agent.token.clone());
        match self.job.get("permissions").or(self.root.get("permissions")) {
            None if !starts.inherited.is_empty() => {
                all.extend(
                    starts.inherited.iter().filter_map(|it| tokens::of_permissions(it.as_ref())),
                );
            }
            permissions => all.extend(tokens::of_permissions(permissions)),
        }
        // A checkout leaves its token where git finds it.
        let checkouts = self.steps.iter().filter(|it| {
            it.string("uses").is_some_and(|uses| uses.starts_with("actions/checkout@"))
                && it.at(&["with", "persist-credentials"]).map(text_of).as_deref() != Some("false")
        });
        for map in scopes {
            all.extend(tokens::handed(map, self.steps));
        }
        for map in checkouts.filter_map(|it| it.get("with")).chain(step.get("with")) {
            all.extend(tokens::handed(map, self.steps));
        }
        all.into_iter().max_by_key(|token| token.writes)
    }
}
