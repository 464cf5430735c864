//! What the guest's git directory says, read as plain files.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use crate::disk;

pub(super) fn is_id(text: &str) -> bool {
    [40, 64].contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// The guest's branches and its stash, by name.
pub(super) fn refs(work: &Path) -> io::Result<BTreeMap<String, String>> {
    let packed = disk::text(work, ".git/packed-refs").unwrap_or_default();
    let mut refs: BTreeMap<String, String> = packed
        .lines()
        .filter_map(|line| line.split_once(' '))
        .map(|(id, name)| (name.into(), id.into()))
        .collect();
    if let Some((folder, _)) = disk::unlinked(work, ".git/refs") {
        disk::walk(&folder, |path, _| {
            let name = path.strip_prefix(&folder).unwrap_or(path);
            refs.extend(
                disk::text(&folder, name)
                    .map(|id| (format!("refs/{}", name.display()), id.trim().into())),
            );
            Ok(true)
        })?;
    }
    refs.retain(|name, id| is_id(id) && (name.starts_with("refs/heads/") || name == "refs/stash"));
    Ok(refs)
}

/// Each commit that a detached HEAD was left at.
pub(super) fn detached_commits(work: &Path) -> Vec<String> {
    let reflog = disk::text(work, ".git/logs/HEAD").unwrap_or_default();
    let left = reflog
        .lines()
        .filter_map(|line| line.split_once("\tcheckout: moving from ")?.1.split(' ').next());
    left.filter(|id| is_id(id)).map(Into::into).collect()
}

/// The folders of its other worktrees, from the guest's root.
pub(crate) fn worktrees(work: &Path) -> Vec<PathBuf> {
    let Some((folder, _)) = disk::unlinked(work, ".git/worktrees") else { return Vec::new() };
    let entries = std::fs::read_dir(&folder).into_iter().flatten().flatten();
    let pointers = entries
        .filter_map(|entry| disk::text(&folder, Path::new(&entry.file_name()).join("gitdir")));
    pointers
        .filter_map(|pointer| {
            Some(pointer.trim_end().strip_prefix('/')?.strip_suffix("/.git")?.into())
        })
        .collect()
}

/// What git was in the middle of.
pub(super) fn unfinished(work: &Path) -> Option<&'static str> {
    let signs = [
        ("rebase-merge", "rebase"),
        ("rebase-apply", "rebase"),
        ("MERGE_HEAD", "merge"),
        ("CHERRY_PICK_HEAD", "cherry-pick"),
    ];
    signs
        .into_iter()
        .find(|(name, _)| disk::unlinked(work, Path::new(".git").join(name)).is_some())
        .map(|(_, what)| what)
}
