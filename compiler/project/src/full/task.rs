//! Starting a project's tasks, and finding those of this machine.

mod allow;
mod doctor;
pub(crate) mod guest;
mod hosting;
mod left_out;
mod logs;
mod names;
mod outcome;
mod probe;
mod run;
mod stop;
mod summary;

pub use allow::{allow, allow_line, wishes};
pub use doctor::{Requirement, survey};
use envc_driver::assumed::Placed;
use envc_driver::load;
use envc_error::{Error, Result};
use envc_reporter::waiting_for;
use envc_runner::suggest::Suggestions;
use envc_runner::{Record, Scope, Task, Tasks};
use envc_schema::{Disk, Files, Repository};
pub use logs::send_logs;
pub use names::names;
pub use outcome::{some_of, tell_hand_off};
pub use run::StartOptions;
pub use stop::stop;
pub use summary::tell_summary;

use crate::{Machine, Reporter};

/// The tasks of this machine. It first finishes those whose envc was killed.
pub fn open(machine: &Machine, reporter: &dyn Reporter) -> Result<Tasks> {
    open_and_salvage(machine, reporter).map(|(tasks, _)| tasks)
}

/// Also gives those that it has finished.
fn open_and_salvage(machine: &Machine, reporter: &dyn Reporter) -> Result<(Tasks, Vec<Task>)> {
    let mut finished = Vec::new();
    let tasks = Tasks::open(&machine.state_folder()?)?.sending_logs_to(machine.collector());
    for salvaged in waiting_for("the hand-off of tasks whose envc was killed", || tasks.salvage())?
    {
        match salvaged {
            Ok(task) => {
                let name = &task.record.name;
                let cause =
                    if task.may_be_damaged() { "machine went down" } else { "envc was killed" };
                reporter.status("Salvaged", &format!("the task {name}, whose {cause}"));
                outcome::tell_outcome(&task, reporter);
                finished.push(task);
            }
            Err(error) => {
                reporter.status("Unfinished", &format!("a task whose envc was killed: {error}"))
            }
        }
    }
    Ok((tasks, finished))
}

/// Removes the clones that are kept to start tasks quickly, unless `dry_run`. Returns their number.
pub fn free_spares(machine: &Machine, dry_run: bool) -> Result<usize> {
    // With no state folder, no task has run.
    machine.state_folder().map_or(Ok(0), |folder| envc_runner::free_spares(&folder, dry_run))
}

/// The one that is named, or else the latest of the repository around the working folder.
pub fn find(tasks: &Tasks, name: Option<&str>) -> Result<Task> {
    let here = load::working_repository().root;
    let none = || {
        Error::input("this repository has no task")
            .help("`envc ls` lists those of all repositories")
    };
    match name {
        Some(name) => tasks.find(name, &here, Scope::Anywhere),
        None => tasks.latest(&here, |_| true)?.ok_or_else(none),
    }
}

/// A patch for the task's definition, from what it was denied and what it did not use.
pub fn suggest(task: &Task, reporter: &dyn Reporter) -> Result<String> {
    let Record { definition: path, environment: name, .. } = &task.record;
    let place = task.assumed_place();
    let is_later = match &place {
        Some(place) => envc_runner::assumed::is_superseded(path, place)?,
        None => false,
    };
    let placed = place.as_deref().map(|place| Placed { file: path, place });
    let (files, path): (&dyn Files, &std::path::Path) = match &placed {
        Some(placed) if is_later => (&Disk, placed.place),
        Some(placed) => (placed, placed.place),
        None => (&Disk, path.as_path()),
    };
    let (repository, mut sources) =
        (Repository::around(files, path.parent().unwrap_or(path)), load::sources());
    let all = load::definition(&repository, path, &mut sources).into_iter();
    let all = Vec::from_iter(all.flat_map(|it| it.environments));
    // The user may have given theirs another name than the assumed one had.
    let takes_any = is_later && all.len() == 1;
    let environment = all.into_iter().find(|each| takes_any || *each.name == *name);
    let environment = environment.ok_or_else(|| {
        Error::input(format!("{} no longer has a valid environment `{name}`", path.display()))
            .help("`envc check` shows any mistakes in it")
    })?;
    let file = repository.relative(path).unwrap_or_default();
    let Suggestions { patch, unused, hints } =
        envc_runner::suggest::suggest(task, &environment, &sources, &file, is_later)?;
    hints.iter().for_each(|note| reporter.status("Hint", note));
    unused.iter().for_each(|note| reporter.status("Unused", note));
    let is_at_root = load::working_folder() == repository.root;
    let place = if is_at_root { "" } else { " at the repository's root" };
    let warning = format!(
        "this before `git apply`{place}: the agent chose each line that is marked as refused"
    );
    match patch.is_empty() {
        true => reporter.status("Nothing", &"to patch"),
        false => reporter.status("Review", &warning),
    }
    Ok(patch)
}
