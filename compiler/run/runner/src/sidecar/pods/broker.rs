//! The gateway's pod: it serves the agent's, and pushes the work that it last had from there.

use std::io;
use std::net::{Shutdown, TcpListener, TcpStream, ToSocketAddrs};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};

use envc_error::{Context, Error, Result};
use envc_gateway::Gateway;
use envc_sandbox::locked;
use envc_schema::model::Environment;

use super::copy::CloneCopy;
use super::wire::Wire;
use super::{Call, LAST_WORDS, LONGEST_WAIT_FOR_POD, POLL, Ports, Report, any_address};
use crate::handoff::{self, disarm::disarm};
use crate::record::Outcome;
use crate::sidecar::{Registries, Workspace, listen, serve, stop_signals};

const RESCUED: &str = "state/work.bundle";
const LONGEST_CALL: Duration = Duration::from_secs(5);
/// The kubelet restarts a relay three times within this.
const LONGEST_ABSENCE: Duration = Duration::from_secs(90);
/// A broker that failed holds back its error this long, to tell the agent's pod.
const LONGEST_APOLOGY: Duration = Duration::from_secs(30);

pub struct Broker<'a> {
    pub environment: &'a Environment,
    pub task: &'a str,
    /// Where the repository is cloned from, and the branch is pushed to.
    pub source: &'a str,
    /// The name of the agent's pod.
    pub peer: &'a str,
    /// The secrets that the agent can read.
    pub exposed: &'a [Vec<u8>],
    pub ports: Ports,
}

/// Where work that is on no branch waits, until the pod is stopped.
pub struct Kept {
    /// What the branch would have had.
    pub bundle: Option<&'static str>,
    pub clone: Option<&'static str>,
}

/// Lets a signal end the broker's waiting, and leave it time to push.
#[derive(Default)]
struct Stop {
    is_asked: AtomicBool,
    line: Mutex<Option<TcpStream>>,
}

impl Broker<'_> {
    /// `tell` gets the outcome as soon as there is one.
    pub fn run(&self, registries: Registries, tell: impl Fn(&Outcome, &Kept)) -> Result<Outcome> {
        let stop = Stop::watch()?;
        let (workspace, gateway, _canary) = self.open(registries).inspect_err(|_| {
            _ = self.call(LONGEST_APOLOGY, &stop).and_then(|mut it| it.send(&Call::Failed));
        })?;
        let start = Call::Start {
            authority: gateway.authority_pem().unwrap_or_default().into(),
            object_format: workspace.clone.git().line(&["rev-parse", "--show-object-format"])?,
        };
        let mut copy = CloneCopy::of(&workspace.clone.work).could_not("read the clone")?;
        let ended = match self.follow(&start, &mut copy, &stop) {
            Err(error) if !copy.has_agent_started() => return Err(error),
            ended => ended,
        };
        drop(gateway);

        let (mut workspace, kept) = self.hand_off(workspace, &copy)?;
        let cut = ended.as_ref().err().map(|error| error.message.clone());
        copy.account_for_the_rest(cut, &mut workspace.outcome);
        workspace.outcome.mask(&workspace.plan.secrets);
        _ = ended.map(|mut wire| wire.send(&workspace.outcome));
        tell(&workspace.outcome, &kept);
        while kept.bundle.or(kept.clone).is_some() && !stop.is_asked() {
            sleep(POLL);
        }
        Ok(workspace.outcome)
    }

    fn open(&self, registries: Registries) -> Result<(Workspace, Gateway, TcpListener)> {
        let opened = Workspace::open(self.source, self.environment, self.task, self.exposed);
        let workspace = opened.map_err(|error| {
            error
                .help("check the address, login and `#BRANCH` of ENVC_GIT_URL in the task's Secret")
        })?;
        let (branch, address) = (&workspace.plan.branch, any_address(self.ports.gateway));
        let gateway = serve(self.environment, registries, Some(branch), &address)?;
        Ok((workspace, gateway, listen(&any_address(self.ports.canary))?))
    }

    /// Returns after the last save. A relay that has been restarted is served again.
    fn follow(&self, start: &Call, copy: &mut CloneCopy, stop: &Stop) -> Result<Wire> {
        let mut last_fault = String::new();
        loop {
            let most =
                if copy.has_agent_started() { LONGEST_ABSENCE } else { LONGEST_WAIT_FOR_POD };
            let mut wire = self.call(most, stop).map_err(|cause| match stop.is_asked() {
                true => Error::outside("the gateway's pod was stopped"),
                false => {
                    Error::outside(format!("the agent's pod does not answer ({cause}){last_fault}"))
                        .help("`kubectl describe pod` says what has become of it")
                }
            })?;
            match wire.send(start).and_then(|()| take_saves(&mut wire, copy)) {
                Ok(ended) => return ended.map(|()| wire),
                Err(cause) => last_fault = format!("; the last connection ended with: {cause}"),
            }
            // The relay may be in the middle of a save, and only this restarts it.
            drop(wire);
            stop.hang_up();
            sleep(4 * POLL);
        }
    }

    fn call(&self, longest_wait: Duration, stop: &Stop) -> io::Result<Wire> {
        let connect = || {
            let mut all = (self.peer, self.ports.control).to_socket_addrs()?;
            TcpStream::connect_timeout(&all.next().ok_or(io::ErrorKind::NotFound)?, LONGEST_CALL)
        };
        let started = Instant::now();
        while !stop.is_asked() {
            match connect() {
                Ok(stream) => {
                    *locked(&stop.line) = Some(stream.try_clone()?);
                    return Wire::new(stream);
                }
                Err(cause) if started.elapsed() > longest_wait => return Err(cause),
                Err(_) => sleep(POLL),
            }
        }
        Err(io::ErrorKind::Interrupted.into())
    }

    fn hand_off(&self, workspace: Workspace, copy: &CloneCopy) -> Result<(Workspace, Kept)> {
        let mut tip = None;
        let mut workspace = workspace.settle(|clone, plan, outcome| {
            tip = handoff::capture(clone, plan, outcome)?;
            copy.check_whole()?;
            let Some(tip) = tip.clone() else { return Ok(()) };
            handoff::accept(clone, Some(&clone.origin.common), tip, plan, outcome)
        })?;
        if let Err(error) = workspace.push(self.source) {
            workspace.outcome.commits = None;
            workspace.outcome.refuse(error);
        }
        let refused = tip.filter(|_| !workspace.outcome.refusals.is_empty());
        let bundle = refused.and_then(|tip| rescue(&workspace, &tip).ok());
        let keeps_clone = !workspace.outcome.is_whole() && disarm(&workspace.clone).is_ok();
        Ok((workspace, Kept { bundle, clone: keeps_clone.then_some("work") }))
    }
}

/// The inner error is the relay's own.
fn take_saves(wire: &mut Wire, copy: &mut CloneCopy) -> io::Result<Result<()>> {
    loop {
        match wire.receive()? {
            Report::Ready { is_restarted: false } => copy.give(wire)?,
            Report::Ready { is_restarted: true } => copy.note_restart()?,
            Report::Started => copy.note_start(),
            Report::Save { is_last, left_out } => {
                copy.save(wire, left_out)?;
                if is_last {
                    return Ok(Ok(()));
                }
            }
            Report::Failed(lines) => {
                let mut lines = lines.into_iter();
                let first = lines.next().unwrap_or("the relay failed".into());
                return Ok(Err(Error::outside(first).details(lines)));
            }
        }
    }
}

/// Whole, since its first commit may be in no other repository.
fn rescue(workspace: &Workspace, tip: &str) -> Result<&'static str> {
    let git = workspace.clone.git();
    git.line(&["update-ref", "--", "refs/heads/refused", tip])?;
    git.line(&["bundle", "create", "--quiet", &format!("../{RESCUED}"), "refused"]).map(|_| RESCUED)
}

impl Stop {
    fn watch() -> Result<Arc<Self>> {
        let (mut signals, stop) = (stop_signals()?, Arc::new(Self::default()));
        let own = stop.clone();
        spawn(move || {
            signals.forever().next();
            own.is_asked.store(true, Ordering::SeqCst);
            sleep(LAST_WORDS);
            own.hang_up();
        });
        Ok(stop)
    }

    fn hang_up(&self) {
        locked(&self.line).take().inspect(|line| _ = line.shutdown(Shutdown::Both));
    }

    fn is_asked(&self) -> bool {
        self.is_asked.load(Ordering::SeqCst)
    }
}
