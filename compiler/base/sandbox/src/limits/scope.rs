//! Asks systemd for a cgroup that envc may divide: a delegated scope.
//!
//! An ssh login and a CI runner are in cgroups that root owns, and only systemd can move a process
//! out of those. The scope takes the launcher or the build's worker, and not envc. So envc still
//! ends with its service, and keeps its login open, without which the user's systemd would stop.
//!
//! ```text
//! envc-PID-TIME.scope    systemd removes all of this once it has no process
//!   own                  envc's helpers, since a cgroup with controllers below it can have none
//!   envc-PID             a guest, with its limits
//! ```

use std::fs;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant, SystemTime};

use rustix::process::geteuid;

use super::cgroup::{self, Controller, MOUNTS};

pub(crate) const KEEPER: &str = "envc-keeper";
const TIME_LIMIT: Duration = Duration::from_secs(10);
/// How often to ask whether a scope that has not started yet has failed.
const PAUSE_BETWEEN_QUESTIONS: Duration = Duration::from_millis(500);

/// The user's systemd, or for root the machine's.
pub(super) struct Manager {
    bus: PathBuf,
    /// Its scopes are below this cgroup.
    pub(super) folder: PathBuf,
}

/// Keeps a scope from being removed with its guest's last process, because the kernel's counts of
/// what it refused are read after that.
pub(super) struct Keeper(Child);

/// Whether systemd manages cgroups of version 2 here. In a container that shares only the host's
/// sockets, it would take envc's process ids for those of other processes.
pub(super) fn has_systemd() -> bool {
    Path::new(MOUNTS).join("cgroup.controllers").exists()
        && fs::read_to_string("/proc/1/comm").is_ok_and(|name| name == "systemd\n")
}

impl Manager {
    /// It is found by the user's id. A runner may have no `XDG_RUNTIME_DIR`, or another user's.
    pub(super) fn find() -> Result<Self, String> {
        let (bus, folder) = match geteuid().as_raw() {
            0 => ("/run/dbus/system_bus_socket".into(), String::new()),
            id => (
                format!("/run/user/{id}/bus"),
                format!("user.slice/user-{id}.slice/user@{id}.service"),
            ),
        };
        if !Path::new(&bus).exists() {
            return Err(format!("systemd cannot be asked for one, since {bus} is missing"));
        }
        Ok(Self { bus: bus.into(), folder: Path::new(MOUNTS).join(folder) })
    }

    /// Whether a process would escape a limit by going from envc's cgroup to a scope.
    pub(super) fn is_beyond_a_limit(&self) -> bool {
        let own = cgroup::own_table();
        cgroup::version_2_folders(&own)
            .any(|it| !self.folder.starts_with(&it) && cgroup::is_limited(&it))
    }

    /// Moves these processes to a new scope, below which they can make cgroups.
    pub(super) fn delegate(&self, pids: &[u32]) -> Result<(), String> {
        let scope = self.start(pids)?;
        let divide = || {
            let own = scope.join("own");
            fs::create_dir(&own)?;
            pids.iter().try_for_each(|pid| cgroup::enter(&own, *pid))?;
            let offered = |it: &Controller| it.is_in(&scope.join("cgroup.controllers"));
            let names =
                Controller::ALL.into_iter().filter(offered).map(|it| format!("+{} ", it.name()));
            fs::write(scope.join("cgroup.subtree_control"), String::from_iter(names))
        };
        divide().map_err(|cause| format!("systemd's scope could not be divided: {cause}"))
    }

    /// Returns the scope's folder once all of `pids` are there.
    pub(super) fn start(&self, pids: &[u32]) -> Result<PathBuf, String> {
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros();
        let name = format!("envc-{}-{time}.scope", std::process::id());
        let (began, mut asked) = (Instant::now(), Instant::now());
        self.call(&request(&name, pids, &present_limits()))
            .map_err(|cause| format!("systemd gave no scope: `busctl` {cause}"))?;
        // The answer only says that a job is queued.
        let place = |pid: &u32| {
            let table = cgroup::table_of(*pid);
            cgroup::version_2_folders(&table).next().filter(|folder| folder.ends_with(&name))
        };
        loop {
            let places: Option<Vec<_>> = pids.iter().map(place).collect();
            if let Some(scope) = places.and_then(|mut all| all.pop()) {
                return Ok(scope);
            }
            if began.elapsed() > TIME_LIMIT {
                return Err(format!("systemd started no scope within {TIME_LIMIT:?}"));
            }
            if asked.elapsed() > PAUSE_BETWEEN_QUESTIONS {
                self.call(&["GetUnit".into(), "s".into(), name.clone()])
                    .map_err(|_| format!("systemd could not start {name}"))?;
                asked = Instant::now();
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    fn call(&self, words: &[String]) -> Result<(), String> {
        let mut command = Command::new("busctl");
        command.arg(format!("--address=unix:path={}", self.bus.display()));
        command.args(["--allow-interactive-authorization=no", "call", "org.freedesktop.systemd1"]);
        command.args(["/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager"]).args(words);
        envc_host::command::output(&mut command, TIME_LIMIT, || false).map(drop)
    }
}

/// The limits on envc, as systemd names them. A scope gets the same, so that it is no way out.
fn present_limits() -> Vec<(&'static str, u64)> {
    let own = cgroup::own_table();
    let lowest = |name: &str, read: fn(&Path) -> Option<u64>| {
        cgroup::version_2_folders(&own).filter_map(|folder| read(&folder.join(name))).min()
    };
    let all = [
        ("MemoryMax", lowest("memory.max", cgroup::number)),
        ("MemoryHigh", lowest("memory.high", cgroup::number)),
        ("CPUQuotaPerSecUSec", lowest("cpu.max", |it| quota(&fs::read_to_string(it).ok()?))),
        // Otherwise systemd's default could be below `processes`.
        ("TasksMax", lowest("pids.max", cgroup::number).or(Some(u64::MAX))),
    ];
    all.into_iter().filter_map(|(name, most)| Some((name, most?))).collect()
}

/// The text of `cpu.max`, as microseconds in each second.
fn quota(text: &str) -> Option<u64> {
    let (time, period) = text.trim().split_once(' ')?;
    time.parse::<u64>().ok()?.checked_mul(1_000_000)?.checked_div(period.parse().ok()?)
}

/// In `busctl`'s notation, where an array starts with its length.
fn request(name: &str, pids: &[u32], limits: &[(&str, u64)]) -> Vec<String> {
    let list = String::from_iter(pids.iter().map(|pid| format!(" {pid}")));
    let mut properties = vec![
        format!("PIDs au {}{list}", pids.len()),
        "Delegate b true".into(),
        "Description s envc".into(),
        "CollectMode s inactive-or-failed".into(),
    ];
    properties.extend(limits.iter().map(|(name, most)| format!("{name} t {most}")));
    let (count, properties) = (properties.len(), properties.join(" "));
    let line = format!("StartTransientUnit ssa(sv)a(sa(sv)) {name} fail {count} {properties} 0");
    line.split(' ').map(Into::into).collect()
}

/// Takes this process out of its login session, which may be killed at logout. It stays there unless
/// the user lingers: only that session then keeps the user's systemd, and its scopes, alive.
pub fn outlive_login() {
    let own = cgroup::own_table();
    let is_session = |folder: PathBuf| {
        folder.file_name().is_some_and(|name| name.to_string_lossy().starts_with("session-"))
    };
    let lingers = |name: String| Path::new("/var/lib/systemd/linger").join(name).exists();
    if has_systemd()
        && cgroup::version_2_folders(&own).any(is_session)
        && (geteuid().is_root() || crate::ids::user_name().is_some_and(lingers))
        && let Ok(manager) = Manager::find()
        && !manager.is_beyond_a_limit()
        && let Err(cause) = manager.start(&[std::process::id()])
    {
        tracing::info!("staying in the login session: {cause}");
    }
}

impl Keeper {
    pub(super) fn start() -> io::Result<Self> {
        let mut command = crate::helper(KEEPER);
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        command.current_dir("/").process_group(0).spawn().map(Self)
    }

    pub(super) fn pid(&self) -> u32 {
        self.0.id()
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// The keeper's whole life: it waits for envc's end of its standard input to close.
pub(crate) fn keep() -> ! {
    _ = crate::init::close_inherited_descriptors(&[]);
    _ = io::copy(&mut io::stdin(), &mut io::sink());
    std::process::exit(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_counts_its_processes_and_properties() {
        assert_eq!(
            request("a.scope", &[7, 9], &[("MemoryMax", 4096)]).join(" "),
            "StartTransientUnit ssa(sv)a(sa(sv)) a.scope fail 5 PIDs au 2 7 9 Delegate b true \
             Description s envc CollectMode s inactive-or-failed MemoryMax t 4096 0"
        );
    }

    #[test]
    fn a_quota_is_scaled_to_a_second() {
        let read = ["50000 100000\n", "20000 10000\n", "max 100000\n", "1 0"].map(quota);
        assert_eq!(read, [Some(500_000), Some(2_000_000), None, None]);
    }
}
