//! A guest's memory, where no cgroup counts it, and the machine's reserve.

use std::path::{Path, PathBuf};

use super::machine::Memory;
use super::processes::{UnlinkedFiles, shared_memory, table};
use super::{Bound, Processes, field};

/// About what the kernel needs for one file in memory.
const FILE_COST: u64 = 1 << 10;

pub(super) struct MemoryGauge {
    /// Absent if something else holds it.
    limit: Option<Bound>,
    swap_allowance: u64,
    at_first: Option<Memory>,
}

impl MemoryGauge {
    pub(super) fn new(limit: Option<Bound>, swap_allowance: u64) -> Self {
        Self { limit, swap_allowance, at_first: Memory::now() }
    }

    /// `folder` is a file system in memory that the guest's root may be on.
    pub(super) fn passed(&self, processes: &Processes, folder: Option<&Path>) -> Option<Bound> {
        let machine = Memory::now();
        let is_over = |most: u64| {
            let processes = processes.list();
            let files = in_files(&processes, folder);
            // The first is quick, and counts a page for each process that shares it. A child of
            // `vfork` has all of its parent's for a moment, so the last is asked twice.
            [false, true, true].into_iter().all(|is_exact| {
                let (own, shared) = in_processes(&processes, is_exact);
                own + shared.max(files) > most
            })
        };
        let own = self.limit.filter(|limit| {
            let most = limit.amount() + self.swap_allowance;
            machine.is_none_or(|it| it.used() > most) && is_over(most)
        });
        own.or_else(|| {
            let (reserve, share) = shortage(self.at_first?, machine?)?;
            is_over(share).then_some(Bound::Reserve(reserve))
        })
    }
}

/// If the machine is down to its reserve: that, and how much a guest must hold to be to blame.
fn shortage(at_first: Memory, now: Memory) -> Option<(u64, u64)> {
    let reserve = (now.total / 32).min(at_first.available / 4);
    let lost = at_first.available.saturating_sub(now.available);
    let ownerless = now.ownerless.saturating_sub(at_first.ownerless);
    (now.available < reserve).then(|| (reserve, (lost / 4).saturating_sub(ownerless)))
}

/// What is their own, and what they have mapped of files in memory. The cache of other files is
/// not counted, since the kernel can drop it.
fn in_processes(processes: &[PathBuf], is_exact: bool) -> (u64, u64) {
    let sizes = processes.iter().filter_map(|process| {
        let status = table(process, "status").ok()?;
        let shares = is_exact.then(|| table(process, "smaps_rollup").ok()).flatten();
        let get = |share, whole| {
            shares.as_ref().and_then(|it| field(it, share)).or(field(&status, whole)).unwrap_or(0)
        };
        let own = get("Pss_Anon", "RssAnon") + get("SwapPss", "VmSwap") + field(&status, "VmPTE")?;
        Some((own, get("Pss_Shmem", "RssShmem")))
    });
    sizes.fold((0, 0), |sum, each| (sum.0 + each.0, sum.1 + each.1))
}

fn in_files(processes: &[PathBuf], folder: Option<&Path>) -> u64 {
    let used = |path: &Path| {
        let it = rustix::fs::statvfs(path).ok()?;
        Some((it.f_blocks - it.f_bfree) * it.f_frsize + (it.f_files - it.f_ffree) * FILE_COST)
    };
    let shared = shared_memory(processes).map(|(path, _)| path);
    let named = shared.as_deref().into_iter().chain(folder).filter_map(used);
    named.chain(UnlinkedFiles::of(processes).in_memory.into_values()).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_guest_is_to_blame_for_a_shortage_only_if_it_has_a_good_part_of_what_was_lost() {
        let machine = |available, ownerless| Memory { total: 3200, swap: 0, available, ownerless };
        assert_eq!(shortage(machine(2090, 50), machine(100, 50)), None);
        assert_eq!(shortage(machine(2090, 50), machine(90, 50)), Some((100, 500)));
        assert_eq!(shortage(machine(2090, 50), machine(90, 2000)), Some((100, 0)));
        // It was short before the guest came.
        assert_eq!(shortage(machine(80, 50), machine(70, 50)), None);
    }
}
