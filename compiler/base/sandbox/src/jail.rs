//! Confines the processes that a guest talks to: QEMU, its file server and the monitor. They start
//! with the host's files, wherever they are installed, and then lose access to them all.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::mount::{MountPropagationFlags, UnmountFlags};
use rustix::thread::UnshareFlags;

use crate::{drop_all_privileges, filter};

/// Gives this process, and those that it starts from now on, mounts and IPC of their own.
pub fn separate() -> io::Result<()> {
    Ok(crate::unshare(UnshareFlags::NEWNS | UnshareFlags::NEWIPC)?)
}

pub(crate) fn make_mounts_private() -> rustix::io::Result<()> {
    rustix::mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
}

/// Makes the mount at the working folder the root of all of those processes, and drops the rest.
pub fn leave_host() -> io::Result<()> {
    rustix::process::pivot_root(".", ".")?;
    rustix::mount::unmount(".", UnmountFlags::DETACH)?;
    Ok(rustix::process::chdir("/")?)
}

/// Leaves this thread, and all that it starts, with no capability and with a guest's system calls.
/// It takes these ids if there are any.
pub fn restrict(ids: Option<(u32, u32)>) -> io::Result<()> {
    drop_all_privileges(ids)?;
    filter::load_program(&mut filter::for_helper(), false).map(drop)
}

/// Like [`restrict`], for a command which keeps its ids.
pub fn restrict_command(command: &mut Command) {
    let mut code = filter::for_helper();
    let restrict = move || {
        drop_all_privileges(None).and_then(|()| filter::load_program(&mut code, false)).map(drop)
    };
    // SAFETY: `restrict` makes only system calls, and allocates nothing.
    unsafe { command.pre_exec(restrict) };
}
