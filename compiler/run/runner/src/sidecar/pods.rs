//! A task on Kubernetes. The broker, in the gateway's pod, holds every secret and the repository.
//! The relay, in the agent's pod, holds nothing that the agent may not have.
//!
//! The broker makes the call, so the agent's pod needs no DNS, through which data could leave.

use std::fs::{self, File};
use std::io;
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};

use envc_error::{Context, Error, Result};
use envc_schema::model::Environment;
use serde::{Deserialize, Serialize};
use signal_hook::consts::SIGTERM;
use signal_hook::flag::register_conditional_shutdown;
use signal_hook::iterator::Signals;

use super::wire::Wire;
use super::{Registries, Workspace, announce, listen, serve, stop_signals};
use crate::git::{Git, PACK};
use crate::record::{Outcome, Plan};
use crate::workspace::ignore_rules::{self, EXCLUDE};
use crate::{disk, handoff};

const START: &str = "state/start.bundle";
const WORK: &str = "state/work.pack";
const RESCUED: &str = "state/work.bundle";
const LARGEST_WORK: u64 = 2 << 30;
const LONGEST_WAIT_FOR_POD: Duration = Duration::from_secs(30 * 60);
/// A new pod's policy may take a moment to apply.
const POLICY_TRIALS: usize = 10;

#[derive(Clone, Copy)]
pub struct Ports {
    /// The relay's, on the agent's loopback.
    pub proxy: u16,
    /// The relay's, which the broker calls.
    pub control: u16,
    /// The broker's, which the relay passes connections to.
    pub gateway: u16,
    /// The broker's, which only the agent's own policy forbids.
    pub canary: u16,
}

#[derive(Serialize, Deserialize)]
struct Start {
    authority: String,
    branch: String,
    ignored: String,
}

#[derive(Serialize, Deserialize)]
enum End {
    Work { tip: Option<String>, outcome: Box<Outcome> },
    Failed(Vec<String>),
}

/// Serves the pod that `peer` names, and pushes its work to `source`. `tell` gets the outcome; work
/// that is on no branch then waits here until the pod is stopped.
pub fn broker(
    environment: &Environment,
    registries: Registries,
    [task, source, peer]: [&str; 3],
    exposed: &[Vec<u8>],
    ports: Ports,
    tell: impl Fn(&Outcome, Option<&str>),
) -> Result<Outcome> {
    let workspace = Workspace::open(source, environment, task, exposed)?;
    let gateway =
        serve(environment, registries, Some(&workspace.plan.branch), &any_address(ports.gateway))?;
    let _canary = listen(&any_address(ports.canary))?;
    let clone = &workspace.clone;
    // No agent has been near this clone.
    let bundle = format!("../{START}");
    Git::user(&clone.work).line(&["bundle", "create", "--quiet", &bundle, "--all"])?;
    let start = Start {
        authority: gateway.authority_pem().unwrap_or_default().into(),
        branch: workspace.plan.branch.clone(),
        ignored: disk::text(&clone.work, EXCLUDE).could_not("read the clone")?,
    };
    // A relay that has been restarted is served again.
    let (mut wire, end) = loop {
        let mut wire = call(peer, ports.control)?;
        match wire.send(&start, Some(START)).and_then(|()| wire.receive(WORK, LARGEST_WORK)) {
            Ok(end) => break (wire, end),
            Err(_) => sleep(Duration::from_secs(1)),
        }
    };
    drop(gateway);
    let (tip, captured) = match end {
        End::Work { tip, outcome } => (tip, *outcome),
        End::Failed(mut lines) => {
            let first = if lines.is_empty() { "the relay failed".into() } else { lines.remove(0) };
            return Err(Error::outside(first).details(lines));
        }
    };
    let mut workspace = workspace.settle(|clone, plan, outcome| {
        let Outcome { left_behind, ignored, from_setup, .. } = captured;
        (outcome.left_behind, outcome.ignored) = (left_behind, ignored);
        outcome.from_setup = from_setup;
        let Some(tip) = tip.clone() else { return Ok(()) };
        handoff::admit(clone, File::open(WORK).could_not("read the work")?, &tip)?;
        handoff::accept(clone, Some(&clone.origin.common), tip, plan, outcome)
    })?;
    if let Err(error) = workspace.push(source) {
        workspace.outcome.commits = None;
        workspace.outcome.refuse(error);
    }
    _ = wire.send(&workspace.outcome, None);
    let mut stop = stop_signals()?;
    let is_lost = !workspace.outcome.refusals.is_empty();
    let rescued = tip.filter(|_| is_lost).and_then(|tip| rescue(&workspace, &tip).ok());
    tell(&workspace.outcome, rescued);
    if rescued.is_some() {
        stop.forever().next();
    }
    Ok(workspace.outcome)
}

/// Whole, since its first commit may be in no other repository.
fn rescue(workspace: &Workspace, tip: &str) -> Result<&'static str> {
    let git = workspace.clone.git();
    git.line(&["update-ref", "--", "refs/heads/refused", tip])?;
    git.line(&["bundle", "create", "--quiet", &format!("../{RESCUED}"), "refused"]).map(|_| RESCUED)
}

fn call(peer: &str, port: u16) -> Result<Wire> {
    let started = Instant::now();
    loop {
        match TcpStream::connect((peer, port)).and_then(Wire::new) {
            Err(_) if started.elapsed() < LONGEST_WAIT_FOR_POD => sleep(Duration::from_millis(250)),
            called => return called.could_not(format_args!("reach the agent's pod at {peer}")),
        }
    }
}

/// Gives the agent its clone and its proxy, and sends its work back when the pod ends.
pub fn relay(ports: Ports) -> Result<Outcome> {
    // Process 1 gets only the signals that it handles. Until there is a clone, one ends it at once.
    let (mut stop, has_no_work) =
        (stop_signals()?, Arc::new(AtomicBool::new(Workspace::saved()?.is_none())));
    register_conditional_shutdown(SIGTERM, 128 + SIGTERM, has_no_work.clone())
        .could_not("watch for signals")?;
    let called = listen(&any_address(ports.control))?.accept();
    let (stream, broker) = called.could_not("wait for the gateway's pod")?;
    let (mut wire, lost) =
        (Wire::new(stream).could_not("keep the line open")?, "talk to the gateway's pod");
    fs::create_dir_all("state").could_not("make the clone")?;
    let start = wire.receive(START, u64::MAX).could_not(lost)?;
    let at = |port| SocketAddr::new(broker.ip().to_canonical(), port);
    let attended = check_policy(at(ports.canary)).and_then(|()| {
        has_no_work.store(false, Ordering::SeqCst);
        attend(start, at(ports.gateway), ports.proxy, &mut stop)
    });
    match attended {
        Ok((tip, outcome)) => {
            let pack = tip.as_ref().map(|_| WORK);
            wire.send(&End::Work { tip, outcome: outcome.into() }, pack).could_not(lost)?;
            wire.receive(START, 0).could_not(lost)
        }
        Err(error) => {
            let lines = [&error.message].into_iter().chain(&error.details).chain(&error.help);
            _ = wire.send(&End::Failed(lines.cloned().collect()), None);
            Err(error)
        }
    }
}

/// A cluster accepts a NetworkPolicy whether or not anything enforces it.
fn check_policy(canary: SocketAddr) -> Result<()> {
    let pause = Duration::from_secs(1);
    let is_reached =
        |_| TcpStream::connect_timeout(&canary, 2 * pause).map(|_| sleep(pause / 2)).is_ok();
    if !(0..POLICY_TRIALS).all(is_reached) {
        return Ok(());
    }
    Err(Error::outside("target-cannot-enforce: this cluster lets the agent's pod past its NetworkPolicy")
        .help("use a network plugin that enforces policies, and a namespace where no other policy allows more"))
}

/// Returns once the agent has ended, with its last commit and what that lacks.
fn attend(
    start: Start,
    gateway: SocketAddr,
    port: u16,
    stop: &mut Signals,
) -> Result<(Option<String>, Outcome)> {
    let plan = Plan { branch: start.branch, ..Plan::default() };
    let clone = Workspace::saved()?.map_or_else(|| Workspace::make(START, "", plan), Ok)?.clone;
    ignore_rules::add(&clone.work, &start.ignored).could_not("make the clone")?;
    let listener = listen(&format!("127.0.0.1:{port}"))?;
    spawn(move || pass_on(&listener, gateway));
    announce(&start.authority)?;
    stop.forever().next();

    let mut outcome = Outcome::default();
    let tip = handoff::capture(&clone, &Plan::default(), &mut outcome)?;
    if let Some(tip) = &tip {
        let pack = File::create(WORK).could_not("pack the work")?;
        clone.git().write(&PACK, &format!("{tip}\n^{}\n", clone.start), pack)?;
    }
    Ok((tip, outcome))
}

fn pass_on(listener: &TcpListener, gateway: SocketAddr) {
    let copy = |mut from: &TcpStream, mut to: &TcpStream| {
        _ = to.set_nodelay(true);
        let ended = io::copy(&mut from, &mut to).map_or(Shutdown::Both, |_| Shutdown::Write);
        _ = to.shutdown(ended);
    };
    for agent in listener.incoming().flatten() {
        // With no thread to spare, the connection is dropped and the work is still taken back.
        _ = std::thread::Builder::new().spawn(move || {
            let outside = TcpStream::connect(gateway)?;
            std::thread::scope(|scope| {
                std::thread::Builder::new().spawn_scoped(scope, || copy(&agent, &outside))?;
                copy(&outside, &agent);
                io::Result::Ok(())
            })
        });
    }
}

/// With IPv4 too, where the pod has IPv6.
fn any_address(port: u16) -> String {
    let has_six = TcpListener::bind("[::]:0").is_ok();
    format!("{}:{port}", if has_six { "[::]" } else { "0.0.0.0" })
}
