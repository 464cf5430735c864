//! The host's part in holding a task's `resources`.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use envc_error::{Error, Result};
use envc_sandbox::limits::cgroup::{self, Controller, GuestCgroups};
use envc_sandbox::limits::{FreeSpace, Limits, WatchedGuest};
use envc_sandbox::{Mount, Mounted};
use rustix::fs::{FallocateFlags, Mode, OFlags};

use crate::guest::{Guest, is_real_root};

pub(crate) use cgroup::release;

const MOST_ROOM_FOR_HAND_OFF: u64 = 64 << 20;
const MOST_FILES_FOR_HAND_OFF: u64 = 128;
/// With this many inodes free, no guest can use up the reserve between two looks.
const PLENTY_OF_FILES: u64 = 400_000;

/// Puts the launcher with this `pid` in cgroups, and adds each to `made` as it is made. A declared
/// limit that nothing else can hold is an error.
pub(crate) fn apply(
    limits: &Limits,
    controllers: &[Controller],
    pid: u32,
    made: &mut Vec<PathBuf>,
) -> Result<GuestCgroups> {
    let held = cgroup::apply_in_scope(limits, controllers, pid, made).with_affinity(limits.cpus);
    let is_fraction = limits.cpus.is_some_and(|count| count.fract() != 0.0);
    // Without root, the guest has a user namespace of its own, and there an rlimit is exact.
    let counts_others = limits.processes.is_some() && is_real_root();
    for (what, controller, is_needed, way_out) in [
        ("`cpus` to a fraction", Controller::Cpu, is_fraction, "use a whole number"),
        ("`processes`", Controller::Pids, counts_others, "remove the limit"),
    ] {
        if let Some(cause) = held.failure(controller).filter(|_| is_needed) {
            return Err(Error::outside(format!(
                "target-cannot-enforce: this machine gives no cgroup to limit {what}: {cause}"
            ))
            .help(format!("{}; or {way_out}", cgroup::how_to_get(controller)))
            .about("resources"));
        }
    }
    Ok(held)
}

/// What the host watches under every runtime. It counts each of its files that `mounts` let the
/// guest write.
pub(crate) fn subject(
    guest: &Guest,
    limits: Limits,
    held: GuestCgroups,
    mounts: &[Mount],
) -> WatchedGuest {
    let on_host = |Mount { what, writable, .. }: &Mount| match what {
        Mounted::Host(path) | Mounted::Own(path) | Mounted::Given(path) => {
            writable.then(|| path.clone())
        }
        Mounted::Itself | Mounted::Nothing | Mounted::Bytes(_) | Mounted::Secret(_) => None,
    };
    let folders = mounts.iter().filter_map(on_host).chain([guest.task.folder.join("upper")]);
    let watched = WatchedGuest::new(limits, held, guest.launcher, folders.collect());
    WatchedGuest { measured: guest.task.measured_clone(), ..watched }
}

/// Takes some of the disk until it is dropped, so that a guest which fills the rest between two
/// looks still leaves room to hand its work back. Not every file system can, and the task goes on.
pub(crate) fn hold_room(folder: &Path) -> Vec<OwnedFd> {
    let Ok(disk) = FreeSpace::of(folder) else { return Vec::new() };
    let is_short_of_files = disk.files < PLENTY_OF_FILES;
    let more = if is_short_of_files { (disk.files / 8).min(MOST_FILES_FOR_HAND_OFF) } else { 0 };
    let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
    let open = |_| rustix::fs::open(folder, flags, Mode::RUSR | Mode::WUSR).ok();
    let files = Vec::from_iter((0..=more).map_while(open));
    let size = (disk.bytes / 8).min(MOST_ROOM_FOR_HAND_OFF);
    if let Some(first) = files.first() {
        _ = rustix::fs::fallocate(first, FallocateFlags::KEEP_SIZE, 0, size);
    }
    files
}
