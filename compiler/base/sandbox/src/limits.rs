//! Limits on the memory, processes and disk of a task or of a build's command.
//!
//! Cgroups enforce what they can. An rlimit, CPU affinity and a [`Watch`] enforce the rest. The
//! watch also keeps some memory and disk space in reserve, since several guests together could
//! exhaust them.

pub mod cgroup;
mod disk;
mod machine;
mod memory;
mod processes;
pub(crate) mod processors;
pub(crate) mod scope;
mod watch;

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use disk::FreeSpace;
pub use machine::{default_memory, default_processes};
pub use processes::Processes;
pub use scope::outlive_login;
pub use watch::{Watch, WatchedGuest};

/// The launcher and the runtime count too, with their threads.
pub const OWN_PROCESSES: u64 = 32;
/// The size of `/dev/shm`, unless the user sets one.
pub const DEFAULT_SHARED_MEMORY: u64 = 256 << 20;
/// How long a guest may run after the kernel refuses it a fork, so that it can print an error.
pub const FORK_FAILURE_GRACE: Duration = Duration::from_secs(1);
/// A guest's `oom_score_adj`, so that the OOM killer prefers it to the user's programs.
pub const OOM_SCORE: u32 = 500;

/// What the user has set. Each of the first three has a default.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Limits {
    pub memory: Option<u64>,
    pub processes: Option<u64>,
    pub disk: Option<u64>,
    pub cpus: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Resource {
    Memory,
    Processes,
    Disk,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bound {
    Declared(u64),
    Default(u64),
    /// The memory of a VM whose size was not declared.
    VmSize,
    /// The machine has less than this many bytes left.
    Reserve(u64),
    /// A disk has room for fewer than this many files.
    FileReserve(u64),
}

/// Why a guest was stopped. Its text completes "the task …".
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reached {
    pub resource: Resource,
    pub bound: Bound,
}

impl Limits {
    pub fn memory(&self) -> Option<Bound> {
        self.memory.map(Bound::Declared).or_else(|| default_memory().map(Bound::Default))
    }

    pub fn processes(&self) -> Bound {
        self.processes.map_or_else(|| Bound::Default(default_processes()), Bound::Declared)
    }

    /// Where the kernel refuses a fork. The margin lets a watch see the limit pass.
    pub fn process_ceiling(&self) -> u64 {
        self.processes().amount().saturating_add(OWN_PROCESSES)
    }
}

impl Resource {
    /// As `resources` spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::Processes => "processes",
            Self::Disk => "disk",
        }
    }
}

impl Bound {
    pub fn amount(self) -> u64 {
        match self {
            Self::Declared(it) | Self::Default(it) | Self::Reserve(it) | Self::FileReserve(it) => {
                it
            }
            Self::VmSize => u64::MAX,
        }
    }
}

impl Reached {
    /// What to do, if `setting` is how the limit is set.
    pub fn help(&self, setting: &str) -> String {
        match (self.bound, self.resource) {
            (Bound::Reserve(_), Resource::Memory) => {
                "stop other programs or tasks, or use a machine with more memory".into()
            }
            (Bound::Reserve(_) | Bound::FileReserve(_), _) => {
                format!("free some space; with {setting} set, a smaller reserve is kept")
            }
            _ => format!("to raise the limit, set {setting}"),
        }
    }
}

impl fmt::Display for Reached {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, amount) = (self.resource.name(), self.bound.amount());
        let shown = match (self.resource, self.bound) {
            (Resource::Processes, _) | (_, Bound::FileReserve(_)) => amount.to_string(),
            _ if amount >= 10 << 30 => format!("{} GiB", amount >> 30),
            _ if amount >= 1 << 20 => format!("{} MiB", amount >> 20),
            _ => format!("{} KiB", amount >> 10),
        };
        match self.bound {
            Bound::Declared(_) => write!(f, "reached its `{name}` limit of {shown}"),
            Bound::Default(_) => write!(f, "reached the default `{name}` limit of {shown}"),
            Bound::VmSize => write!(f, "reached the default `{name}` limit of its VM"),
            Bound::Reserve(_) => {
                write!(f, "reached the `{name}` limit that keeps {shown} free on this machine")
            }
            Bound::FileReserve(_) => {
                write!(f, "reached the `{name}` limit that keeps room for {shown} more files")
            }
        }
    }
}

/// For this process and all that it starts. In a user namespace of their own, only they count.
pub(crate) fn limit_processes(most: u64) -> std::io::Result<()> {
    use rustix::process::{Resource::Nproc, Rlimit, getrlimit, setrlimit};
    let lower = |now: Option<u64>| Some(now.map_or(most, |now| now.min(most)));
    let Rlimit { current, maximum } = getrlimit(Nproc);
    Ok(setrlimit(Nproc, Rlimit { current: lower(current), maximum: lower(maximum) })?)
}

/// The number after `name` in a table of the kernel's. Kilobytes become bytes.
fn field(table: &str, name: &str) -> Option<u64> {
    table.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        words.next().filter(|word| word.trim_end_matches(':') == name)?;
        let number: u64 = words.next()?.parse().ok()?;
        Some(if words.next() == Some("kB") { number << 10 } else { number })
    })
}
