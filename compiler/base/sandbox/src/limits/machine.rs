//! The defaults, which follow from the size of this machine, or of the cgroup that envc is in.

use std::fs;
use std::sync::LazyLock;

use rustix::process::{Resource, getrlimit};

use super::{cgroup, field};

const MOST_PROCESSES: u64 = 32_768;

/// `None` on a machine that does not tell its size.
pub fn default_memory() -> Option<u64> {
    static DEFAULT: LazyLock<Option<u64>> = LazyLock::new(|| {
        let around = cgroup::own_limit("memory", ["memory.limit_in_bytes", "memory.max"]);
        Memory::now().map(|it| it.total).into_iter().chain(around).min().map(share_of_memory)
    });
    *DEFAULT
}

/// The rest is an eighth, and on a small machine up to a quarter.
fn share_of_memory(total: u64) -> u64 {
    let rest = (total / 8).max((total / 4).min(1 << 30));
    (total - rest) >> 20 << 20
}

/// Threads count as processes.
pub fn default_processes() -> u64 {
    static DEFAULT: LazyLock<u64> = LazyLock::new(|| {
        let setting = |name| fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok();
        let tables = ["pid_max", "threads-max"].map(|it| setting(it)?.trim().parse::<u64>().ok());
        let own = [getrlimit(Resource::Nproc).current, cgroup::own_limit("pids", ["pids.max"; 2])];
        let shares = tables.into_iter().flatten().map(|size| size / 4);
        shares.chain(own.into_iter().flatten().map(|size| size / 2)).fold(MOST_PROCESSES, u64::min)
    });
    *DEFAULT
}

/// The number of threads on the whole machine.
pub(super) fn threads() -> Option<u64> {
    fs::read_to_string("/proc/loadavg").ok()?.split([' ', '/']).nth(4)?.parse().ok()
}

/// The whole machine's memory, in bytes.
#[derive(Clone, Copy)]
pub(super) struct Memory {
    pub(super) total: u64,
    pub(super) swap: u64,
    /// With the free swap.
    pub(super) available: u64,
    /// What may show in no process: shared segments, and the kernel's own.
    pub(super) ownerless: u64,
}

impl Memory {
    pub(super) fn now() -> Option<Self> {
        let table = fs::read_to_string("/proc/meminfo").ok()?;
        let get = |name| field(&table, name);
        Some(Self {
            total: get("MemTotal")?,
            swap: get("SwapTotal")?,
            available: get("MemAvailable")? + get("SwapFree")?,
            ownerless: get("Shmem")? + get("SUnreclaim")?,
        })
    }

    pub(super) fn used(self) -> u64 {
        (self.total + self.swap).saturating_sub(self.available)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_machine_of_any_size_keeps_some_memory() {
        let shares = [1, 4, 16, 256].map(|gigabytes| share_of_memory(gigabytes << 30) >> 20);
        assert_eq!(shares, [768, 3 << 10, 14 << 10, 224 << 10]);
    }
}
