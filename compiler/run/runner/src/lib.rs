//! A task's life: a private clone, a guest whose only route is the gateway, a log written outside
//! it, and one new branch.
#![cfg(target_os = "linux")]

pub mod approval;
pub mod assumed;
mod console;
pub mod control;
mod disk;
pub mod doctor;
mod finish;
mod folder_id;
mod git;
mod guest;
mod handoff;
mod host_plan;
mod instructions;
mod life;
mod limits;
pub mod log;
pub mod logins;
mod prepare;
pub mod probe;
mod record;
mod runtime;
pub mod session;
pub mod sidecar;
mod startup;
pub mod suggest;
mod supervise;
mod tasks;
mod workspace;
pub mod writable;

pub use console::{is_interactive, is_stderr_raw, terminal_width};
pub use envc_sandbox::FAILED;
pub use guest::{GuestImage, is_real_root};
pub use handoff::ignored::{Ignored, Saved};
pub use handoff::summary::Summary;
pub use life::{Ended, TaskOptions, exec, run};
pub use record::{Outcome, Record, State};
pub use runtime::{
    ClusterSettings, DOCKER, ImageForms, RUNTIMES, Runtime, VM_KERNEL, choose as choose_runtime,
};
pub use startup::preamble;
pub use tasks::otlp::Collector;
pub use tasks::{Scope, StoredTask, Task, Tasks, free_spares};
pub use workspace::uncommitted::Uncommitted;

pub const TIMED_OUT: i32 = 124;
/// The exit code of a task that reached a limit, as of a program that got SIGKILL.
const KILLED: i32 = 137;

/// Call this first in `main`. In one of a task's helper processes it never returns.
pub fn become_helper_if_asked() {
    session::become_holder_if_asked();
    envc_monitor::become_helper_if_asked(handoff::worktrees);
}
