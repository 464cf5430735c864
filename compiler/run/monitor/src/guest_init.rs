//! Process 1 of a task's VM or container.

pub(crate) mod audit;
mod commands;
mod container;
mod copies;
mod kept;
mod limits;
pub(crate) mod remote;
mod vm;

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use envc_sandbox::network::{self, QueryRelay};
use rustix::thread::CapabilitySet;

use crate::plan::{GUEST_FILE, SHARE};
use crate::tunnel::Tunnel;
use crate::{FAILED, GuestPlan, detach, frame};
use commands::Commands;

pub const NAME: &str = "envc-init";

/// What the guest init holds on to for later.
struct GuestRoot {
    kept: kept::Kept,
    /// The task's `cgroup.procs`.
    cgroup: Option<File>,
    refusals: envc_sandbox::limits::cgroup::Refusals,
    /// A VM's `drop_caches`, which is read-only in the new root.
    caches: Option<File>,
}

/// The guest ends if this returns, and the host then shows what it said.
pub(crate) fn main(worktrees: fn(&Path) -> Vec<PathBuf>) -> i32 {
    let is_remote = std::env::args().nth(2).is_some_and(|word| word == remote::REMOTE);
    let Err(error) = if is_remote { remote::serve(worktrees) } else { serve(worktrees) };
    // The host has hung up, as it does at the end.
    if error.kind() == io::ErrorKind::UnexpectedEof {
        return 0;
    }
    _ = writeln!(io::stderr(), "envc: {error}");
    _ = rustix::termios::tcdrain(io::stderr());
    FAILED
}

fn serve(worktrees: fn(&Path) -> Vec<PathBuf>) -> io::Result<std::convert::Infallible> {
    let is_vm = std::env::args().next().is_some_and(|program| program.starts_with(SHARE));
    let (guest, line, outgoing): (GuestPlan, _, _) = if is_vm {
        let line = open_line();
        let guest = serde_json::from_slice(&fs::read(format!("{SHARE}{GUEST_FILE}"))?)?;
        (guest, line.try_clone()?, line)
    } else {
        let line = File::from(io::stdin().as_fd().try_clone_to_owned()?);
        (frame::receive(&line)?, line, io::stdout().as_fd().try_clone_to_owned()?.into())
    };
    serve_on(guest, line, outgoing, worktrees, &|| {})
}

/// Calls `entered` once the guest's files are in place.
fn serve_on(
    guest: GuestPlan,
    line: impl Read,
    outgoing: impl Write + Send + 'static,
    worktrees: fn(&Path) -> Vec<PathBuf>,
    entered: &dyn Fn(),
) -> io::Result<std::convert::Infallible> {
    let root = match &guest.container {
        Some(container) => container::enter(&guest, container)?,
        None => vm::enter(&guest)?,
    };
    entered();
    // A remote one has done this first of all.
    if !guest.is_remote() {
        about("the loopback", settle_network(guest.container.is_some()))?;
    }
    let queries = about("the loopback", QueryRelay::bind(guest.direct))?;
    detach(move || queries.serve());
    let tunnel = Tunnel::new(outgoing, false);
    guest.served.iter().try_for_each(|port| tunnel.forward(*port))?;
    let published = guest.published.clone();
    let commands = Arc::new(Commands::new(guest, root, tunnel.clone(), worktrees));
    let reaper = commands.clone();
    detach(move || reaper.reap());
    Err(tunnel.serve(line, published, move || {
        let ((ours, theirs), commands) = (UnixStream::pair()?, commands.clone());
        detach(move || commands.answer(&ours));
        Ok(theirs)
    }))
}

/// Call it with one thread.
fn settle_network(is_container: bool) -> io::Result<()> {
    network::add_guest_address()?;
    if is_container {
        let mut held = rustix::thread::capabilities(None)?;
        held.effective.remove(CapabilitySet::NET_ADMIN);
        held.permitted.remove(CapabilitySet::NET_ADMIN);
        rustix::thread::set_capabilities(None, held)?;
    }
    Ok(())
}

/// The port appears a moment after its device, and reads as empty until the host's end is open.
fn open_line() -> File {
    use rustix::event::{PollFd, PollFlags, poll};
    let line = once(|| {
        let mut devices = fs::read_dir("/dev").ok()?.flatten();
        let port =
            devices.find(|each| each.file_name().as_encoded_bytes().starts_with(b"vport"))?;
        File::options().read(true).write(true).open(port.path()).ok()
    });
    once(|| {
        let mut ready = [PollFd::new(&line, PollFlags::IN)];
        poll(&mut ready, None).ok().filter(|_| !ready[0].revents().contains(PollFlags::HUP))
    });
    line
}

/// The monitor's limit on the boot ends this wait.
fn once<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    loop {
        match attempt() {
            Some(found) => return found,
            None => std::thread::sleep(Duration::from_millis(5)),
        }
    }
}

/// Names the path in an error.
fn about<T, E: Into<io::Error>>(path: impl AsRef<Path>, outcome: Result<T, E>) -> io::Result<T> {
    outcome
        .map_err(|cause| io::Error::other(format!("{}: {}", path.as_ref().display(), cause.into())))
}
