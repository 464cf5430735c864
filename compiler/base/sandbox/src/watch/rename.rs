//! Lets a guest rename a folder of its image.
//!
//! An overlay refuses that with EXDEV, unless it may write redirects, which takes root. So the
//! folder is first replaced by a new one with the same contents, and the call then goes on.

use std::ffi::{CString, OsStr};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::{SystemTime, UNIX_EPOCH};

use rustix::fs::{
    AtFlags, Dir, FileType, Mode, OFlags, RenameFlags, ResolveFlags, Timespec, Timestamps,
};
use rustix::io::{Errno, Result};

use crate::emulate::notification::{PendingCall, as_errno};

const FOLDER: OFlags = OFlags::DIRECTORY.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);
/// Deeper than any image's folders, and shallow enough for a thread's stack and descriptors.
const DEEPEST: usize = 200;

/// Whether renaming this entry would take a watched folder to where no read is recorded.
pub(super) fn carries_watched(
    call: &PendingCall,
    (parent, name): &(OwnedFd, Vec<u8>),
    watched: &[PathBuf],
) -> bool {
    call.name_of(parent).is_ok_and(|parent| {
        let path = parent.join(OsStr::from_bytes(name));
        // Nothing can be renamed out of its mount, so what is in a watched folder stays there.
        watched.iter().any(|it| it.starts_with(&path))
            && !watched.iter().any(|it| parent.starts_with(it))
    })
}

/// A folder that may be in an overlay's lower layer.
pub(super) struct LowerFolder {
    parent: OwnedFd,
    name: CString,
}

impl LowerFolder {
    /// `None` for any other file, and for a folder that was plainly made after `start`.
    pub(super) fn at(parent: OwnedFd, name: Vec<u8>, start: SystemTime) -> Option<Self> {
        let name = CString::new(name).ok()?;
        let found = rustix::fs::statat(&parent, &name, AtFlags::SYMLINK_NOFOLLOW).ok()?;
        let start = start.duration_since(UNIX_EPOCH).ok()?.as_secs().cast_signed();
        // An overlay gives one link to a folder that is in several layers.
        let is_new = found.st_nlink > 1 && found.st_ctime > start;
        let may_be_lower = FileType::from_raw_mode(found.st_mode).is_dir()
            && !is_new
            && rustix::fs::fstatfs(&parent).ok()?.f_type == libc::OVERLAYFS_SUPER_MAGIC;
        may_be_lower.then_some(Self { parent, name })
    }

    /// Works with no more rights than the caller's. After a failure the folder is as it was.
    pub(super) fn lift(&self, call: &PendingCall) -> Result<()> {
        let id = |field| {
            let ids = call.status(field)?;
            ids.rsplit('\t').next().and_then(|id| id.parse().ok()).ok_or(Errno::NODATA)
        };
        let ids = (id("Uid")?, id("Gid")?);
        let as_caller = || {
            if rustix::process::geteuid().is_root() {
                let ids = Some(ids).filter(|ids| *ids != (0, 0));
                crate::drop_all_privileges(ids).map_err(as_errno)?;
            }
            let Self { parent, name } = self;
            let aside = CString::new(format!(".envc-rename-{}", call.thread()));
            let aside = aside.map_err(|_| Errno::INVAL)?;
            let (from, to) = ((parent, name), (parent, &aside));
            if is_lower(from, to)? { remake(from, to, DEEPEST) } else { Ok(()) }
        };
        std::thread::scope(|threads| {
            let thread = std::thread::Builder::new().spawn_scoped(threads, as_caller);
            thread.map_err(as_errno)?.join().unwrap_or_else(|it| std::panic::resume_unwind(it))
        })
    }
}

type Place<'a> = (&'a OwnedFd, &'a CString);

/// The kernel keeps only the guest from removing its mount points, so this must stop at each.
fn open_folder((parent, name): Place) -> Result<OwnedFd> {
    rustix::fs::openat2(parent, name, FOLDER, Mode::empty(), ResolveFlags::NO_XDEV)
}

/// Asks the overlay, by a rename that fails either way, since `aside` is not empty.
fn is_lower(folder: Place, aside: Place) -> Result<bool> {
    open_folder(folder)?;
    rustix::fs::mkdirat(aside.0, aside.1, Mode::RWXU)?;
    let tried = open_folder(aside).and_then(|full| {
        rustix::fs::mkdirat(&full, c"full", Mode::RWXU)?;
        let renamed = rustix::fs::renameat(folder.0, folder.1, aside.0, aside.1);
        _ = rustix::fs::unlinkat(&full, c"full", AtFlags::REMOVEDIR);
        renamed
    });
    match tried {
        // The guest has emptied it meanwhile.
        Ok(()) => rustix::fs::renameat(aside.0, aside.1, folder.0, folder.1)?,
        Err(_) => rustix::fs::unlinkat(aside.0, aside.1, AtFlags::REMOVEDIR)?,
    }
    Ok(tried == Err(Errno::XDEV))
}

/// Renames a file, or moves a folder that cannot be renamed entry by entry.
fn transfer(from: Place, to: Place, depth: usize) -> Result<()> {
    match rustix::fs::renameat_with(from.0, from.1, to.0, to.1, RenameFlags::NOREPLACE) {
        // Moving a folder to another one needs the right to write it.
        Err(Errno::XDEV | Errno::ACCESS) if depth > 0 => remake(from, to, depth),
        renamed => renamed,
    }
}

/// Gives the entries, mode and times of a folder to a new one.
fn remake(from: Place, to: Place, depth: usize) -> Result<()> {
    let old = open_folder(from)?;
    let found = rustix::fs::fstat(&old)?;
    let mode = Mode::from_raw_mode(found.st_mode);
    // This fails for another user's folder, which a copy would take from its owner.
    rustix::fs::fchmod(&old, mode | Mode::RWXU)?;
    let moved = move_entries(&old, from, to, depth);
    let time = |tv_sec, tv_nsec| Timespec { tv_sec, tv_nsec: tv_nsec as _ };
    let times = Timestamps {
        last_access: time(found.st_atime, found.st_atime_nsec),
        last_modification: time(found.st_mtime, found.st_mtime_nsec),
    };
    let folder = moved.as_ref().unwrap_or(&old);
    _ = rustix::fs::futimens(folder, &times).and(rustix::fs::fchmod(folder, mode));
    moved.map(drop)
}

/// Makes the folder `to` and removes `from`, which is open as `old`. Returns the new folder.
///
/// The topmost takes the old one's place in one step, so that nothing else can take its name.
fn move_entries(old: &OwnedFd, from: Place, to: Place, depth: usize) -> Result<OwnedFd> {
    let names = Dir::read_from(old)?.map(|entry| Ok(entry?.file_name().to_owned()));
    let mut names = names.collect::<Result<Vec<_>>>()?;
    names.retain(|name| !matches!(name.as_bytes(), b"." | b".."));
    rustix::fs::mkdirat(to.0, to.1, Mode::RWXU)?;
    let new = open_folder(to)?;
    let mut done = Vec::new();
    let moved = names
        .iter()
        .try_for_each(|name| {
            transfer((old, name), (&new, name), depth - 1).map(|()| done.push(name))
        })
        .and_then(|()| match depth {
            DEEPEST => rustix::fs::renameat(to.0, to.1, from.0, from.1),
            _ => rustix::fs::unlinkat(from.0, from.1, AtFlags::REMOVEDIR),
        });
    if moved.is_err() {
        done.into_iter().for_each(|name| _ = transfer((&new, name), (old, name), depth - 1));
        _ = rustix::fs::unlinkat(to.0, to.1, AtFlags::REMOVEDIR);
    }
    moved.map(|()| new)
}
