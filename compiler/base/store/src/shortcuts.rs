//! What only saves time, such as unpacked packages. It is bounded, and every `gc` frees all of it.

use std::fs;
use std::io;
use std::path::PathBuf;

use crate::Store;
use crate::collect::{age, children};

pub(crate) const SHORTCUTS: &str = "shortcuts";

impl Store {
    pub fn shortcuts(&self, kind: &str) -> io::Result<PathBuf> {
        let (path, mut folder) = (self.versioned.join(SHORTCUTS).join(kind), fs::DirBuilder::new());
        // They hold setuid programs, which other users must not reach.
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut folder, 0o700);
        folder.recursive(true).create(&path).map(|()| path)
    }

    /// The latest first.
    pub fn list_shortcuts(&self, kind: &str) -> io::Result<Vec<PathBuf>> {
        let mut all = children(&self.shortcuts(kind)?)?;
        all.sort_by_cached_key(|path| age(path));
        Ok(all)
    }

    /// Drops the oldest, until the `cost` of the rest is at most `budget`.
    pub fn trim_shortcuts(
        &self,
        kind: &str,
        budget: u64,
        cost: fn(&fs::Metadata) -> u64,
    ) -> io::Result<()> {
        let mut total = 0;
        for path in self.list_shortcuts(kind)? {
            total += fs::symlink_metadata(&path).map_or(0, |found| cost(&found));
            if let Some(name) = path.file_name().filter(|_| total > budget) {
                // In one move, so that no other command finds half of it. One may have taken it.
                _ = fs::rename(&path, self.scratch().join(name));
            }
        }
        Ok(())
    }
}
