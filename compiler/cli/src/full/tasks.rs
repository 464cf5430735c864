//! `envc exec`, `rm` and `suggest`.

use envc::{Failure, Machine, task};
use envc_driver::load::working_repository;
use envc_error::Result;
use envc_runner::Scope;

use crate::terminal::{self, Exit, Terminal};

#[derive(clap::Args)]
pub(crate) struct Exec {
    /// A task that is running
    task: String,
    /// What to run in it
    #[arg(last = true, value_name = "COMMAND", default_value = "/bin/bash")]
    command: Vec<String>,
}

#[derive(clap::Args)]
pub(crate) struct Remove {
    /// Tasks that have ended
    #[arg(required = true, value_name = "TASK")]
    tasks: Vec<String>,
    /// Also delete work that is on no branch
    #[arg(long)]
    force: bool,
}

#[derive(clap::Args)]
pub(crate) struct Suggest {
    /// The task [default: this repository's latest]
    task: Option<String>,
}

pub(super) fn exec(arguments: &Exec, machine: &Machine) -> Result<i32, Failure> {
    let tasks = task::open(machine, &Terminal)?;
    let task = tasks.find(&arguments.task, &working_repository().root, Scope::Repository)?;
    Ok(envc_runner::exec(&task, &arguments.command)?)
}

pub(super) fn remove(arguments: &Remove, machine: &Machine) -> Result<Exit> {
    let (tasks, here) = (task::open(machine, &Terminal)?, working_repository().root);
    arguments.tasks.iter().try_for_each(|name| tasks.remove(name, &here, arguments.force))?;
    Ok(Exit::Success)
}

pub(super) fn suggest(arguments: &Suggest, machine: &Machine) -> Result<Exit> {
    let task = task::find(&task::open(machine, &Terminal)?, arguments.task.as_deref())?;
    Ok(terminal::print(&task::suggest(&task, &Terminal)?, Exit::Success))
}
