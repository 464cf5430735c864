//! What this machine can do for a task, found by trying.

use std::fs;
use std::path::Path;

use envc_error::{Context, Error, Result};
use envc_sandbox::limits::Limits;
use envc_sandbox::limits::cgroup::{self, Controller, GuestCgroups};
use envc_sandbox::{Launch, Launcher, Root};

use crate::git::Git;
use crate::{RUNTIMES, Runtime, Tasks, disk, is_real_root, limits};

/// git's version.
pub fn git() -> Result<String> {
    let version = Git::user(Path::new("/")).line(&["version"])?;
    let mut numbers = version.split([' ', '.']).filter_map(|part| part.parse::<u32>().ok());
    if (numbers.next(), numbers.next()) < (Some(2), Some(32)) {
        let error = Error::outside(format!("{version} is too old"));
        return Err(error.help("install git 2.32 or later"));
    }
    Ok(version)
}

/// Each runtime's name, and its version if it can be started.
pub fn runtimes() -> Vec<(&'static str, Result<String>)> {
    let version = |runtime: &dyn Runtime| {
        let output = std::process::Command::new(runtime.program()?)
            .args(runtime.version_arguments())
            .output();
        let output = output.could_not("start it")?;
        let first_line =
            |bytes| String::from_utf8_lossy(bytes).lines().next().unwrap_or_default().to_owned();
        if output.status.success() {
            return Ok(first_line(&output.stdout));
        }
        let message = format!("`--version` failed: {}", first_line(&output.stderr));
        Err(Error::outside(message).help("install it again"))
    };
    RUNTIMES.iter().map(|runtime| (runtime.name(), version(*runtime))).collect()
}

/// Sets up all of a task but its guest.
pub fn launch(tasks: &Tasks, keeps_changes: bool) -> Result<()> {
    launch_with(tasks, &Limits::default(), keeps_changes).map(drop)
}

/// Each limit's name, and what holds it under runc and crun.
pub fn limits(tasks: &Tasks) -> [(&'static str, Result<String>); 3] {
    let none = Limits::default();
    let means = |declared: Limits, controller: Controller, otherwise: &str| -> Result<String> {
        Ok(match launch_with(tasks, &declared, false)?.failure(controller) {
            None => "a cgroup holds it".into(),
            Some(cause) => {
                format!("{otherwise}. For a cgroup, {} ({cause})", cgroup::how_to_get(controller))
            }
        })
    };
    let polled = "envc polls it, so a guest can pass it briefly";
    let memory = means(Limits { memory: Some(1 << 30), ..none }, Controller::Memory, polled);
    let cpus = means(Limits { cpus: Some(0.5), ..none }, Controller::Cpu, "whole numbers hold");
    let processes =
        means(Limits { processes: Some(100), ..none }, Controller::Pids, "an rlimit holds it");
    [("memory", memory), ("cpus", cpus), ("processes", processes)]
}

fn launch_with(tasks: &Tasks, declared: &Limits, keeps_changes: bool) -> Result<GuestCgroups> {
    let folder = tempfile::tempdir_in(tasks.root()).could_not("write in the state folder")?;
    let lower = folder.path().join("lower");
    let lock = fs::create_dir(&lower)
        .and_then(|()| fs::File::open(&lower))
        .could_not("write in the state folder")?;
    let root = Root::Overlay { image: lower, keeps_changes };
    let owner = is_real_root().then_some((1000, 1000));
    let launch = Launch { root, folder: folder.path().into(), owner, ..Launch::default() };
    let mut cgroups = Vec::new();
    let launched = Launcher::start(&lock, Default::default()).and_then(|mut launcher| {
        let held = limits::apply(declared, &Controller::ALL, launcher.pid(), &mut cgroups)?;
        launcher.limits = held.own_steps.clone();
        launcher.launch(&launch).map(|_| held)
    });
    limits::release(&mut cgroups);
    _ = disk::remove(folder.path());
    launched
}
