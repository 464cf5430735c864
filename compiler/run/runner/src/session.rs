//! Lets a task outlive the terminal that it was started on.
//!
//! The command that the user typed is only a client. It starts a holder, in a session of its own,
//! which runs the same command again on a pseudo-terminal, keeps a copy of the screen, and serves
//! one client at a time. In the task's folder:
//!
//! ```text
//! terminal       the holder's socket
//! ending.json    what the holder left: the exit code, the title, and a screen that nobody saw
//! command        what the task was started with
//! ```

mod client;
mod holder;
mod keys;
mod modes;
mod screen;
mod wire;

use std::fs::{self, File};
use std::io::{self, IsTerminal, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use envc_error::{Context, Result};
use rustix::stdio::{dup2_stderr, dup2_stdin, stdout};
use serde::{Deserialize, Serialize};

use crate::control::at_socket;
use crate::handoff::Fingerprints;
use crate::{Task, disk};
use wire::Message;

pub use client::{Parting, attach, start};
pub(crate) use holder::become_holder_if_asked;
pub use keys::DETACH_KEY;

const SOCKET: &str = "terminal";
const ENDING: &str = "ending.json";
const COMMAND: &str = "command";
/// The name under which a holder runs the user's command.
const HELD: &str = "envc-task";
/// A listing must not wait long for a holder that is busy.
const STATUS_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Default, Serialize, Deserialize)]
pub struct Status {
    /// `None` unless a holder has the task now.
    pub is_attached: Option<bool>,
    /// The one that the guest last gave its terminal.
    pub title: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Ending {
    exit: i32,
    title: Option<String>,
    /// `None` if a client saw the end.
    screen: Option<String>,
}

/// What a holder is told when the guest has started.
#[derive(Clone, Serialize, Deserialize)]
struct Started {
    name: String,
    folder: PathBuf,
    /// Of what the guest can read, and so could print.
    secrets: Fingerprints,
}

/// Whether a holder has started this process.
pub fn is_held() -> bool {
    std::env::args_os().next().is_some_and(|name| name == HELD)
}

/// The terminal of a task, as far as it has one.
pub fn status(task: &Task) -> Status {
    let ask = || {
        let holder = at_socket(&task.folder, SOCKET, UnixStream::connect)?;
        holder.set_read_timeout(Some(STATUS_TIMEOUT))?;
        Message::AskStatus.send(&holder)?;
        Message::receive(&holder)
    };
    match ask() {
        Ok(Message::Status(status)) => status,
        _ => Status { is_attached: None, title: ending(task).and_then(|ending| ending.title) },
    }
}

/// What followed `--` when the task was last started, with secrets masked.
pub fn command(task: &Task) -> Option<String> {
    fs::read_to_string(task.folder.join(COMMAND)).ok().filter(|command| !command.is_empty())
}

fn ending(task: &Task) -> Option<Ending> {
    serde_json::from_slice(&fs::read(task.folder.join(ENDING)).ok()?).ok()
}

/// The side of the process that runs the task, whether or not it is held.
pub(crate) struct Announcer {
    started: Started,
    holder: Option<File>,
}

impl Announcer {
    /// Call this before the console is opened.
    pub(crate) fn new(task: &Task) -> Result<Self> {
        let open = || {
            [SOCKET, ENDING].iter().try_for_each(|name| disk::remove(&task.folder.join(name)))?;
            if !is_held() {
                return Ok(None);
            }
            // Up to here a run that nobody attends has had its caller's streams, so that it asked
            // no question and drew no progress bar.
            if !io::stdin().is_terminal() {
                dup2_stdin(stdout())?;
                dup2_stderr(stdout())?;
            }
            // The holder's standard output is a pipe to itself. Unlike an inherited descriptor, it
            // reaches no other program that this one starts.
            let pipe = format!("/proc/{}/fd/1", std::os::unix::process::parent_id());
            File::options().write(true).open(pipe).map(Some)
        };
        let started = Started {
            name: task.record.name.clone(),
            folder: task.folder.clone(),
            secrets: Fingerprints::default(),
        };
        Ok(Self { started, holder: open().could_not("set up the task's terminal")? })
    }

    /// Says that the guest has started.
    pub(crate) fn announce(&self, command: &str, secrets: &Fingerprints) -> Result<()> {
        note_command(&self.started.folder, command);
        let Some(mut holder) = self.holder.as_ref() else { return Ok(()) };
        let started = Started { secrets: secrets.clone(), ..self.started.clone() };
        let line = serde_json::to_string(&started).map_err(io::Error::from);
        line.and_then(|line| holder.write_all((line + "\n").as_bytes()))
            .could_not("reach the holder of the task's terminal")
    }
}

/// It is only for listings, so a full disk does not stop the task here.
fn note_command(folder: &Path, command: &str) {
    if let Err(cause) = fs::write(folder.join(COMMAND), command) {
        tracing::info!("not keeping the task's command: {cause}");
    }
}
