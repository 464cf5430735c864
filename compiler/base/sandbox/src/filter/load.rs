//! Gives the kernel a filter, with as much protection from signals as that kernel has.

use std::io;
use std::os::fd::{FromRawFd, OwnedFd};

use libc::{SECCOMP_FILTER_FLAG_NEW_LISTENER as LISTEN, c_ulong, sock_filter, sock_fprog};

use crate::checked;

/// From Linux 5.19: no signal interrupts a call that the listener has received.
const WAIT_KILLABLE_RECV: c_ulong = libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
/// From Linux 7.4: a call that a signal interrupts before then is made again after the handler.
const RESTART_BEFORE_RECV: c_ulong = 1 << 6;

/// Returns the listener if it `notifies`. It allocates nothing, and so may follow a fork.
pub(crate) fn load_program(
    code: &mut [sock_filter],
    notifies: bool,
) -> io::Result<Option<OwnedFd>> {
    let program = sock_fprog { len: code.len() as u16, filter: code.as_mut_ptr() };
    if !notifies {
        return set_filter(0, Some(&program)).map(|_| None);
    }
    let known =
        [WAIT_KILLABLE_RECV, RESTART_BEFORE_RECV].into_iter().filter(|flag| is_known(*flag));
    let listener = set_filter(known.fold(LISTEN, |all, flag| all | flag), Some(&program))?;
    // SAFETY: the kernel has just made this descriptor, and nothing else owns it.
    Ok(Some(unsafe { OwnedFd::from_raw_fd(listener) }))
}

/// Whether a call that waits for a listener can fail with EINTR on this kernel.
pub(super) fn signals_interrupt() -> bool {
    !is_known(RESTART_BEFORE_RECV)
}

/// The kernel checks the flags first, so EFAULT for the missing program means that it knows them.
fn is_known(flag: c_ulong) -> bool {
    set_filter(LISTEN | flag, None).is_err_and(|error| error.raw_os_error() == Some(libc::EFAULT))
}

fn set_filter(flags: c_ulong, program: Option<&sock_fprog>) -> io::Result<i32> {
    let flags = flags | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    let program = program.map_or(std::ptr::null(), std::ptr::from_ref);
    // SAFETY: `program` is null, or describes code that outlives the call.
    checked(unsafe {
        libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, program)
    })
}
