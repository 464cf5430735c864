//! Frees what no definition needs any more.
//!
//! Each build leaves a *root*: the digests that its image needs. Collecting waits until no command
//! has the store open. A task outlasts its command's handle, so it pins its folder instead.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::io::ErrorKind::{NotADirectory, NotFound};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use envc_error::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::shortcuts::SHORTCUTS;
use crate::{Digest, Store};

const ROOTS: &str = "root";
const PIN: &str = ".pin";
/// How stale a root's time may get, so that an unchanged build need not write.
const PRECISION: Duration = Duration::from_secs(3600);

#[derive(PartialEq, Serialize, Deserialize)]
struct GcRoot {
    definition: PathBuf,
    digests: BTreeSet<Digest>,
}

#[derive(Clone, Copy)]
pub enum Keep {
    Nothing,
    /// The latest images of the definitions that still exist, and were used within this time.
    UsedWithin(Duration),
}

#[derive(Default)]
pub struct Freed {
    pub bytes: u64,
    pub blobs: usize,
    pub artifacts: usize,
    /// Artifacts that stay only because a task runs in them.
    pub pinned: usize,
}

pub(crate) fn share(path: &Path) -> io::Result<File> {
    let file =
        File::open(path).or_else(|_| File::options().append(true).create(true).open(path))?;
    file.lock_shared().map(|()| file)
}

impl Store {
    /// Keeps these blobs, and the artifacts named after them, in place of those that the same
    /// `name` of the same definition had before.
    pub fn hold(&self, definition: &Path, name: &str, digests: BTreeSet<Digest>) -> Result<()> {
        let key = Digest::of(format!("{} {name}", definition.display()));
        let root = GcRoot { definition: definition.to_string_lossy().as_ref().into(), digests };
        let is_current = age(&self.record_path(ROOTS, key)) < PRECISION
            && self.record::<GcRoot>(ROOTS, key).is_some_and(|old| old == root);
        if is_current { Ok(()) } else { self.put_record(ROOTS, key, &root) }
    }

    /// Keeps a folder of [`Store::artifacts`] for as long as the file is open.
    pub fn pin(&self, folder: &Path) -> Result<File> {
        share(&folder.join(PIN)).could_not("write to the store")
    }

    /// Calls `waiting` if it must wait for other commands. Artifacts move to the scratch folder.
    pub fn collect(&self, keep: Keep, is_dry_run: bool, waiting: impl FnOnce()) -> Result<Freed> {
        let collect = || {
            if self.lock.try_lock().is_err() {
                waiting();
                self.lock.lock()?;
            }
            let freed = self.remove_unneeded(keep, is_dry_run);
            self.lock.lock_shared().and(freed)
        };
        collect().could_not("free the store")
    }

    fn remove_unneeded(&self, keep: Keep, is_dry_run: bool) -> io::Result<Freed> {
        let remove = |path: &Path| if is_dry_run { Ok(()) } else { fs::remove_file(path) };
        let (mut needed, mut stale) = (BTreeSet::new(), Vec::new());
        for path in children(&self.versioned.join("records").join(ROOTS))? {
            if !matches!(keep, Keep::UsedWithin(limit) if age(&path) <= limit) {
                stale.push(path);
                continue;
            }
            // Mirrors drop old packages, so the store may have the only copy of what it names.
            let root: GcRoot = serde_json::from_slice(&fs::read(&path)?).map_err(|_| {
                io::Error::other(format!(
                    "{} is damaged or from a newer envc; build again or delete it, or use --all",
                    path.display()
                ))
            })?;
            match fs::metadata(&root.definition) {
                Err(error) if [NotFound, NotADirectory].contains(&error.kind()) => stale.push(path),
                _ => needed.extend(root.digests),
            }
        }
        stale.iter().try_for_each(|path| remove(path))?;
        let unneeded = |path: &PathBuf| {
            let name = path.file_name()?.to_str()?;
            Digest::from_hex(name.rsplit('-').next()?).filter(|digest| !needed.contains(digest))
        };

        let (mut freed, mut gone) = (Freed::default(), BTreeSet::new());
        for path in children(&self.artifacts())?.into_iter().filter(|path| unneeded(path).is_some())
        {
            let is_pinned = match File::open(path.join(PIN)) {
                Ok(pin) => pin.try_lock().is_err(),
                Err(error) => ![NotFound, NotADirectory].contains(&error.kind()),
            };
            if is_pinned {
                freed.pinned += 1;
                continue;
            }
            freed.artifacts += 1;
            freed.bytes += unshared_size(&path);
            if !is_dry_run {
                // In one move, so that no later command finds half of a tree.
                fs::rename(&path, self.scratch().join(freed.artifacts.to_string()))?;
            }
        }
        let shortcuts = self.versioned.join(SHORTCUTS);
        if shortcuts.exists() {
            freed.bytes += children(&shortcuts)?.iter().map(|it| unshared_size(it)).sum::<u64>();
            if !is_dry_run {
                fs::rename(shortcuts, self.scratch().join(SHORTCUTS))?;
            }
        }
        for path in children(&self.versioned.join("blobs/sha256"))? {
            let Some(digest) = unneeded(&path) else { continue };
            freed.blobs += 1;
            freed.bytes += fs::symlink_metadata(&path)?.len();
            remove(&path)?;
            gone.insert(digest);
        }
        let mut records = Vec::new();
        for kind in children(&self.versioned.join("records"))? {
            records.extend(if kind.ends_with(ROOTS) { Vec::new() } else { children(&kind)? });
        }
        for path in records {
            let text = fs::read_to_string(&path).unwrap_or_default();
            let mut named =
                text.split("sha256:").filter_map(|rest| Digest::from_hex(rest.get(..64)?));
            if matches!(keep, Keep::Nothing) || named.any(|digest| gone.contains(&digest)) {
                remove(&path)?;
            }
        }
        Ok(freed)
    }
}

pub(crate) fn children(folder: &Path) -> io::Result<Vec<PathBuf>> {
    match fs::read_dir(folder) {
        Err(error) if [NotFound, NotADirectory].contains(&error.kind()) => Ok(Vec::new()),
        entries => entries?.map(|entry| Ok(entry?.path())).collect(),
    }
}

pub(crate) fn age(path: &Path) -> Duration {
    let time = fs::metadata(path).and_then(|found| found.modified());
    time.map_or(Duration::MAX, |time| SystemTime::now().duration_since(time).unwrap_or_default())
}

/// A layout's blobs are links to the store's, and are counted there.
fn unshared_size(path: &Path) -> u64 {
    match fs::symlink_metadata(path) {
        Ok(found) if found.is_dir() && !path.ends_with("blobs/sha256") => {
            children(path).iter().flatten().map(|child| unshared_size(child)).sum()
        }
        found => found.map_or(0, |found| found.len()),
    }
}
