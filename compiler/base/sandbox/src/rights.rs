//! Drops the capabilities and ids of a process that works for a guest.

use std::fs;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::fs::{Gid, Uid};
use rustix::thread::{CapabilitySet, CapabilitySets, UnshareFlags};

use crate::filter;
use crate::watch::attach::attach;

/// For this thread and all that it starts.
pub(crate) fn keep_only(kept: CapabilitySet) -> io::Result<()> {
    limit_to(kept)?;
    set_capabilities(kept)
}

fn limit_to(kept: CapabilitySet) -> io::Result<()> {
    for capability in (0..64).map(|bit| CapabilitySet::from_bits_retain(1 << bit)) {
        if !kept.contains(capability) {
            match rustix::thread::remove_capability_from_bounding_set(capability) {
                Err(rustix::io::Errno::INVAL) => break,
                result => result?,
            }
        }
    }
    Ok(rustix::thread::set_no_new_privs(true)?)
}

pub(crate) fn set_capabilities(held: CapabilitySet) -> io::Result<()> {
    let sets =
        CapabilitySets { effective: held, permitted: held, inheritable: CapabilitySet::empty() };
    Ok(rustix::thread::set_capabilities(None, sets)?)
}

/// Gives up every capability for good, and takes these ids if there are any. It holds for this
/// thread and all that it starts.
pub fn drop_all_privileges(ids: Option<(u32, u32)>) -> io::Result<()> {
    limit_to(CapabilitySet::empty())?;
    ids.map_or(Ok(()), switch_to)?;
    set_capabilities(CapabilitySet::empty())
}

fn switch_to((uid, gid): (u32, u32)) -> io::Result<()> {
    rustix::thread::set_thread_groups(&[])?;
    rustix::thread::set_thread_gid(Gid::from_raw(gid))?;
    Ok(rustix::thread::set_thread_uid(Uid::from_raw(uid))?)
}

/// Enters a user namespace in which this process's own ids are these. It must have one thread.
pub fn appear_as((uid, gid): (u32, u32)) -> io::Result<()> {
    let (own_uid, own_gid) = (rustix::process::geteuid(), rustix::process::getegid());
    crate::unshare(UnshareFlags::NEWUSER)?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{uid} {} 1", own_uid.as_raw()))?;
    fs::write("/proc/self/gid_map", format!("{gid} {} 1", own_gid.as_raw()))
}

/// How root in a VM or a container starts one of a task's commands.
pub struct Entry {
    pub ids: (u32, u32),
    /// Otherwise it may keep and gain any privilege.
    pub is_confined: bool,
    pub watches_reads: bool,
    /// Whether its standard input is a terminal of its own.
    pub has_terminal: bool,
    /// The `cgroup.procs` that has its limits. It sees that cgroup as the root.
    pub cgroup: Option<OwnedFd>,
    /// [`crate::watch`] must be serving the other end, or the command never starts.
    pub watcher: UnixStream,
}

impl Entry {
    pub fn apply_to(self, command: &mut Command) {
        let mut code = filter::for_task(self.is_confined, self.watches_reads);
        let enter = move || {
            rustix::process::setsid()?;
            if self.has_terminal {
                rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?;
            }
            if let Some(list) = &self.cgroup {
                rustix::io::write(list, b"0")?;
                crate::unshare(UnshareFlags::NEWCGROUP)?;
            }
            attach(&mut code, &self.watcher, b"0")?;
            if self.is_confined { drop_all_privileges(Some(self.ids)) } else { switch_to(self.ids) }
        };
        // SAFETY: `enter` makes only system calls, and allocates nothing.
        unsafe { command.pre_exec(enter) };
    }
}

/// Returns the new limit.
pub fn raise_descriptor_limit() -> u64 {
    use rustix::process::{Resource, Rlimit};
    let most = rustix::process::getrlimit(Resource::Nofile).maximum;
    let _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
    rustix::process::getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}
