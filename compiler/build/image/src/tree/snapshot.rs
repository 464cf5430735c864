//! Finds what a stage changed. It compares content, so the result depends neither on timing nor on
//! how ownership is recorded.
//!
//! Afterwards every time on disk is the one in the layers. The next stage then sees the same tree
//! whether the earlier ones ran or came from the store.

mod reset;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use envc_store::{Blob, Digest};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::disk::{Disk, DiskEntry, Stamp};
use crate::entry::{Entry, Kind, invalid, whited_out};
use crate::layer::FIXED_TIME;

/// Longer than a tick of the kernel's clock, so that a later write shows in a file's stamp.
const TICK: Duration = Duration::from_millis(12);

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Snapshot(BTreeMap<PathBuf, State>);

/// Whether a snapshot hashes files. One that changes will be compared with must.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reading {
    Content,
    Stamps,
}

#[derive(Serialize, Deserialize)]
struct State {
    entry: Entry,
    stamp: Stamp,
    content: Option<Digest>,
    /// The first name of a file that has several.
    first_name: Option<PathBuf>,
}

/// In order. A later name of a file is a hard link, and a removed file a whiteout.
pub(super) struct Changes(pub(super) Vec<Entry>);

impl Snapshot {
    /// Of the same tree, once more layers have been unpacked on it.
    pub(super) fn follow(&self, disk: &Disk, reading: Reading) -> io::Result<Self> {
        let mut snapshot = self.read(disk, reading)?;
        snapshot.set_times(disk, |state| state.entry.mtime)?;
        Ok(snapshot)
    }

    /// Of a tree that layers were made from. Its files get the `time` that they have there.
    pub(crate) fn with_times(disk: &Disk, time: impl Fn(&Path) -> u64 + Sync) -> io::Result<Self> {
        let mut snapshot = Self::default().read(disk, Reading::Stamps)?;
        snapshot.0.values().try_for_each(|state| disk.drop_acls(&state.entry))?;
        snapshot.set_times(disk, |state| time(state.name()))?;
        Ok(snapshot)
    }

    pub(crate) fn has(&self, path: &Path) -> bool {
        self.0.contains_key(path)
    }

    pub(super) fn get(&self, path: &Path) -> Option<&Entry> {
        self.0.get(path).map(|state| &state.entry)
    }

    /// Whether it was there before this stage, and has not been written to.
    pub(crate) fn is_untouched(&self, disk: &Disk, path: &Path) -> bool {
        let Some((old, Ok(Some(new)))) = self.get(path).map(|old| (old, disk.look(path))) else {
            return false;
        };
        old.kind == new.entry.kind && (old.kind == Kind::Folder || old.mtime == new.entry.mtime)
    }

    pub(super) fn advance(
        &mut self,
        disk: &Disk,
        given_time: impl Fn(&Path) -> Option<u64> + Sync,
    ) -> io::Result<Changes> {
        let mut new = self.read(disk, Reading::Content)?;
        if let Some(path) = new.0.keys().find(|path| whited_out(path).is_some()) {
            return Err(invalid(format!("an image cannot hold the name /{}", path.display())));
        }
        self.drop_new_attributes(&new, disk)?;
        // A link cannot reach into another layer, so a file's names all go in or all stay out.
        let differs =
            |state: &&State| !self.0.get(&state.entry.path).is_some_and(|old| old.is_like(state));
        let changed: HashSet<_> =
            new.0.values().filter(differs).map(|s| s.name().to_owned()).collect();
        new.set_times(disk, |state| match changed.contains(state.name()) {
            true => {
                given_time(state.name()).filter(|t| *t == state.entry.mtime).unwrap_or(FIXED_TIME)
            }
            false => self.get(&state.entry.path).map_or(FIXED_TIME, |old| old.mtime),
        })?;

        let entries = new.0.values().filter(|state| changed.contains(state.name()));
        let entries = entries.map(|state| match state.name() {
            first if first == state.entry.path => state.entry.clone(),
            first => state.entry.linked_to(first),
        });
        let is_folder = |path: &Path| new.get(path).is_none_or(|entry| entry.kind == Kind::Folder);
        let removed = self.0.keys().filter(|path| !new.has(path)).filter(|path| {
            path.parent().is_some_and(|up| up == "" || (new.has(up) && is_folder(up)))
        });
        let changes = Changes(entries.chain(removed.map(|path| Entry::whiteout(path))).collect());
        *self = new;
        Ok(changes)
    }

    /// The next stage would not see them in a tree from the store. A file that loses one no longer
    /// has its stamp, so it is only read again.
    fn drop_new_attributes(&self, new: &Self, disk: &Disk) -> io::Result<()> {
        disk.drop_user_attributes(Path::new(""))?;
        new.0.par_iter().try_for_each(|(path, state)| {
            let is_touched = self.0.get(path).is_none_or(|old| old.stamp != state.stamp);
            match state.entry.kind {
                Kind::Folder | Kind::File { .. } if is_touched => disk.drop_user_attributes(path),
                _ => Ok(()),
            }
        })
    }

    /// Hashes only the files whose stamp has changed.
    fn read(&self, disk: &Disk, reading: Reading) -> io::Result<Self> {
        let found = disk.scan(Path::new(""))?;
        let mut first_names = HashMap::new();
        for found in &found {
            found.shared_inode.map(|inode| first_names.entry(inode).or_insert(&found.entry.path));
        }
        let state = |DiskEntry { entry, shared_inode, stamp }: &DiskEntry| {
            let content = match self.0.get(&entry.path) {
                _ if entry.size() == 0 => None,
                Some(old) if old.stamp == *stamp && old.content.is_some() => old.content,
                _ if reading == Reading::Stamps => None,
                _ => Some(Blob::of_file(disk.file(&entry.path)?)?.digest),
            };
            let first_name = shared_inode.map(|inode| first_names[&inode].clone());
            let state = State { entry: entry.clone(), stamp: *stamp, content, first_name };
            Ok((entry.path.clone(), state))
        };
        found.par_iter().map(state).collect::<io::Result<_>>().map(Self)
    }

    fn set_times(&mut self, disk: &Disk, time: impl Fn(&State) -> u64 + Sync) -> io::Result<()> {
        self.0.par_iter_mut().try_for_each(|(path, state)| {
            let wanted = if state.entry.kind == Kind::Folder { FIXED_TIME } else { time(state) };
            if std::mem::replace(&mut state.entry.mtime, wanted) != wanted {
                state.stamp = disk.set_time(path, wanted)?;
            }
            io::Result::Ok(())
        })?;
        std::thread::sleep(TICK);
        Ok(())
    }
}

impl State {
    fn name(&self) -> &Path {
        self.first_name.as_ref().unwrap_or(&self.entry.path)
    }

    fn is_like(&self, other: &Self) -> bool {
        self.content == other.content && self.looks_like(other)
    }

    fn looks_like(&self, other: &Self) -> bool {
        Entry { mtime: other.entry.mtime, ..self.entry.clone() } == other.entry
            && self.first_name == other.first_name
    }
}

impl Changes {
    /// The first file that has `secret` in its content, name or target.
    pub(super) fn holding(&self, secret: &[u8], disk: &Disk) -> io::Result<Option<PathBuf>> {
        let finder = memchr::memmem::Finder::new(secret);
        let holds = |entry: &Entry| match &entry.kind {
            _ if finder.find(entry.path.as_os_str().as_encoded_bytes()).is_some() => Ok(true),
            Kind::Symlink(target) => Ok(finder.find(target).is_some()),
            Kind::File { size: 1.. } => {
                let (mut file, mut window) = (disk.file(&entry.path)?, Vec::new());
                while file.by_ref().take(1 << 20).read_to_end(&mut window)? > 0 {
                    if finder.find(&window).is_some() {
                        return Ok(true);
                    }
                    window.drain(..window.len().saturating_sub(secret.len()));
                }
                Ok(false)
            }
            _ => io::Result::Ok(false),
        };
        let found =
            |entry: &Entry| holds(entry).map(|is| is.then(|| entry.path.clone())).transpose();
        self.0.par_iter().find_map_first(found).transpose()
    }
}

#[cfg(test)]
mod tests {
    use envc_sandbox::{Ids, Owners};
    use rustix::fs::{XattrFlags, getxattr, setxattr};

    use super::*;

    #[test]
    fn extended_attributes_outlast_neither_a_stage_nor_a_failure() {
        let (folder, owners) = (tempfile::tempdir().unwrap(), Owners::new(Ids::Single));
        let root = folder.path().join("root");
        let disk = Disk::create(&root, &owners).unwrap();
        disk.write("etc/file", 0o644, b"text").unwrap();
        let mut snapshot = Snapshot::default().follow(&disk, Reading::Content).unwrap();
        let paths = ["", "etc", "etc/file"].map(|name| root.join(name));
        let mark = |path: &PathBuf| setxattr(path, "user.mark", b"1", XattrFlags::empty()).unwrap();
        let is_marked = |path: &PathBuf| getxattr(path, "user.mark", &mut [0_u8; 8][..]).is_ok();

        paths.iter().for_each(mark);
        assert!(paths.iter().all(is_marked));
        assert!(snapshot.advance(&disk, |_| None).unwrap().0.is_empty());
        assert!(!paths.iter().any(is_marked));

        paths.iter().for_each(mark);
        snapshot.prune(&disk).unwrap();
        assert!(!paths.iter().any(is_marked));
    }
}
