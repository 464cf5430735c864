//! A definition's `resources`, as a runtime's configuration has them.

use envc_sandbox::limits::{default_memory, default_processes};
use envc_schema::model::Resources;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const USUAL_SHARED_MEMORY: u64 = 256 << 20;
const CPU_PERIOD: f64 = 100_000.0;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Limits {
    cpus: Option<f64>,
    memory: Option<u64>,
    processes: Option<u32>,
    disk: Option<u64>,
    shm: Option<u64>,
}

impl Limits {
    /// No runtime has a time limit, and `build` warns of that.
    pub(super) fn of(
        Resources { cpus, memory, processes, disk, shm, timeout: _ }: &Resources,
    ) -> Self {
        let [memory, disk, shm] = [memory, disk, shm].map(|bytes| bytes.as_deref().copied());
        let (cpus, processes) = (cpus.as_deref().copied(), processes.as_deref().copied());
        Self { cpus, memory, processes, disk, shm }
    }

    pub(super) fn shared_memory(&self) -> u64 {
        self.shm.unwrap_or(USUAL_SHARED_MEMORY)
    }

    /// Nothing else of a bundle can be written. The kernel's own default is half of the memory.
    pub(super) fn size_of_tmp(&self) -> String {
        self.disk.map_or("50%".into(), |bytes| bytes.to_string())
    }

    /// Without root there may be no cgroup, so a default never asks for one.
    pub(super) fn add_to(&self, config: &mut Value, is_rootless: bool) {
        let mut set = |name: &str, limit| config["linux"]["resources"][name] = limit;
        if let Some(bytes) = self.memory {
            // `swap` counts memory and swap together.
            set("memory", json!({ "limit": bytes, "swap": bytes }));
        } else if let Some(bytes) = default_memory().filter(|_| !is_rootless) {
            set("memory", json!({ "limit": bytes }));
        }
        if let Some(count) = self.cpus {
            let quota = (count * CPU_PERIOD).max(1000.0) as u64;
            set("cpu", json!({ "period": CPU_PERIOD as u64, "quota": quota }));
        }
        let most = self.processes.map_or_else(default_processes, u64::from);
        if is_rootless {
            config["process"]["rlimits"] =
                json!([{ "type": "RLIMIT_NPROC", "soft": most, "hard": most }]);
        } else {
            set("pids", json!({ "limit": most }));
        }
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
        let rootless = |limits: Limits| {
            let mut config = json!({});
            limits.add_to(&mut config, true);
            (
                config["linux"].to_string(),
                config["process"]["rlimits"][0]["hard"].take(),
                limits.warning(true).is_some(),
            )
        };
        assert_eq!(
            rootless(Limits { processes: Some(9), ..Limits::default() }),
            ("null".into(), 9.into(), false)
        );
        let (linux, _, warns) = rootless(Limits { memory: Some(5), ..Limits::default() });
        assert_eq!((&*linux, warns), (r#"{"resources":{"memory":{"limit":5,"swap":5}}}"#, true));
    }
}
