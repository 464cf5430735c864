//! A definition's `resources`, as a runtime's configuration has them.
#![deny(clippy::wildcard_enum_match_arm, clippy::match_wildcard_for_single_variants)]

use envc_sandbox::limits::{DEFAULT_SHARED_MEMORY, default_memory, default_processes};
use envc_schema::Spanned;
use envc_schema::grants::Promise;
use oci_spec::Result;
use oci_spec::runtime::*;
use serde::{Deserialize, Serialize};

const CPU_PERIOD: u64 = 100_000;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Limits {
    cpus: Option<f64>,
    memory: Option<u64>,
    processes: Option<u32>,
    disk: Option<u64>,
    shm: Option<u64>,
}

impl Limits {
    pub(super) fn of(promises: &[Spanned<Promise>]) -> Self {
        use Promise::*;
        let mut limits = Self::default();
        for promise in promises {
            match promise.value {
                Cpus(count) => limits.cpus = Some(count),
                Memory(bytes) => limits.memory = Some(bytes),
                Processes(count) => limits.processes = Some(count),
                SharedMemory(bytes) => limits.shm = Some(bytes),
                Disk(bytes) => limits.disk = Some(bytes),
                // It has a network of its own with only a loopback, and the image has the rest.
                ClosedNetwork | Deny(_) | User(_) | Root | Variable(_) | Command(_) => {}
                // `build` refuses these, or warns of them.
                Isolation(_) | HostPrivilege(_) | GuestPrivilege(_) | Allow(_) | Forward(_)
                | Publish(_) | Credential(_) | Renew(_) | EndExposure(_) | Clone(_) | Bind(_)
                | Only(_) | Hide(_) | Protect(_) | Submodules | Branch(_) | Collect(_)
                | Mount(_) | Keep(_) | Login(_) | Instructions(_) | Service(_) | Setup(_)
                | RecordConnections | RecordCommands | RecordReads | Timeout(_) | Confine(_) => {}
            }
        }
        limits
    }

    /// Nothing else of a bundle can be written. The kernel's own default is half of the memory.
    pub(super) fn in_memory(&self) -> [(&str, String); 2] {
        let shm = self.shm.unwrap_or(DEFAULT_SHARED_MEMORY);
        let tmp = self.disk.map_or("50%".into(), |bytes| bytes.to_string());
        [
            ("/dev/shm", format!("nosuid,noexec,nodev,mode=1777,size={shm}")),
            ("/tmp", format!("nosuid,nodev,mode=1777,size={tmp}")),
        ]
    }

    /// Without root there may be no cgroup, so a default never asks for one.
    pub(super) fn cgroups(&self, is_rootless: bool) -> Result<Option<LinuxResources>> {
        let signed = |amount: u64| i64::try_from(amount).unwrap_or(i64::MAX);
        let (mut all, memory) = (LinuxResources::default(), LinuxMemoryBuilder::default());
        if let Some(bytes) = self.memory.map(signed) {
            // `swap` counts memory and swap together.
            all.set_memory(Some(memory.limit(bytes).swap(bytes).build()?));
        } else if let Some(bytes) = default_memory().filter(|_| !is_rootless) {
            all.set_memory(Some(memory.limit(signed(bytes)).build()?));
        }
        if let Some(count) = self.cpus {
            let quota = (count * CPU_PERIOD as f64).max(1000.0) as i64;
            all.set_cpu(Some(LinuxCpuBuilder::default().period(CPU_PERIOD).quota(quota).build()?));
        }
        if !is_rootless {
            let no_device = LinuxDeviceCgroupBuilder::default().allow(false).access("rwm");
            let pids = LinuxPidsBuilder::default().limit(signed(self.most_processes()));
            all.set_devices(Some(vec![no_device.build()?])).set_pids(Some(pids.build()?));
        }
        Ok(Some(all).filter(|all| *all != LinuxResources::default()))
    }

    pub(super) fn process_rlimit(&self) -> Result<PosixRlimit> {
        let (limit, most) = (PosixRlimitBuilder::default(), self.most_processes());
        limit.typ(PosixRlimitType::RlimitNproc).soft(most).hard(most).build()
    }

    fn most_processes(&self) -> u64 {
        self.processes.map_or_else(default_processes, u64::from)
    }

    pub(super) fn warning(&self, is_rootless: bool) -> Option<String> {
        let text = "target-cannot-enforce: without root, a bundle's `memory` and `cpus` hold only in \
            a cgroup that is delegated to you; start it with `runc --systemd-cgroup run`";
        (is_rootless && (self.memory.is_some() || self.cpus.is_some())).then(|| text.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn without_root_only_a_declared_limit_asks_for_a_cgroup() {
        let limits = Limits { processes: Some(9), ..Limits::default() };
        assert_eq!((limits.cgroups(true).unwrap(), limits.warning(true)), (None, None));
        assert_eq!(limits.process_rlimit().unwrap().hard(), 9);
        let limits = Limits { memory: Some(5), ..limits };
        let cgroups = serde_json::to_string(&limits.cgroups(true).unwrap()).unwrap();
        assert_eq!(cgroups, r#"{"memory":{"limit":5,"swap":5}}"#);
        assert!(limits.warning(true).is_some());
    }
}
