//! Ignored files that the agent wrote. No branch takes them, so the small ones stay with the task.

use std::io;
use std::path::{Path, PathBuf};

use envc_error::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::disk;
use crate::git::{as_path, items};
use crate::workspace::{PrivateClone, ignore_rules};

const LARGEST_FILE: u64 = 4 << 20;
pub(super) const LARGEST_TOTAL: u64 = 64 << 20;
/// A folder with more files was made by a build or a package manager.
pub(super) const MOST_FILES: usize = 1000;

/// A file or a folder that an ignore rule matches.
#[derive(Clone, Serialize, Deserialize)]
pub struct Ignored {
    /// From the workspace's root. A folder's ends in `/`.
    pub name: String,
    pub saved: Saved,
    /// What is worth saving of it, with sizes.
    #[serde(skip)]
    files: Vec<(PathBuf, u64)>,
    #[serde(skip)]
    count: usize,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Saved {
    Whole,
    Partly,
    No,
}

impl Ignored {
    pub(super) fn new(place: &Path, mut files: Vec<(PathBuf, u64)>) -> Self {
        let is_folder = files.iter().any(|(path, _)| path != place);
        let name = format!("{}{}", place.display(), if is_folder { "/" } else { "" });
        let count = files.len();
        files.retain(|(path, size)| {
            // With its `.git`, a copy would be a repository with the guest's settings.
            let is_in_repository =
                path.iter().skip(1).any(|name| name.eq_ignore_ascii_case(".git"));
            *size <= LARGEST_FILE
                && !is_in_repository
                && (count <= MOST_FILES || path.parent() == Some(place))
        });
        Self { name, saved: Saved::No, files, count }
    }

    /// One that is on another machine.
    pub(crate) fn absent(name: String) -> Self {
        Self { name, saved: Saved::No, files: Vec::new(), count: 0 }
    }
}

/// The smallest places first, so that a note never loses its room to a build's products.
pub(crate) fn save(ignored: &mut [Ignored], work: &Path, to: &Path) -> io::Result<()> {
    ignored.sort_by_cached_key(|it| (it.count, it.files.iter().map(|(_, size)| size).sum::<u64>()));
    // The copies must not fill a disk that the guest has left nearly full.
    let free = envc_sandbox::limits::FreeSpace::of(work)?;
    let free = free.bytes.min(free.files.saturating_mul(4096));
    let mut room = LARGEST_TOTAL.min(free / 4);
    for place in ignored {
        place.files.sort_by_key(|(_, size)| *size);
        let mut saved = 0;
        for (path, size) in &place.files {
            // Even an empty file takes a block.
            let Some(left) = room.checked_sub(*size.max(&4096)) else { break };
            if disk::unlinked(work, path).is_some() {
                disk::copy(work, path, to)?;
                (room, saved) = (left, saved + 1);
            }
        }
        place.saved = match saved {
            0 => Saved::No,
            all if all == place.count => Saved::Whole,
            _ => Saved::Partly,
        };
    }
    Ok(())
}

/// Removes the saved copies that were put back in the clone, which now has the newer ones.
pub(crate) fn drop_restored(earlier: &[Ignored], saved: &Path) -> io::Result<()> {
    let restored = earlier.iter().filter(|place| place.saved == Saved::Whole);
    let copies = restored.filter_map(|place| disk::unlinked(saved, &place.name));
    copies.into_iter().try_for_each(|(path, _)| disk::remove(&path))
}

/// The rule that ignored a restored file may have gone with the last clone's `info/exclude`.
pub(crate) fn keep_ignoring(clone: &PrivateClone, restored: &[PathBuf]) -> Result<()> {
    if restored.is_empty() {
        return Ok(());
    }
    let listing = clone.git().feed(&["ls-files", "-z", "--others", "--exclude-standard"], b"")?;
    let rules = items(&listing).map(|path| ignore_rules::literal(as_path(path)) + "\n");
    ignore_rules::add(&clone.work, &String::from_iter(rules)).could_not("prepare the clone")
}

/// Copies the places that were saved whole into a new clone, but over no file. If one of a place's
/// files is not copied, the place counts as partly saved, so that its saved copy is never removed.
pub(crate) fn restore(
    ignored: &mut [Ignored],
    from: &Path,
    work: &Path,
) -> io::Result<Vec<PathBuf>> {
    let is_free = |path: &Path| {
        let is_folder_or_absent =
            |above: &Path| work.join(above).symlink_metadata().map_or(true, |it| it.is_dir());
        work.join(path).symlink_metadata().is_err() && path.ancestors().all(is_folder_or_absent)
    };
    let mut restored = Vec::new();
    for place in ignored.iter_mut().filter(|place| place.saved == Saved::Whole) {
        let Some((path, found)) = disk::unlinked(from, &place.name) else { continue };
        let mut files = Vec::from_iter(found.is_file().then(|| path.clone()));
        disk::walk(&path, |path, found| {
            files.extend(found.is_file().then(|| path.into()));
            Ok(true)
        })?;
        for path in files.iter().filter_map(|path| path.strip_prefix(from).ok()) {
            if is_free(path) {
                disk::copy(from, path, work)?;
                restored.push(path.into());
            } else {
                place.saved = Saved::Partly;
            }
        }
    }
    Ok(restored)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_saved_file_that_was_not_put_back_is_not_dropped() {
        let [old, saved, new] = [(); 3].map(|()| tempfile::tempdir().unwrap());
        let mut ignored = ["free", "taken"].map(|name| {
            fs::write(old.path().join(name), "agent").unwrap();
            Ignored::new(name.as_ref(), vec![(name.into(), 5)])
        });
        save(&mut ignored, old.path(), saved.path()).unwrap();
        fs::write(new.path().join("taken"), "tracked").unwrap();

        assert_eq!(restore(&mut ignored, saved.path(), new.path()).unwrap(), [Path::new("free")]);
        drop_restored(&ignored, saved.path()).unwrap();
        assert_eq!(disk::names(saved.path()).unwrap(), ["taken"]);
        assert_eq!(fs::read_to_string(new.path().join("taken")).unwrap(), "tracked");
    }
}
