//! A task's `resources`, and which means holds each of them under each runtime.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use envc_error::{Error, Result};
use envc_sandbox::limits::cgroup::{self, Controller, Held, OwnSteps};
use envc_sandbox::limits::{FreeSpace, Limits, Processes, Subject};
use envc_sandbox::{Mount, Mounted};
use envc_schema::model::Resources;
use rustix::fs::{FallocateFlags, Mode, OFlags};

use crate::guest::{engine, vm};
use crate::{Root, is_real_root};

pub(crate) use cgroup::release;

const MOST_ROOM_FOR_HAND_OFF: u64 = 64 << 20;
const MOST_FILES_FOR_HAND_OFF: u64 = 128;
/// With this many inodes free, no guest can use up the reserve between two looks.
const PLENTY_OF_FILES: u64 = 400_000;
/// The VM's own process table is small, and its agent must be able to start a thread.
const USUAL_VM_PROCESSES: u32 = 4096;

pub(crate) fn declared(resources: &Resources) -> Limits {
    let Resources { cpus, memory, processes, disk, shm: _, timeout: _ } = resources;
    Limits {
        memory: memory.as_deref().copied(),
        processes: processes.as_deref().copied().map(u64::from),
        disk: disk.as_deref().copied(),
        cpus: cpus.as_deref().copied(),
    }
}

/// Puts the launcher with this `pid` in cgroups, and adds each to `made` as it is made. A declared
/// limit that nothing else can hold is an error.
pub(crate) fn apply(resources: &Resources, pid: u32, made: &mut Vec<PathBuf>) -> Result<Held> {
    apply_with(&Controller::ALL, resources, pid, made)
}

fn apply_with(
    controllers: &[Controller],
    resources: &Resources,
    pid: u32,
    made: &mut Vec<PathBuf>,
) -> Result<Held> {
    let limits = declared(resources);
    let held = cgroup::apply(&limits, controllers, pid, made);
    // Without root, the guest has a user namespace of its own, and there an rlimit is exact.
    let counts_others = limits.processes.is_some() && is_real_root();
    for (name, controller, is_needed) in [
        ("cpus", Controller::Cpu, limits.cpus.is_some()),
        ("processes", Controller::Pids, counts_others),
    ] {
        if let Some(cause) = held.failure(controller).filter(|_| is_needed) {
            return Err(Error::outside(format!("target-cannot-enforce: this machine gives no cgroup to limit `{name}`: {cause}"))
                .help("run in a systemd user unit that is delegated the controller, or as root, or remove the limit")
                .about("resources"));
        }
    }
    Ok(held)
}

/// The same, for those limits that the runtime of `root` does not apply itself.
pub(crate) fn apply_to_launcher(
    root: &Root,
    resources: &Resources,
    pid: u32,
    made: &mut Vec<PathBuf>,
) -> Result<Held> {
    match root {
        Root::Tree(_) => apply(resources, pid, made),
        Root::Vm { .. } => apply_with(&[Controller::Cpu], &vm::left_to_host(resources), pid, made),
        Root::Engine { .. } => Ok(Held::default()),
    }
}

pub(crate) fn own_steps(root: &Root, resources: &Resources, held: &Held) -> OwnSteps {
    held.own_steps(matches!(root, Root::Tree(_)).then(|| declared(resources).process_ceiling()))
}

/// The limit on processes in a VM.
pub(crate) fn in_vm(resources: &Resources) -> u32 {
    resources.processes.as_deref().copied().unwrap_or(USUAL_VM_PROCESSES)
}

/// The files and folders of the host that a guest with these mounts can write.
pub(crate) fn writable(mounts: &[Mount]) -> Vec<PathBuf> {
    let on_host = |Mount { what, writable, .. }: &Mount| match what {
        Mounted::Host(path) | Mounted::Own(path) | Mounted::Given(path) => {
            writable.then(|| path.clone())
        }
        Mounted::Itself | Mounted::Nothing | Mounted::Bytes(_) => None,
    };
    mounts.iter().filter_map(on_host).collect()
}

/// What to watch of the task in `folder`, once its launcher is ready.
pub(crate) fn subject(
    (root, resources): (&Root, &Resources),
    (launcher, held): (u32, Held),
    container: Option<&engine::Container>,
    folder: &Path,
    mut folders: Vec<PathBuf>,
) -> Subject {
    let launcher = PathBuf::from(format!("/proc/{launcher}"));
    // The overlay's changes are in the launcher's memory if the task's folder cannot take them.
    let memory_folder = matches!(root, Root::Tree(_)).then(|| launcher.join("cwd"));
    folders.extend(memory_folder.iter().map(|it| it.join("upper")));
    folders.push(folder.join("upper"));
    Subject {
        limits: declared(resources),
        held,
        vm_processes: matches!(root, Root::Vm { .. }).then(|| in_vm(resources).into()),
        processes: container.map_or(Processes::ListedIn(launcher.join("root/proc")), |it| {
            Processes::Marked(it.name().into())
        }),
        folders,
        memory_folder,
        layer_size: container.map(|it| Box::new(it.layer_size()) as _),
    }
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
