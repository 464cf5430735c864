//! A tree on disk. Packages and scripts put symlinks in it, so the kernel resolves every path as
//! if the tree were the root, and the last component is never followed unless a method says so.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use envc_sandbox::{Owner, Owners};
use rayon::prelude::*;
use rustix::fs::{
    AtFlags, Dir, FileType, Mode, OFlags, ResolveFlags, Timespec, Timestamps, XattrFlags,
};
use rustix::io::Errno;

use crate::entry::{CAPABILITY, Entry, Kind};

/// The kernel's limit, in bytes.
const LONGEST_ATTRIBUTE_LIST: usize = 64 << 10;

pub(crate) struct Disk<'a> {
    path: PathBuf,
    root: OwnedFd,
    owners: &'a Owners,
}

/// An entry as it is on disk. It is never a [`Kind::HardLink`].
pub(crate) struct DiskEntry {
    pub(crate) entry: Entry,
    /// The inode, if the file has more than one name.
    pub(crate) shared_inode: Option<u64>,
    pub(crate) stamp: Stamp,
}

/// The inode, and when it last changed.
#[derive(Clone, Copy, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Stamp(u64, [i64; 2], u64);

impl Stamp {
    fn of(stat: &rustix::fs::Stat) -> Self {
        Self(stat.st_ino, [stat.st_ctime, stat.st_mtime], stat.st_ctime_nsec)
    }
}

impl<'a> Disk<'a> {
    pub(crate) fn create(path: &Path, owners: &'a Owners) -> io::Result<Self> {
        fs::create_dir(path).and_then(|()| Self::reopen(path, owners))
    }

    pub(crate) fn reopen(path: &Path, owners: &'a Owners) -> io::Result<Self> {
        let root = File::open(path)?;
        // The folder above may pass down an ACL or a group, which would reach every file.
        drop_acls(&root);
        owners.set(&root, Owner::ROOT)?;
        rustix::fs::fchmod(&root, 0o755.into())?;
        Ok(Self { path: path.canonicalize()?, root: root.into(), owners })
    }

    /// Removes the tree. What is left is removed with the store's scratch folder.
    pub(crate) fn discard(&self) {
        fn remove(path: &Path, depth: usize) {
            let children: Vec<_> = fs::read_dir(path).into_iter().flatten().flatten().collect();
            let folders =
                children.par_iter().filter(|c| c.file_type().is_ok_and(|kind| kind.is_dir()));
            folders.for_each(|folder| match depth {
                0 => drop(fs::remove_dir_all(folder.path())),
                _ => remove(&folder.path(), depth - 1),
            });
        }
        remove(&self.path, 2);
    }

    fn open(&self, path: &Path, flags: OFlags) -> Result<OwnedFd, Errno> {
        let path = if path.as_os_str().is_empty() { Path::new(".") } else { path };
        loop {
            let flags = flags | OFlags::CLOEXEC;
            match rustix::fs::openat2(&self.root, path, flags, Mode::empty(), ResolveFlags::IN_ROOT)
            {
                // Any rename on the machine during a lookup of `..` gives this.
                Err(Errno::AGAIN) => {}
                result => return result,
            }
        }
    }

    fn parent<'p>(&self, path: &'p Path) -> Result<(OwnedFd, &'p OsStr), Errno> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
        Ok((self.open(parent, OFlags::PATH | OFlags::DIRECTORY)?, name))
    }

    fn make_parent<'p>(&self, path: &'p Path) -> io::Result<(OwnedFd, &'p OsStr)> {
        if let (Err(Errno::NOENT), Some(parent)) = (self.parent(path), path.parent()) {
            self.place_empty(&Entry::new(parent, Kind::Folder))?;
        }
        Ok(self.parent(path)?)
    }

    /// Follows symlinks.
    pub(crate) fn leads_to_folder(&self, path: impl AsRef<Path>) -> bool {
        self.open(path.as_ref(), OFlags::PATH | OFlags::DIRECTORY).is_ok()
    }

    /// The path of a folder, with symlinks resolved.
    pub(crate) fn real_folder(&self, path: &Path) -> io::Result<PathBuf> {
        let handle = self.open(path, OFlags::PATH | OFlags::DIRECTORY)?;
        let real = fs::read_link(format!("/proc/self/fd/{}", handle.as_raw_fd()))?;
        real.strip_prefix(&self.path).map(Into::into).map_err(io::Error::other)
    }

    pub(crate) fn type_of(&self, path: impl AsRef<Path>) -> Option<FileType> {
        let handle = self.open(path.as_ref(), OFlags::PATH | OFlags::NOFOLLOW).ok()?;
        Some(FileType::from_raw_mode(rustix::fs::fstat(handle).ok()?.st_mode))
    }

    /// Follows symlinks.
    pub(crate) fn file(&self, path: impl AsRef<Path>) -> io::Result<File> {
        // Not blocking, in case a script left a FIFO there.
        Ok(self.open(path.as_ref(), OFlags::RDONLY | OFlags::NONBLOCK)?.into())
    }

    /// A missing file is empty.
    pub(crate) fn text(&self, path: impl AsRef<Path>) -> io::Result<String> {
        let mut bytes = Vec::new();
        match self.file(path) {
            Ok(mut file) => drop(file.read_to_end(&mut bytes)?),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(error),
        }
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    pub(crate) fn write(
        &self,
        path: impl Into<PathBuf>,
        mode: u32,
        mut bytes: &[u8],
    ) -> io::Result<()> {
        let entry = Entry::new(path, Kind::File { size: bytes.len() as u64 });
        self.place(&Entry { mode, ..entry }, &mut bytes)
    }

    /// Keeps the file's owner and mode, and makes it if it is missing.
    pub(crate) fn append(&self, path: impl AsRef<Path>, bytes: &[u8]) -> io::Result<()> {
        match self.open(path.as_ref(), OFlags::WRONLY | OFlags::APPEND | OFlags::NONBLOCK) {
            Err(Errno::NOENT) => self.write(path.as_ref(), 0o644, bytes),
            file => File::from(file?).write_all(bytes),
        }
    }

    /// Makes `entry`, and any missing parents. It replaces what was there and never writes
    /// through it, except that a folder keeps its content.
    pub(crate) fn place(&self, entry: &Entry, content: &mut impl Read) -> io::Result<()> {
        let (parent, name) = self.make_parent(&entry.path)?;
        let always = OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let open = |flags| rustix::fs::openat(&parent, name, flags | always, Mode::RUSR);
        let create = || match &entry.kind {
            Kind::File { .. } => open(OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL),
            Kind::Folder => match rustix::fs::mkdirat(&parent, name, Mode::RWXU) {
                Ok(()) | Err(Errno::EXIST) => open(OFlags::DIRECTORY),
                Err(error) => Err(error),
            },
            Kind::Symlink(target) => {
                rustix::fs::symlinkat(&target[..], &parent, name).and_then(|()| open(OFlags::PATH))
            }
            Kind::Fifo => rustix::fs::mknodat(&parent, name, FileType::Fifo, Mode::RUSR, 0)
                .and_then(|()| open(OFlags::NONBLOCK)),
            Kind::HardLink(target) => {
                let (folder, target) = self.parent(target)?;
                rustix::fs::linkat(folder, target, &parent, name, AtFlags::empty())?;
                open(OFlags::PATH)
            }
        };
        let mut file = File::from(match create() {
            Err(Errno::EXIST | Errno::NOTDIR | Errno::LOOP) => {
                remove_at(&parent, name)?;
                create()?
            }
            created => created?,
        });
        match entry.kind {
            Kind::HardLink(_) => return Ok(()),
            Kind::File { .. } => drop(io::copy(content, &mut file)?),
            _ => {}
        }
        // In this order, since a change of owner clears the other two.
        self.owners.set(&file, entry.owner)?;
        if !matches!(entry.kind, Kind::Symlink(_)) {
            rustix::fs::fchmod(&file, entry.mode.into())?;
        }
        if let Some(capability) = &entry.capability {
            rustix::fs::fsetxattr(&file, CAPABILITY, capability, XattrFlags::empty())?;
        }
        Ok(set_time_at(&parent, name, entry.mtime)?)
    }

    /// [`Disk::place`] for an entry with no content.
    pub(crate) fn place_empty(&self, entry: &Entry) -> io::Result<()> {
        self.place(entry, &mut io::empty())
    }

    /// Only a folder's can reach other files. No layer holds one.
    pub(crate) fn drop_acls(&self, entry: &Entry) -> io::Result<()> {
        if entry.kind == Kind::Folder {
            drop_acls(self.open(&entry.path, OFlags::DIRECTORY | OFlags::NOFOLLOW)?);
        }
        Ok(())
    }

    /// Of a file or a folder. A command may set them, and no layer holds them.
    pub(crate) fn drop_user_attributes(&self, path: &Path) -> io::Result<()> {
        let file = self.open(path, OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK)?;
        let mut names = vec![0_u8; LONGEST_ATTRIBUTE_LIST];
        let length = match rustix::fs::flistxattr(&file, &mut names[..]) {
            Err(Errno::OPNOTSUPP) => 0,
            length => length?,
        };
        for name in names[..length].split(|byte| *byte == 0) {
            if name.starts_with(b"user.") {
                rustix::fs::fremovexattr(&file, name)?;
            }
        }
        Ok(())
    }

    /// For a file that another process placed, whose owner only that one's table held.
    pub(crate) fn recall_owner(&self, entry: &Entry) -> io::Result<()> {
        if self.owners.on_disk(entry.owner) == entry.owner {
            return Ok(());
        }
        self.owners.record(self.open(&entry.path, OFlags::PATH | OFlags::NOFOLLOW)?, entry.owner)
    }

    pub(crate) fn set_time(&self, path: &Path, seconds: u64) -> io::Result<Stamp> {
        let (parent, name) = self.parent(path)?;
        set_time_at(&parent, name, seconds)?;
        Ok(Stamp::of(&rustix::fs::statat(&parent, name, AtFlags::SYMLINK_NOFOLLOW)?))
    }

    /// Removes a file or a whole folder, if it is there.
    pub(crate) fn remove(&self, path: impl AsRef<Path>) -> io::Result<()> {
        match self.parent(path.as_ref()).and_then(|(parent, name)| remove_at(parent, name)) {
            Err(Errno::NOENT | Errno::NOTDIR) => Ok(()),
            result => Ok(result?),
        }
    }

    /// The names in a folder, sorted. Anything else has none.
    pub(crate) fn names(&self, folder: &Path) -> io::Result<Vec<OsString>> {
        match self.open(folder, OFlags::DIRECTORY | OFlags::NOFOLLOW) {
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(Vec::new()),
            handle => Ok(names_in(handle?)?),
        }
    }

    /// Everything below `folder` but sockets, each folder before its content, in sorted order.
    pub(crate) fn scan(&self, folder: &Path) -> io::Result<Vec<DiskEntry>> {
        let look = |name: OsString| {
            let Some(found) = self.look(&folder.join(name))? else { return Ok(Vec::new()) };
            let is_folder = found.entry.kind == Kind::Folder;
            let below = if is_folder { self.scan(&found.entry.path)? } else { Vec::new() };
            Ok([found].into_iter().chain(below).collect())
        };
        let groups: io::Result<Vec<Vec<_>>> =
            self.names(folder)?.into_par_iter().map(look).collect();
        Ok(groups?.into_iter().flatten().collect())
    }

    /// `None` for a socket or nothing.
    pub(crate) fn look(&self, path: &Path) -> io::Result<Option<DiskEntry>> {
        let handle = match self.open(path, OFlags::PATH | OFlags::NOFOLLOW) {
            Err(Errno::NOENT | Errno::NOTDIR) => return Ok(None),
            handle => handle?,
        };
        let stat = rustix::fs::fstat(&handle)?;
        let kind = match FileType::from_raw_mode(stat.st_mode) {
            FileType::Directory => Kind::Folder,
            FileType::RegularFile => Kind::File { size: stat.st_size.cast_unsigned() },
            FileType::Symlink => {
                Kind::Symlink(rustix::fs::readlinkat(&handle, "", [])?.into_bytes())
            }
            FileType::Fifo => Kind::Fifo,
            _ => return Ok(None),
        };
        let is_file = matches!(kind, Kind::File { .. });
        let mut value = [0; 32];
        // A capability does nothing on a file that cannot be run.
        let capability = match is_file && stat.st_mode & 0o111 != 0 {
            true => rustix::fs::fgetxattr(self.file(path)?, CAPABILITY, &mut value).ok(),
            false => None,
        };
        let entry = Entry {
            path: path.into(),
            kind,
            mode: stat.st_mode & 0o7777,
            owner: self.owners.of(&stat),
            mtime: stat.st_mtime.max(0).cast_unsigned(),
            capability: capability.map(|length| value[..length].to_vec()),
        };
        let shared_inode = (is_file && stat.st_nlink > 1).then_some(stat.st_ino);
        Ok(Some(DiskEntry { entry, shared_inode, stamp: Stamp::of(&stat) }))
    }
}

fn drop_acls(folder: impl AsFd) {
    for acl in ["system.posix_acl_default", "system.posix_acl_access"] {
        let _ = rustix::fs::fremovexattr(&folder, acl);
    }
}

fn set_time_at(parent: &OwnedFd, name: &OsStr, seconds: u64) -> Result<(), Errno> {
    let time = Timespec { tv_sec: seconds.cast_signed(), tv_nsec: 0 };
    let times = Timestamps { last_access: time, last_modification: time };
    rustix::fs::utimensat(parent, name, &times, AtFlags::SYMLINK_NOFOLLOW)
}

fn names_in(folder: OwnedFd) -> Result<Vec<OsString>, Errno> {
    let mut names = Vec::new();
    for entry in Dir::new(folder)? {
        names.push(OsStr::from_bytes(entry?.file_name().to_bytes()).to_owned());
    }
    names.retain(|name| name != "." && name != "..");
    names.sort();
    Ok(names)
}

fn remove_at(parent: impl AsFd, name: &OsStr) -> Result<(), Errno> {
    let parent = parent.as_fd();
    match rustix::fs::unlinkat(parent, name, AtFlags::empty()) {
        Err(Errno::ISDIR) => {}
        result => return result,
    }
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let open = || rustix::fs::openat(parent, name, flags, Mode::empty());
    let folder = open()?;
    for child in names_in(open()?)? {
        remove_at(folder.as_fd(), &child)?;
    }
    rustix::fs::unlinkat(parent, name, AtFlags::REMOVEDIR)
}
