//! `envc attach` and `stop`, and the part of `envc run` that lets a task outlive its terminal.

use envc::{Failure, Machine, Reporter, task};
use envc_driver::load::working_repository;
use envc_error::{Error, Result};
use envc_runner::session::{self, Parting};
use envc_runner::{FAILED, Record, Scope, State, Task, Tasks};

use crate::terminal::{self, Exit, Terminal};

#[derive(clap::Args)]
pub(crate) struct DetachFlag {
    /// Start the task in the background, and print its name
    #[arg(short, long)]
    detach: bool,
}

#[derive(clap::Args)]
pub(crate) struct Attach {
    /// The task [default: this repository's latest that is running, or else its latest]
    task: Option<String>,
}

#[derive(clap::Args)]
pub(crate) struct Stop {
    /// The task [default: the one that is running in this repository]
    task: Option<String>,
}

impl DetachFlag {
    /// Gives the run to a background process if it is on a terminal or is to be detached, and then
    /// gives its exit code. With `None`, it is for this process to run the task.
    pub(super) fn delegate(&self) -> Result<Option<i32>> {
        if session::is_held() || !(self.detach || envc_runner::is_interactive()) {
            return Ok(None);
        }
        let (parting, name) = session::start(self.detach)?;
        let code = part(parting, name.as_deref())?;
        let printed = match name.filter(|_| self.detach) {
            Some(name) => terminal::print(&format!("{name}\n"), Exit::Success),
            None => Exit::Success,
        };
        Ok(Some(if printed == Exit::Success { code } else { FAILED }))
    }
}

pub(super) fn attach(arguments: &Attach, machine: &Machine) -> Result<i32, Failure> {
    let tasks = task::open(machine, &Terminal)?;
    let task = match &arguments.task {
        None => tasks.latest(&working_repository().root, is_running)?,
        Some(_) => None,
    };
    let task = task.map_or_else(|| task::find(&tasks, arguments.task.as_deref()), Ok)?;
    let name = &task.record.name;
    if let Some(parting) = session::attach(&task)? {
        return Ok(part(parting, Some(name.as_str()))?);
    }
    let task = tasks.again(&task)?;
    if is_running(&task.record) {
        let why = "it is still starting, or was started with neither a terminal nor --detach";
        let error = Error::input(format!("the task `{name}` has no terminal to attach to: {why}"));
        let ways = format!("`envc log --follow {name}` follows it; `envc exec {name}` enters it");
        return Err(error.help(ways).into());
    }
    task::tell_summary(&task, &Terminal);
    let outcome = &task.record.outcome;
    Ok(outcome.exit.filter(|_| outcome.refusals.is_empty()).unwrap_or(FAILED))
}

pub(super) fn stop(arguments: &Stop, machine: &Machine) -> Result<Exit> {
    let tasks = task::open(machine, &Terminal)?;
    let task = match &arguments.task {
        Some(name) => tasks.find(name, &working_repository().root, Scope::Repository)?,
        None => only_running(&tasks)?,
    };
    if is_running(&task.record) {
        Terminal.status("Stopping", &format!("the task {}", task.record.name));
    }
    let task = task::stop(task, machine, &Terminal)?;
    if is_running(&task.record) {
        let error = Error::outside(format!("the task `{}` was not finished", task.record.name));
        return Err(error.help("fix what is reported above, and run `envc ls`"));
    }
    task::tell_summary(&task, &Terminal);
    Ok(if task.record.outcome.refusals.is_empty() { Exit::Success } else { Exit::Findings })
}

fn is_running(record: &Record) -> bool {
    record.state == State::Running
}

/// It does not guess among several, since an agent that is stopped cannot go on where it was.
fn only_running(tasks: &Tasks) -> Result<Task> {
    let here = working_repository().root;
    let Some(task) = tasks.latest(&here, is_running)? else {
        return Err(Error::input("this repository has no task that is running")
            .help("`envc ls` lists those of all repositories"));
    };
    match tasks.latest(&here, |other| is_running(other) && other.name != task.record.name)? {
        None => Ok(task),
        Some(_) => Err(Error::input("this repository has several tasks that are running")
            .help("name one of those that `envc ls` lists")),
    }
}

/// Says what has become of the task, and gives the exit code. It has no name if it never started.
fn part(parting: Parting, name: Option<&str>) -> Result<i32> {
    let (code, why) = match parting {
        Parting::Ended(code) => return Ok(code),
        Parting::Detached => (0, ""),
        Parting::Signal(signal) => (128 + signal, ""),
        Parting::Replaced => (FAILED, " in another terminal"),
        Parting::Lost => {
            let way = name.map(|name| format!(", and `envc attach {name}` goes back to it"));
            return Err(Error::outside("lost the connection to the task's terminal")
                .help(format!("`envc ls` shows the task's state{}", way.unwrap_or_default())));
        }
    };
    if let Some(name) = name {
        Terminal.status("Detached", &format!("from the task {name}, which is still running{why}"));
        let ways = format!("`envc attach {name}` goes back to it; `envc stop {name}` ends it");
        Terminal.status("", &ways);
    }
    Ok(code)
}
