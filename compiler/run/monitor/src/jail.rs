//! The root of the monitor and QEMU: the run folder, read-only and without the task's mounts.

use std::io;

use envc_sandbox::{GUEST_ROOT, jail};
use rustix::mount::{MountFlags, UnmountFlags};
use rustix::process::DumpableBehavior;

/// What this process starts from now on will be in the jail too.
pub(crate) fn prepare() -> io::Result<()> {
    jail::separate()?;
    Ok(rustix::mount::unmount(GUEST_ROOT, UnmountFlags::DETACH)?)
}

/// Call it with one thread, and before the guest is given a command. Until then a guest runs only
/// its kernel and envc's guest init.
pub(crate) fn enter() -> io::Result<()> {
    jail::leave_host()?;
    let sealed = MountFlags::BIND | MountFlags::NOSUID | MountFlags::RDONLY;
    rustix::mount::mount_remount("/", sealed, "")?;
    jail::restrict(None)?;
    // QEMU has the same user, and must not get at this process's standard streams.
    Ok(rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
}
