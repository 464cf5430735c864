//! Makes the socket that a 32-bit program asks for through `socketcall`.
//!
//! That call has its arguments in memory. If it went on once they were checked, another thread
//! could change the family in between.

use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::process::{Pid, WaitOptions};
use rustix::thread::CapabilitySet;

use super::locate::Identity;
use crate::channel;
use crate::emulate::notification::{Answer, PendingCall, as_errno};
use crate::filter::SOCKET_FAMILIES;

const READ: OFlags = OFlags::RDONLY.union(OFlags::CLOEXEC);

/// The first three arguments of the call that a `socketcall` stands for.
pub(super) fn arguments(call: &PendingCall) -> Result<[u64; 3]> {
    let argument = |index: u64| call.number(call.argument(1) + 4 * index, 4);
    Ok([argument(0)?, argument(1)?, argument(2)?])
}

pub(super) fn make(call: &PendingCall) -> Result<Answer> {
    let arguments @ [family, kind, _] = arguments(call)?.map(|it| it as i32);
    if !SOCKET_FAMILIES.contains(&family.cast_unsigned()) {
        return Err(Errno::PERM);
    }
    let namespaces = namespaces_to_enter(call)?;
    let (ours, theirs) = UnixStream::pair().map_err(|_| Errno::NFILE)?;
    // SAFETY: the child makes only system calls, allocates nothing, and ends without unwinding.
    let child = match unsafe { libc::fork() } {
        -1 => return Err(Errno::NOBUFS),
        0 => {
            let made = make_inside(&namespaces, arguments);
            _ = match &made {
                Ok(socket) => channel::send_descriptors(&theirs, &[0], &[socket.as_fd()]),
                Err(errno) => {
                    channel::send_descriptors(&theirs, &[errno.raw_os_error() as u8], &[])
                }
            };
            // SAFETY: it runs none of the parent's handlers.
            unsafe { libc::_exit(0) }
        }
        child => Pid::from_raw(child),
    };
    drop(theirs);
    let answer = channel::receive_descriptors(&ours);
    // In process 1, another thread may have reaped it.
    _ = rustix::process::waitpid(child, WaitOptions::empty());
    let (errno, sockets) = answer.map_err(|_| Errno::NOBUFS)?;
    match (sockets.first(), errno.first()) {
        (Some(socket), _) => call.give(socket, kind & libc::SOCK_CLOEXEC != 0).map(Answer::Value),
        (None, Some(errno @ 1..)) => Err(Errno::from_raw_os_error((*errno).into())),
        (None, _) => Err(Errno::NOBUFS),
    }
}

/// The caller's network, after the user namespace that owns it, as far as they are not ours.
fn namespaces_to_enter(call: &PendingCall) -> Result<Vec<OwnedFd>> {
    let network = call.open_in_proc("ns/net", READ)?;
    if is_ours(&network, "/proc/self/ns/net")? {
        return Ok(Vec::new());
    }
    // SAFETY: this ioctl takes no argument.
    let users = owned(unsafe { libc::ioctl(network.as_raw_fd(), libc::NS_GET_USERNS) })?;
    Ok(if is_ours(&users, "/proc/self/ns/user")? { vec![network] } else { vec![users, network] })
}

pub(super) fn shares_our_network(call: &PendingCall) -> Result<bool> {
    is_ours(&call.open_in_proc("ns/net", READ)?, "/proc/self/ns/net")
}

fn is_ours(namespace: &OwnedFd, own: &str) -> Result<bool> {
    Ok(Identity::of(namespace)? == Identity::of(rustix::fs::open(own, READ, Mode::empty())?)?)
}

fn make_inside(namespaces: &[OwnedFd], [family, kind, protocol]: [i32; 3]) -> Result<OwnedFd> {
    for namespace in namespaces {
        rustix::thread::move_into_link_name_space(namespace.as_fd(), None)?;
    }
    // The guest has no capability, so it gets no raw socket.
    crate::rights::set_capabilities(CapabilitySet::empty()).map_err(as_errno)?;
    // SAFETY: it takes only numbers.
    owned(unsafe { libc::socket(family, kind, protocol) })
}

/// The result of a call that has just made a descriptor.
fn owned(result: i32) -> Result<OwnedFd> {
    let number = crate::checked(result).map_err(as_errno)?;
    // SAFETY: nothing else owns it yet.
    Ok(unsafe { OwnedFd::from_raw_fd(number) })
}
