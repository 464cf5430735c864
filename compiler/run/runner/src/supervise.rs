//! While the guest runs: signals and the limits.

mod auditor;

use std::io;
use std::process::{Child, ExitStatus};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant, SystemTime};

use envc_error::{Context, Error, Result};
use envc_sandbox::Launcher;
use envc_sandbox::limits::{FORK_FAILURE_GRACE, Reached, Resource, Watch};
use rustix::process::{Pid, Signal, kill_process_group};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;

use crate::host_plan::HostPlan;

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
