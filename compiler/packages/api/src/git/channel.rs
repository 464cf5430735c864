//! Lets the build's worker have envc's main process run git.
//!
//! The worker is root of a user namespace. There, ssh would look for root's keys in place of the
//! user's, and would refuse the system's settings for having the wrong owner.

use std::io;
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::OnceLock;

use envc_error::{Context, Result};
use envc_fetch::Fetcher;
use envc_host::HostEnvironment;
use envc_store::Digest;

use super::remote::Remote;
use super::{GitSource, snapshot};

/// The number under which a worker passes out its sockets. No stage has it.
pub const CHANNEL: usize = usize::MAX;

type PassOut = fn(usize, OwnedFd) -> Result<()>;
static PASS_OUT: OnceLock<PassOut> = OnceLock::new();

/// In a worker: from now on, each fetch is a socket that `pass_out` must take to [`serve`].
pub fn fetch_through(pass_out: PassOut) {
    PASS_OUT.get_or_init(|| pass_out);
}

/// Fetches the commit that a worker asks for into the store.
pub fn serve(socket: OwnedFd, fetcher: &Fetcher) {
    let socket = UnixStream::from(socket);
    let asked = serde_json::from_reader::<_, GitSource>(&socket);
    let fetched = asked.could_not("read the worker's request").and_then(|it| {
        snapshot::download(&HostEnvironment::current(), Remote::of(&it.url)?, &it.commit, fetcher)
    });
    // This fails only if the worker has gone, which the build reports.
    _ = serde_json::to_writer(&socket, &fetched);
}

pub(super) fn download(remote: &Remote, commit: &str, fetcher: &Fetcher) -> Result<Digest> {
    let Some(pass_out) = PASS_OUT.get() else {
        return snapshot::download(&HostEnvironment::current(), remote.clone(), commit, fetcher);
    };
    let action = "have envc run git";
    let (ours, theirs) = UnixStream::pair().could_not(action)?;
    pass_out(CHANNEL, theirs.into())?;
    let ask = || -> io::Result<Result<Digest>> {
        serde_json::to_writer(
            &ours,
            &GitSource { url: remote.to_string(), commit: commit.into() },
        )?;
        ours.shutdown(Shutdown::Write)?;
        Ok(serde_json::from_reader(&ours)?)
    };
    ask().could_not(action)?
}
