//! The runtime's `config.json`. The launcher has made the user and network namespaces already.

use envc_sandbox::GUEST_ROOT;
use envc_schema::model::{Audit, Resources};
use serde_json::{Value, json};

use super::{Guest, is_real_root};

const USUAL_SHARED_MEMORY: u64 = 256 << 20;

pub(super) fn config(guest: &Guest, arguments: &[String], variables: &[String]) -> Value {
    let environment = guest.environment;
    let is_wrapped = !guest.wrapper().is_empty();
    let (uid, gid) = if is_real_root() { (guest.image.uid, guest.image.gid) } else { (0, 0) };
    // Mapping the outer root to the user takes this one. It is gone before the guest's first line.
    let capabilities = Vec::from_iter(is_wrapped.then_some("CAP_SETFCAP"));
    let processes = environment.resources.processes.as_deref().filter(|_| !is_real_root());
    let shared_memory = shared_memory(&environment.resources);
    let mount = |at: &str, kind: &str, options: &str| json!({ "destination": at, "type": kind, "source": kind, "options": Vec::from_iter(options.split(',')) });
    json!({
        "ociVersion": "1.1.0",
        "hostname": "envc",
        "root": { "path": GUEST_ROOT },
        "process": {
            "terminal": guest.has_terminal,
            "user": { "uid": uid, "gid": gid },
            "args": arguments,
            "env": variables,
            "cwd": environment.user.expand(&environment.workspace.at),
            "capabilities": { "bounding": capabilities, "effective": capabilities, "permitted": capabilities },
            "noNewPrivileges": true,
            "rlimits": Vec::from_iter(processes.map(|most| json!({ "type": "RLIMIT_NPROC", "soft": most, "hard": most }))),
        },
        "mounts": [
            mount("/proc", "proc", "nosuid,noexec,nodev"),
            mount("/dev", "tmpfs", "nosuid,mode=755,size=1m"),
            mount("/dev/pts", "devpts", "nosuid,noexec,newinstance,ptmxmode=0666,mode=0620"),
            mount("/dev/shm", "tmpfs", &format!("nosuid,nodev,mode=1777,size={shared_memory}")),
        ],
        "linux": {
            "namespaces": (["pid", "ipc", "uts", "mount"].map(|kind| json!({ "type": kind }))),
            "maskedPaths": ["/proc/acpi", "/proc/kcore", "/proc/keys", "/proc/scsi", "/proc/timer_list"],
            "readonlyPaths": ["/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"],
            "seccomp": envc_sandbox::runtime_profile(is_wrapped),
        },
    })
}

pub(super) fn shared_memory(resources: &Resources) -> u64 {
    resources.shm.as_deref().copied().unwrap_or(USUAL_SHARED_MEMORY)
}

/// The runtime's command, under the filter that the guest inherits from it.
pub(super) fn filtered(guest: &Guest, runtime: &[String]) -> Vec<String> {
    envc_sandbox::filtered(runtime, Audit::is_on(&guest.environment.audit.reads))
}
