//! Takes all of a task out of its clone, so that another task can have what is left.

use std::fs::{self, File, FileTimes};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::clone::{GUEST_INDEX, INDEX};
use super::{Changes, PrivateClone};
use crate::disk;

/// No ordinary folder has longer attributes.
const LARGEST_ATTRIBUTE: usize = 4096;
/// What ext4 sets by itself, as a folder grows: an index, extents, and data in the inode.
const LAYOUT_FLAGS: u32 = 0x1000 | 0x8_0000 | 0x1000_0000;

/// Fails if something would be left. `owner` is whose the files are, if not envc's.
pub(super) fn scrub(
    clone: &PrivateClone,
    changes: &Changes,
    owner: Option<(u32, u32)>,
) -> io::Result<()> {
    // envc's git directory was made as the clone's folders were, and no guest has seen it.
    let usual = Traits::of(&clone.directory)?;
    let usual = Traits { owner: owner.unwrap_or(usual.owner), ..usual };
    for (folder, mode) in &changes.folders {
        let folder = clone.work.join(folder);
        fs::set_permissions(&folder, PermissionsExt::from_mode(*mode))?;
        if Traits::of(&folder)? != usual {
            return Err(io::Error::other("a folder has a new owner or new attributes"));
        }
    }
    changes.made.iter().try_for_each(|path| disk::remove(&clone.work.join(path)))?;
    let now = FileTimes::new().set_accessed(SystemTime::now()).set_modified(SystemTime::now());
    for folder in changes.folders.keys() {
        File::open(clone.work.join(folder))?.set_times(now)?;
    }
    empty_git_directories(clone)
}

/// Leaves only what takes long to make again. The quarantine has the task's work, so it goes too.
fn empty_git_directories(clone: &PrivateClone) -> io::Result<()> {
    disk::prune(&clone.work.join(".git"), &["objects/pack".into(), "lfs".into()])?;
    let inner = clone.submodules.iter().map(|submodule| submodule.directory.clone());
    let folders = inner.chain([clone.packed_in()]);
    let names = folders.filter_map(|folder| folder.file_name().map(PathBuf::from));
    let kept = Vec::from_iter(names.chain([INDEX.into(), GUEST_INDEX.into()]));
    disk::prune(&clone.directory, &kept)?;
    clone.submodules.iter().try_for_each(empty_git_directories)
}

/// What a guest can set on a folder, besides its permissions and times.
#[derive(PartialEq)]
struct Traits {
    owner: (u32, u32),
    flags: u32,
    attributes: Vec<(Vec<u8>, Vec<u8>)>,
}

impl Traits {
    fn of(folder: &Path) -> io::Result<Self> {
        let folder = File::open(folder)?;
        let (mut names, mut value) = ([0_u8; LARGEST_ATTRIBUTE], [0_u8; LARGEST_ATTRIBUTE]);
        let length = rustix::fs::flistxattr(&folder, &mut names[..])?;
        let mut attributes = Vec::new();
        for name in crate::git::items(&names[..length]) {
            let length = rustix::fs::fgetxattr(&folder, name, &mut value[..])?;
            attributes.push((name.to_vec(), value[..length].to_vec()));
        }
        attributes.sort();
        let flags = rustix::fs::ioctl_getflags(&folder)?.bits() & !LAYOUT_FLAGS;
        let found = folder.metadata()?;
        Ok(Self { owner: (found.uid(), found.gid()), flags, attributes })
    }
}
