//! Knows a folder again after it has been renamed, and tells it from a new one of the same name.

use std::path::Path;

use rustix::fs::{AtFlags, CWD, StatxFlags, statx};
use serde::{Deserialize, Serialize};

/// An inode's number is used again at once, so its time of birth goes with it.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct FolderId {
    inode: u64,
    born: (i64, u32),
}

impl FolderId {
    /// `None` if the folder is gone, or its file system records no birth.
    pub(crate) fn of(folder: &Path) -> Option<Self> {
        let wanted = StatxFlags::INO | StatxFlags::BTIME;
        let found = statx(CWD, folder, AtFlags::empty(), wanted).ok()?;
        let born = (found.stx_btime.tv_sec, found.stx_btime.tv_nsec);
        StatxFlags::from_bits_retain(found.stx_mask)
            .contains(wanted)
            .then_some(Self { inode: found.stx_ino, born })
    }

    pub(crate) fn is_at(self, folder: &Path) -> bool {
        Self::of(folder) == Some(self)
    }
}
