//! `envc ls`, `exec`, `rm` and `suggest`.

use envc::{Failure, Machine, task};
use envc_driver::load::working_repository;
use envc_error::Result;
use envc_runner::{Record, Scope, State, StoredTask};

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

pub(super) fn list(machine: &Machine) -> Result<Exit> {
    let row = |stored: StoredTask| {
        let Record { name, definition, started, state, outcome, .. } = match stored {
            Ok(task) => task.record,
            Err(task) => {
                let folder = task.folder.display().to_string();
                return [task.id, "unreadable".into(), "-".into(), "-".into(), folder];
            }
        };
        let state = match (state, outcome.exit) {
            (State::Running, _) => "running".into(),
            (State::Kept, _) => "kept".into(),
            (_, Some(code)) => format!("exit {code}"),
            (_, None) => "salvaged".into(),
        };
        let branch = outcome.branch.map_or("-".into(), |(name, _)| name);
        let started = started.strftime("%Y-%m-%d %H:%M").to_string();
        [name, state, started, branch, definition.display().to_string()]
    };
    let heading = ["TASK", "STATE", "STARTED (UTC)", "BRANCH", "DEFINITION"].map(String::from);
    let mut rows = vec![heading];
    rows.extend(task::open(machine, &Terminal)?.all()?.into_iter().map(row));
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths = [0, 1, 2, 3, 4].map(width);
    let line = |row: &[String; 5]| {
        let cells: Vec<_> =
            row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        envc_report::printable(cells.join("  ").trim_end()) + "\n"
    };
    Ok(terminal::print(&rows.iter().map(line).collect::<String>(), Exit::Success))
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
