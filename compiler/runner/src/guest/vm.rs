//! What a guest that is a VM is started with.

use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use envc_error::{Context, Error, Result};
use envc_qemu::{Accelerator, Hardware, OWN_FOLDER, Plan};
use envc_sandbox::{Launch, Mount, Mounted};
use envc_schema::model::{Environment, Resources};

use super::{Guest, Runtime, config, is_on, is_real_root};
use crate::{Task, Tasks};

const MEGABYTE: u64 = 1 << 20;
/// Below this the kernel has no room beside the task, and a cgroup in the guest holds the limit.
const SMALLEST_MEMORY: u64 = 384 << 20;
/// An emulated processor takes a quarter of a second to set up each gigabyte.
const EMULATED_MEMORY: u64 = 2 << 30;
const MOST_USUAL_MEMORY: u64 = 16 << 30;
const USUAL_BOOT_SECONDS: u64 = 120;

/// How QEMU can run the `vm` artifact in `folder` here.
pub fn accelerator(folder: &Path, tasks: &Tasks) -> Result<Accelerator> {
    Ok(Accelerator::probe(&Runtime::Qemu.program()?, folder, &tasks.root().join("kvm")))
}

/// Those of the limits that QEMU cannot apply, and so the host's cgroups must.
pub(crate) fn left_to_host(Resources { cpus, .. }: &Resources) -> Resources {
    let cpus = cpus.clone().filter(|count| count.fract() != 0.0);
    Resources { cpus, memory: None, processes: None, shm: None, timeout: None }
}

/// What the monitor reported, if the VM failed.
pub(crate) fn failure(task: &Task) -> Option<Error> {
    let bytes = fs::read(report(task)).ok()?;
    _ = fs::remove_file(report(task));
    serde_json::from_slice(&bytes).ok()
}

fn report(task: &Task) -> PathBuf {
    task.folder.join("failure.json")
}

pub(super) fn complete(
    launch: &mut Launch,
    guest: &Guest,
    task: &Task,
    [vm, kernel]: [&Path; 2],
    command: Vec<String>,
    variables: Vec<String>,
) -> Result<()> {
    let Environment { resources, audit, user, workspace, .. } = guest.environment;
    launch.mounts.iter().try_for_each(check_shareable)?;
    let mut outermost: Vec<PathBuf> = Vec::new();
    for Mount { at, .. } in &launch.mounts {
        if !outermost.iter().any(|outer| at.starts_with(outer)) {
            outermost.push(at.clone());
        }
    }
    let seconds = std::env::var("ENVC_BOOT_SECONDS").ok().map(|text| text.trim().parse());
    let wrong =
        |_| Error::input("ENVC_BOOT_SECONDS is not a whole number").help("write one, such as 300");
    let plan = Plan {
        vm: vm.into(),
        kernel: kernel.into(),
        hardware: hardware(guest)?,
        folder: task.folder.clone(),
        report: report(task),
        boot_seconds: seconds.transpose().map_err(wrong)?.unwrap_or(USUAL_BOOT_SECONDS),
        has_own_ids: is_real_root(),
        command,
        has_terminal: guest.has_terminal,
        guest: envc_qemu::Guest {
            ids: (guest.image.uid, guest.image.gid),
            is_confined: guest.environment.owns_its_vm().is_none(),
            variables,
            workspace: user.expand(&workspace.at).into(),
            mounts: outermost,
            watched: if is_on(&audit.reads) { task.record.watched.clone() } else { Vec::new() },
            keep: task.record.plan.keep.clone(),
            served: launch.served.clone(),
            published: launch.published.clone(),
            memory: resources.memory.as_deref().copied().filter(|most| *most < SMALLEST_MEMORY),
            processes: resources.processes.as_deref().copied(),
            shared_memory: config::shared_memory(resources),
        },
    };
    launch.mounts.extend(plan.agent_mounts()?);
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
        _ if at.starts_with(OWN_FOLDER) => ("is envc's own place", "choose another `at=`"),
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
    let usual_memory = match accelerator {
        Accelerator::Emulation => EMULATED_MEMORY,
        Accelerator::Kvm => (rustix::system::sysinfo().totalram / 2).min(MOST_USUAL_MEMORY),
    };
    Ok(Hardware {
        program: Runtime::Qemu.program()?,
        accelerator: *accelerator,
        processors: cpus.as_deref().map_or(cores, |count| count.ceil() as u32).clamp(1, cores),
        megabytes: memory.as_deref().unwrap_or(&usual_memory).max(&SMALLEST_MEMORY) / MEGABYTE,
    })
}
