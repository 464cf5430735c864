//! The few lines that a task ends with.

use std::collections::{BTreeMap, BTreeSet};

use envc_reporter::{Reporter, plural};
use envc_runner::log::{self, Refusals};
use envc_runner::{Outcome, Record, State, TIMED_OUT, Task};

use super::allow::tell_allowed;
use super::outcome::{some_of, tell_outcome};

/// Says what a task that has ended changed, where that went, what it was refused, and what to run next.
pub fn tell_summary(task: &Task, reporter: &dyn Reporter) {
    let Record { name, outcome, state, .. } = &task.record;
    tell_outcome(task, reporter);
    if outcome.refused_connections > 0 {
        tell_denied(task, reporter);
    }
    tell_allowed(task, reporter);
    let failure = outcome.exit.filter(|code| ![0, TIMED_OUT].contains(code));
    let how = failure.map(|code| format!(" with exit code {code}")).unwrap_or_default();
    let text = format!("the task {name}{how}; `envc log {name}` shows what it touched");
    reporter.status("Finished", &text);
    let review = format!("`envc diff --task {name}` shows its changes");
    if *state == State::Kept {
        reporter.status("Next", &review);
    } else if let Some(((branch, _), _)) = outcome.branch.as_ref().zip(outcome.commits) {
        reporter.status("Next", &format!("{review}, and `git merge {branch}` takes them"));
    }
}

/// The size of what was handed off, and what in it a reviewer should read before checking it out.
pub(super) fn tell_changes(outcome: &Outcome, reporter: &dyn Reporter) {
    let Some(summary) = outcome.commits.and(outcome.summary.as_ref()) else { return };
    let files = plural(summary.files, "file");
    reporter.status("Changed", &format!("{files}, +{} -{}", summary.added, summary.removed));
    let mut kinds = BTreeMap::<_, Vec<_>>::new();
    summary.runs_on_host.iter().for_each(|(kind, path)| kinds.entry(kind).or_default().push(path));
    if !kinds.is_empty() {
        let why =
            "these before you check the branch out, since they can run on your machine or in CI";
        reporter.status("Review", &why);
    }
    for (kind, paths) in kinds {
        reporter.status("", &format!("{kind}: {}", some_of(paths).unwrap_or_default()));
    }
}

fn tell_denied(task: &Task, reporter: &dyn Reporter) {
    let Record { name, outcome, started, .. } = &task.record;
    let mut refusals = Refusals::default();
    let read = log::read(task, |entry| {
        // A resumed task's log has its earlier runs too.
        if entry.time >= *started {
            refusals.add(entry);
        }
    });
    if let Err(error) = read {
        reporter.warn(&error.message);
    }
    let count = outcome.refused_connections.saturating_sub(refusals.settled);
    if count > 0 {
        let hosts = refusals.open.keys().map(|it| it.strip_suffix(":443").unwrap_or(it));
        let hosts = some_of(BTreeSet::from_iter(hosts)).map(|it| format!(" to {it}"));
        let (count, hosts) = (plural(count, "connection"), hosts.unwrap_or_default());
        let next = format!("`envc suggest {name}` shows what to allow");
        reporter.status("Denied", &format!("{count}{hosts}; {next}"));
    }
}
