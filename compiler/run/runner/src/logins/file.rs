//! One file of a login, between a task and the store. The guest may be changing its folder meanwhile,
//! so no link in it is followed.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{DirBuilderExt, fchown};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use envc_store::Digest;
use rustix::fs::{AtFlags, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::OWN;
use crate::disk;

const LARGEST: u64 = 256 << 10;
const DRAFT: &str = ".envc-draft";

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct LoginFile {
    /// From the guest's root.
    pub(super) path: PathBuf,
    /// From the state folder.
    pub(super) stored: PathBuf,
    /// What the task and the store last both had.
    agreed: Option<Digest>,
    /// What the task had at the last look.
    #[serde(skip)]
    seen: Option<Digest>,
}

pub(super) struct Version {
    pub bytes: Vec<u8>,
    pub digest: Digest,
    written: SystemTime,
}

/// In each method, `task` is the task's folder.
impl LoginFile {
    pub(super) fn new(path: PathBuf, stored: PathBuf) -> Self {
        Self { path, stored, agreed: None, seen: None }
    }

    /// Before the guest starts.
    pub(super) fn start(&mut self, task: &Path) -> io::Result<()> {
        disk::remove(&task.join(OWN).join(&self.path))?;
        self.take(task, self.shared(task)?)
    }

    /// Passes a change on, in either direction. A file that the guest deletes stays in the store,
    /// so that one task's failed refresh does not sign the others out.
    pub(super) fn share(&mut self, task: &Path) -> io::Result<()> {
        let (own, shared) = (self.own(task)?, self.shared(task)?);
        let seen = std::mem::replace(&mut self.seen, digest(&own));
        match own.filter(|own| self.is_ahead(own, &shared)) {
            // It may be half written.
            Some(own) if seen != Some(own.digest) => Ok(()),
            Some(own) => self.store(task, &own),
            None if digest(&shared) != self.agreed => self.take(task, shared),
            None => Ok(()),
        }
    }

    /// After the guest has ended.
    pub(super) fn end(mut self, task: &Path) -> io::Result<()> {
        let saved = self.save(task);
        let left = disk::unlinked(&task.join(OWN), &self.path);
        saved.and(left.map_or(Ok(()), |(path, _)| disk::remove(&path)))
    }

    fn save(&mut self, task: &Path) -> io::Result<()> {
        let (own, shared) = (self.own(task)?, self.shared(task)?);
        let own = own.filter(|own| self.is_ahead(own, &shared));
        own.map_or(Ok(()), |own| self.store(task, &own))
    }

    /// If both have changed, the later one wins.
    fn is_ahead(&self, own: &Version, shared: &Option<Version>) -> bool {
        let is_behind = |it: &Version| Some(it.digest) == self.agreed || it.written < own.written;
        Some(own.digest) != self.agreed && shared.as_ref().is_none_or(is_behind)
    }

    /// `None` unless it is a regular file of a plausible size.
    pub(super) fn own(&self, task: &Path) -> io::Result<Option<Version>> {
        match open(task, &self.path, OFlags::RDONLY | OFlags::NONBLOCK) {
            Ok(file) => Version::read(file.into()),
            Err(Errno::NOENT | Errno::LOOP | Errno::NOTDIR | Errno::ACCESS | Errno::NXIO) => {
                Ok(None)
            }
            Err(cause) => Err(cause.into()),
        }
    }

    fn shared(&self, task: &Path) -> io::Result<Option<Version>> {
        disk::present(File::open(self.in_store(task)))?.map_or(Ok(None), Version::read)
    }

    fn in_store(&self, task: &Path) -> PathBuf {
        task.ancestors().nth(2).unwrap_or(task).join(&self.stored)
    }

    fn store(&mut self, task: &Path, own: &Version) -> io::Result<()> {
        let path = self.in_store(task);
        let folder = path.parent().unwrap_or(&path);
        fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        envc_store::replace(&path, &own.bytes)?;
        self.agreed = Some(own.digest);
        Ok(())
    }

    /// Makes the task's file what the store has, which may be nothing.
    fn take(&mut self, task: &Path, shared: Option<Version>) -> io::Result<()> {
        let (Some(folder), Some(name)) = (self.path.parent(), self.path.file_name()) else {
            return Err(io::ErrorKind::InvalidInput.into());
        };
        let folder = open(task, folder, OFlags::RDONLY | OFlags::DIRECTORY)?;
        let unlink = |name: &Path| {
            disk::present(
                rustix::fs::unlinkat(&folder, name, AtFlags::empty()).map_err(io::Error::from),
            )
        };
        if let Some(shared) = &shared {
            unlink(Path::new(DRAFT))?;
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            let mode = Mode::RUSR | Mode::WUSR;
            let mut draft = File::from(rustix::fs::openat(&folder, DRAFT, flags, mode)?);
            draft.write_all(&shared.bytes)?;
            if rustix::process::geteuid().is_root() {
                let owner = rustix::fs::fstat(&folder)?;
                fchown(&draft, Some(owner.st_uid), Some(owner.st_gid))?;
            }
            rustix::fs::renameat(&folder, DRAFT, &folder, name)?;
        } else {
            unlink(Path::new(name))?;
        }
        self.agreed = digest(&shared);
        Ok(())
    }
}

impl Version {
    fn read(file: File) -> io::Result<Option<Self>> {
        let (found, mut bytes) = (file.metadata()?, Vec::new());
        if found.is_file() {
            file.take(LARGEST + 1).read_to_end(&mut bytes)?;
        }
        if bytes.is_empty() || bytes.len() as u64 > LARGEST {
            return Ok(None);
        }
        Ok(Some(Self { digest: Digest::of(&bytes), bytes, written: found.modified()? }))
    }
}

fn digest(version: &Option<Version>) -> Option<Digest> {
    version.as_ref().map(|version| version.digest)
}

fn open(task: &Path, path: &Path, flags: OFlags) -> Result<OwnedFd, Errno> {
    let task = rustix::fs::open(task, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    let (path, flags) = (Path::new(OWN).join(path), flags | OFlags::CLOEXEC);
    rustix::fs::openat2(&task, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)
}
