//! Tells the host when the kernel has held the task to a limit, which only the inside can see.

use std::os::unix::net::UnixStream;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use envc_sandbox::Seen;
use envc_sandbox::limits::FORK_FAILURE_GRACE;
use envc_sandbox::limits::cgroup::Refusals;

use super::audit;
use crate::{FAILED, GuestPlan};

const PAUSE: Duration = Duration::from_millis(100);

/// Where an engine shows a container its cgroups, in either version.
pub(super) fn in_container() -> Refusals {
    let folders = ["/sys/fs/cgroup", "/sys/fs/cgroup/memory", "/sys/fs/cgroup/pids"];
    Refusals::of(folders.map(AsRef::as_ref))
}

/// A task that owns its VM may set limits of its own in there, and meet them.
pub(super) fn in_vm(guest: &GuestPlan) -> Refusals {
    Refusals::of(
        ["/proc", "/limits/task"].map(AsRef::as_ref).into_iter().filter(|_| guest.is_confined),
    )
}

/// The exit code of the task's command. At a limit it is not waited for, since with the process
/// table full the guest init could not take the host's order to stop it.
pub(super) fn wait(exit: &Receiver<i32>, refusals: &Refusals, host: &UnixStream) -> i32 {
    loop {
        let code = exit.recv_timeout(PAUSE);
        if let Some(resource) = refusals.first() {
            audit::report(host, Seen::Refused(resource));
            return code.or_else(|_| exit.recv_timeout(FORK_FAILURE_GRACE)).unwrap_or(FAILED);
        }
        if code != Err(RecvTimeoutError::Timeout) {
            return code.unwrap_or(FAILED);
        }
    }
}
