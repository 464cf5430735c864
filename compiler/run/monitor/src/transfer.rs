//! Makes one folder the same as another, over a stream. Both ends use it, in both directions.
//!
//! The sender remembers what the receiver has, and sends only the difference. The receiver trusts
//! none of it, and changes nothing until the whole of it has come.

mod receive;
mod send;
#[cfg(test)]
mod tests;
mod tree;

use std::ffi::OsString;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

pub(crate) use receive::remove;
pub use receive::{Destination, Received, Room};
pub use send::Known;
pub use tree::Tree;

/// With the folder that it is put in, a path must still fit Linux's 4096 bytes.
const LONGEST_PATH: usize = 3072;
const MOST_NOTES: usize = 20;
/// The kind of frame that has an offset in eight bytes, and then what the open file holds there.
const DATA: u8 = 1;

/// Seconds and nanoseconds.
pub(crate) type Time = (i64, i64);

#[derive(Serialize, Deserialize)]
enum Change {
    Folder {
        path: OsString,
        mode: u32,
    },
    /// Its data follows, and then `Close`.
    File {
        path: OsString,
        mode: u32,
        time: Time,
    },
    Close {
        size: u64,
    },
    Link {
        path: OsString,
        target: OsString,
        time: Time,
    },
    Remove {
        path: OsString,
    },
    /// Why something could not be sent.
    LeftOut(String),
    /// The sender is still looking.
    Pulse,
    /// The receiver answers with one byte, which is 1 if it has taken everything.
    End,
}

/// Until the next save of a task's work, if the last one `took` so long.
pub fn pause_after(took: Duration) -> Duration {
    Duration::from_secs(10).max(took * 3)
}

/// Opens `path`, which has only plain names, by no link.
fn open_below(root: &File, path: &Path, flags: OFlags) -> rustix::io::Result<File> {
    let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
    match rustix::fs::openat2(root, Path::new(".").join(path), flags, Mode::empty(), resolve) {
        // gVisor lacks the call.
        Err(Errno::NOSYS) => open_name_by_name(root, path, flags),
        opened => opened.map(File::from),
    }
}

fn open_name_by_name(root: &File, path: &Path, flags: OFlags) -> rustix::io::Result<File> {
    let step = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let (mut names, mut at) = (path.iter(), rustix::fs::openat(root, ".", step, Mode::empty())?);
    if path.has_root() || path.iter().any(|name| name == "..") {
        return Err(Errno::XDEV);
    }
    let last = names.next_back().unwrap_or(".".as_ref());
    for name in names {
        at = rustix::fs::openat(&at, name, step, Mode::empty())?;
    }
    rustix::fs::openat(&at, last, flags | OFlags::NOFOLLOW, Mode::empty()).map(File::from)
}

/// Leads to what is open, whatever has happened to its name.
pub(crate) fn path_of(open: &File) -> PathBuf {
    format!("/proc/self/fd/{}", open.as_raw_fd()).into()
}
