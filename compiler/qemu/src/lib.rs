//! A task in a VM. Three helper processes, each envc under another name, stand in for a container
//! runtime:
//!
//! - The *monitor* runs in the launcher's namespaces, and starts QEMU there. The VM has no network
//!   card: all that goes in or out passes through one serial port, the `tunnel`.
//! - The *file server* gives the VM the launcher's mounts over virtio-fs. It can reach no others.
//! - The *agent* is process 1 of the VM. It comes through the file server, so no image holds it.
//!
//! The monitor and the file server trust nothing that the VM sends.
#![cfg(target_os = "linux")]

mod agent;
mod files;
mod frame;
mod machine;
mod monitor;
mod plan;
mod session;
mod tunnel;

use std::path::{Path, PathBuf};

pub use agent::audit::hear;
pub use machine::{Accelerator, Hardware, program};
pub use monitor::NAME as MONITOR;
pub use plan::{Guest, OWN_FOLDER, Plan};

/// envc's own failure, as `envc run` reports it.
const FAILED: i32 = 125;

/// Call this first in `main`. In a helper process it never returns. `worktrees` gives the folders
/// that a clone has elsewhere, from the guest's root.
pub fn become_helper_if_asked(worktrees: fn(&Path) -> Vec<PathBuf>) {
    let mut arguments = std::env::args_os();
    let code = match (arguments.next(), arguments.next()) {
        (Some(name), _) if name == monitor::NAME => monitor::main(),
        (Some(name), _) if name == files::NAME => files::main(),
        // A loader starts this one, and not every loader can set a name.
        (_, Some(word)) if word == agent::NAME && std::process::id() == 1 => agent::main(worktrees),
        _ => return,
    };
    std::process::exit(code)
}

fn locked<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// Runs `work` on a thread that nobody waits for. If there is none to be had, `work` is dropped.
fn detach<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) {
    _ = std::thread::Builder::new().spawn(work);
}
