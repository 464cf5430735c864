//! Resource limits. envc makes the cgroups itself, because a runtime may ignore a limit that it
//! cannot apply. Every write here is checked.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use envc_error::{Error, Result};
use envc_schema::model::Resources;

const MOUNTS: &str = "/sys/fs/cgroup";
const CPU_PERIOD: f64 = 100_000.0;
/// The launcher and the runtime are in the cgroup too, with their threads.
pub(crate) const OWN_PROCESSES: u32 = 32;

/// The settings of one controller, for each version of cgroups.
struct Limit {
    written_as: &'static str,
    controller: &'static str,
    version_1: Vec<(&'static str, String)>,
    version_2: Vec<(&'static str, String)>,
}

fn limits(resources: &Resources) -> Vec<Limit> {
    let memory = resources.memory.as_deref().map(|bytes| Limit {
        written_as: "memory",
        controller: "memory",
        version_1: vec![
            ("memory.limit_in_bytes", bytes.to_string()),
            ("memory.memsw.limit_in_bytes", bytes.to_string()),
        ],
        version_2: vec![("memory.max", bytes.to_string()), ("memory.swap.max", "0".into())],
    });
    let cpus = resources.cpus.as_deref().map(|count| (count * CPU_PERIOD).max(1000.0) as u64).map(
        |quota| Limit {
            written_as: "cpus",
            controller: "cpu",
            version_1: vec![("cpu.cfs_quota_us", quota.to_string())],
            version_2: vec![("cpu.max", format!("{quota} {CPU_PERIOD}"))],
        },
    );
    // Without root, the guest has a user namespace of its own, and there an rlimit is exact.
    let processes = resources.processes.as_deref().filter(|_| crate::is_real_root());
    let processes = processes
        .map(|count| vec![("pids.max", count.saturating_add(OWN_PROCESSES).to_string())])
        .map(|settings| Limit {
            written_as: "processes",
            controller: "pids",
            version_1: settings.clone(),
            version_2: settings,
        });
    [memory, cpus, processes].into_iter().flatten().collect()
}

/// Adds each cgroup to `made` as it is made, and puts `pid` in it.
pub(crate) fn apply(resources: &Resources, pid: u32, made: &mut Vec<PathBuf>) -> Result<()> {
    let own = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let limits = limits(resources);
    for limit in &limits {
        let mut apply = || {
            let (parent, settings) = match cgroup_of(&own, limit.controller) {
                Some(path) => {
                    (Path::new(MOUNTS).join(limit.controller).join(path), &limit.version_1)
                }
                None => (
                    delegated(&own, &limits).ok_or(io::ErrorKind::PermissionDenied)?,
                    &limit.version_2,
                ),
            };
            let folder = parent.join(format!("envc-{pid}"));
            if !made.contains(&folder) {
                fs::create_dir(&folder)?;
                made.push(folder.clone());
            }
            // The files after the first are absent where there is no swap to limit.
            let present = settings
                .iter()
                .enumerate()
                .filter(|(at, (name, _))| *at == 0 || folder.join(name).exists());
            present
                .into_iter()
                .try_for_each(|(_, (name, value))| fs::write(folder.join(name), value))?;
            enter(&folder, pid)
        };
        apply().map_err(|cause: io::Error| {
            Error::outside(format!("target-cannot-enforce: this machine gives no cgroup to limit `{}`: {cause}", limit.written_as))
                .help("run in a systemd user unit that is delegated the controller, or as root, or remove the limit")
                .about("resources")
        })?;
    }
    Ok(())
}

pub(crate) fn enter(cgroup: &Path, pid: u32) -> io::Result<()> {
    fs::write(cgroup.join("cgroup.procs"), pid.to_string())
}

pub(crate) fn release(cgroups: &mut Vec<PathBuf>) {
    cgroups.retain(|cgroup| {
        fs::remove_dir(cgroup).is_err_and(|error| error.kind() != io::ErrorKind::NotFound)
    });
}

/// In `/proc/self/cgroup`, the path of a version 1 controller, or with `""` that of version 2.
fn cgroup_of<'a>(table: &'a str, controller: &str) -> Option<&'a str> {
    table.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
        controllers.split(',').any(|name| name == controller).then_some(path)
    })
}

/// The nearest cgroup at or above ours that hands all the controllers down, and is ours to use.
fn delegated(table: &str, limits: &[Limit]) -> Option<PathBuf> {
    let is_usable = |folder: &&Path| {
        let handed_down =
            fs::read_to_string(folder.join("cgroup.subtree_control")).unwrap_or_default();
        limits
            .iter()
            .all(|limit| handed_down.split_whitespace().any(|name| name == limit.controller))
            && fs::File::options().write(true).open(folder.join("cgroup.procs")).is_ok()
    };
    Path::new(MOUNTS).join(cgroup_of(table, "")?).ancestors().find(is_usable).map(Into::into)
}
