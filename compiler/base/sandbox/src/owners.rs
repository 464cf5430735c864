//! Who owns each file: on the disk where the namespace has the id, and in a table where not.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::Mutex;

use rustix::fs::{AtFlags, Gid, Mode, OFlags, Stat, Uid};
use rustix::process::{getegid, geteuid};

use crate::{ID_COUNT, Ids, locked};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Owner {
    pub uid: u32,
    pub gid: u32,
}

impl Owner {
    pub const ROOT: Self = Self { uid: 0, gid: 0 };
}

pub struct Owners {
    ids: Ids,
    /// Who holds the files whose owner is only recorded. In a worker, that is root.
    own: Owner,
    /// By device and inode. The descriptor keeps the inode's number from being reused.
    recorded: Mutex<HashMap<(u64, u64), (Owner, OwnedFd)>>,
}

impl Owners {
    pub fn new(ids: Ids) -> Self {
        let own = Owner { uid: geteuid().as_raw(), gid: getegid().as_raw() };
        Self { ids, own, recorded: Mutex::default() }
    }

    /// Like `chown`, this clears setuid bits and capabilities. `file` may be an `O_PATH` handle.
    pub fn set(&self, file: impl AsFd, owner: Owner) -> io::Result<()> {
        let on_disk = self.on_disk(owner);
        let (uid, gid) = (Uid::from_raw(on_disk.uid), Gid::from_raw(on_disk.gid));
        rustix::fs::chownat(&file, "", Some(uid), Some(gid), AtFlags::EMPTY_PATH)?;
        if on_disk != owner {
            return self.record(file, owner);
        }
        locked(&self.recorded).remove(&key(&rustix::fs::fstat(file)?));
        Ok(())
    }

    /// Who has the files of `owner` on the disk. If that is another, only the table tells.
    pub fn on_disk(&self, owner: Owner) -> Owner {
        let exists = self.ids != Ids::Single && owner.uid < ID_COUNT && owner.gid < ID_COUNT;
        if exists { owner } else { self.own }
    }

    pub fn ids(&self) -> Ids {
        self.ids
    }

    pub fn of(&self, stat: &Stat) -> Owner {
        self.recorded(stat).unwrap_or(Owner { uid: stat.st_uid, gid: stat.st_gid })
    }

    pub(crate) fn are_emulated(&self) -> bool {
        self.ids == Ids::Single
    }

    /// Changes only the table.
    pub fn record(&self, file: impl AsFd, owner: Owner) -> io::Result<()> {
        // A copy of a descriptor that is open for writing would keep a program from running.
        let is_writable = rustix::fs::fcntl_getfl(&file)?.intersects(OFlags::WRONLY | OFlags::RDWR);
        let pin = if is_writable {
            let path = format!("/proc/self/fd/{}", file.as_fd().as_raw_fd());
            rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?
        } else {
            file.as_fd().try_clone_to_owned()?
        };
        locked(&self.recorded).insert(key(&rustix::fs::fstat(&pin)?), (owner, pin));
        Ok(())
    }

    pub(crate) fn recorded(&self, stat: &Stat) -> Option<Owner> {
        locked(&self.recorded).get(&key(stat)).map(|(owner, _)| *owner)
    }
}

fn key(stat: &Stat) -> (u64, u64) {
    (stat.st_dev, stat.st_ino)
}
