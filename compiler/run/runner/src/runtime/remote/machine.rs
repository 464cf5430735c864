//! What a runtime must do to run a task on a machine that shares no file or socket with envc.

use std::process::Command;
use std::time::Duration;

use envc_error::Result;
use envc_sandbox::limits::Limits;

/// Holds no variable or secret, so all of it may be shown to the machine.
///
/// Process 1 runs as root, on a root file system that it can write to, with a file system in
/// memory at `/run/envc`. It needs the capabilities CHOWN, DAC_OVERRIDE, KILL, NET_ADMIN, SETGID,
/// SETPCAP, SETUID and SYS_PTRACE. It ends by itself if envc never comes, or falls silent.
pub(crate) struct Container {
    /// Unique, and a valid DNS label of at most 52 characters.
    pub name: String,
    /// From [`crate::Runtime::prepare_image`].
    pub image: String,
    /// That of process 1. It replaces the image's entrypoint, and writes nothing of the task's.
    pub command: Vec<String>,
    /// The guest init checks `memory`, `cpus` and `processes`, and refuses to start without them.
    pub limits: Limits,
    /// The size of `/dev/shm`.
    pub shared_memory: u64,
    /// How long [`Machine::start`] may take.
    pub start_timeout: Duration,
}

pub(crate) trait Machine: Send + Sync {
    /// If so, the guest init takes every interface but the loopback down before it gets a file.
    fn gives_network(&self) -> bool;

    /// Returns once process 1 runs. It should give up soon after `is_cancelled` says so.
    fn start(&self, container: &Container, is_cancelled: &dyn Fn() -> bool) -> Result<()>;

    /// Runs `command` in the container as root, with no terminal. Its standard input and output
    /// must be carried unchanged and logged nowhere. The caller sets them, and the process group.
    fn exec(&self, container: &Container, command: &[String]) -> Command;

    /// Is called once after every `start`, even one that failed. A container that has gone
    /// already is no error. It must not wait for ever.
    fn remove(&self, container: &Container) -> Result<()>;

    /// How many bytes the container has written to its root, if the machine can tell.
    fn written(&self, _container: &Container) -> Option<u64> {
        None
    }

    /// Returns once the machine has noticed that the container has ended, or after a short time.
    fn await_end(&self, _container: &Container) {}

    /// What the machine knows of why the container has ended, as lines for an error.
    fn explain_end(&self, _container: &Container) -> Vec<String> {
        Vec::new()
    }
}
