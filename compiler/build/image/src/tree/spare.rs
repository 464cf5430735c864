//! Trees that earlier builds left on disk. Resetting one by difference is much quicker than
//! unpacking every layer. A spare is never needed, so no failure here stops a build.
//!
//! Its folder has the tree, and a snapshot for each list of layers that the tree has matched.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use envc_sandbox::Owners;
use envc_store::{Hashing, Store};

use super::snapshot::{Reading, Snapshot};
use crate::disk::Disk;
use crate::shortcuts::{self, TREES};
use crate::{Cache, Layer, layer};

const ROOT: &str = "root";

/// The folder in which this process has a tree.
pub(crate) struct Spare<'a> {
    folder: PathBuf,
    store: &'a Store,
    owners: &'a Owners,
    cache: Cache,
}

impl<'a> Spare<'a> {
    pub(crate) fn new(store: &'a Store, owners: &'a Owners, cache: Cache) -> io::Result<Self> {
        let folder = tempfile::tempdir_in(store.scratch())?.keep();
        Ok(Self { folder, store, owners, cache })
    }

    pub(crate) fn root(&self) -> PathBuf {
        self.folder.join(ROOT)
    }

    /// Brings the spare that has most of `layers` to [`Self::root`], and makes it match them all.
    pub(crate) fn take(&self, layers: &[Layer], reading: Reading) -> Option<(Disk<'a>, Snapshot)> {
        let spares =
            self.store.list_shortcuts(TREES).ok().filter(|_| self.cache != Cache::Leave)?;
        let names = self.names(layers).ok()?;
        let last = (0..layers.len()).rev().find(|last| {
            let mut fitting = spares.iter().filter(|spare| spare.join(&names[*last]).exists());
            fitting.any(|spare| fs::rename(spare, &self.folder).is_ok())
        })?;
        tracing::info!("resetting the tree of an earlier build");
        let reset = || {
            for name in fs::read_dir(&self.folder)? {
                let name = name?.file_name();
                if name != ROOT && !names.iter().any(|ours| name == **ours) {
                    fs::remove_file(self.folder.join(name))?;
                }
            }
            let (disk, (lower, upper)) =
                (Disk::reopen(&self.root(), self.owners)?, layers.split_at(last + 1));
            let mut snapshot = read(&self.folder.join(&names[last]))?;
            snapshot = snapshot.reset(&disk, lower, self.store, reading)?;
            if !upper.is_empty() {
                layer::apply::onto(&disk, upper, self.store).map_err(io::Error::other)?;
                snapshot = snapshot.follow(&disk, reading)?;
            }
            io::Result::Ok((disk, snapshot))
        };
        let reset = reset().inspect_err(|cause| {
            tracing::info!("could not reset it: {cause}");
            _ = fs::remove_dir_all(&self.folder).and_then(|()| fs::create_dir(&self.folder));
        });
        reset.ok()
    }

    /// Records that the tree now matches `layers`.
    pub(crate) fn note(&self, layers: &[Layer], snapshot: &Snapshot) {
        let Some(path) = self.snapshot_path(layers).filter(|_| self.cache != Cache::Leave) else {
            return;
        };
        let write = || {
            let mut file = BufWriter::new(File::create(&path)?);
            serde_json::to_writer(&mut file, snapshot)?;
            file.flush()
        };
        if write().is_err() {
            _ = fs::remove_file(path);
        }
    }

    /// Leaves the tree for a later build, or else removes it. If it `may_differ` from `layers`,
    /// what differs is removed first, since a failed step can leave anything, even a secret.
    pub(crate) fn leave(&self, disk: &Disk, layers: &[Layer], may_differ: bool) {
        let leave = || {
            let shelf = shortcuts::shelf(self.store, TREES, self.cache)?;
            let noted = self.snapshot_path(layers).filter(|path| path.exists())?;
            if may_differ {
                read(&noted).and_then(|snapshot| snapshot.prune(disk)).ok()?;
            }
            File::open(&self.folder).ok()?.set_modified(std::time::SystemTime::now()).ok()?;
            fs::rename(&self.folder, shelf.join(self.folder.file_name()?)).ok()
        };
        if leave().is_none() {
            disk.discard();
        }
        shortcuts::trim(self.store);
    }

    fn snapshot_path(&self, layers: &[Layer]) -> Option<PathBuf> {
        Some(self.folder.join(self.names(layers).ok()?.pop()?))
    }

    /// The snapshot's name after each layer. A spare is not synced to disk, so it serves only until
    /// the machine restarts.
    fn names(&self, layers: &[Layer]) -> io::Result<Vec<String>> {
        let (mut all, boot) = (Hashing::new(io::sink()), envc_store::boot_id()?);
        writeln!(all, "{} {boot} {:?}", env!("CARGO_PKG_VERSION"), self.owners.ids())?;
        let name = |layer: &Layer| writeln!(all, "{}", layer.diff_id).map(|()| all.digest().hex());
        layers.iter().map(name).collect()
    }
}

fn read(path: &Path) -> io::Result<Snapshot> {
    Ok(serde_json::from_slice(&fs::read(path)?)?)
}
