//! A container's `/sys/fs/cgroup`, from which language runtimes size their heaps and thread pools.
//!
//! Where the guest has a cgroup of its own, it sees that. Any other limit is shown in plain files.
//! Those lie on top of a real cgroup mount, because the JVM and Go find them by the mount table.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::Path;

use rustix::mount::{MountFlags, mount, mount_bind};
use serde::{Deserialize, Serialize};

use crate::limits::cgroup::{Controller, GuestCgroups, own_table, settings};
use crate::limits::{Bound, Limits};

/// The JVM ignores all of them if one of the first four is missing.
const VERSION_1: [&str; 5] = ["cpu", "cpuacct", "cpuset", "memory", "pids"];

/// By name.
type Files = BTreeMap<&'static str, String>;

#[derive(Serialize, Deserialize)]
pub struct CgroupView {
    /// With the defaults filled in, since those depend on the cgroup of whoever asks.
    limits: Limits,
    /// The controllers for which the guest has a cgroup.
    own: Vec<Controller>,
}

impl CgroupView {
    pub fn new(limits: &Limits, held: &GuestCgroups) -> Self {
        let memory = limits.memory().map(Bound::amount);
        Self {
            limits: Limits { memory, processes: Some(limits.processes().amount()), ..*limits },
            own: Controller::ALL.into_iter().filter(|it| held.has(*it)).collect(),
        }
    }

    /// The caller must be in the run folder, and in the guest's cgroup namespace.
    pub(super) fn mount(&self, at: &Path) -> io::Result<()> {
        let table = own_table();
        let hierarchies = Vec::from_iter(table.lines().filter_map(|line| line.split(':').nth(1)));
        if !hierarchies.iter().any(|names| lists(names, "memory")) {
            return self.mount_unified(at);
        }
        let is_read = |names: &&str| VERSION_1.iter().any(|name| lists(names, name));
        hierarchies.into_iter().filter(is_read).try_for_each(|it| self.mount_hierarchy(at, it))
    }

    /// `names` are the controllers of one hierarchy of version 1, with commas between.
    fn mount_hierarchy(&self, parent: &Path, names: &str) -> io::Result<()> {
        let at = parent.join(names);
        fs::create_dir(&at)?;
        let mut others = names.split(',').filter(|name| *name != names);
        others.try_for_each(|name| symlink(names, parent.join(name)))?;
        let options = std::ffi::CString::new(names)?;
        let is_real = mount("cgroup", &at, "cgroup", MountFlags::empty(), &*options).is_ok();
        let is_here = |controller: Controller| lists(names, controller.name());
        if is_real && self.own.iter().copied().any(is_here) {
            return Ok(());
        }
        cover(&at, self.files(is_here, true))
    }

    fn mount_unified(&self, at: &Path) -> io::Result<()> {
        let is_real = mount("cgroup2", at, "cgroup2", MountFlags::empty(), None).is_ok();
        let has_other_cgroups = fs::read_dir(at)?.flatten().any(|entry| entry.path().is_dir());
        if !is_real || has_other_cgroups || !at.join("memory.max").exists() {
            return cover(at, self.files(|_| true, false));
        }
        // Newer JVMs check the folder's file system, so it stays and its files are covered.
        for (name, text) in self.files(|it| !self.own.contains(&it), false) {
            if at.join(name).exists() {
                fs::write(name, text + "\n")?;
                mount_bind(name, at.join(name))?;
            }
        }
        Ok(())
    }

    fn files(&self, is_wanted: impl Fn(Controller) -> bool, is_version_1: bool) -> Files {
        let mut files = Files::new();
        if !is_version_1 {
            files.insert("cgroup.controllers", "cpu memory pids".into());
        }
        for limit in settings(&self.limits).into_iter().filter(|it| is_wanted(it.controller)) {
            let others = companions(limit.controller, is_version_1);
            files.extend(others.iter().map(|(name, text)| (*name, text.to_string())));
            files.extend(if is_version_1 { limit.version_1 } else { limit.version_2 });
        }
        files
    }
}

/// The files that programs read together with a limit. Node ignores the limit without them.
fn companions(
    controller: Controller,
    is_version_1: bool,
) -> &'static [(&'static str, &'static str)] {
    match (controller, is_version_1) {
        (Controller::Memory, true) => &[
            ("memory.soft_limit_in_bytes", "9223372036854771712"),
            ("memory.usage_in_bytes", "0"),
            ("memory.stat", ""),
        ],
        (Controller::Memory, false) => {
            &[("memory.high", "max"), ("memory.current", "0"), ("memory.stat", "")]
        }
        (Controller::Cpu, true) => &[("cpu.cfs_period_us", "100000"), ("cpu.shares", "1024")],
        (Controller::Cpu, false) | (Controller::Pids, _) => &[],
    }
}

fn lists(names: &str, name: &str) -> bool {
    names.split(',').any(|each| each == name)
}

fn cover(at: &Path, files: Files) -> io::Result<()> {
    mount("tmpfs", at, "tmpfs", MountFlags::empty(), c"mode=755")?;
    files.into_iter().try_for_each(|(name, text)| fs::write(at.join(name), text + "\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_wanted_limits_are_spelled_for_version_2() {
        let limits = Limits { memory: Some(4096), cpus: Some(2.0), ..Limits::default() };
        let view = CgroupView::new(&limits, &GuestCgroups::default());
        let files = view.files(|it| it != Controller::Pids, false);
        let read = ["memory.max", "memory.swap.max", "memory.high", "cpu.max"].map(|it| &files[it]);
        assert_eq!(read, ["4096", "0", "max", "200000 100000"]);
        assert!(!files.contains_key("pids.max"));
    }
}
