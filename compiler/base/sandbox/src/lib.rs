//! Unprivileged user namespaces, and a sandbox for running the programs of an image.
//!
//! The helper processes are all envc itself:
//!
//! - The *worker* is root in a user namespace and otherwise sees the host as envc does. It is
//!   trusted, and does all the work on a tree whose files have several owners.
//! - For each command the worker starts an *init*, which makes the tree its root and gives up
//!   the network, the host's processes and most capabilities. What runs there is not trusted.
//! - The *launcher* holds the namespaces of a task, in which a runtime starts the guest.
//! - The *tracer* holds a task's calls for the log, where the kernel refuses a seccomp listener.
//!
//! This is the only crate with unsafe code.
#![allow(unsafe_code)]

mod channel;
mod command;
mod diagnose;
mod emulate;
mod filter;
mod hide;
mod ids;
mod init;
mod interrupt;
pub mod jail;
mod launch;
pub mod limits;
pub mod network;
pub mod oci;
mod owners;
mod processor;
mod rights;
mod watch;
mod worker;

pub use command::{LIMIT_VARIABLE, Outcome, PROXY_PORT, Sandbox, Start, limit_commands};
pub use filter::{bundle_profile, runtime_profile};
pub use hide::hide_paths;
use ids::ID_COUNT;
pub use ids::{IdMap, IdRange, Ids};
pub use init::exit_code;
pub use interrupt::interrupt_session;
pub use launch::mounts::{give, mount_point};
pub use launch::{
    AUDIT_SOCKET, CgroupView, GUEST_ROOT, Launch, Launcher, Mount, Mounted, RUN_FOLDER, Root,
    STOP_NOW, Signals, Sockets, Streams, beside_launcher, helper,
};
pub use owners::{Owner, Owners};
pub use rights::{Entry, appear_as, drop_all_privileges, raise_descriptor_limit};
pub use watch::attach::way_of_watching;
pub use watch::locate::UNSEEN;
pub use watch::runtime::filtered;
pub use watch::{Seen, Watched, watch};
pub use worker::{in_user_namespace, pass_out, serving};

/// A task's exit code when envc itself fails, approval is missing, or the hand-off is refused.
pub const FAILED: i32 = 125;

use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};

use envc_error::Result;
use rustix::thread::UnshareFlags;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// `flags` must not include `FILES`. This allocates nothing, so it may follow a fork.
fn unshare(flags: UnshareFlags) -> rustix::io::Result<()> {
    assert!(!flags.contains(UnshareFlags::FILES));
    // SAFETY: only `UnshareFlags::FILES` can invalidate descriptors.
    unsafe { rustix::thread::unshare_unsafe(flags) }
}

/// The result of a raw system call, where -1 means that `errno` has the error. This allocates
/// nothing, so it may follow a fork.
fn checked(result: impl Into<i64>) -> io::Result<i32> {
    match result.into() {
        -1 => Err(io::Error::last_os_error()),
        value => Ok(value as i32),
    }
}

/// Locks it even if a thread has panicked while holding it.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// `None` for what does not exist. Any other failure stays one.
pub fn present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    use io::ErrorKind::{NotADirectory, NotFound};
    match result {
        Err(error) if matches!(error.kind(), NotFound | NotADirectory) => Ok(None),
        result => result.map(Some),
    }
}

/// Call this first in `main`. In a helper process it never returns; a worker runs `work`.
pub fn become_helper_if_asked<Job: DeserializeOwned, Done: Serialize>(
    work: fn(Job, &IdMap) -> Result<Done>,
) {
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    use_built_in_resolvers();
    match std::env::args_os().next() {
        Some(name) if name == worker::NAME => worker::main(work),
        Some(name) if name == init::NAME => init::main(),
        Some(name) if name == launch::NAME => launch::main(),
        Some(name) if name == launch::JOINER => launch::join(),
        Some(name) if name == limits::scope::KEEPER => limits::scope::keep(),
        _ => {}
    }
}

/// A static glibc would load the machine's NSS modules, which were made for another glibc.
#[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
fn use_built_in_resolvers() {
    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const libc::c_char, line: *const libc::c_char) -> i32;
    }
    // SAFETY: both are C strings, and no other thread has started.
    unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) };
}
