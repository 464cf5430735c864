//! The monitor. It takes the same words as a container runtime, `run` and `exec`.

use std::fs;
use std::io::{self, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::mpsc::{Sender, channel};
use std::time::{Duration, Instant};

use envc_error::{Context, Error, Kind, Result};
use envc_sandbox::{AUDIT_SOCKET, STOP_NOW};
use signal_hook::consts::{SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGTERM, SIGWINCH};
use signal_hook::iterator::Signals;

use crate::guest_init::audit::{self, Observer};
use crate::qemu::Qemu;
use crate::session::{self, MAIN};
use crate::tunnel::{PEER, Tunnel};
use crate::{FAILED, MonitorPlan, detach, frame, jail};

pub const NAME: &str = "envc-monitor";

enum Event {
    Started,
    Exited(io::Result<i32>),
    Signal(i32),
}

pub(crate) fn main() -> i32 {
    let words = Vec::from_iter(std::env::args().skip(1));
    if words.first().is_some_and(|word| word == "exec") {
        let has_terminal = words.get(1).is_some_and(|word| word == "--tty");
        return exec(words.into_iter().skip(2 + usize::from(has_terminal)).collect(), has_terminal)
            .unwrap_or_else(|cause| show_error(&format!("the guest does not answer: {cause}")));
    }
    // The report is out of reach from the jail.
    match read_plan().and_then(|plan| Ok((fs::File::create(&plan.report)?, plan))) {
        Ok((report, plan)) => run(&plan).unwrap_or_else(|error| {
            serde_json::to_writer(report, &error)
                .map_or_else(|_| show_error(&error.message), |()| FAILED)
        }),
        Err(cause) => show_error(&format!("cannot read the guest's plan: {cause}")),
    }
}

fn show_error(message: &str) -> i32 {
    _ = writeln!(io::stderr(), "{message}");
    FAILED
}

pub(crate) fn read_plan() -> io::Result<MonitorPlan> {
    Ok(serde_json::from_slice(&fs::read("config.json")?)?)
}

fn signals() -> io::Result<Signals> {
    Signals::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGWINCH, STOP_NOW])
}

fn exec(arguments: Vec<String>, has_terminal: bool) -> io::Result<i32> {
    let (session, mut signals) = (std::process::id(), signals()?);
    detach(move || signals.forever().for_each(|signal| session::pass_on(session, signal)));
    session::run(session, arguments, has_terminal, || {})
}

fn run(plan: &MonitorPlan) -> Result<i32> {
    let mut signals = signals().could_not("catch signals")?;
    let (sender, events) = channel();
    let requests = UnixListener::bind(session::SOCKET).could_not("listen for `envc exec`")?;
    let (began, boot_timeout) = (Instant::now(), Duration::from_secs(plan.boot_seconds));
    let (qemu, line) = match &plan.vm {
        Some(vm) => {
            let ((mut qemu, line), lost) =
                (Qemu::start(vm, boot_timeout).could_not("start QEMU")?, sender.clone());
            qemu.watch_files(move || {
                _ = lost.send(Event::Exited(Err(io::ErrorKind::BrokenPipe.into())))
            });
            (Some(qemu), line)
        }
        // envc starts the engine on the first connection, since that needs the host's namespaces.
        None => {
            jail::prepare().and_then(|()| jail::enter()).could_not("confine the monitor")?;
            (None, UnixStream::connect(AUDIT_SOCKET).could_not("reach envc")?)
        }
    };
    let (kind, limit) = (if qemu.is_some() { "VM" } else { "container" }, plan.boot_seconds);
    let early_end = || {
        Error::outside(format!("the {kind} stopped before it came up"))
            .help("its last output is above; `envc doctor` checks this machine")
            .kind(Kind::GuestDidNotStart)
    };
    connect(line, requests, plan, &sender).map_err(|_| early_end())?;
    detach(move || signals.forever().try_for_each(|signal| sender.send(Event::Signal(signal))));

    let mut has_started = false;
    let ended = loop {
        let timeout =
            if has_started { Duration::MAX } else { boot_timeout.saturating_sub(began.elapsed()) };
        match events.recv_timeout(timeout) {
            Ok(Event::Started) => has_started = true,
            Ok(Event::Signal(STOP_NOW)) if has_started => session::pass_on(MAIN, SIGKILL),
            Ok(Event::Signal(signal)) if has_started => session::pass_on(MAIN, signal),
            Ok(Event::Signal(SIGWINCH)) => {}
            Ok(Event::Signal(_)) => {
                break Err(Error::outside("the task was stopped before it began"));
            }
            Ok(Event::Exited(Ok(code))) => break Ok(code),
            Ok(Event::Exited(Err(_))) if has_started => {
                break Err(Error::outside(format!("the {kind} stopped while the task was running"))
                    .help("what it wrote to the workspace is safe; if it ran out of memory, raise `memory`"));
            }
            Ok(Event::Exited(Err(_))) => break Err(early_end()),
            Err(_) => {
                break Err(Error::outside(format!("the {kind} did not come up in {limit} s"))
                    .help("on a slow or busy machine, set ENVC_BOOT_SECONDS to more"));
            }
        }
    };
    let console = qemu.map(Qemu::stop).unwrap_or_default();
    ended.map_err(|fault| fault.details(console))
}

/// Starts the tunnel, and the task's command through it.
fn connect(
    line: UnixStream,
    requests: UnixListener,
    plan: &MonitorPlan,
    sender: &Sender<Event>,
) -> io::Result<()> {
    if plan.vm.is_none() {
        // Not among the engine's arguments, which anyone who can use it can read.
        frame::send(&line, &plan.guest)?;
    }
    let tunnel = Tunnel::new(line.try_clone()?, true);
    plan.guest.published.iter().try_for_each(|port| tunnel.forward(*port))?;
    let inward = tunnel.clone();
    detach(move || requests.incoming().flatten().for_each(|socket| inward.open(PEER, socket)));
    let (served, ended) = (plan.guest.served.clone(), sender.clone());
    detach(move || {
        let cause = tunnel.serve(line, served, || audit::connect(Observer::Guest));
        ended.send(Event::Exited(Err(cause)))
    });
    let (command, has_terminal, sender) = (plan.command.clone(), plan.has_terminal, sender.clone());
    detach(move || {
        let started = || _ = sender.send(Event::Started);
        sender.send(Event::Exited(session::run(MAIN, command, has_terminal, started)))
    });
    Ok(())
}
