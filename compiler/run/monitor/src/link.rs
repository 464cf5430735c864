//! The one stream to a container that shares no file with envc, as the host sees it.
//!
//! It is a tunnel that carries transfers and the monitor's own line. It outlasts the monitor, so
//! the guest's files can be fetched however the task ended.

use std::ffi::OsString;
use std::io;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::transfer::{Destination, Known, Received, Tree};
use crate::tunnel::{PEER, Tunnel};
use crate::{detach, frame, locked};

/// Each end speaks every few seconds. After this long without a word, the host gives up.
const HOST_PATIENCE: Duration = Duration::from_secs(120);
/// And after this long the container ends.
pub(crate) const GUEST_PATIENCE: Duration = Duration::from_secs(300);

/// What the container is given copies of.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Layout {
    pub ids: (u32, u32),
    pub workspace: PathBuf,
    /// Each comes after any that it is in.
    pub places: Vec<Place>,
    /// From the root.
    pub keep: Vec<PathBuf>,
    /// Those that envc places itself, which are never kept.
    pub files: Vec<PathBuf>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Place {
    pub at: PathBuf,
    pub is_writable: bool,
    /// If it is one file, the name that it is sent under.
    pub file: Option<OsString>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Part {
    /// By its position in the [`Layout`].
    Place(usize),
    /// What `keep` names, and the clone's other worktrees.
    Kept,
}

/// The first message of a connection. An [`Answer`] comes at once, and another when it is done.
#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    Lay(Layout),
    Put(Part),
    Get(Part),
    /// The guest init opens a connection back, which is the monitor's line.
    Start,
    /// Kills the task's processes. It fails if the guest init has.
    End,
}

pub(crate) type Answer = Result<(), String>;

pub struct Link {
    tunnel: Arc<Tunnel>,
    is_broken: Arc<AtomicBool>,
}

impl Link {
    /// `line` leads to the relay, and `monitor` to the monitor, which is hung up on if it breaks.
    pub fn new(line: UnixStream, monitor: &UnixStream) -> io::Result<Self> {
        line.set_read_timeout(Some(HOST_PATIENCE))?;
        let (tunnel, is_broken) =
            (Tunnel::new(line.try_clone()?, true), Arc::new(AtomicBool::new(false)));
        tunnel.keep_alive();
        let link = Self { tunnel: tunnel.clone(), is_broken: is_broken.clone() };
        let (once, monitor) = (Mutex::new(Some(monitor.try_clone()?)), monitor.try_clone()?);
        detach(move || {
            let take = move || locked(&once).take().ok_or(io::ErrorKind::ConnectionRefused.into());
            let cause = tunnel.serve(&line, Vec::new(), take);
            is_broken.store(true, Ordering::SeqCst);
            _ = [line, monitor].map(|socket| socket.shutdown(Shutdown::Both));
            cause
        });
        Ok(link)
    }

    pub fn is_broken(&self) -> bool {
        self.is_broken.load(Ordering::SeqCst)
    }

    pub fn lay_out(&self, layout: Layout) -> io::Result<()> {
        self.ask(&Request::Lay(layout), |_| Ok(()))
    }

    /// Returns what had to be left out.
    pub fn put(&self, part: Part, tree: &Tree, mut known: Known) -> io::Result<Vec<String>> {
        self.ask(&Request::Put(part), |line| known.send(tree, line))
    }

    pub fn get(&self, part: Part, to: &Destination) -> io::Result<Received> {
        self.ask(&Request::Get(part), |line| to.receive(line))
    }

    pub fn start(&self) -> io::Result<()> {
        self.ask(&Request::Start, |_| Ok(()))
    }

    pub fn end(&self) -> io::Result<()> {
        self.ask(&Request::End, |_| Ok(()))
    }

    fn ask<T>(
        &self,
        request: &Request,
        work: impl FnOnce(&UnixStream) -> io::Result<T>,
    ) -> io::Result<T> {
        if self.is_broken() {
            return Err(io::Error::other("the connection to the container has broken"));
        }
        let (line, far_end) = UnixStream::pair()?;
        line.set_read_timeout(Some(HOST_PATIENCE))?;
        line.set_write_timeout(Some(HOST_PATIENCE))?;
        self.tunnel.open(PEER, far_end);
        let answer = || {
            let answer = frame::receive::<Answer>(&line)?;
            io::Result::Ok(answer.map_err(|text| io::Error::other(format!("{text:.1000}"))))
        };
        frame::send(&line, request).and_then(|()| answer()?)?;
        match work(&line) {
            Ok(done) => answer()?.map(|()| done),
            // If it was the other end that failed, it says why.
            Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => {
                Err(answer().ok().and_then(Result::err).unwrap_or(cause))
            }
            Err(cause) => Err(cause),
        }
    }
}
