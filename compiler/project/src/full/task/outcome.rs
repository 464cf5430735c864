//! What the user is told of a task's files: those that it did not get, and where its work went.

use std::fmt::Display;

use envc_reporter::{Reporter, plural};
use envc_runner::{Outcome, Saved, State, Task};

const MOST_NAMES: usize = 8;

pub(super) fn tell_outcome(task: &Task, reporter: &dyn Reporter) {
    let (name, outcome) = (&task.record.name, &task.record.outcome);
    if let Some(names) = some_of(outcome.pointers.iter().map(|path| path.display())) {
        let what = "the content of Git LFS files that your repository does not have";
        reporter.status("Left out", &format!("{what}: {names}"));
        reporter.status("", &"the task had pointers; run `git lfs fetch` before the next one");
    }
    if outcome.lacks_history {
        let why = "your repository or a submodule is a partial clone that lacks some objects";
        reporter.status("Left out", &format!("the history and its tags, because {why}"));
        let how =
            "the task had one commit; for `git log` or `git describe`, clone without --filter";
        reporter.status("", &how);
    }
    tell_hand_off(outcome, reporter);
    if task.record.state == State::Kept {
        reporter.status("Kept", &format!("the work in {}", task.work().display()));
        let ways = format!(
            "`envc run --resume --task {name}` goes on with it; `envc rm --force {name}` drops it"
        );
        return reporter.status("", &ways);
    }
    let folder = task.ignored_files();
    let small = "only some small files of these, which --resume does not put back";
    for (saved, verb, what) in [
        (Saved::Whole, "Saved", format!("ignored files in {}", folder.display())),
        (Saved::Partly, "Saved", format!("{small}, in {}", folder.display())),
        (Saved::No, "Dropped", "ignored files that are too large or too many, or are links".into()),
    ] {
        let places = outcome.ignored.iter().filter(|place| place.saved == saved);
        if let Some(names) = some_of(places.map(|place| &place.name)) {
            reporter.status(verb, &format!("{what}: {names}"));
        }
    }
}

pub fn tell_hand_off(outcome: &Outcome, reporter: &dyn Reporter) {
    if let Some(((branch, _), count)) = outcome.branch.as_ref().zip(outcome.commits) {
        let place = outcome.moved_to.as_ref().map(|it| format!(" of {it}")).unwrap_or_default();
        let commits = plural(count, "new commit");
        reporter.status("Handed off", &format!("{commits} on the branch {branch}{place}"));
    }
    super::summary::tell_changes(outcome, reporter);
    outcome.refusals.iter().for_each(|why| reporter.status("Refused", &why));
    outcome.advice.iter().for_each(|how| reporter.status("", &how));
    for what in outcome.left_behind.iter().take(2 * MOST_NAMES) {
        reporter.status("Left behind", &what);
    }
    if let Some(rest @ 1..) = outcome.left_behind.len().checked_sub(2 * MOST_NAMES) {
        reporter.status("", &format!("and {rest} more"));
    }
    if let Some(names) = some_of(&outcome.from_setup) {
        reporter.status("Left out", &format!("what `setup` changed and the task did not: {names}"));
    }
    outcome.collected.iter().for_each(|path| reporter.status("Collected", &path.display()));
}

/// The first few, if there are any.
pub fn some_of(names: impl IntoIterator<Item = impl Display>) -> Option<String> {
    let mut names = names.into_iter();
    let first = Vec::from_iter(names.by_ref().take(MOST_NAMES).map(|name| name.to_string()));
    match names.count() {
        0 => (!first.is_empty()).then(|| first.join(", ")),
        rest => Some(format!("{} and {rest} more", first.join(", "))),
    }
}
