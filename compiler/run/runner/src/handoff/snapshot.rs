//! A private copy of a clone whose guest may be running. No guest can reach the copy, so it is read
//! just as the clone of a guest that is gone.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use envc_error::{Context, Error, Result};
use envc_sandbox::limits::FreeSpace;

use super::guest_git::GuestGit;
use super::quarantine;
use crate::disk;
use crate::git::{Git, as_path, items};
use crate::workspace::PrivateClone;
use crate::workspace::live::LiveFolder;

/// In envc's git directory, with which it goes if envc is killed.
const SNAPSHOT: &str = "snapshot";
const LARGEST: u64 = 16 << 30;
const MOST_FILES: usize = 2_000_000;

pub(super) struct Snapshot {
    /// It has the original's git directory of envc's, so only the task's holder may take one.
    pub clone: PrivateClone,
}

impl Snapshot {
    pub(super) fn take(original: &PrivateClone) -> Result<Self> {
        let mut clone = original.clone();
        clone.move_to(original.directory.join(SNAPSHOT), original.directory.clone());
        clone.is_copy = true;
        let snapshot = Self { clone };
        let clone = &snapshot.clone;
        let begin = || {
            disk::remove(&clone.work)?;
            fs::create_dir(&clone.work)?;
            let room = LARGEST.min(FreeSpace::of(&clone.directory)?.bytes / 2);
            let from = LiveFolder::open(&original.work)?;
            io::Result::Ok(Copier { from, to: &clone.work, room, files: 0 })
        };
        let mut copier = begin().could_not("copy the clone")?;
        copier.git_directory(clone)?;
        copier.work_tree(clone)?;
        Ok(snapshot)
    }
}

impl Drop for Snapshot {
    fn drop(&mut self) {
        _ = disk::remove(&self.clone.work);
    }
}

struct Copier<'a> {
    from: LiveFolder,
    to: &'a Path,
    room: u64,
    files: usize,
}

impl Copier<'_> {
    /// Objects come last, so that the copy has all that its refs and its index name.
    fn git_directory(&mut self, clone: &PrivateClone) -> Result<()> {
        let objects = Path::new(".git/objects");
        self.tree(Path::new(".git"), |path| path != objects)?;
        // Nothing may be made below a link.
        if disk::unlinked(self.to, ".git").is_none_or(|(_, found)| !found.is_dir()) {
            return Ok(());
        }
        let is_envcs = |path: &Path| {
            path.strip_prefix(objects).is_ok_and(|it| clone.packed_in().join(it).is_file())
        };
        self.tree(objects, |path| !is_envcs(path))
    }

    fn tree(&mut self, top: &Path, is_wanted: impl Fn(&Path) -> bool) -> Result<()> {
        let mut pending = vec![top.to_owned()];
        while let Some(path) = pending.pop() {
            if is_wanted(&path) && self.copy(&path)? {
                pending.extend(self.inside(&path)?);
            }
        }
        Ok(())
    }

    /// Goes one level at a time, to leave out what is ignored, which is often most of a clone.
    fn work_tree(&mut self, clone: &PrivateClone) -> Result<()> {
        let git = quarantine::untrusted_git(clone).could_not("read the clone's objects")?;
        let tracked = tracked(clone, &git)?;
        let is_needed = |path: &PathBuf| {
            tracked.range(path.clone()..).next().is_some_and(|it| it.starts_with(path))
                || clone.submodules.iter().any(|it| clone.work.join(path).starts_with(&it.work))
        };
        let mut level = self.inside(Path::new(""))?;
        level.retain(|path| path != Path::new(".git"));
        while !level.is_empty() {
            // git must find the rules, and see which names are folders.
            let (mut folders, mut files) = (Vec::new(), Vec::new());
            for path in level {
                let pinned = self.from.pin(&path).map_err(|cause| unreadable(&path, cause))?;
                if !pinned.is_some_and(|it| it.found.is_dir()) && !path.ends_with(".gitignore") {
                    files.push(path);
                } else if self.copy(&path)? {
                    folders.push(path);
                }
            }
            let doubtful = folders.iter().chain(&files).filter(|path| !is_needed(path));
            let ignored = git.ignored(doubtful);
            for path in files.iter().filter(|path| !ignored.contains(*path)) {
                self.copy(path)?;
            }
            level = Vec::new();
            for folder in folders.iter().filter(|path| !ignored.contains(*path)) {
                level.extend(self.inside(folder)?);
            }
        }
        Ok(())
    }

    fn inside(&mut self, folder: &Path) -> Result<Vec<PathBuf>> {
        let names = self.from.names(folder).map_err(|cause| unreadable(folder, cause))?;
        self.files += names.len();
        if self.files > MOST_FILES {
            return Err(too_large());
        }
        Ok(names.iter().map(|name| folder.join(name)).collect())
    }

    /// Returns whether it made a folder. Only below those is anything copied.
    fn copy(&mut self, path: &Path) -> Result<bool> {
        let Some(pinned) = self.from.pin(path).map_err(|cause| unreadable(path, cause))? else {
            return Ok(false);
        };
        self.room = self.room.checked_sub(pinned.found.len()).ok_or_else(too_large)?;
        pinned.copy_to(&self.to.join(path)).map_err(|cause| unreadable(path, cause))?;
        Ok(pinned.found.is_dir())
    }
}

/// The paths that count even if a rule ignores them.
fn tracked(clone: &PrivateClone, git: &Git) -> Result<BTreeSet<PathBuf>> {
    let head = GuestGit::read(clone).could_not("read the clone's refs")?.head;
    let head = head.as_ref().unwrap_or(&clone.start);
    let mut paths = BTreeSet::from_iter(git.tree(head)?.into_keys());
    let index = super::leftovers::changed_index(clone, head).could_not("read the clone's index")?;
    if let Some(index) = index {
        let listing = git.with("GIT_INDEX_FILE", index).feed(&["ls-files", "-z"], b"")?;
        paths.extend(items(&listing).map(|path| as_path(path).to_owned()));
    }
    Ok(paths)
}

fn unreadable(path: &Path, cause: io::Error) -> Error {
    Error::outside(format!("could not copy `{}` from the clone: {cause}", path.display()))
        .help("try again; the hand-off at the task's end needs no copy")
}

fn too_large() -> Error {
    Error::outside("the clone is too large to copy")
        .help("free some space, or have git ignore what the task generates")
}
