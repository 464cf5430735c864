//! While the guest runs: the log, signals and the limits.

use std::collections::HashSet;
use std::io;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::process::{Child, ExitStatus};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use envc_error::{Context, Error, Result};
use envc_gateway::{ConnectCheck, EventKind, Gateway, Masker, Observer};
use envc_sandbox::limits::{FORK_FAILURE_GRACE, Reached, Resource, Watch};
use envc_sandbox::{Launcher, Seen, UNSEEN, Watched, locked};
use rustix::process::{Pid, Signal, kill_process_group};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;

use crate::host_plan::HostPlan;
use crate::log::{Entry, Kind, Log};
use crate::logins::Tokens;

/// Between asking a guest to stop and making it.
const GRACE: Duration = Duration::from_secs(5);
/// How soon it is noticed that a credential's time ran out while the machine slept.
const CLOCK_CHECK: Duration = Duration::from_secs(1);

/// Everything that can end or change a running task arrives as one of these, on one channel.
enum Event {
    /// The guest's first program has started.
    Started,
    Exited(Result<i32>),
    Signal(i32),
    /// Something can no longer be recorded.
    LogFailed(io::Error),
    Reached(Reached),
}

pub(crate) struct Supervisor {
    sender: Sender<Event>,
    receiver: Receiver<Event>,
}

/// Writes what the gateway and the seccomp listeners see.
pub(crate) struct Auditor {
    log: Arc<Log>,
    masker: Masker,
    login_tokens: Arc<Tokens>,
    records_commands: bool,
    records_connections: bool,
    connect_check: ConnectCheck,
    watched: Watched,
    read: Mutex<HashSet<PathBuf>>,
    has_started: AtomicBool,
    is_blind: AtomicBool,
    refused: AtomicUsize,
    alarm: Sender<Event>,
    watch: Arc<Watch>,
}

impl Supervisor {
    /// From here on, a signal no longer ends envc, so that it lives to hand the work back.
    pub(crate) fn new() -> Result<Self> {
        let (sender, receiver) = channel();
        let mut signals =
            Signals::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM]).could_not("catch signals")?;
        // With this caught, a limit on file sizes is a failed write and not the end of envc.
        signal_hook::flag::register(SIGXFSZ, Arc::default()).could_not("catch signals")?;
        let relay = sender.clone();
        std::thread::spawn(move || {
            signals.forever().try_for_each(|signal| relay.send(Event::Signal(signal))).is_ok()
        });
        Ok(Self { sender, receiver })
    }

    /// The exit code for a signal that has come already.
    pub(crate) fn interruption(&self) -> Option<i32> {
        self.receiver.try_iter().find_map(|event| {
            if let Event::Signal(signal) = event { Some(128 + signal) } else { None }
        })
    }

    /// Ends the task when it is called, as SIGTERM does.
    pub(crate) fn stopper(&self) -> impl Fn() + Send + use<> {
        let sender = self.sender.clone();
        move || _ = sender.send(Event::Signal(SIGTERM))
    }

    pub(crate) fn auditor(
        &self,
        log: &Arc<Log>,
        gateway: &Gateway,
        plan: &HostPlan,
        watched: &[PathBuf],
        watch: &Arc<Watch>,
        login_tokens: Arc<Tokens>,
    ) -> Arc<Auditor> {
        let (read, has_started, is_blind, refused) = Default::default();
        let gateway_port = crate::guest::own_ports(plan).1.connections;
        Arc::new(Auditor {
            log: log.clone(),
            masker: gateway.masker(),
            login_tokens,
            connect_check: gateway.connect_check(),
            records_commands: plan.records_commands,
            records_connections: plan.records_connections,
            watched: Watched { folders: watched.into(), gateway_port, is_confined: true },
            read,
            has_started,
            is_blind,
            refused,
            alarm: self.sender.clone(),
            watch: watch.clone(),
        })
    }

    /// The guest's exit code, or `None` if its time ran out. If the guest `boots`, the boot has
    /// its own timeout and is not counted. While the machine sleeps, a `timeout` stands still and
    /// a `ttl` does not.
    pub(crate) fn wait(
        &self,
        launcher: &mut Launcher,
        plan: &HostPlan,
        boots: bool,
        watch: &Arc<Watch>,
        started: &dyn Fn() -> Result<()>,
    ) -> Result<Option<i32>> {
        let guest = launcher.signals()?;
        let from_now = || plan.timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let mut deadline = from_now().filter(|_| !boots);
        let (mut verdict, mut is_stopping, mut is_killed) = (None, false, false);
        let mut expiry: Option<SystemTime> = None;
        let exited = self.sender.clone();
        std::thread::scope(|scope| {
            scope.spawn(move || exited.send(Event::Exited(launcher.wait())).is_ok());
            loop {
                let watched = expiry.filter(|_| !is_stopping);
                if watched.is_some_and(|expiry| expiry <= SystemTime::now()) {
                    deadline = Some(Instant::now());
                }
                let left = deadline.map_or(Duration::MAX, |deadline| {
                    deadline.saturating_duration_since(Instant::now())
                });
                let pause = if watched.is_some() { left.min(CLOCK_CHECK) } else { left };
                let signal = match self.receiver.recv_timeout(pause) {
                    Ok(Event::Exited(code)) => return verdict.unwrap_or(code.map(Some)),
                    Ok(Event::Started) => {
                        deadline = deadline.or_else(from_now);
                        expiry = plan.exposure.and_then(|ttl| SystemTime::now().checked_add(ttl));
                        let alarm = self.sender.clone();
                        let watching = watch.start(move |it| _ = alarm.send(Event::Reached(it)));
                        let watching = watching.could_not("watch the task");
                        let Err(error) = watching.and_then(|_| started()) else { continue };
                        verdict.get_or_insert(Err(error));
                        SIGKILL
                    }
                    // A second SIGKILL would not let a VM save what is kept.
                    Ok(Event::Reached(_)) if is_killed => continue,
                    Ok(Event::Reached(Reached { resource: Resource::Processes, .. })) => {
                        deadline =
                            deadline.into_iter().chain([Instant::now() + FORK_FAILURE_GRACE]).min();
                        is_stopping = true;
                        continue;
                    }
                    Ok(Event::Reached(_)) => SIGKILL,
                    Ok(Event::Signal(signal)) => signal,
                    Ok(Event::LogFailed(cause)) => {
                        let error = Error::outside(format!(
                            "the task was stopped, because its log could not be written: {cause}"
                        ));
                        verdict
                            .get_or_insert(Err(error.help("free some space in the state folder")));
                        SIGKILL
                    }
                    Err(RecvTimeoutError::Timeout) if pause < left => continue,
                    Err(RecvTimeoutError::Timeout) if !is_stopping => {
                        verdict = Some(Ok(None));
                        SIGTERM
                    }
                    Err(_) => SIGKILL,
                };
                // Ctrl-C may mean only "stop what you are doing". Any other signal is final.
                guest.send(signal);
                is_killed |= signal == SIGKILL;
                if signal == SIGKILL || !is_stopping && signal != SIGINT {
                    deadline = Some(Instant::now() + GRACE);
                    is_stopping = true;
                }
            }
        })
    }
}

/// Passes the signals that would end `envc exec` on to its command.
pub(crate) struct Forwarder(Signals);

impl Forwarder {
    pub(crate) fn new() -> Result<Self> {
        Signals::new([SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM])
            .map(Self)
            .could_not("catch signals")
    }

    /// `child` must lead a process group.
    pub(crate) fn wait(mut self, mut child: Child) -> io::Result<ExitStatus> {
        loop {
            if let Some(status) = child.try_wait()? {
                return Ok(status);
            }
            let caught = self.0.wait().filter(|signal| *signal != SIGCHLD);
            for signal in caught.filter_map(Signal::from_named_raw) {
                // This fails only if the command has ended.
                _ = kill_process_group(Pid::from_child(&child), signal);
            }
        }
    }
}

impl Auditor {
    pub(crate) fn has_started(&self) -> bool {
        self.has_started.load(Ordering::SeqCst)
    }

    /// Fails if the task was kept from starting, because its log would have named nothing.
    pub(crate) fn check_sight(&self) -> Result<()> {
        if !self.is_blind.load(Ordering::SeqCst) {
            return Ok(());
        }
        Err(Error::outside("target-cannot-enforce: this machine does not let envc read the guest's calls, so it cannot log them")
            .help("AppArmor, SELinux or `kernel.yama.ptrace_scope` forbids ptrace; look for a denial in the kernel's log, or use another runtime"))
    }

    pub(crate) fn refused_connections(&self) -> usize {
        self.refused.load(Ordering::SeqCst)
    }

    /// The runtime connects once for the guest and once for each `envc exec`.
    pub(crate) fn listen(self: &Arc<Self>, socket: UnixListener, is_monitored: bool) {
        let auditor = self.clone();
        std::thread::spawn(move || {
            for connection in socket.incoming().map_while(io::Result::ok) {
                let auditor = auditor.clone();
                std::thread::spawn(move || {
                    if is_monitored {
                        // A guest that stops reporting can start nothing more.
                        _ = envc_monitor::hear(&connection, &|seen, by| auditor.saw(seen, by));
                    } else if let Err(cause) =
                        envc_sandbox::watch(&connection, &auditor.watched, &|seen| {
                            auditor.saw(seen, "host")
                        })
                    {
                        _ = auditor.alarm.send(Event::LogFailed(cause));
                    }
                });
            }
        });
    }

    fn saw(self: &Arc<Self>, seen: Seen, observer: &str) -> bool {
        let entry = |kind, path: &PathBuf| {
            let mut entry = Entry::new(kind, path.display().to_string(), true);
            entry.observer = observer.into();
            entry
        };
        match seen {
            Seen::Exec { program, arguments } => {
                // The first program is envc's own choice, so only the machine can hide it.
                let is_hidden =
                    !self.has_started() && program.to_string_lossy().starts_with(UNSEEN);
                self.is_blind.fetch_or(is_hidden, Ordering::SeqCst);
                if self.is_blind.load(Ordering::SeqCst) {
                    return false;
                }
                if !self.has_started.swap(true, Ordering::SeqCst) {
                    _ = self.alarm.send(Event::Started);
                }
                // An engine's processes take too long to find.
                if observer == "host" {
                    self.raise(self.watch.count_processes());
                }
                let mut entry = entry(Kind::Exec, &program);
                entry.arguments = arguments;
                !self.records_commands || self.record(entry)
            }
            Seen::Connect(address) => self.connect_check.admits(address, self.observer()),
            Seen::Refused(resource) => {
                self.raise(self.watch.note_refusal(resource));
                true
            }
            Seen::Read(path) => {
                let is_first = locked(&self.read).insert(path.clone());
                !is_first || self.record(entry(Kind::Read, &path))
            }
        }
    }

    fn raise(&self, reached: Option<Reached>) {
        reached.into_iter().for_each(|it| _ = self.alarm.send(Event::Reached(it)));
    }

    pub(crate) fn observer(self: &Arc<Self>) -> Observer {
        let auditor = self.clone();
        Arc::new(move |event| auditor.passed(event))
    }

    fn passed(&self, event: envc_gateway::Event) -> bool {
        let is_connection = matches!(event.kind, EventKind::Connect | EventKind::Failure);
        self.refused.fetch_add(usize::from(is_connection && !event.allowed), Ordering::SeqCst);
        (is_connection && !self.records_connections) || self.record(event.into())
    }

    fn record(&self, mut entry: Entry) -> bool {
        let texts = [&mut entry.target, &mut entry.detail]
            .into_iter()
            .chain(&mut entry.arguments)
            .chain(&mut entry.suggestion);
        texts.for_each(|text| *text = self.masked(text));
        self.log.record(entry).map_err(|cause| self.alarm.send(Event::LogFailed(cause))).is_ok()
    }

    /// The task's own credentials, and whatever else has the form of a token.
    pub(crate) fn masked(&self, text: &str) -> String {
        let mut text = self.masker.mask(&self.login_tokens.mask(text));
        let mut found: Vec<_> =
            envc_facts::secrets::find(&text).into_iter().map(|secret| secret.range).collect();
        found.sort_by_key(|range| std::cmp::Reverse(range.start));
        let mut limit = text.len();
        for range in found {
            text.replace_range(range.start..range.end.min(limit), "********");
            limit = range.start;
        }
        text
    }
}
