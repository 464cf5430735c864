//! The commands about tasks.

pub(crate) mod doctor;
pub(crate) mod guest;
pub(crate) mod log;
pub(crate) mod manage;
mod outcome;
mod probe;
pub(crate) mod run;
pub(crate) mod sidecar;

use std::path::{Path, PathBuf};

use envc_error::{Error, Result};
use envc_runner::{Scope, Task, Tasks};
use envc_schema::{Disk, Repository};

use crate::load;
use crate::pipeline::machine;
use crate::terminal::{plural, status};
use outcome::tell_outcome;

/// Every command about tasks first finishes those whose envc was killed.
fn open_tasks() -> Result<Tasks> {
    let tasks = Tasks::open(&machine::state_folder()?)?;
    for salvaged in tasks.salvage()? {
        match salvaged {
            Ok(task) => {
                let name = &task.record.name;
                status("Salvaged", format_args!("the task {name}, whose envc was killed"));
                tell_outcome(&task);
            }
            Err(error) => {
                status("Unfinished", format_args!("a task whose envc was killed: {error}"))
            }
        }
    }
    Ok(tasks)
}

/// The repository around the working folder.
fn here() -> PathBuf {
    Repository::around(&Disk, &load::real_path(Path::new("."))).root
}

/// The one that is named, or else this repository's latest.
fn find(tasks: &Tasks, name: Option<&str>) -> Result<Task> {
    let none = || {
        Error::input("this repository has no task")
            .help("`envc ls` lists those of all repositories")
    };
    match name {
        Some(name) => tasks.find(name, &here(), Scope::Anywhere),
        None => tasks.latest(&here(), |_| true)?.ok_or_else(none),
    }
}
