//! The runtime's `config.json`. The launcher has made the user and network namespaces already.

use envc_sandbox::{AUDIT_SOCKET, GUEST_ROOT, RUN_FOLDER};
use envc_schema::model::{Audit, Resources};
use serde_json::{Value, json};

use super::{Guest, is_real_root};

const USUAL_SHARED_MEMORY: u64 = 256 << 20;
const EPERM: u32 = 1;
const ENOSYS: u32 = 38;

/// Calls that reach parts of the kernel which no task needs. Most also want a capability.
const FORBIDDEN: &str = "acct add_key bpf chroot clock_adjtime clock_settime delete_module fanotify_init \
    finit_module fsconfig fsmount fsopen fspick init_module ioperm iopl kexec_file_load kexec_load keyctl \
    mount mount_setattr move_mount open_by_handle_at open_tree perf_event_open pivot_root quotactl \
    quotactl_fd reboot request_key setns settimeofday swapoff swapon syslog umount2 uselib userfaultfd vhangup";
/// Calls whose arguments a filter cannot see, or that would get round the log. Callers fall back.
const ABSENT: &str = "clone3 openat2 io_uring_setup io_uring_enter io_uring_register memfd_secret";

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
            "seccomp": seccomp(guest, is_wrapped),
        },
    })
}

pub(super) fn shared_memory(resources: &Resources) -> u64 {
    resources.shm.as_deref().copied().unwrap_or(USUAL_SHARED_MEMORY)
}

fn seccomp(guest: &Guest, is_wrapped: bool) -> Value {
    let names = |list: &str| Vec::from_iter(list.split(' ').map(str::to_owned));
    let masked = |index: u32, mask: u64, value: u64| json!([{ "index": index, "op": "SCMP_CMP_MASKED_EQ", "value": mask, "valueTwo": value }]);
    let fail = |list: &str, errno: u32, when: Value| json!({ "names": names(list), "action": "SCMP_ACT_ERRNO", "errnoRet": errno, "args": when });
    let notify = |list: &str, when: Value| json!({ "names": names(list), "action": "SCMP_ACT_NOTIFY", "args": when });
    let (always, word) = (json!([]), u64::from(u32::MAX));

    let mut rules = vec![
        fail(FORBIDDEN, EPERM, always.clone()),
        fail(ABSENT, ENOSYS, always.clone()),
        // A new user namespace; every other kind needs a capability.
        fail("clone", EPERM, masked(0, 0x1000_0000, 0x1000_0000)),
        if is_wrapped {
            notify("unshare", always.clone())
        } else {
            fail("unshare", EPERM, always.clone())
        },
        // vsock is not held by a network namespace.
        fail("socket", EPERM, masked(0, word, 40)),
        // TIOCSTI and TIOCLINUX type into a terminal.
        fail("ioctl", EPERM, masked(1, word, 0x5412)),
        fail("ioctl", EPERM, masked(1, word, 0x541c)),
        // The first one shows that the guest has started, so it is heard even if it is not logged.
        notify("execve execveat", always),
        notify("rt_sigaction", masked(0, word, signal_hook::consts::SIGCHLD as u64)),
    ];
    if Audit::is_on(&guest.environment.audit.reads) {
        let not_for_reading = u64::from(
            (rustix::fs::OFlags::WRONLY | rustix::fs::OFlags::PATH | rustix::fs::OFlags::DIRECTORY)
                .bits(),
        );
        rules.extend([
            notify("open", masked(1, not_for_reading, 0)),
            notify("openat", masked(2, not_for_reading, 0)),
        ]);
    }
    json!({ "defaultAction": "SCMP_ACT_ALLOW", "listenerPath": format!("{RUN_FOLDER}/{AUDIT_SOCKET}"), "syscalls": rules })
}
