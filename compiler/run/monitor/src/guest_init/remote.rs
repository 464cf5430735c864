//! Process 1 of a container that shares no file with envc. It lives until the host hangs up.

use std::convert::Infallible;
use std::fs;
use std::io;
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use envc_sandbox::network;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, Uid};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities, set_thread_res_uid};

use super::copies::Copies;
use super::{about, serve_on, settle_network};
use crate::link::{Answer, GUEST_PATIENCE, Request};
use crate::tunnel::{PEER, Tunnel};
use crate::{detach, frame, locked, relay};

/// The words that may follow the guest init's name.
pub const REMOTE: &str = "remote";
pub const CUT_NETWORK: &str = "cut-network";

struct State {
    copies: Mutex<Copies>,
    uid: OnceLock<u32>,
    failure: OnceLock<String>,
    start: Sender<()>,
}

pub(super) fn serve(worktrees: fn(&Path) -> Vec<PathBuf>) -> io::Result<Infallible> {
    // Each thread has its own capabilities, so this comes before any.
    let settled = cut_network_if_asked().and_then(|()| about("the loopback", settle_network(true)));
    let line = accept_relay()?;
    line.set_read_timeout(Some(GUEST_PATIENCE))?;
    let tunnel = Tunnel::new(line.try_clone()?, false);
    tunnel.keep_alive();

    let ((start, started), copies) = (channel(), Mutex::new(Copies::new(worktrees)));
    let state = Arc::new(State { copies, uid: OnceLock::new(), failure: OnceLock::new(), start });
    if let Err(cause) = settled {
        _ = state.failure.set(cause.to_string());
    }
    let (shared, outward) = (state.clone(), tunnel.clone());
    detach(move || {
        started.recv().map_err(io::Error::other)?;
        let (monitor, far_end) = UnixStream::pair()?;
        outward.open(PEER, far_end);
        let run = || {
            let entered = || locked(&shared.copies).note_entered();
            let (line, outgoing) = (monitor.try_clone()?, monitor.try_clone()?);
            serve_on(frame::receive(&monitor)?, line, outgoing, worktrees, &entered)
        };
        let Err(cause): io::Result<Infallible> = run();
        use io::ErrorKind::{ConnectionReset, UnexpectedEof};
        if ![UnexpectedEof, ConnectionReset].contains(&cause.kind()) {
            _ = shared.failure.set(cause.to_string());
        }
        // With the process table full, the host's next request would get no thread.
        shared.kill_task().and(monitor.shutdown(Shutdown::Both))
    });
    Err(tunnel.serve(line, Vec::new(), move || {
        let ((ours, theirs), state) = (UnixStream::pair()?, state.clone());
        detach(move || state.answer(&ours));
        Ok(theirs)
    }))
}

/// A cluster may not enforce a NetworkPolicy, and gives no sign of that.
fn cut_network_if_asked() -> io::Result<()> {
    if !std::env::args().any(|word| word == CUT_NETWORK) {
        return Ok(());
    }
    network::lower_all_but_loopback().map_err(|cause| {
        io::Error::other(format!(
            "target-cannot-enforce: the container's network could not be cut, which takes NET_ADMIN: {cause}"
        ))
    })?;
    // It gives the container's name an address that has just gone.
    let name = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let hosts = format!("127.0.0.1 localhost {} {name}\n::1 localhost\n", network::GUEST_NAME);
    about("/etc/hosts", fs::write("/etc/hosts", hosts))
}

fn accept_relay() -> io::Result<UnixStream> {
    let listener = about(relay::SOCKET, UnixListener::bind(relay::SOCKET))?;
    let timeout = Timespec { tv_sec: 60, tv_nsec: 0 };
    if poll(&mut [PollFd::new(&listener, PollFlags::IN)], Some(&timeout))? == 0 {
        return Err(io::Error::other("the relay did not come"));
    }
    let (line, _) = listener.accept()?;
    fs::remove_file(relay::SOCKET).map(|()| line)
}

impl State {
    fn answer(&self, host: &UnixStream) -> io::Result<()> {
        let tell = |outcome: io::Result<()>| {
            let answer: Answer = outcome.map_err(|cause| cause.to_string());
            frame::send(host, &answer)
        };
        let request: Request = frame::receive(host)?;
        let ready = match (&request, self.failure.get()) {
            // What the task wrote before the failure is still wanted.
            (Request::Get(part), _) => locked(&self.copies).check(*part),
            (_, Some(failure)) => Err(io::Error::other(failure.clone())),
            (_, None) => Ok(()),
        };
        if ready.is_err() {
            return tell(ready);
        }
        tell(Ok(()))?;
        tell(match request {
            Request::Lay(layout) => {
                _ = self.uid.set(layout.ids.0);
                locked(&self.copies).lay_out(layout);
                Ok(())
            }
            Request::Put(part) => locked(&self.copies).receive(part, host),
            Request::Get(part) => locked(&self.copies).send(part, host),
            Request::Start => self.start.send(()).map_err(io::Error::other),
            Request::End => self.kill_task(),
        })
    }

    fn kill_task(&self) -> io::Result<()> {
        self.uid.get().map_or(Ok(()), |uid| signal_task(*uid, Signal::KILL))?;
        // A write that is under way still ends.
        std::thread::sleep(Duration::from_millis(20));
        Ok(())
    }
}

/// To every process of the task's user at once, and so not to the relay.
pub(super) fn signal_task(uid: u32, signal: Signal) -> io::Result<()> {
    let held = rustix::thread::capabilities(None)?;
    set_thread_res_uid(Uid::ROOT, Uid::from_raw(uid), Uid::ROOT)?;
    let lowered =
        set_capabilities(None, CapabilitySets { effective: CapabilitySet::empty(), ..held });
    if lowered.is_ok() {
        // This fails only if there is no such process.
        _ = rustix::process::kill_process_group(Pid::INIT, signal);
    }
    set_thread_res_uid(Uid::ROOT, Uid::ROOT, Uid::ROOT)?;
    Ok(set_capabilities(None, held).and(lowered)?)
}
