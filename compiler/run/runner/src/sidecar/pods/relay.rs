//! The agent's pod: it gets its clone and its proxy, and its work is saved as it goes.

use std::fs;
use std::io;
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};

use envc_error::{Context, Error, Result};
use envc_monitor::transfer::{Known, Room, Tree, pause_after};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag::{register, register_conditional_shutdown};

use super::left_out::LeftOut;
use super::wire::Wire;
use super::{Call, LAST_WORDS, LONGEST_WAIT_FOR_POD, POLL, Ports, Report, any_address};
use crate::disk;
use crate::record::Outcome;
use crate::sidecar::{announce, listen};

const WORK: &str = "work";
/// Once this is there, the agent may start.
const STARTED: &str = "state/started";
/// Says why it never will.
const FAILED: &str = "state/failed";
/// A new pod's policy may take a moment to apply.
const POLICY_TRIALS: usize = 10;
const MOST_NAMED: usize = 1000;
const TALK: &str = "talk to the gateway's pod";

/// A relay that fails is only restarted. This fails in its place, and so ends the pod.
pub fn wait_for_relay() -> Result<()> {
    end_at_signal(true)?;
    let began = Instant::now();
    while !Path::new(STARTED).exists() {
        if let Some(why) = disk::present(fs::read_to_string(FAILED)).could_not("ask the relay")? {
            return Err(Error::outside(why));
        } else if began.elapsed() > LONGEST_WAIT_FOR_POD {
            return Err(Error::outside("the gateway's pod has sent no clone in half an hour")
                .help("`kubectl describe pod` says what has become of it"));
        }
        sleep(POLL);
    }
    Ok(())
}

/// Returns once the agent has ended, with what has become of its work.
pub fn relay(ports: Ports) -> Result<Outcome> {
    let is_ending = Arc::default();
    for signal in [SIGINT, SIGTERM] {
        register(signal, Arc::clone(&is_ending)).could_not("watch for signals")?;
    }
    let is_restarted = Path::new(STARTED).exists();
    let has_no_work = end_at_signal(!is_restarted)?;
    fs::create_dir_all("state").could_not("make the clone")?;
    let called = answer(&listen(&any_address(ports.control))?, &is_ending);
    let (stream, broker) = called.could_not("wait for the gateway's pod")?;
    let mut wire = Wire::new(stream).could_not(TALK)?;
    let at = |port| SocketAddr::new(broker.ip().to_canonical(), port);

    let Call::Start { authority, object_format } = wire.receive().could_not(TALK)? else {
        return Err(give_up(&mut wire, Error::outside("the gateway's pod failed; see its log")));
    };
    let mut begin = || {
        check_policy(at(ports.canary))?;
        let first = receive_clone(&mut wire, is_restarted)?;
        let left_out = LeftOut::new(WORK.as_ref(), "state/git".as_ref(), &object_format)?;
        let (listener, gateway) =
            (listen(&format!("127.0.0.1:{}", ports.proxy))?, at(ports.gateway));
        spawn(move || pass_on(&listener, gateway));
        has_no_work.store(false, Ordering::SeqCst);
        announce(&authority)?;
        wire.send(&Report::Started).could_not(TALK)?;
        fs::write(STARTED, "").could_not("start the agent").map(|()| (first, left_out))
    };
    let (first, left_out) = begin().map_err(|error| give_up(&mut wire, error))?;
    let outcome =
        save_until(&is_ending, &mut wire, &first, &left_out).and_then(|()| wire.receive());
    outcome.could_not(TALK).map_err(|error| {
        error.help("if that pod has ended, no more work is saved, so delete this pod's Job")
    })
}

/// A broker that has ended never calls, and must not hold up the end of this pod.
fn answer(listener: &TcpListener, is_ending: &AtomicBool) -> io::Result<(TcpStream, SocketAddr)> {
    listener.set_nonblocking(true)?;
    let mut last_going = Instant::now();
    while last_going.elapsed() < LAST_WORDS {
        match listener.accept() {
            Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => sleep(POLL),
            called => return called,
        }
        if !is_ending.load(Ordering::SeqCst) {
            last_going = Instant::now();
        }
    }
    Err(io::ErrorKind::TimedOut.into())
}

/// Process 1 gets only the signals that it handles. One ends it at once while the flag is set.
fn end_at_signal(is_set: bool) -> Result<Arc<AtomicBool>> {
    let flag = Arc::new(AtomicBool::new(is_set));
    let watched = register_conditional_shutdown(SIGTERM, 128 + SIGTERM, flag.clone());
    watched.could_not("watch for signals").map(|_| flag)
}

fn give_up(wire: &mut Wire, error: Error) -> Error {
    let lines = [&error.message].into_iter().chain(&error.details).chain(&error.help);
    _ = wire.send(&Report::Failed(lines.cloned().collect()));
    _ = envc_store::replace(FAILED.as_ref(), error.message.as_bytes());
    error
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

/// Returns what the broker is known to have.
fn receive_clone(wire: &mut Wire, is_restarted: bool) -> Result<Known> {
    wire.send(&Report::Ready { is_restarted }).could_not(TALK)?;
    if is_restarted {
        return Ok(Known::default());
    }
    let received = Room::on(".".as_ref()).and_then(|room| wire.receive_files(WORK.as_ref(), room));
    let notes = received.could_not("make the clone")?.notes;
    if !notes.is_empty() {
        return Err(Error::outside("could not make the clone").details(notes));
    }
    Tree::at(WORK.as_ref()).and_then(|tree| Known::of(&tree)).could_not("read the clone")
}

fn save_until(
    is_ending: &AtomicBool,
    wire: &mut Wire,
    first: &Known,
    left_out: &LeftOut,
) -> io::Result<()> {
    let (mut known, mut took) = (first.clone(), Duration::ZERO);
    loop {
        let due = Instant::now() + pause_after(took);
        while Instant::now() < due && !is_ending.load(Ordering::SeqCst) {
            sleep(POLL);
        }
        let (is_last, began) = (is_ending.load(Ordering::SeqCst), Instant::now());
        if is_last {
            // A write through memory need not change a file's times.
            known.doubt_changes_since(first);
        }
        let places = if is_last { left_out.at_the_end() } else { left_out.now() };
        let names = places.iter().take(MOST_NAMED).map(|place| {
            let is_folder = Path::new(WORK).join(place).is_dir();
            format!("{}{}", place.display(), if is_folder { "/" } else { "" })
        });
        wire.send(&Report::Save { is_last, left_out: names.collect() })?;
        known.send(&Tree::at(WORK.as_ref())?.without(places), &mut *wire)?;
        if is_last {
            return Ok(());
        }
        took = began.elapsed();
    }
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
