//! The runtime's `config.json`. The launcher has made the network namespace already, and without
//! root the user namespace.

use envc_sandbox::GUEST_ROOT;
use envc_schema::model::{Audit, Resources};
use serde_json::{Value, json};

use super::{Guest, is_real_root};

const USUAL_SHARED_MEMORY: u64 = 256 << 20;

pub(super) fn config(guest: &Guest, arguments: &[String], variables: &[String]) -> Value {
    let environment = guest.environment;
    let is_wrapped = !guest.wrapper().is_empty();
    let (uid, gid) = first_ids(guest);
    // Mapping the outer root to the user takes this one. It is gone before the guest's first line.
    let capabilities = Vec::from_iter(is_wrapped.then_some("CAP_SETFCAP"));
    let shared_memory = shared_memory(&environment.resources);
    let mount = |at: &str, kind: &str, options: &str| json!({ "destination": at, "type": kind, "source": kind, "options": Vec::from_iter(options.split(',')) });
    // A user namespace that changes no id keeps a host account with the guest's uid from its
    // memory, variables and files. The runtime then binds the host's devices, which uid 0 owns.
    let is_hidden = uid != 0;
    let mappings = |kind| if is_hidden { same_ids(kind) } else { Vec::new() };
    let namespaces = ["pid", "ipc", "uts", "mount"].into_iter().chain(is_hidden.then_some("user"));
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
        },
        "mounts": [
            mount("/proc", "proc", "nosuid,noexec,nodev"),
            mount("/dev", "tmpfs", "nosuid,mode=755,size=1m"),
            mount("/dev/pts", "devpts", "nosuid,noexec,newinstance,ptmxmode=0666,mode=0620"),
            mount("/dev/shm", "tmpfs", &format!("nosuid,nodev,mode=1777,size={shared_memory}")),
        ],
        "linux": {
            "namespaces": Vec::from_iter(namespaces.map(|kind| json!({ "type": kind }))),
            "uidMappings": mappings("uid"),
            "gidMappings": mappings("gid"),
            "maskedPaths": ["/proc/acpi", "/proc/kcore", "/proc/keys", "/proc/scsi", "/proc/timer_list"],
            "readonlyPaths": ["/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"],
            "seccomp": envc_sandbox::runtime_profile(is_wrapped),
        },
    })
}

impl Guest<'_> {
    /// Unless it is told, crun's `exec` starts as root, in `/`, and free to gain privileges.
    pub(crate) fn exec_options(&self) -> Vec<String> {
        if self.image.is_monitored() {
            return Vec::new();
        }
        let (uid, gid) = first_ids(self);
        let folder = self.environment.user.expand(&self.environment.workspace.at);
        vec![format!("--user={uid}:{gid}"), format!("--cwd={folder}"), "--no-new-privs".into()]
    }
}

/// Without root, the first program starts as the namespace's root, and maps that to the user.
fn first_ids(guest: &Guest) -> (u32, u32) {
    if is_real_root() { (guest.image.uid, guest.image.gid) } else { (0, 0) }
}

/// Maps each id that envc has to itself.
fn same_ids(kind: &str) -> Vec<Value> {
    // With no ranges, the runtime refuses to start.
    let own = std::fs::read_to_string(format!("/proc/self/{kind}_map")).unwrap_or_default();
    let range = |line: &str| {
        let mut numbers = line.split_whitespace().map(|number| number.parse::<u32>().ok());
        let (first, count) = (numbers.next()??, numbers.nth(1)??);
        Some(json!({ "containerID": first, "hostID": first, "size": count }))
    };
    own.lines().filter_map(range).collect()
}

pub(super) fn shared_memory(resources: &Resources) -> u64 {
    resources.shm.as_deref().copied().unwrap_or(USUAL_SHARED_MEMORY)
}

/// The runtime's command, under the filter that the guest inherits from it.
pub(super) fn filtered(guest: &Guest, runtime: &[String]) -> Vec<String> {
    envc_sandbox::filtered(runtime, Audit::is_on(&guest.environment.audit.reads))
}
