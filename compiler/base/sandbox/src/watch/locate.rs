//! Finds the file that a call names, step by step as the kernel would for the caller.
//!
//! Each step is from a handle, so neither a long path nor a deleted folder is in the way.

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, Mode, OFlags, ResolveFlags, Stat};
use rustix::io::{Errno, Result};

use crate::emulate::notification::{HANDLE, PendingCall};

const LONGEST_PATH: usize = libc::PATH_MAX as usize;
const MOST_SYMLINKS: usize = 40;
/// The inode of the top of every `/proc`.
const PROC_TOP: u64 = 1;

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Identity(u64, u64);

impl Identity {
    pub(super) fn of(file: impl AsFd) -> Result<Self> {
        rustix::fs::fstat(file).map(|stat| Self(stat.st_dev, stat.st_ino))
    }
}

pub(super) struct Lookup<'a> {
    pub call: &'a PendingCall<'a>,
    /// The caller's.
    pub root: Result<&'a (OwnedFd, Identity)>,
    /// Whether no file on the root's own mount is of interest.
    pub skips_root_mount: bool,
    /// The descriptor that a relative path starts from.
    pub base: i32,
    /// The path's address.
    pub path: u64,
    /// Whether `base` is also what `/` means.
    pub is_rooted_at_base: bool,
}

/// Where a walk has got to.
struct Position {
    handle: OwnedFd,
    /// The folder and the name that led here, unless a link of `/proc` did.
    entry: Option<(OwnedFd, Vec<u8>)>,
}

impl Lookup<'_> {
    pub(super) fn root(call: &PendingCall) -> Result<(OwnedFd, Identity)> {
        with_identity(call.open_in_proc("root", HANDLE)?)
    }

    /// The name of the regular file that the call leads to, if there is one. The error is what
    /// the log says in its place.
    pub(super) fn file(self) -> std::result::Result<Option<PathBuf>, PathBuf> {
        let call = self.call;
        let written = call.text(self.path, LONGEST_PATH).map_err(|_| unseen(call, None))?;
        if written.len() >= LONGEST_PATH {
            return Ok(None);
        }
        if self.skips_root_mount && self.root.is_ok_and(|root| stays_on_mount(&root.0, &written)) {
            return Ok(None);
        }
        let place = match self.walk(&written) {
            Ok(place) => place,
            // The caller's own lookup fails in the same way.
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::BADF | Errno::NAMETOOLONG) => {
                return Ok(None);
            }
            Err(_) => return Err(unseen(call, Some(&written))),
        };
        let named = rustix::fs::fstat(&place.handle)
            .and_then(|stat| kind(&stat).is_file().then(|| place.name(call)).transpose());
        named.map_err(|_| unseen(call, Some(&written)))
    }

    /// The folder that has the path's last name, and that name.
    pub(super) fn entry(self) -> Result<(OwnedFd, Vec<u8>)> {
        let written = self.call.text(self.path, LONGEST_PATH)?;
        let path = Path::new(OsStr::from_bytes(&written));
        let (folder, name) = path.parent().zip(path.file_name()).ok_or(Errno::BUSY)?;
        Ok((self.walk(folder.as_os_str().as_bytes())?.handle, name.as_bytes().into()))
    }

    fn walk(self, written: &[u8]) -> Result<Position> {
        let Self { call, base, .. } = self;
        let own_root = self.is_rooted_at_base.then(|| with_identity(call.descriptor(base)?));
        let own_root = own_root.transpose()?;
        let (root, top) = own_root.as_ref().map_or(self.root, Ok)?;
        let at = |handle| Position { handle, entry: None };
        let at_root = || rustix::io::fcntl_dupfd_cloexec(root, 0).map(at);
        let mut place =
            if written.starts_with(b"/") { at_root()? } else { at(call.descriptor(base)?) };
        // The next step is the last.
        let (mut steps, mut links) = (Vec::from_iter(reversed_steps(written)), 0);
        while let Some(name) = steps.pop() {
            if name == b".." && Identity::of(&place.handle)? == *top {
                continue;
            }
            let open = |flags| rustix::fs::openat(&place.handle, &name[..], flags, Mode::empty());
            let next = open(HANDLE | OFlags::NOFOLLOW)?;
            if !kind(&rustix::fs::fstat(&next)?).is_symlink() {
                place = Position { handle: next, entry: Some((place.handle, name)) };
                continue;
            }
            links += 1;
            if links > MOST_SYMLINKS {
                return Err(Errno::LOOP);
            }
            let is_proc = rustix::fs::fstatfs(&next)?.f_type == rustix::fs::PROC_SUPER_MAGIC;
            if is_proc && (name == b"self" || name == b"thread-self") {
                match own_descriptor(&mut steps) {
                    Some(number) => place = at(call.descriptor(number)?),
                    None => {
                        steps.extend(reversed_steps(own_folder(call, name == b"self")?.as_bytes()))
                    }
                }
            } else if is_proc && Identity::of(&place.handle)?.1 != PROC_TOP {
                // Such a link leads straight to a file, whatever its text says.
                place = at(open(HANDLE)?);
            } else {
                let target = rustix::fs::readlinkat(&next, "", Vec::new())?.into_bytes();
                steps.extend(reversed_steps(&target));
                if target.starts_with(b"/") {
                    place = at_root()?;
                }
            }
        }
        Ok(place)
    }
}

impl Position {
    /// The middle of a name that is too long for the kernel to give is left out.
    fn name(self, call: &PendingCall) -> Result<PathBuf> {
        let (mut folder, last) = match (call.name_of(&self.handle), self.entry) {
            (Err(Errno::NAMETOOLONG), Some(entry)) => entry,
            (name, _) => return name,
        };
        loop {
            match call.name_of(&folder) {
                Err(Errno::NAMETOOLONG) => {
                    folder = rustix::fs::openat(&folder, "..", HANDLE, Mode::empty())?
                }
                start => return Ok(start?.join("…").join(OsString::from_vec(last))),
            }
        }
    }
}

/// Whether an absolute path ends, or fails, without leaving the mount of `root`. One call tells,
/// which matters since a compiler opens thousands of the image's files.
pub(super) fn stays_on_mount(root: &OwnedFd, path: &[u8]) -> bool {
    let rules = ResolveFlags::IN_ROOT | ResolveFlags::NO_XDEV;
    path.starts_with(b"/")
        && matches!(
            rustix::fs::openat2(root, path, HANDLE, Mode::empty(), rules),
            Ok(_) | Err(Errno::NOENT | Errno::NOTDIR)
        )
}

/// No real name starts so.
pub const UNSEEN: &str = "(unseen: ";

/// What the log has for a file that the watcher could not find.
pub(super) fn unseen(call: &PendingCall, written: Option<&[u8]>) -> PathBuf {
    let path = written.map_or("a path".into(), String::from_utf8_lossy);
    let caller = call.status("Name").unwrap_or_else(|_| "a process".into());
    format!("{UNSEEN}{path}, by {caller})").into()
}

fn with_identity(folder: OwnedFd) -> Result<(OwnedFd, Identity)> {
    Identity::of(&folder).map(|identity| (folder, identity))
}

fn kind(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

fn reversed_steps(path: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    path.rsplit(|byte| *byte == b'/').filter(|name| !matches!(*name, b"" | b".")).map(Vec::from)
}

/// Takes `fd/NUMBER` off the steps. A process that is not dumpable shows that folder only to
/// itself.
fn own_descriptor(steps: &mut Vec<Vec<u8>>) -> Option<i32> {
    let [.., number, folder] = &steps[..] else { return None };
    let number = str::from_utf8(number).ok()?.parse().ok().filter(|_| folder == b"fd")?;
    steps.truncate(steps.len() - 2);
    Some(number)
}

/// What `self` or `thread-self` is for the caller, in the `/proc` of its own namespace.
fn own_folder(call: &PendingCall, is_process: bool) -> Result<String> {
    let innermost = |field| {
        let ids = call.status(field)?;
        ids.rsplit('\t').next().map(str::to_owned).ok_or(Errno::NODATA)
    };
    let process = innermost("NStgid")?;
    Ok(if is_process { process } else { format!("{process}/task/{}", innermost("NSpid")?) })
}
