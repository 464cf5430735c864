//! Puts a process under a task's filter, and hands it to the watcher.
//!
//! A process can be below only one seccomp listener. Where the machine has one already, as WSL2
//! does with mirrored networking, the filter stops calls for a tracer instead.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use envc_error::{Error, Result};
use rustix::io::retry_on_intr;

use crate::diagnose::{During, SetupStep};
use crate::filter::{self, TaskFilter, load_program};
use crate::{FAILED, channel};

const NO_TRACER: &str = "this machine has a seccomp listener of its own, and does not let envc \
    use ptrace instead, so a task cannot be logged";
const ALLOW_TRACER: &str = "run envc outside any debugger, with `kernel.yama.ptrace_scope` below \
    3, or in WSL2 set `networkingMode=nat` in .wslconfig";

/// `sender` tells [`crate::watch`] who this is. It allocates nothing, and must follow a fork.
pub(crate) fn attach(code: &mut TaskFilter, watcher: &UnixStream, sender: &[u8]) -> io::Result<()> {
    match load_program(&mut code.for_listener, true) {
        Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {
            await_tracer(watcher, sender)?;
            load_program(&mut code.for_tracer, false).map(drop)
        }
        loaded => {
            let listener = loaded?.ok_or(io::ErrorKind::Unsupported)?;
            channel::send_descriptors(watcher, sender, &[listener.as_fd()])
        }
    }
}

/// Sends a new socket in the listener's place. The kernel tells the watcher who made it, by the
/// id in the watcher's own namespace. A byte comes back once this process is traced.
fn await_tracer(watcher: &UnixStream, sender: &[u8]) -> io::Result<()> {
    let (ours, theirs) = UnixStream::pair()?;
    channel::send_descriptors(watcher, sender, &[theirs.as_fd()])?;
    drop(theirs);
    if retry_on_intr(|| rustix::io::read(&ours, &mut [0_u8]))? == 1 {
        return Ok(());
    }
    // An error could carry only a number to the parent.
    for part in ["envc: ", NO_TRACER, ": ", ALLOW_TRACER, "\n"] {
        _ = rustix::io::write(rustix::stdio::stderr(), part.as_bytes());
    }
    // SAFETY: it runs none of the parent's handlers.
    unsafe { libc::_exit(FAILED) }
}

/// How a task that this process starts would be watched, in words.
pub fn way_of_watching() -> Result<&'static str> {
    // The filter ends with its thread.
    let listen = || {
        rustix::thread::set_no_new_privs(true)?;
        load_program(&mut filter::for_nothing(), true).map(drop)
    };
    let thread = std::thread::Builder::new().spawn(listen).during(SetupStep::Filter)?;
    match thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)) {
        Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {
            let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope");
            if scope.is_ok_and(|scope| scope.trim() == "3") {
                return Err(Error::outside(NO_TRACER).help(ALLOW_TRACER));
            }
            Ok(
                "by ptrace, since this machine has a seccomp listener; a guest cannot use a debugger",
            )
        }
        loaded => loaded.map(|()| "by a seccomp listener").during(SetupStep::Filter),
    }
}

#[cfg(test)]
mod tests {
    use std::process::{Command, Stdio};

    use super::*;
    use crate::{Entry, Seen, Watched};

    /// As a guest init starts one: the command's parent is also its watcher.
    #[test]
    #[ignore = "needs root"]
    fn below_another_listener_a_call_that_is_not_recorded_fails() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "unrecorded").unwrap();
        let _listener = load_program(&mut filter::for_nothing(), true).unwrap();
        assert!(way_of_watching().unwrap().starts_with("by ptrace"));

        let mut shell = Command::new("sh");
        shell.args(["-c", "cat $0 2>&1; kill -USR1 $$"]).arg(file.path()).stdout(Stdio::piped());
        let ((watcher, calls), ids, cgroup) = (UnixStream::pair().unwrap(), (0, 0), None);
        Entry { ids, is_confined: true, watches_reads: true, has_terminal: false, cgroup, watcher }
            .apply_to(shell.env("LC_ALL", "C"));
        let watched = Watched { folders: vec![file.path().into()], ..Watched::default() };
        let record = |seen| matches!(seen, Seen::Exec { .. });
        let output = std::thread::scope(|threads| {
            threads.spawn(|| crate::watch(&calls, &watched, &record).unwrap());
            shell.output().unwrap()
        });
        let printed = String::from_utf8_lossy(&output.stdout);
        assert!(printed.ends_with("Input/output error\n"), "{printed}");
        assert_eq!(crate::exit_code(output.status), 128 + libc::SIGUSR1);
    }
}
