//! What a guest that is a VM is started with.

use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use envc_error::{Context, Error, Result};
use envc_monitor::{Accelerator, Hardware, MonitorPlan, VmPlan};
use envc_sandbox::{Launch, Mount, Mounted};
use envc_schema::model::Resources;

use super::{Guest, is_real_root};
use crate::{Runtime, Task, Tasks};

const MEGABYTE: u64 = 1 << 20;
/// Below this the kernel has no room beside the task, and a cgroup in the guest holds the limit.
const SMALLEST_MEMORY: u64 = 384 << 20;
/// An emulated processor takes a quarter of a second to set up each gigabyte.
const EMULATED_MEMORY: u64 = 2 << 30;
const MOST_USUAL_MEMORY: u64 = 16 << 30;

/// How QEMU can run the `vm` artifact in `folder` here.
pub fn accelerator(folder: &Path, tasks: &Tasks) -> Result<Accelerator> {
    Ok(Accelerator::probe(&Runtime::Qemu.program()?, folder, &tasks.root().join("kvm")))
}

/// Those of the limits that QEMU cannot apply, and so the host's cgroups must.
pub(crate) fn left_to_host(Resources { cpus, .. }: &Resources) -> Resources {
    let cpus = cpus.clone().filter(|count| count.fract() != 0.0);
    Resources { cpus, memory: None, processes: None, shm: None, disk: None, timeout: None }
}

pub(super) fn complete(
    launch: &mut Launch,
    mut plan: MonitorPlan,
    guest: &Guest,
    task: &Task,
    [artifact, kernel]: [&Path; 2],
) -> Result<()> {
    launch.mounts.iter().try_for_each(check_shareable)?;
    plan.guest.memory.take_if(|most| *most >= SMALLEST_MEMORY);
    plan.vm = Some(VmPlan {
        artifact: artifact.into(),
        kernel: kernel.into(),
        hardware: hardware(guest)?,
        folder: task.folder.clone(),
        has_own_ids: is_real_root(),
    });
    launch.mounts.extend(plan.guest_init(&task.folder)?.0);
    launch.config = serde_json::to_string(&plan).could_not("describe the VM")?;
    Ok(())
}

/// A VM is served files. A socket or a device among them would be its own, and lead nowhere.
fn check_shareable(Mount { at, what, .. }: &Mount) -> Result<()> {
    let kind = if let Mounted::Host(path) = what {
        fs::metadata(path).ok().map(|found| found.file_type())
    } else {
        None
    };
    let (fault, mend) = match kind {
        Some(kind) if kind.is_socket() => ("is a socket", "`forward` a port instead"),
        Some(kind) if !kind.is_file() && !kind.is_dir() => {
            ("is not a file or folder", "remove the mount")
        }
        _ => return Ok(()),
    };
    Err(Error::input(format!("`{}` {fault}, so a VM cannot be given it", at.display()))
        .help(mend)
        .about("mount"))
}

fn hardware(Guest { environment, accelerator, .. }: &Guest) -> Result<Hardware> {
    let Resources { cpus, memory, processes, shm, .. } = &environment.resources;
    let is_small = memory.as_deref().is_some_and(|most| *most < SMALLEST_MEMORY);
    if environment.owns_its_vm().is_some() && (is_small || processes.is_some() || shm.is_some()) {
        return Err(Error::input("target-cannot-enforce: root in a VM can lift `processes`, `shm`, and a `memory` below 384 MiB")
            .help("remove the limit, or give it more memory")
            .about("resources"));
    }
    let cores = std::thread::available_parallelism().map_or(1, |count| count.get() as u32);
    let (cores, usual_memory) = match accelerator {
        // Before QEMU 8.1, one emulated processor can run code that another has just patched, and
        // the kernel then panics.
        Accelerator::Emulation => (1, EMULATED_MEMORY),
        Accelerator::Kvm => {
            (cores, (rustix::system::sysinfo().totalram / 2).min(MOST_USUAL_MEMORY))
        }
    };
    Ok(Hardware {
        program: Runtime::Qemu.program()?,
        accelerator: *accelerator,
        processors: cpus.as_deref().map_or(cores, |count| count.ceil() as u32).clamp(1, cores),
        megabytes: memory.as_deref().unwrap_or(&usual_memory).max(&SMALLEST_MEMORY) / MEGABYTE,
    })
}
