//! A task in a VM, or in a container of Docker's or Podman's. envc cannot reach into those, so
//! helper processes, each envc under another name, stand in for a container runtime:
//!
//! - The *monitor* runs in the launcher's namespaces. The guest has no network: all that goes in
//!   or out passes through one line, the `tunnel`. It is a serial port, or standard input and output.
//! - The *file server* gives a VM the launcher's mounts over virtio-fs. It can reach no others.
//! - The *guest init* is process 1 of the guest. It comes as a mount, so no image holds it.
//! - The *relay* is for a container that shares no file with envc. It joins the streams of an
//!   `exec` to the guest init, and the `link` over them carries the line and copies of the files.
//!
//! The *mapper* is for runc and crun, and gives an ordinary user's guest its ids.
//!
//! The monitor and the file server trust nothing that the guest sends. They and QEMU give up the
//! host's files before the guest gets its first command.
#![cfg(target_os = "linux")]

mod frame;
mod guest_init;
mod jail;
mod link;
mod mapper;
mod monitor;
mod plan;
mod qemu;
mod relay;
mod session;
pub mod transfer;
mod tunnel;

use std::path::{Path, PathBuf};

use envc_sandbox::{FAILED, locked};

pub use guest_init::NAME as GUEST_INIT;
pub use guest_init::audit::hear;
pub use guest_init::remote::{CUT_NETWORK, REMOTE};
pub use link::{Layout, Link, Part, Place};
pub use mapper::user_mapper;
pub use monitor::NAME as MONITOR;
pub use plan::{
    ContainerPlan, Content, GuestPlan, MonitorPlan, OWN_FOLDER, PlacedFile, Program, VmPlan,
};
pub use qemu::machine::{Accelerator, Hardware, program};
pub use relay::NAME as RELAY;

/// Call this first in `main`. In a helper process it never returns. `worktrees` gives the folders
/// that a clone has elsewhere, from the guest's root.
pub fn become_helper_if_asked(worktrees: fn(&Path) -> Vec<PathBuf>) {
    let mut arguments = std::env::args_os();
    let code = match (arguments.next(), arguments.next()) {
        (Some(name), _) if name == monitor::NAME => monitor::main(),
        (Some(name), _) if name == qemu::files::NAME => qemu::files::main(),
        // A loader starts this one, and not every loader can set a name.
        (_, Some(word)) if word == guest_init::NAME && std::process::id() == 1 => {
            guest_init::main(worktrees)
        }
        (_, Some(word)) if word == relay::NAME => relay::main(),
        (_, Some(word)) if word == mapper::NAME => mapper::main(),
        _ => return,
    };
    std::process::exit(code)
}

/// Runs `work` on a thread that nobody waits for. If there is none to be had, `work` is dropped.
fn detach<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) {
    _ = std::thread::Builder::new().spawn(work);
}
