//! `envc diff --task`, `envc handoff` and `envc sync`. The envc that runs the task does the work, so
//! none of it can overlap with the hand-off at the task's end.

use std::fs::File;

use envc_error::{Context, Error, Result};
use serde::{Deserialize, Serialize};

use super::Live;
use crate::git::Git;
use crate::handoff::{so_far, sync};
use crate::host_plan::HostPlan;
use crate::log::{Entry, Kind};
use crate::record::{Outcome, Record, State};
use crate::workspace::PrivateClone;
use crate::{Task, tasks};

pub use crate::handoff::sync::UPSTREAM;

#[derive(Serialize, Deserialize)]
pub enum Request {
    Diff { stat: bool },
    HandOff,
    Sync,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Answer {
    /// In hex, since a patch need not be text.
    Patch(String),
    HandedOff(Box<Outcome>),
    Synced(usize),
}

/// The task's changes as a patch or its statistics, in whatever state the task is.
pub fn diff(task: &Task, stat: bool) -> Result<Vec<u8>> {
    let Record { name, state, plan, outcome, .. } = &task.record;
    match state {
        State::Running => {
            let patch: String = super::ask(task, &super::Request::Work(Request::Diff { stat }))?;
            hex::decode(patch).map_err(|_| Error::outside("the task's answer is no patch"))
        }
        State::Kept => {
            let lock = File::open(task.folder.join(tasks::LOCK)).could_not("lock the task")?;
            lock.try_lock().map_err(|_| {
                Error::outside(format!("another envc is using the task `{name}`")).help("try again")
            })?;
            let patch = so_far::patch(clone_of(task)?, plan, outcome, stat);
            // A child of another thread may have a copy of the file.
            lock.unlock().could_not("unlock the task")?;
            patch.map_err(|error| masked(error, task))
        }
        State::Finished => match (&outcome.summary, &outcome.branch) {
            (Some(it), _) => {
                let git = Git::directory(&it.repository);
                if !(git.has_commit(&it.from) && git.has_commit(&it.to)) {
                    let place = it.repository.display();
                    return Err(Error::input(format!(
                        "{place} no longer has the work of `{name}`"
                    ))
                    .help("if the repository has moved, look at the task's branch there"));
                }
                let patch = so_far::between(&git, (&it.from, &it.to), stat)?;
                Ok(plan.secrets.mask_bytes(&patch))
            }
            (None, Some((branch, _))) => {
                Err(Error::input(format!("the task `{name}` did not record where its work began"))
                    .help(format!("`git diff ...{branch}` shows its branch")))
            }
            (None, None) if plan.is_bound => Err(has_no_clone(name)),
            (None, None) => Ok(Vec::new()),
        },
    }
}

/// Puts a running task's work so far on its branch. A refusal is in the outcome.
pub fn hand_off(task: &Task) -> Result<Outcome> {
    super::ask(task, &super::Request::Work(Request::HandOff))
}

/// Gives a running task the user's HEAD as [`UPSTREAM`]. Returns how many commits are new to it.
pub fn sync(task: &Task) -> Result<usize> {
    super::ask(task, &super::Request::Work(Request::Sync))
}

pub(crate) fn answer(request: Request, live: &mut Live) -> Result<impl Serialize + use<>> {
    let syncs = matches!(request, Request::Sync);
    let answer = match live.mirror.clone() {
        Some(mirror) => mirror.with_clone(syncs, || serve(request, live)),
        None => serve(request, live),
    };
    answer.map_err(|error| masked(error, live.task))
}

fn serve(request: Request, live: &mut Live) -> Result<Answer> {
    crate::logins::update_secrets(live.task)?;
    let Record { plan, outcome, .. } = &live.task.record;
    let clone = clone_of(live.task)?;
    match request {
        Request::Diff { stat } => {
            Ok(Answer::Patch(hex::encode(so_far::patch(clone, plan, outcome, stat)?)))
        }
        Request::Sync => sync::bring_in(clone, plan).map(Answer::Synced),
        Request::HandOff => {
            let has_setup = !HostPlan::of(live.options.environment).setup.is_empty();
            let outcome = hand_off_now(live.task, has_setup)?;
            let wanted = &live.task.record.plan.branch;
            let branch = outcome.branch.as_ref().map_or(wanted, |(name, _)| name);
            let mut entry = Entry::new(Kind::Handoff, branch.clone(), outcome.refusals.is_empty());
            entry.detail = format!("while the task ran; {}", outcome.in_brief());
            live.log.record(entry).could_not("write the task's log")?;
            Ok(Answer::HandedOff(outcome.into()))
        }
    }
}

/// The record gets only where the work is. The rest of the outcome is true only of this moment.
pub(crate) fn hand_off_now(task: &mut Task, has_setup: bool) -> Result<Outcome> {
    let Record { plan, outcome, .. } = &task.record;
    let (branch, summary) = (outcome.branch.clone(), outcome.summary.clone());
    let mut now = Outcome { branch, summary, ..Outcome::default() };
    if let Err(error) = so_far::hand_off(clone_of(task)?, plan, has_setup, &mut now) {
        now.refuse(error);
    }
    now.mask(&plan.secrets);
    task.record.outcome.branch.clone_from(&now.branch);
    task.record.outcome.summary.clone_from(&now.summary);
    task.save().map(|()| now)
}

fn clone_of(task: &Task) -> Result<&PrivateClone> {
    task.record.plan.clone.as_ref().ok_or_else(|| has_no_clone(&task.record.name))
}

fn has_no_clone(name: &str) -> Error {
    Error::input(format!("the task `{name}` has no clone: its workspace is your own checkout"))
        .help("use git there")
}

/// The guest chose the names that an error quotes.
fn masked(mut error: Error, task: &Task) -> Error {
    let texts = [&mut error.message].into_iter().chain(&mut error.details);
    texts.for_each(|text| *text = task.record.plan.secrets.mask(text));
    error
}
