//! GitHub workflows, judged job by job.

use std::collections::BTreeSet;

use envc_schema::Data;
use envc_schema::model::HostPath;

use crate::Checkout;

/// How the labels of the runners that GitHub hosts start.
const HOSTED: &[&str] = &["ubuntu-", "windows-", "macos-"];

impl Checkout<'_> {
    /// The workflows that a push starts, and in which a job has secrets or a runner of the owner's.
    /// Branch filters do not count, since a pushed commit brings its own.
    pub fn privileged_push_workflows(&self) -> Vec<HostPath> {
        let folder = self.root.join(".github/workflows");
        let files = self.list(&folder).into_iter().map(|(name, _)| folder.join(&name));
        let is_privileged = |workflow: &Data| {
            starts_on_push(workflow)
                && (exposes_secrets(workflow) || self.uses_own_runner(workflow))
        };
        files
            .filter(|file| file.name().ends_with(".yml") || file.name().ends_with(".yaml"))
            .filter(|file| self.data(file, Data::yaml).iter().any(is_privileged))
            .collect()
    }

    /// The repository's workflows that it calls count too.
    fn uses_own_runner(&self, workflow: &Data) -> bool {
        let (mut pending, mut called) = (jobs(workflow), BTreeSet::new());
        while let Some(job) = pending.pop() {
            // The label may come from a matrix, or be an input of the workflow that is called.
            let labels = ["runs-on", "strategy", "with"].map(|key| job.get(key).leaves()).concat();
            if labels.iter().any(|(_, label)| label.to_lowercase().contains("self-hosted"))
                || is_own_runner(&job.get("runs-on"))
            {
                return true;
            }
            let local = job.get("uses").text().filter(|path| path.starts_with("./.github/"));
            if let Some(path) = local.filter(|path| called.insert(path.clone())) {
                pending.extend(self.data(&self.root.join(&path), Data::yaml).iter().flat_map(jobs));
            }
        }
        false
    }
}

fn jobs(workflow: &Data) -> Vec<Data> {
    workflow.get("jobs").entries().into_iter().flatten().map(|(_, job)| job).collect()
}

/// Whether `runs-on` names a group, or only labels that GitHub does not host.
fn is_own_runner(runs_on: &Data) -> bool {
    let may_be_hosted = |label: &str| {
        label.contains("${{") || HOSTED.iter().any(|start| label.to_lowercase().starts_with(start))
    };
    let labels = runs_on.leaves();
    runs_on.get("group").text().is_some()
        || (!labels.is_empty() && !labels.iter().any(|(_, label)| may_be_hosted(label)))
}

/// `on` is one event, a list of them, or a map. Pushing a new branch is a `create`.
fn starts_on_push(workflow: &Data) -> bool {
    let events = workflow.get("on");
    let is_push = |event: &str| ["push", "create"].contains(&event);
    events.texts().iter().any(|event| is_push(event))
        || events.entries().into_iter().flatten().any(|(event, _)| is_push(event))
}

/// Whether a job that waits for no environment's approval gets a secret.
fn exposes_secrets(workflow: &Data) -> bool {
    let (jobs, all_have_secret) = (jobs(workflow), names_secret(&workflow.get("env")));
    let is_exposed = |job: &Data| {
        let environment = job.get("environment");
        let name = environment.text().or_else(|| environment.get("name").text());
        let inherits = job.get("secrets").text().is_some_and(|value| value == "inherit");
        name.is_none_or(|name| may_be_empty(name.trim()))
            && (all_have_secret || inherits || names_secret(job))
    };
    jobs.iter().any(is_exposed) || (jobs.is_empty() && all_have_secret)
}

/// An expression may come to nothing, unless text stands beside it.
fn may_be_empty(name: &str) -> bool {
    name.is_empty() || (name.starts_with("${{") && name.ends_with("}}"))
}

/// Whether an expression in it reads a secret other than the job's own token.
fn names_secret(data: &Data) -> bool {
    data.leaves().iter().flat_map(|(_, text)| text.split("${{").skip(1)).any(|rest| {
        // Every second piece is a string, which may hold `}}`.
        let code = String::from_iter(rest.split('\'').step_by(2)).to_lowercase();
        let code = code.split("}}").next().unwrap_or_default();
        let names = code.split(|next: char| !next.is_alphanumeric() && !"_-.".contains(next));
        names
            .filter(|name| *name != "secrets.github_token")
            .any(|name| name.split('.').next() == Some("secrets"))
    })
}
