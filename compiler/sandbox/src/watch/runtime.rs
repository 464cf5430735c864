//! Starts runc or crun under the task's filter, so that the guest inherits it.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::{AUDIT_SOCKET, channel, filter};

/// The first word of such a command. No program has this name: the launcher acts on it.
pub(crate) const NAME: &str = "envc-filtered";
const WITH_READS: &str = "reads";

/// The words that make a launcher start `runtime` so. Its configuration must have
/// [`crate::runtime_profile`].
pub fn filtered(runtime: &[String], watches_reads: bool) -> Vec<String> {
    let watched = if watches_reads { WITH_READS } else { "commands" };
    [&[NAME.into(), watched.into()], runtime].concat()
}

/// From the words after [`NAME`]. The caller must be in the run folder, with the launcher's rights.
pub(crate) fn command(words: &[String]) -> io::Result<Command> {
    let [watched, program, arguments @ ..] = words else {
        return Err(io::ErrorKind::InvalidInput.into());
    };
    let mut code = filter::for_runtime(watched == WITH_READS);
    let watcher = UnixStream::connect(AUDIT_SOCKET)?;
    let load = move || {
        let listener = filter::load_program(&mut code, true)?.ok_or(io::ErrorKind::Unsupported)?;
        channel::send_descriptors(&watcher, NAME.as_bytes(), &[listener.as_fd()])
    };
    let mut command = Command::new(program);
    // SAFETY: `load` makes only system calls, and allocates nothing.
    unsafe { command.args(arguments).pre_exec(load) };
    Ok(command)
}
