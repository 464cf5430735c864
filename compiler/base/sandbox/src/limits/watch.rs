//! Polls a running guest from the host, and reports when it has reached a limit.
//!
//! Under the default limits, each poll reads a few of the machine's totals. The guest itself is
//! measured only when those totals show that it could be over a limit.

use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::cgroup::{Controller, GuestCgroups, Refusals, swap_allowance};
use super::disk::{DiskGauge, Reserve};
use super::memory::MemoryGauge;
use super::{Bound, Limits, OWN_PROCESSES, Processes, Reached, Resource, machine};
use crate::locked;

const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

pub struct WatchedGuest {
    pub limits: Limits,
    pub held: GuestCgroups,
    /// The process limit of a VM, which enforces this and its memory limit itself.
    pub vm_processes: Option<u64>,
    pub processes: Processes,
    /// The files and folders of the host that it can write.
    pub folders: Vec<PathBuf>,
    /// One of them, with what it holds at the start, which then need not be added up.
    pub measured: Option<(PathBuf, u64)>,
    /// A file system in memory that its root may be on.
    pub memory_folder: Option<PathBuf>,
    /// Asks an engine for the size of the container's own layer.
    pub layer_size: Option<Box<dyn Fn() -> Option<u64> + Send + Sync>>,
}

impl WatchedGuest {
    /// One whose `/proc` is in the root of the process `pid`.
    pub fn new(limits: Limits, held: GuestCgroups, pid: u32, folders: Vec<PathBuf>) -> Self {
        let processes = Processes::ListedIn(format!("/proc/{pid}/root/proc").into());
        let (vm_processes, measured, memory_folder, layer_size) = (None, None, None, None);
        Self { limits, held, vm_processes, processes, folders, measured, memory_folder, layer_size }
    }

    /// An engine is checked for the limits that were declared, but may have ignored a default.
    fn is_held(&self, controller: Controller, declared: Option<u64>) -> bool {
        let is_engine = matches!(self.processes, Processes::Marked(_));
        self.vm_processes.is_some() || self.held.has(controller) || is_engine && declared.is_some()
    }
}

/// Make it before the guest starts, since it records the starting values.
pub struct Watch {
    subject: WatchedGuest,
    refusals: Refusals,
    memory: MemoryGauge,
    reserve: Mutex<Reserve>,
    disk: Option<Mutex<DiskGauge>>,
    reached: OnceLock<Reached>,
    has_ended: AtomicBool,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

impl Watch {
    pub fn new(subject: WatchedGuest) -> Arc<Self> {
        let is_held = subject.is_held(Controller::Memory, subject.limits.memory);
        let swap = swap_allowance(&subject.limits);
        Arc::new(Self {
            refusals: subject.held.refusals(),
            memory: MemoryGauge::new(subject.limits.memory().filter(|_| !is_held), swap),
            reserve: Reserve::new(&subject).into(),
            disk: subject.limits.disk.map(|most| DiskGauge::new(&subject, most).into()),
            reached: OnceLock::new(),
            has_ended: false.into(),
            threads: Mutex::default(),
            subject,
        })
    }

    /// `stop` is called for each limit that is found reached, until [`Watch::finish`].
    pub fn start(
        self: &Arc<Self>,
        stop: impl Fn(Reached) + Clone + Send + 'static,
    ) -> io::Result<()> {
        // Adding up files can take seconds, which the other limits cannot wait.
        let looks = [Self::look as fn(&Self) -> Option<Reached>].into_iter();
        for look in looks.chain(self.disk.is_some().then_some(Self::look_at_files as _)) {
            let (watch, stop) = (self.clone(), stop.clone());
            let thread = thread::Builder::new().spawn(move || {
                let mut pause = SHORTEST_PAUSE;
                loop {
                    thread::park_timeout(pause);
                    if watch.has_ended.load(Ordering::SeqCst) {
                        break;
                    }
                    let began = Instant::now();
                    look(&watch).into_iter().for_each(|reached| stop(watch.note(reached)));
                    pause = (began.elapsed() * 10).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
                }
            })?;
            locked(&self.threads).push(thread);
        }
        Ok(())
    }

    /// The first limit that the guest reached. One that it passed just before it ended counts too,
    /// except for a reserve if the guest `has_succeeded`.
    pub fn finish(&self, has_succeeded: bool) -> Option<Reached> {
        self.has_ended.store(true, Ordering::SeqCst);
        for thread in locked(&self.threads).drain(..) {
            thread.thread().unpark();
            _ = thread.join();
        }
        let of_files = || {
            let is_passed = locked(self.disk.as_ref()?).was_passed(&self.subject);
            self.limit_on(Resource::Disk).filter(|_| is_passed)
        };
        let last_look = || {
            self.refusal().or_else(of_files).or_else(|| self.reserve().filter(|_| !has_succeeded))
        };
        self.reached.get().copied().or_else(last_look)
    }

    /// For a limit that a VM or an engine held.
    pub fn note_refusal(&self, resource: Resource) -> Option<Reached> {
        self.limit_on(resource).map(|reached| self.note(reached))
    }

    /// An rlimit leaves no trace of a fork that it refused, and the guest may end at once. So this
    /// is also worth calling whenever the guest starts a program.
    pub fn count_processes(&self) -> Option<Reached> {
        let WatchedGuest { limits, processes, .. } = &self.subject;
        let most = limits.processes().amount().saturating_add(OWN_PROCESSES / 2);
        let is_over = !self.subject.is_held(Controller::Pids, limits.processes)
            && machine::threads().is_none_or(|all| all > most)
            && processes.threads() > most;
        is_over.then(|| self.note_refusal(Resource::Processes))?
    }

    fn note(&self, reached: Reached) -> Reached {
        self.reached.get_or_init(|| reached);
        reached
    }

    fn limit_on(&self, resource: Resource) -> Option<Reached> {
        let WatchedGuest { limits, vm_processes, .. } = &self.subject;
        let bound = match resource {
            Resource::Memory if vm_processes.is_some() && limits.memory.is_none() => Bound::VmSize,
            Resource::Memory => limits.memory()?,
            Resource::Processes => match (limits.processes, vm_processes) {
                (None, Some(most)) => Bound::Default(*most),
                _ => limits.processes(),
            },
            Resource::Disk => Bound::Declared(limits.disk?),
        };
        Some(Reached { resource, bound })
    }

    fn look(&self) -> Option<Reached> {
        let WatchedGuest { processes, memory_folder, .. } = &self.subject;
        let memory = self.memory.passed(processes, memory_folder.as_deref());
        let memory = memory.map(|bound| Reached { resource: Resource::Memory, bound });
        memory
            .or_else(|| self.reserve())
            .or_else(|| self.refusal())
            .or_else(|| self.count_processes())
    }

    fn reserve(&self) -> Option<Reached> {
        let bound = locked(&self.reserve).passed(&self.subject)?;
        Some(Reached { resource: Resource::Disk, bound })
    }

    fn refusal(&self) -> Option<Reached> {
        self.limit_on(self.refusals.first()?)
    }

    fn look_at_files(&self) -> Option<Reached> {
        let is_passed = locked(self.disk.as_ref()?).is_passed(&self.subject);
        self.limit_on(Resource::Disk).filter(|_| is_passed)
    }
}
