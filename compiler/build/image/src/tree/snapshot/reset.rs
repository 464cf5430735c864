//! Makes a tree on disk what it was at a snapshot, or makes a copy of it.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::Path;

use envc_store::Store;
use rayon::prelude::*;

use super::{Reading, Snapshot, State};
use crate::Layer;
use crate::disk::Disk;
use crate::entry::{Entry, Kind};
use crate::metered::MeteredTar;

impl Snapshot {
    /// Removes all that is new or has been touched, but for its own folders. Returns what is gone.
    pub(crate) fn prune(&self, disk: &Disk) -> io::Result<Vec<Entry>> {
        disk.drop_user_attributes(Path::new(""))?;
        let intact = HashSet::<&Path>::from_iter(self.prune_below(disk, Path::new(""))?);
        let gone = self.0.values().filter(|state| !intact.contains(&*state.entry.path));
        Ok(gone.map(|state| state.entry.clone()).collect())
    }

    /// Returns what is intact. A name that a scan does not show, such as a socket's, goes too.
    fn prune_below(&self, disk: &Disk, folder: &Path) -> io::Result<Vec<&Path>> {
        let prune = |name: std::ffi::OsString| {
            let path = folder.join(name);
            let (Some(State { entry, stamp, .. }), Some(found)) =
                (self.0.get(&path), disk.look(&path)?)
            else {
                return disk.remove(&path).map(|()| Vec::new());
            };
            let is_intact = found.stamp == *stamp && found.entry.kind == entry.kind;
            let mut intact = Vec::from_iter(is_intact.then_some(&*entry.path));
            if found.entry.kind == Kind::Folder && entry.kind == Kind::Folder {
                if !is_intact {
                    disk.drop_user_attributes(&path)?;
                }
                intact.extend(self.prune_below(disk, &path)?);
            } else if !is_intact {
                disk.remove(&path)?;
            }
            Ok(intact)
        };
        let below: io::Result<Vec<_>> = disk.names(folder)?.into_par_iter().map(prune).collect();
        Ok(below?.concat())
    }

    /// `layers` are those that it is a snapshot of. Fails unless the tree ends up as they are.
    pub(crate) fn reset(
        self,
        disk: &Disk,
        layers: &[Layer],
        store: &Store,
        reading: Reading,
    ) -> io::Result<Self> {
        let gone = self.prune(disk)?;
        let (files, others): (Vec<_>, Vec<_>) =
            gone.iter().partition(|entry| matches!(entry.kind, Kind::File { .. }));
        for entry in others {
            disk.place_empty(entry)?;
            disk.drop_acls(entry)?;
        }
        self.restore(&files, disk, layers, store)?;
        for State { entry, .. } in self.0.values() {
            disk.recall_owner(entry)?;
        }
        let mut now = self.read(disk, reading)?;
        let matches = |(new, old): (&State, &State)| {
            let has_both = new.content.is_some() && old.content.is_some();
            (!has_both || new.content == old.content) && old.looks_like(new)
        };
        if now.0.len() != self.0.len() || !now.0.values().zip(self.0.values()).all(matches) {
            return Err(io::Error::other("it differs from its snapshot"));
        }
        now.set_times(disk, |state| self.0[&state.entry.path].entry.mtime)?;
        Ok(now)
    }

    /// Searches the layers from the top, where the files that steps change mostly are.
    fn restore(
        &self,
        files: &[&Entry],
        disk: &Disk,
        layers: &[Layer],
        store: &Store,
    ) -> io::Result<()> {
        let first_of = |entry: &Entry| self.0[&entry.path].name();
        let firsts: HashMap<_, _> = files.iter().map(|it| (&*it.path, first_of(it))).collect();
        let mut wanted = HashSet::<&Path>::from_iter(firsts.values().copied());
        for layer in layers.iter().rev() {
            if wanted.is_empty() {
                break;
            }
            let blob = store.open_needed(layer.blob).map_err(io::Error::other)?;
            let tar = io::BufReader::with_capacity(256 << 10, layer.compression.decode(blob)?);
            for file in MeteredTar::new(tar).entries()? {
                let mut file = file?;
                // What this cannot read, such as a base's device, is not among the files.
                if let Ok(Some(Entry { path, kind: Kind::File { .. }, .. })) =
                    Entry::from_tar(&mut file)
                    && let Some(first) = firsts.get(&*path).filter(|first| wanted.remove(*first))
                {
                    disk.place(&self.0[*first].entry, &mut file)?;
                    if wanted.is_empty() {
                        break;
                    }
                }
            }
        }
        let mut later_names = files.iter().filter(|entry| first_of(entry) != entry.path);
        later_names.try_for_each(|entry| disk.place_empty(&entry.linked_to(first_of(entry))))
    }

    /// `from` must be as it says.
    pub(crate) fn copy(&self, from: &Disk, to: &Disk) -> io::Result<()> {
        let (folders, rest): (Vec<_>, Vec<_>) =
            self.0.values().partition(|state| state.entry.kind == Kind::Folder);
        let (firsts, later_names): (Vec<_>, Vec<_>) =
            rest.into_iter().partition(|state| state.name() == state.entry.path);
        folders.iter().try_for_each(|folder| to.place_empty(&folder.entry))?;
        firsts.par_iter().try_for_each(|State { entry, .. }| match entry.size() {
            0 => to.place_empty(entry),
            _ => to.place(entry, &mut from.file(&entry.path)?),
        })?;
        later_names.iter().try_for_each(|link| to.place_empty(&link.entry.linked_to(link.name())))
    }
}
