//! The files that a sender looks at. They may be changing meanwhile.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use envc_sandbox::present;
use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use super::{LONGEST_PATH, Time, open_below, path_of};

pub struct Tree {
    root: File,
    follows_links: bool,
    /// From the root. Only these and what is below them count.
    starts: Vec<PathBuf>,
    /// From the root.
    hidden: BTreeSet<PathBuf>,
}

/// It differs whenever the file does, unless the file [is fresh](Stamp::is_fresh).
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Stamp {
    mode: u32,
    pub inode: u64,
    size: u64,
    pub modified: Time,
    changed: Time,
}

#[derive(Default)]
pub(super) struct Listing {
    pub stamps: BTreeMap<PathBuf, Stamp>,
    /// What could not be looked at, and why.
    pub notes: Vec<String>,
}

impl Tree {
    /// No link below `root` is followed.
    pub fn at(root: &Path) -> io::Result<Self> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        Ok(Self::of(rustix::fs::open(root, flags, Mode::empty())?.into()))
    }

    pub(crate) fn of(root: File) -> Self {
        Self { root, follows_links: false, starts: vec![PathBuf::new()], hidden: BTreeSet::new() }
    }

    pub fn only(self, starts: Vec<PathBuf>) -> Self {
        Self { starts, ..self }
    }

    pub fn without(self, hidden: BTreeSet<PathBuf>) -> Self {
        Self { hidden, ..self }
    }

    /// For a thread that has no more rights than whoever made the links.
    pub(crate) fn through_links(self) -> Self {
        Self { follows_links: true, ..self }
    }

    /// Opening it has no effect, even on a FIFO. `None` if it has gone.
    pub(super) fn pin(&self, path: &Path) -> io::Result<Option<(File, Metadata)>> {
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let opened = if self.follows_links {
            let (path, resolve) = (Path::new(".").join(path), ResolveFlags::NO_MAGICLINKS);
            rustix::fs::openat2(&self.root, &path, flags, Mode::empty(), resolve).map(File::from)
        } else {
            open_below(&self.root, path, flags)
        };
        match opened {
            Ok(handle) => handle.metadata().map(|found| Some((handle, found))),
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
            Err(cause) => Err(cause.into()),
        }
    }

    /// Calls `pulse` now and then.
    pub(super) fn list(&self, pulse: &mut dyn FnMut() -> io::Result<()>) -> io::Result<Listing> {
        let (mut listing, mut pending) = (Listing::default(), self.starts.clone());
        pending.retain(|start| !self.hidden.iter().any(|hidden| start.starts_with(hidden)));
        let mut pulses = 0;
        while let Some(path) = pending.pop() {
            if let Err(cause) = self.visit(&path, &mut listing, &mut pending) {
                listing.notes.push(note(&path, &cause));
            }
            if listing.stamps.len() / 4096 > pulses {
                pulses += 1;
                pulse()?;
            }
        }
        listing.stamps.remove(Path::new(""));
        Ok(listing)
    }

    fn visit(&self, path: &Path, all: &mut Listing, pending: &mut Vec<PathBuf>) -> io::Result<()> {
        let Some((handle, found)) = self.pin(path)? else { return Ok(()) };
        all.stamps.extend(Stamp::of(&found).map(|stamp| (path.to_owned(), stamp)));
        if !found.is_dir() {
            return Ok(());
        }
        for entry in present(fs::read_dir(path_of(&handle)))?.into_iter().flatten() {
            let entry = entry?;
            let inner = path.join(entry.file_name());
            let found = present(entry.metadata())?.filter(|_| !self.hidden.contains(&inner));
            match found {
                None => {}
                Some(_) if inner.as_os_str().len() > LONGEST_PATH => {
                    all.notes.push(note(&inner, &"its path is too long"));
                }
                Some(found) if found.is_dir() => pending.push(inner),
                Some(found) => all.stamps.extend(Stamp::of(&found).map(|stamp| (inner, stamp))),
            }
        }
        Ok(())
    }
}

pub(super) fn note(path: &Path, why: &dyn std::fmt::Display) -> String {
    format!("{:.200}: {why}", path.to_string_lossy())
}

impl Stamp {
    /// `None` for all but a folder, a file and a link.
    pub(super) fn of(found: &Metadata) -> Option<Self> {
        if found.is_dir() {
            return Some(Self { mode: found.mode(), ..Self::default() });
        }
        (found.is_file() || found.is_symlink()).then(|| Self {
            mode: found.mode(),
            inode: found.ino(),
            size: found.len(),
            modified: (found.mtime(), found.mtime_nsec()),
            changed: (found.ctime(), found.ctime_nsec()),
        })
    }

    /// Whether a write at `now` could leave it as it is, since file systems keep coarse times.
    pub(super) fn is_fresh(&self, now: SystemTime) -> bool {
        let (seconds, nanoseconds) = self.changed;
        let tick = Duration::from_millis(if nanoseconds == 0 { 2000 } else { 20 });
        let changed = Duration::new(seconds.max(0) as u64, nanoseconds as u32);
        now.duration_since(SystemTime::UNIX_EPOCH).map_or(true, |now| now < changed + tick)
    }
}
