//! `setup` runs again when a task is resumed, and may overwrite files that the agent has edited.
//! So envc copies those into the clone's `.git`, and the guest puts them back after `setup`.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use envc_error::Result;

use super::ignored::{LARGEST_TOTAL, MOST_FILES};
use crate::disk;
use crate::git::{as_path, items};
use crate::workspace::PrivateClone;

pub(super) const COPIES: &str = ".git/envc-earlier-work";

/// What the task's branch has changed, in a new clone that starts from that branch.
pub(super) fn on_branch(clone: &PrivateClone) -> Result<Vec<PathBuf>> {
    let (git, base) = (clone.git(), &clone.base);
    let own = git.line(&["rev-list", base, &format!("^{}", clone.origin.head)])? + "\n";
    let ask = ["diff-tree", "--stdin", "-r", "-z", "--name-only", "--no-commit-id"];
    let listing = git.feed(&ask, own.trim_start().as_bytes())?;
    let paths = items(&listing).map(|path| as_path(path).strip_prefix(&clone.origin.prefix));
    Ok(paths.filter_map(|path| Some(path.ok()?.into())).collect())
}

/// Those of `paths` that a kept clone did not start with. A folder with very many new files is a
/// package manager's, and some of its old files among the new ones would break it.
pub(super) fn in_kept(clone: &PrivateClone, paths: &BTreeSet<PathBuf>) -> Result<Vec<PathBuf>> {
    let git = clone.git();
    let tracked = git.tree(&clone.start)?;
    let changed = git.feed(&["diff-files", "--name-only", "-z", "--ignore-submodules=all"], b"")?;
    let changed = items(&changed).map(as_path).filter(|path| paths.contains(*path));
    let new = || paths.iter().filter(|path| !tracked.contains_key(*path));
    let folders = |path: &PathBuf| {
        let above = path.ancestors().filter(|it| !it.as_os_str().is_empty());
        Vec::from_iter(above.take_while(|it| !has_tracked(&tracked, it)).map(Path::to_owned))
    };
    let mut counts = BTreeMap::<_, usize>::new();
    new().flat_map(folders).for_each(|folder| *counts.entry(folder).or_default() += 1);
    let few = new().filter(|path| folders(path).iter().all(|it| counts[it] <= MOST_FILES));
    Ok(changed.map(Path::to_owned).chain(few.cloned()).collect())
}

fn has_tracked<T>(tracked: &BTreeMap<PathBuf, T>, folder: &Path) -> bool {
    tracked.range(folder.to_owned()..).next().is_some_and(|(path, _)| path.starts_with(folder))
}

/// Copies the smallest files first. A copy that exists is kept: the last `setup` was interrupted.
pub(super) fn copy(work: &Path, paths: Vec<PathBuf>) -> io::Result<()> {
    let sized = paths.into_iter().filter_map(|path| {
        let (_, found) = disk::unlinked(work, &path).filter(|(_, found)| found.is_file())?;
        path.iter().all(|name| name != ".git").then_some((found.len(), path))
    });
    let mut room = LARGEST_TOTAL;
    for (size, path) in BTreeSet::from_iter(sized) {
        let Some(left) = room.checked_sub(size) else { break };
        if disk::unlinked(work, Path::new(COPIES).join(&path)).is_none() {
            disk::copy_to(&work.join(&path), work, &Path::new(COPIES).join(&path))?;
        }
        room = left;
    }
    Ok(())
}
