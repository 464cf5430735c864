//! What a tracer and its watcher send each other: the structures of a seccomp listener.

use std::io;
use std::os::fd::{AsFd, AsRawFd};

use libc::{seccomp_notif, seccomp_notif_resp};
use rustix::io::retry_on_intr;

use crate::checked;

/// # Safety
///
/// It must hold only integers, with no padding.
pub(crate) unsafe trait Message: Sized {}
// SAFETY: the kernel defines it so.
unsafe impl Message for seccomp_notif {}
// SAFETY: the kernel defines it so.
unsafe impl Message for seccomp_notif_resp {}

pub(crate) fn send<T: Message>(socket: impl AsFd, message: &T) -> io::Result<()> {
    // SAFETY: each of its bytes has a value.
    let bytes =
        unsafe { std::slice::from_raw_parts(std::ptr::from_ref(message).cast(), size_of::<T>()) };
    retry_on_intr(|| rustix::net::send(&socket, bytes, rustix::net::SendFlags::NOSIGNAL))?;
    Ok(())
}

/// `None` once the other side has gone.
pub(crate) fn receive<T: Message>(socket: impl AsFd) -> io::Result<Option<T>> {
    // SAFETY: it holds only integers.
    let mut message: T = unsafe { std::mem::zeroed() };
    let (socket, buffer) = (socket.as_fd().as_raw_fd(), &raw mut message);
    loop {
        // SAFETY: the kernel writes at most one `T`, for which any bytes are valid.
        match checked(unsafe { libc::recv(socket, buffer.cast(), size_of::<T>(), 0) } as i64) {
            Ok(count) => return Ok((count as usize == size_of::<T>()).then_some(message)),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            // It left some of ours unread.
            Err(error) if error.kind() == io::ErrorKind::ConnectionReset => return Ok(None),
            Err(error) => return Err(error),
        }
    }
}
