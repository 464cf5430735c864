//! A VM under QEMU.

use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use envc_error::{Context, Error, Result};
use envc_lints::Target;
use envc_monitor::{Accelerator, Hardware, VmPlan};
use envc_reporter::Reporter;
use envc_sandbox::limits::cgroup::{Controller, GuestCgroups};
use envc_sandbox::limits::{Limits, WatchedGuest};
use envc_sandbox::{Launch, Mount, Mounted};
use envc_schema::grants::Promise;
use envc_schema::model;

use super::{Driver, ImageForms, Runtime, VM_KERNEL, cannot_hold, find_program, monitored};
use crate::guest::{CERTIFICATES, Guest, is_real_root};
use crate::record::Running;
use crate::{Task, TaskOptions, Tasks, limits};

const MEGABYTE: u64 = 1 << 20;
/// Below this the kernel has no room beside the task, and a cgroup in the guest holds the limit.
const SMALLEST_MEMORY: u64 = 384 << 20;
/// An emulated processor takes a quarter of a second to set up each gigabyte.
const EMULATED_MEMORY: u64 = 2 << 30;
const LARGEST_DEFAULT_MEMORY: u64 = 16 << 30;
/// The VM's own process table is small, and the guest init must be able to start a thread.
const DEFAULT_PROCESSES: u32 = 4096;

pub(super) struct Qemu;

#[derive(Default)]
struct QemuDriver {
    artifact: PathBuf,
    has_kvm: bool,
    limits: Limits,
    processes: Option<u32>,
    shared_memory: Option<u64>,
    records_reads: bool,
    is_owned_by_agent: bool,
}

impl Runtime for Qemu {
    fn name(&self) -> &'static str {
        "qemu"
    }

    fn target(&self) -> Target {
        Target::QEMU
    }

    fn program(&self) -> Result<PathBuf> {
        let (name, package) = envc_monitor::program();
        find_program(name, package)
    }

    fn boots_a_kernel(&self) -> bool {
        true
    }

    fn prepare_image(
        &self,
        image: &dyn ImageForms,
        tasks: &Tasks,
        reporter: &dyn Reporter,
    ) -> Result<PathBuf> {
        let artifact = image.vm()?;
        if !has_kvm(&artifact, tasks)? {
            let text =
                "the VM's processor, which is slow: /dev/kvm is absent, not yours, or broken";
            reporter.status("Emulating", &text);
        }
        Ok(artifact)
    }

    fn drivers(&self, options: &TaskOptions, tasks: &Tasks) -> Result<Vec<Box<dyn Driver>>> {
        use Promise::*;
        let (mut vm, mut needs_vm, mut is_root) = (QemuDriver::default(), false, false);
        for promise in options.environment.grants().promises {
            match promise.value {
                Isolation(model::Isolation::Vm) => needs_vm = true,
                Root => is_root = true,
                GuestPrivilege(_) => vm.is_owned_by_agent = true,
                Cpus(count) => vm.limits.cpus = Some(count),
                Memory(bytes) => vm.limits.memory = Some(bytes),
                Disk(bytes) => vm.limits.disk = Some(bytes),
                Processes(count) => vm.processes = Some(count),
                SharedMemory(bytes) => vm.shared_memory = Some(bytes),
                RecordReads => vm.records_reads = true,
                // The VM has no network device. The guest init reports commands and saves files.
                ClosedNetwork | RecordCommands | Keep(_) => {}
                // The image and the `HostPlan` hold these.
                User(_) | Variable(_) | Command(_) | Service(_) | Setup(_) | Allow(_) | Deny(_)
                | Forward(_) | Publish(_) | Credential(_) | Renew(_) | EndExposure(_)
                | Clone(_) | Bind(_) | Only(_) | Hide(_) | Protect(_) | Submodules | Branch(_)
                | Collect(_) | Mount(_) | Login(_) | Instructions(_) | RecordConnections
                | Timeout(_) => {}
                HostPrivilege(_) | Confine(_) => return Err(cannot_hold(self.target(), &promise)),
            }
        }
        vm.is_owned_by_agent |= needs_vm && is_root;
        let is_limited_inside =
            vm.small_memory().or(vm.shared_memory).is_some() || vm.processes.is_some();
        if vm.is_owned_by_agent && is_limited_inside {
            return Err(Error::input("target-cannot-enforce: root in a VM can lift `processes`, `shm`, and a `memory` below 384 MiB")
                .help("remove the limit, or give it more memory")
                .about("resources"));
        }
        vm.limits.processes = vm.processes.map(u64::from);
        vm.artifact = options.image.place.clone();
        vm.has_kvm = has_kvm(&vm.artifact, tasks)?;
        Ok(vec![Box::new(vm)])
    }
}

fn has_kvm(artifact: &Path, tasks: &Tasks) -> Result<bool> {
    Ok(Accelerator::probe(&Qemu.program()?, artifact, &tasks.root().join("kvm"))
        == Accelerator::Kvm)
}

impl Driver for QemuDriver {
    fn limits(&self) -> Limits {
        self.limits
    }

    fn is_monitored(&self) -> bool {
        true
    }

    /// QEMU gives whole processors, so the host's cgroups must hold a part of one.
    fn limit_launcher(&self, pid: u32, made: &mut Vec<PathBuf>) -> Result<GuestCgroups> {
        let cpus = self.limits.cpus.filter(|count| count.fract() != 0.0);
        limits::apply(&Limits { cpus, ..Limits::default() }, &[Controller::Cpu], pid, made)
    }

    fn certificates(&self) -> Result<String> {
        Ok(envc_vm::read_text(&self.artifact.join("rootfs.img"), CERTIFICATES).unwrap_or_default())
    }

    fn configure(
        &mut self,
        guest: &Guest,
        launch: &mut Launch,
        watched: &mut WatchedGuest,
    ) -> Result<Running> {
        let mut plan = monitored::plan(launch, guest, self.records_reads)?;
        launch.mounts.iter().try_for_each(check_shareable)?;
        let processes = self.processes.unwrap_or(DEFAULT_PROCESSES);
        watched.vm_processes = Some(processes.into());
        plan.guest.is_confined = !self.is_owned_by_agent;
        plan.guest.processes = plan.guest.is_confined.then_some(processes);
        plan.guest.memory = self.small_memory();
        plan.guest.shared_memory = self.shared_memory.unwrap_or(plan.guest.shared_memory);
        plan.vm = Some(VmPlan {
            artifact: self.artifact.clone(),
            kernel: self.artifact.with_file_name(VM_KERNEL),
            hardware: self.hardware()?,
            folder: guest.task.folder.clone(),
            has_own_ids: is_real_root(),
        });
        launch.mounts.extend(plan.guest_init(&guest.task.folder)?.0);
        launch.config = serde_json::to_string(&plan).could_not("describe the VM")?;
        Ok(monitored::running(guest))
    }

    fn stop(&mut self, task: &Task) -> Option<Error> {
        monitored::failure(task)
    }
}

impl QemuDriver {
    fn small_memory(&self) -> Option<u64> {
        self.limits.memory.filter(|most| *most < SMALLEST_MEMORY)
    }

    fn hardware(&self) -> Result<Hardware> {
        let (accelerator, cores, memory) = if self.has_kvm {
            let cores = std::thread::available_parallelism().map_or(1, |count| count.get() as u32);
            let half = rustix::system::sysinfo().totalram / 2;
            (Accelerator::Kvm, cores, half.min(LARGEST_DEFAULT_MEMORY))
        } else {
            // Before QEMU 8.1, one emulated processor can run code that another has just patched,
            // and the kernel then panics.
            (Accelerator::Emulation, 1, EMULATED_MEMORY)
        };
        Ok(Hardware {
            program: Qemu.program()?,
            accelerator,
            processors: self.limits.cpus.map_or(cores, |count| count.ceil() as u32).clamp(1, cores),
            megabytes: self.limits.memory.unwrap_or(memory).max(SMALLEST_MEMORY) / MEGABYTE,
        })
    }
}

/// A VM is served files. A socket or a device among them would be its own, and lead nowhere.
fn check_shareable(Mount { at, what, .. }: &Mount) -> Result<()> {
    let Mounted::Host(path) = what else { return Ok(()) };
    let (fault, fix) = match fs::metadata(path).ok().map(|found| found.file_type()) {
        Some(kind) if kind.is_socket() => ("is a socket", "`forward` a port instead"),
        Some(kind) if !kind.is_file() && !kind.is_dir() => {
            ("is not a file or folder", "remove the mount")
        }
        _ => return Ok(()),
    };
    Err(Error::input(format!("`{}` {fault}, so a VM cannot be given it", at.display()))
        .help(fix)
        .about("mount"))
}
