//! `envc ls`, `exec`, `rm` and `suggest`.

use envc_error::{Error, Result};
use envc_runner::{FAILED, Record, Scope, State, Stored};
use envc_schema::{Disk, Repository};

use super::{find, here, open_tasks};
use crate::load;
use crate::pipeline::report;
use crate::terminal::{self, Exit, status};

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

pub(crate) fn list() -> Result<Exit> {
    let row = |stored: Stored| {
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
        [
            name,
            state,
            started.strftime("%Y-%m-%d %H:%M").to_string(),
            branch,
            definition.display().to_string(),
        ]
    };
    let heading = ["TASK", "STATE", "STARTED (UTC)", "BRANCH", "DEFINITION"].map(String::from);
    let rows: Vec<_> =
        [heading].into_iter().chain(open_tasks()?.all()?.into_iter().map(row)).collect();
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

pub(crate) fn exec(arguments: &Exec) -> i32 {
    let task =
        open_tasks().and_then(|tasks| tasks.find(&arguments.task, &here(), Scope::Repository));
    let code = task.and_then(|task| envc_runner::exec(&task, &arguments.command));
    code.map_err(report).unwrap_or(FAILED)
}

pub(crate) fn remove(arguments: &Remove) -> Result<Exit> {
    let tasks = open_tasks()?;
    arguments
        .tasks
        .iter()
        .try_for_each(|name| tasks.remove(name, &here(), arguments.force))
        .map(|()| Exit::Success)
}

pub(crate) fn suggest(arguments: &Suggest) -> Result<Exit> {
    let task = find(&open_tasks()?, arguments.task.as_deref())?;
    let Record { definition: path, environment: name, .. } = &task.record;
    let (repository, mut sources) =
        (Repository::around(&Disk, path.parent().unwrap_or(path)), load::sources());
    let environments =
        load::definition(&repository, path, &mut sources).map(|definition| definition.environments);
    let environment = environments
        .unwrap_or_default()
        .into_iter()
        .find(|each| *each.name == *name)
        .ok_or_else(|| {
            Error::input(format!("{} no longer has a valid environment `{name}`", path.display()))
                .help("`envc check` shows any mistakes in it")
        })?;
    let found = envc_runner::suggest::suggest(
        &task,
        &environment,
        &sources,
        &repository.relative(path).unwrap_or_default(),
    )?;
    found.notes.iter().for_each(|note| status("Unused", note));
    let is_at_root = load::real_path(".".as_ref()) == repository.root;
    let place = if is_at_root { "" } else { " at the repository's root" };
    match found.patch.is_empty() {
        true => status("Nothing", "to patch"),
        false => status(
            "Review",
            format_args!("this before `git apply`{place}: the agent chose what it asked for"),
        ),
    }
    Ok(terminal::print(&found.patch, Exit::Success))
}
