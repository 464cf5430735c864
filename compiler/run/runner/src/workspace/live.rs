//! A clone whose guest may be running, and may swap any file or folder for a link at any moment.
//! The kernel resolves each path below the clone's root with no link, and envc then uses only what
//! it has opened.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Mode, OFlags, ResolveFlags, Timespec, Timestamps};
use rustix::io::Errno;

const RESOLVE: ResolveFlags = ResolveFlags::BENEATH.union(ResolveFlags::NO_SYMLINKS);

pub(crate) struct LiveFolder(File);

/// A file, folder or link, which stays the same one whatever happens to its name.
pub(crate) struct Pinned {
    handle: File,
    pub found: Metadata,
}

impl LiveFolder {
    /// No guest can replace `root` itself, since it cannot reach the folder above.
    pub(crate) fn open(root: &Path) -> io::Result<Self> {
        File::open(root).map(Self)
    }

    /// `None` if it is gone, or a link now leads there.
    pub(crate) fn pin(&self, path: &Path) -> io::Result<Option<Pinned>> {
        // With `PATH`, opening a FIFO or a device has no effect.
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let path = Path::new(".").join(path);
        match rustix::fs::openat2(&self.0, &path, flags, Mode::empty(), RESOLVE) {
            Ok(handle) => {
                let handle = File::from(handle);
                Ok(Some(Pinned { found: handle.metadata()?, handle }))
            }
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
            Err(cause) => Err(cause.into()),
        }
    }

    /// What a folder holds now.
    pub(crate) fn names(&self, folder: &Path) -> io::Result<BTreeSet<OsString>> {
        let Some(folder) = self.pin(folder)?.filter(|it| it.found.is_dir()) else {
            return Ok(BTreeSet::new());
        };
        Ok(crate::disk::names(&folder.path())?.into_iter().collect())
    }

    /// Puts a whole file in `folder`, which is made if need be. It belongs to the clone's owner.
    pub(crate) fn write(&self, folder: &str, name: &OsStr, mut from: impl Read) -> io::Result<()> {
        let root = self.0.metadata()?;
        let give = |file: &File| match file.metadata()?.uid() == root.uid() {
            true => Ok(()),
            false => fchown(file, Some(root.uid()), Some(root.gid())),
        };
        let mut at = self.0.try_clone()?;
        for part in folder.split('/') {
            let made = rustix::fs::mkdirat(&at, part, Mode::from_raw_mode(0o755));
            let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
            at = rustix::fs::openat2(&at, part, flags, Mode::empty(), RESOLVE)?.into();
            if made.is_ok() {
                give(&at)?;
            }
        }
        // git reads neither a ref nor a pack of such a name.
        let draft = format!("envc-{}.lock", jiff::Timestamp::now().as_nanosecond());
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mode = Mode::from_raw_mode(0o644);
        let mut file = File::from(rustix::fs::openat2(&at, draft.as_str(), flags, mode, RESOLVE)?);
        let written = io::copy(&mut from, &mut file).and_then(|_| give(&file)).and_then(|()| {
            rustix::fs::renameat(&at, draft.as_str(), &at, name).map_err(io::Error::from)
        });
        written.inspect_err(|_| _ = rustix::fs::unlinkat(&at, draft.as_str(), AtFlags::empty()))
    }
}

impl Pinned {
    fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.handle.as_raw_fd()).into()
    }

    /// Makes the same at `to`, with the time and mode by which `setup`'s files are known. A folder
    /// is made empty, and anything but a folder, file or link is left out.
    pub(crate) fn copy_to(&self, to: &Path) -> io::Result<()> {
        let found = &self.found;
        if found.is_dir() {
            return fs::create_dir(to);
        } else if found.is_symlink() {
            let target = rustix::fs::readlinkat(&self.handle, "", Vec::new())?;
            symlink(OsStr::from_bytes(target.as_bytes()), to)?;
        } else if found.is_file() {
            let mut copy = File::create_new(to)?;
            if found.len() > 0 {
                io::copy(&mut File::open(self.path())?.take(found.len()), &mut copy)?;
            }
            copy.set_permissions(PermissionsExt::from_mode(found.mode() & 0o777))?;
        } else {
            return Ok(());
        }
        let time = Timespec { tv_sec: found.mtime(), tv_nsec: found.mtime_nsec() as _ };
        let times = Timestamps { last_access: time, last_modification: time };
        Ok(rustix::fs::utimensat(CWD, to, &times, AtFlags::SYMLINK_NOFOLLOW)?)
    }
}
