//! A container's `/sys`: the processors, the memory's layout, and the task's limits.
//!
//! The rest of the host's is left out. It has the firmware, the power meters, and the serial
//! numbers of the machine, its disks and whatever is plugged in.

use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::mount::{MountFlags, mount, mount_bind_recursive};

use super::CgroupView;
use crate::present;

const PROCESSORS: &str = "devices/system/cpu";
const SHOWN: [&str; 3] = [PROCESSORS, "devices/system/node", "kernel/mm"];

/// Makes the mounts in the run folder, and returns their top. They are still writable.
pub(super) fn assemble(cgroups: &CgroupView) -> io::Result<OwnedFd> {
    let (top, hosts) = (Path::new("sys"), Path::new("/sys"));
    fs::create_dir(top)?;
    mount("tmpfs", top, "tmpfs", MountFlags::empty(), c"mode=755")?;
    for part in SHOWN.into_iter().filter(|part| hosts.join(part).is_dir()) {
        fs::create_dir_all(top.join(part))?;
        mount_bind_recursive(hosts.join(part), top.join(part))?;
    }
    // A processor's temperature tells what other programs compute.
    for processor in present(fs::read_dir(top.join(PROCESSORS)))?.into_iter().flatten() {
        let counters = processor?.path().join("thermal_throttle");
        if counters.is_dir() {
            mount("tmpfs", &counters, "tmpfs", MountFlags::empty(), c"mode=555")?;
        }
    }
    let at = top.join("fs/cgroup");
    fs::create_dir_all(&at)?;
    cgroups.mount(&at)?;
    Ok(File::open(top)?.into())
}
