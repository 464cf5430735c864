//! envc makes the cgroups itself, because a runtime may ignore a limit that it cannot apply.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::machine::Memory;
use super::scope::{Keeper, Manager, has_systemd};
use super::{Bound, Limits, OOM_SCORE, Resource, field};

pub(super) const MOUNTS: &str = "/sys/fs/cgroup";
const CPU_PERIOD: f64 = 100_000.0;
/// Ends the name of a cgroup that holds no declared limit.
const ONLY_DEFAULTS: &str = "-defaults";

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Controller {
    Memory,
    Pids,
    Cpu,
}

impl Controller {
    pub const ALL: [Self; 3] = [Self::Memory, Self::Pids, Self::Cpu];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::Pids => "pids",
            Self::Cpu => "cpu",
        }
    }

    pub(super) fn is_in(self, list: &Path) -> bool {
        fs::read_to_string(list).is_ok_and(|all| all.split_whitespace().any(|it| it == self.name()))
    }
}

/// The settings of one controller, for each version of cgroups.
pub(crate) struct ControllerLimit {
    pub(crate) controller: Controller,
    is_declared: bool,
    pub(crate) version_1: Vec<(&'static str, String)>,
    pub(crate) version_2: Vec<(&'static str, String)>,
}

pub(crate) fn settings(limits: &Limits) -> Vec<ControllerLimit> {
    let mut all = Vec::new();
    let mut add = |controller, is_declared, version_1, version_2| {
        all.push(ControllerLimit { controller, is_declared, version_1, version_2 })
    };
    if let Some(bytes) = limits.memory().map(Bound::amount) {
        let swap = swap_allowance(limits);
        let version_1 = vec![
            ("memory.limit_in_bytes", bytes.to_string()),
            ("memory.memsw.limit_in_bytes", (bytes + swap).to_string()),
        ];
        let version_2 =
            vec![("memory.max", bytes.to_string()), ("memory.swap.max", swap.to_string())];
        add(Controller::Memory, limits.memory.is_some(), version_1, version_2);
    }
    if let Some(count) = limits.cpus {
        let quota = (count * CPU_PERIOD).max(1000.0) as u64;
        let version_1 = vec![("cpu.cfs_quota_us", quota.to_string())];
        add(Controller::Cpu, true, version_1, vec![("cpu.max", format!("{quota} {CPU_PERIOD}"))]);
    }
    let most = vec![("pids.max", limits.process_ceiling().to_string())];
    add(Controller::Pids, limits.processes.is_some(), most.clone(), most);
    all
}

/// A declared `memory` allows no swap. The default allows half of the machine's.
pub fn swap_allowance(limits: &Limits) -> u64 {
    Memory::now().filter(|_| limits.memory.is_none()).map_or(0, |machine| machine.swap / 2)
}

/// Which of a guest's limits cgroups enforce, and why they do not enforce the rest.
#[derive(Default)]
pub struct GuestCgroups {
    outcomes: Vec<(Controller, Result<PathBuf, String>)>,
    pub own_steps: OwnSteps,
    _keeper: Option<Keeper>,
}

/// What the limited process must do itself, while it has one thread.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct OwnSteps {
    /// Version 1 cgroups. There a thread can move itself at once, while moving another process
    /// waits for every processor, which takes tens of milliseconds.
    cgroups: Vec<PathBuf>,
    pub(crate) most_processes: Option<u64>,
    /// How many it must keep to.
    pub(crate) processors: Option<usize>,
}

impl OwnSteps {
    pub(crate) fn enter_cgroups(&self) -> io::Result<()> {
        each_declared(&self.cgroups, |cgroup| fs::write(cgroup.join("tasks"), "0"))
    }
}

impl GuestCgroups {
    pub fn has(&self, controller: Controller) -> bool {
        self.outcomes.iter().any(|(it, outcome)| *it == controller && outcome.is_ok())
    }

    pub fn failure(&self, controller: Controller) -> Option<&String> {
        self.outcomes.iter().find(|(it, _)| *it == controller)?.1.as_ref().err()
    }

    /// With an rlimit of `most_processes`, unless a cgroup holds those.
    pub fn with_rlimit(mut self, most_processes: u64) -> Self {
        self.own_steps.most_processes = (!self.has(Controller::Pids)).then_some(most_processes);
        self
    }

    /// With CPU affinity for a whole number of `cpus`, unless a cgroup holds those.
    pub fn with_affinity(mut self, cpus: Option<f64>) -> Self {
        let whole = cpus.filter(|count| count.fract() == 0.0 && !self.has(Controller::Cpu));
        self.own_steps.processors = whole.map(|count| count as usize);
        self
    }

    pub(super) fn refusals(&self) -> Refusals {
        Refusals::of(self.outcomes.iter().filter_map(|(_, folder)| folder.as_deref().ok()))
    }
}

/// Like [`apply`], but first moves `pid` to a scope of systemd's where that helps.
pub fn apply_in_scope(
    limits: &Limits,
    controllers: &[Controller],
    pid: u32,
    made: &mut Vec<PathBuf>,
) -> GuestCgroups {
    let scope = |manager: Manager| -> Result<Keeper, String> {
        let keeper = Keeper::start().map_err(|cause| cause.to_string())?;
        manager.delegate(&[pid, keeper.pid()]).map(|()| keeper)
    };
    let all = settings_of(limits, controllers);
    match wants_scope(&all).then(Manager::find) {
        None => apply(limits, controllers, pid, made),
        Some(Err(cause)) => {
            let mut held = apply(limits, controllers, pid, made);
            let failures = held.outcomes.iter_mut().filter_map(|it| it.1.as_mut().err());
            failures.for_each(|failure| failure.clone_from(&cause));
            held
        }
        Some(Ok(manager)) if !is_worth_asking(&manager, &all) => {
            apply(limits, controllers, pid, made)
        }
        Some(Ok(manager)) => match scope(manager) {
            Ok(keeper) => {
                GuestCgroups { _keeper: Some(keeper), ..apply(limits, controllers, pid, made) }
            }
            // No other cgroup can be relied on, since systemd may still move the process.
            Err(cause) => {
                tracing::info!("using no cgroup: {cause}");
                let outcomes = all.iter().map(|it| (it.controller, Err(cause.clone()))).collect();
                GuestCgroups { outcomes, ..apply(limits, &[], pid, made) }
            }
        },
    }
}

/// Lets the worker with this `pid` make cgroups for its commands. It cannot ask systemd itself,
/// which does not know it by the id that it has in its namespace.
pub(crate) fn provide_for(limits: &Limits, pid: u32) {
    let all = settings(limits);
    if wants_scope(&all)
        && let Ok(manager) = Manager::find()
        && is_worth_asking(&manager, &all)
        && let Err(cause) = manager.delegate(&[pid])
    {
        tracing::info!("the build has no cgroup: {cause}");
    }
}

/// Asking takes time, so defaults go beside envc's own cgroup if they can.
fn wants_scope(limits: &[ControllerLimit]) -> bool {
    if !has_systemd() {
        return false;
    }
    let parent = unified_parent(&own_table(), limits);
    limits.iter().any(|limit| match &parent {
        Some(parent) => {
            !delegates(parent, limit.controller) || limit.is_declared && is_systemds(parent)
        }
        None => true,
    })
}

/// A default alone takes no guest out of a cgroup with limits, which others may share.
fn is_worth_asking(manager: &Manager, limits: &[ControllerLimit]) -> bool {
    limits.iter().any(|limit| limit.is_declared) || !manager.is_beyond_a_limit()
}

fn settings_of(limits: &Limits, controllers: &[Controller]) -> Vec<ControllerLimit> {
    settings(limits).into_iter().filter(|it| controllers.contains(&it.controller)).collect()
}

/// Puts `pid` under as many of these controllers as the machine allows, once it has taken its
/// [`GuestCgroups::own_steps`]. Each new cgroup is added to `made`.
pub fn apply(
    limits: &Limits,
    controllers: &[Controller],
    pid: u32,
    made: &mut Vec<PathBuf>,
) -> GuestCgroups {
    // The limits hold without this.
    _ = fs::write(format!("/proc/{pid}/oom_score_adj"), OOM_SCORE.to_string());
    let (own, all) = (table_of(pid), settings_of(limits, controllers));
    let (mut groups, mut held) =
        (BTreeMap::<_, Vec<&ControllerLimit>>::new(), GuestCgroups::default());
    let unified = unified_parent(&own, &all);
    for limit in &all {
        let parent = version_1_folder(&own, limit.controller.name()).map(|it| (it, true));
        let is_offered = |parent: &&PathBuf| delegates(parent, limit.controller);
        match parent.or(unified.as_ref().filter(is_offered).map(|it| (it.clone(), false))) {
            Some(parent) => groups.entry(parent).or_default().push(limit),
            None => held.outcomes.push((limit.controller, Err("none is delegated".into()))),
        }
    }
    for ((parent, is_version_1), group) in groups {
        let suffix = if group.iter().any(|limit| limit.is_declared) { "" } else { ONLY_DEFAULTS };
        let folder = parent.join(format!("envc-{pid}{suffix}"));
        let mut make = || {
            remove_abandoned(&parent);
            fs::create_dir(&folder)?;
            made.push(folder.clone());
            for limit in &group {
                let settings = if is_version_1 { &limit.version_1 } else { &limit.version_2 };
                for (at, (name, value)) in settings.iter().enumerate() {
                    // The files after the first are absent where there is no swap to limit.
                    if at == 0 || folder.join(name).try_exists()? {
                        fs::write(folder.join(name), value)?;
                    }
                }
            }
            if !is_version_1 {
                return enter(&folder, pid);
            }
            held.own_steps.cgroups.push(folder.clone());
            Ok(())
        };
        let outcome = make().map(|()| folder.clone()).map_err(|cause| cause.to_string());
        held.outcomes.extend(group.iter().map(|limit| (limit.controller, outcome.clone())));
    }
    held
}

/// For a process that comes later.
pub fn join(cgroups: &[PathBuf], pid: u32) -> io::Result<()> {
    each_declared(cgroups, |cgroup| match enter(cgroup, pid) {
        // A move takes the rights to a cgroup above both ends, and root owns those above a login.
        Err(refusal) if refusal.kind() == io::ErrorKind::PermissionDenied && has_systemd() => {
            Manager::find().and_then(|it| it.start(&[pid])).map_err(io::Error::other)?;
            enter(cgroup, pid)
        }
        entered => entered,
    })
}

/// Tries them all, but a failure counts only for a declared limit.
fn each_declared(cgroups: &[PathBuf], enter: impl Fn(&Path) -> io::Result<()>) -> io::Result<()> {
    cgroups.iter().try_for_each(|cgroup| match enter(cgroup) {
        Err(_) if cgroup.to_string_lossy().ends_with(ONLY_DEFAULTS) => Ok(()),
        entered => entered,
    })
}

pub(super) fn enter(cgroup: &Path, pid: u32) -> io::Result<()> {
    fs::write(cgroup.join("cgroup.procs"), pid.to_string())
}

/// Removes the cgroups. Any that cannot be removed yet stay in the list.
pub fn release(cgroups: &mut Vec<PathBuf>) {
    cgroups.retain(|cgroup| {
        fs::remove_dir(cgroup).is_err_and(|error| error.kind() != io::ErrorKind::NotFound)
    });
}

/// What a killed envc left. The kernel refuses to remove one that is in use, and a new one may be
/// empty for a moment, so only the old are tried.
fn remove_abandoned(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let pid = name.to_str().and_then(|name| name.strip_prefix("envc-"));
        let pid = pid.and_then(|rest| rest.trim_end_matches(ONLY_DEFAULTS).parse::<u32>().ok());
        let age = || entry.metadata().ok()?.modified().ok()?.elapsed().ok();
        if pid.is_some() && age().is_some_and(|age| age.as_secs() > 60) {
            _ = fs::remove_dir(entry.path());
        }
    }
}

/// Whether a program with envc's rights can have a cgroup with this controller.
pub fn is_offered(controller: Controller) -> bool {
    let own = own_table();
    match version_1_folder(&own, controller.name()) {
        Some(folder) => is_ours(&folder),
        None => {
            let is_in_scope = |it: Manager| controller.is_in(&it.folder.join("cgroup.controllers"));
            version_2_folders(&own).any(|it| delegates(&it, controller) && is_ours(&it))
                || has_systemd() && Manager::find().is_ok_and(is_in_scope)
        }
    }
}

/// What a user can do about having no cgroup with this controller.
pub fn how_to_get(controller: Controller) -> &'static str {
    let is_root = rustix::process::geteuid().is_root();
    match has_systemd().then(Manager::find) {
        None if is_root => "give envc a cgroup that it can write",
        None => "run as root, or under systemd with cgroup v2",
        Some(Err(_)) if is_root => "install and start `dbus`",
        Some(Err(_)) => "install `dbus-user-session`, and run `sudo loginctl enable-linger $USER`",
        Some(Ok(it)) if is_root || controller.is_in(&it.folder.join("cgroup.controllers")) => {
            "find out why `systemd-run --scope true` fails, with `--user` unless you are root"
        }
        Some(Ok(_)) => {
            "run `sudo systemctl edit user@.service`, add `Delegate=cpu memory pids` under \
             `[Service]`, and restart the machine"
        }
    }
}

/// The lowest limit on envc itself. `files` has its name in each version.
pub(super) fn own_limit(controller: &str, files: [&str; 2]) -> Option<u64> {
    let own = own_table();
    let read = |folder: &Path, name| number(&folder.join(name));
    match version_1_folder(&own, controller) {
        Some(folder) => folder.ancestors().filter_map(|it| read(it, files[0])).min(),
        None => version_2_folders(&own).filter_map(|it| read(&it, files[1])).min(),
    }
}

/// `None` for "max" too.
pub(super) fn number(file: &Path) -> Option<u64> {
    fs::read_to_string(file).ok()?.split_whitespace().next()?.parse().ok()
}

/// With no table there is no cgroup to use, and [`GuestCgroups`] says so.
pub(crate) fn own_table() -> String {
    fs::read_to_string("/proc/self/cgroup").unwrap_or_default()
}

pub(super) fn table_of(pid: u32) -> String {
    fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap_or_default()
}

/// In `/proc/self/cgroup`, the path of a version 1 controller, or with `""` that of version 2.
fn path_of<'a>(table: &'a str, controller: &str) -> Option<&'a str> {
    table.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
        controllers.split(',').any(|name| name == controller).then_some(path)
    })
}

fn version_1_folder(table: &str, controller: &str) -> Option<PathBuf> {
    Some(Path::new(MOUNTS).join(controller).join(path_of(table, controller)?))
}

/// envc's own, and then those above it.
pub(super) fn version_2_folders(table: &str) -> impl Iterator<Item = PathBuf> {
    let paths = path_of(table, "").into_iter().flat_map(|path| Path::new(path).ancestors());
    paths.map(|path| Path::new(MOUNTS).join(path))
}

/// A process has only one cgroup of version 2, and it cannot be below one that has processes. So
/// the guest leaves envc's, which a default alone must not make it do if that has limits.
fn unified_parent(table: &str, limits: &[ControllerLimit]) -> Option<PathBuf> {
    let has_declared = limits.iter().any(|limit| limit.is_declared);
    let mut candidates = Vec::new();
    for folder in version_2_folders(table) {
        let is_last = !has_declared && is_limited(&folder);
        candidates.extend(is_ours(&folder).then_some(folder));
        if is_last {
            break;
        }
    }
    let worth = |folder: &PathBuf| -> usize {
        let offered = limits.iter().filter(|limit| delegates(folder, limit.controller));
        offered.map(|limit| if limit.is_declared { limits.len() } else { 1 }).sum()
    };
    // Of equals, the nearest.
    candidates.into_iter().rev().max_by_key(worth)
}

pub(super) fn is_limited(folder: &Path) -> bool {
    ["cpu.max", "memory.max", "memory.high"].iter().any(|it| number(&folder.join(it)).is_some())
}

/// In its own cgroups, systemd turns `cpu` off when its last unit that uses it ends. That would
/// remove a guest's limit without a word.
fn delegates(folder: &Path, controller: Controller) -> bool {
    controller.is_in(&folder.join("cgroup.subtree_control"))
        && !(controller == Controller::Cpu && is_systemds(folder))
}

/// Whether systemd decides which controllers the cgroups below this one have.
fn is_systemds(folder: &Path) -> bool {
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    let holds_units = name.ends_with(".slice") || name.starts_with("user@");
    (holds_units || folder == Path::new(MOUNTS)) && has_systemd()
}

fn is_ours(folder: &Path) -> bool {
    File::options().write(true).open(folder.join("cgroup.procs")).is_ok()
}

/// The kernel's counts of processes that it killed for lack of memory, and of forks that it
/// refused.
#[derive(Default)]
pub struct Refusals(Vec<Counter>);

struct Counter {
    resource: Resource,
    name: &'static str,
    file: File,
    at_first: Option<u64>,
}

impl Refusals {
    /// Starts counting in these cgroups. `/proc` stands for the whole machine.
    pub fn of<'a>(folders: impl IntoIterator<Item = &'a Path>) -> Self {
        let tables = [
            (Resource::Memory, "memory.events", "oom_kill"),
            (Resource::Memory, "memory.oom_control", "oom_kill"),
            (Resource::Memory, "vmstat", "oom_kill"),
            (Resource::Processes, "pids.events", "max"),
        ];
        let open = |folder: &Path, (resource, table, name)| {
            let file = File::open(folder.join::<&str>(table)).ok()?;
            let counter = Counter { resource, name, file, at_first: None };
            Some(Counter { at_first: counter.read(), ..counter })
        };
        let counters = folders.into_iter().flat_map(|it| tables.map(|table| open(it, table)));
        Self(counters.flatten().collect())
    }

    pub fn first(&self) -> Option<Resource> {
        self.0.iter().find(|it| it.read() > it.at_first).map(|it| it.resource)
    }
}

impl Counter {
    fn read(&self) -> Option<u64> {
        let mut table = [0; 8192];
        let length = self.file.read_at(&mut table, 0).ok()?;
        field(&String::from_utf8_lossy(&table[..length]), self.name)
    }
}
