//! The commands about tasks.

pub(crate) mod doctor;
pub(crate) mod guest;
pub(crate) mod log;
pub(crate) mod manage;
mod probe;
pub(crate) mod run;
pub(crate) mod sidecar;

use std::path::Path;

use envc_error::{Error, Result};
use envc_runner::{Outcome, State, Task, Tasks};
use envc_schema::{Disk, Repository};

use crate::load;
use crate::pipeline::machine;
use crate::terminal::{plural, status};

/// Every command about tasks first finishes those whose envc was killed.
fn open_tasks() -> Result<Tasks> {
    let tasks = Tasks::open(&machine::state_folder()?)?;
    for task in tasks.salvage() {
        status("Salvaged", format_args!("the task {}, whose envc was killed", task.record.name));
        tell_outcome(&task);
    }
    Ok(tasks)
}

/// The one that is named, or else this repository's latest.
fn find(tasks: &Tasks, name: Option<&str>) -> Result<Task> {
    let root = Repository::around(&Disk, &load::real_path(Path::new("."))).root;
    let latest = || tasks.all().into_iter().rfind(|task| task.record.definition.starts_with(&root));
    let none = || {
        Error::input("this repository has no task")
            .help("`envc ls` lists those of all repositories")
    };
    name.map_or_else(|| latest().ok_or_else(none), |name| tasks.get(name))
}

fn tell_outcome(task: &Task) {
    let name = &task.record.name;
    tell_hand_off(&task.record.outcome);
    if task.record.state == State::Kept {
        status("Kept", format_args!("the work in {}", task.work().display()));
        status(
            "",
            format_args!(
                "`envc run --resume --task {name}` goes on with it; `envc rm --force {name}` drops it"
            ),
        );
    }
}

fn tell_hand_off(outcome: &Outcome) {
    if let Some(((branch, _), count)) = outcome.branch.as_ref().zip(outcome.commits) {
        status(
            "Handed off",
            format_args!("{} on the branch {branch}", plural(count, "new commit")),
        );
    }
    outcome.refusals.iter().for_each(|why| status("Refused", why));
    outcome.mend().into_iter().for_each(|how| status("", how));
    outcome.left_behind.iter().for_each(|what| status("Left behind", what));
    outcome.collected.iter().for_each(|path| status("Collected", path.display()));
}
