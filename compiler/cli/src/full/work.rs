//! `envc diff --task`, `envc handoff` and `envc sync`.

use std::io::{self, IsTerminal};

use envc::{Machine, Reporter, task};
use envc_error::Result;
use envc_reporter::waiting_for;
use envc_runner::Task;
use envc_runner::control::work::{self, UPSTREAM};

use crate::terminal::{self, Exit, Terminal};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A task that is running [default: this repository's latest]
    task: Option<String>,
}

fn find(name: Option<&str>, machine: &Machine) -> Result<Task> {
    task::find(&task::open(machine, &Terminal)?, name)
}

pub(crate) fn diff(name: Option<&str>, stat: bool, machine: &Machine) -> Result<Exit> {
    let task = find(name, machine)?;
    let patch = waiting_for("the task's changes", || work::diff(&task, stat))?;
    if patch.is_empty() {
        Terminal.status("Nothing", &format!("has changed in the task {}", task.record.name));
    }
    // Anywhere else, it stays a patch that git can apply.
    let shown = if io::stdout().is_terminal() { escaped(&patch).into_bytes() } else { patch };
    Ok(terminal::print_bytes(&shown, Exit::Success))
}

/// Of all control characters, only line ends and tabs reach the terminal.
fn escaped(patch: &[u8]) -> String {
    let line = |line: &str| Vec::from_iter(line.split('\t').map(envc_report::printable)).join("\t");
    Vec::from_iter(String::from_utf8_lossy(patch).split('\n').map(line)).join("\n")
}

pub(super) fn hand_off(arguments: &Arguments, machine: &Machine) -> Result<Exit> {
    let task = find(arguments.task.as_deref(), machine)?;
    let outcome = waiting_for("the hand-off of the task's work", || work::hand_off(&task))?;
    task::tell_hand_off(&outcome, &Terminal);
    let is_refused = !outcome.refusals.is_empty();
    if !is_refused && outcome.commits.is_none() {
        Terminal.status("Nothing", &"to hand off yet");
    }
    Terminal.status("Left", &format!("the task {} running", task.record.name));
    Ok(if is_refused { Exit::Findings } else { Exit::Success })
}

pub(super) fn sync(arguments: &Arguments, machine: &Machine) -> Result<Exit> {
    let task = find(arguments.task.as_deref(), machine)?;
    let name = &task.record.name;
    match waiting_for("your commits to be copied", || work::sync(&task))? {
        0 => Terminal.status("Nothing", &format!("in your HEAD is new to the task {name}")),
        count => {
            let commits = if count == 1 { "commit" } else { "commits" };
            Terminal
                .status("Synced", &format!("{count} {commits} to {UPSTREAM} in the task {name}"));
            let how =
                format!("have the agent run `git merge {UPSTREAM}` or `git rebase {UPSTREAM}`");
            Terminal.status("Next", &how);
        }
    }
    Ok(Exit::Success)
}

#[cfg(test)]
#[test]
fn a_patch_keeps_its_lines_and_tabs_and_no_other_control_character() {
    let shown = escaped(b"+a\tb\n+\x1b[2K\r\xff\n");
    assert!(shown.starts_with("+a\tb\n+") && !shown.contains(['\x1b', '\r']), "{shown:?}");
}
