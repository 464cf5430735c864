//! What the guest's git directory says, read as plain files.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use envc_gateway::is_object_id;

use super::earlier_work::COPIES;
use super::setup::REQUEST;
use crate::disk;
use crate::workspace::{PrivateClone, history};

/// What git itself keeps at the top of its directory, besides names in upper case.
const USUAL: &str = "branches config config.worktree description gc.log gc.pid index info lfs \
    logs modules objects packed-refs rebase-apply rebase-merge refs reftable rr-cache sequencer \
    shallow worktrees";

pub(super) struct GuestGit {
    /// `None` on a branch that has no commit yet.
    pub head: Option<String>,
    /// Whatever else holds an object, as a name for the user and an id.
    pub tips: BTreeSet<(String, String)>,
    /// What came from a server or the user, and so is not the agent's.
    pub fetched: BTreeSet<String>,
    /// What is in it that no commit can carry.
    pub problems: Vec<String>,
}

impl GuestGit {
    pub(super) fn read(clone: &PrivateClone) -> io::Result<Self> {
        let work = &clone.work;
        let (refs, mut problems) = (refs(work)?, problems(work, clone.has_lfs)?);
        let head = disk::text(work, ".git/HEAD")?;
        let head = match head.trim().strip_prefix("ref: ") {
            Some(name) => refs.get(name).cloned(),
            None if is_object_id(head.trim()) => Some(head.trim().into()),
            None if disk::present(work.join(".git").symlink_metadata())?.is_none() => None,
            None => {
                problems.push("`.git` cannot be read, so it may hold commits".into());
                None
            }
        };
        let fetched = fetched(work, &refs)?;
        let given = history::given_tags(clone)?;
        let named = refs.into_iter().filter(|(_, id)| !given.contains(id));
        let named = named.map(|(name, id)| (format!("`{name}`"), id));
        let reflog = disk::text(work, ".git/logs/HEAD")?;
        let detached = reflog
            .lines()
            .filter_map(|line| line.split_once("\tcheckout: moving from ")?.1.split(' ').next())
            .filter(|id| is_object_id(id))
            .map(|id| (format!("the detached {}", &id[..10]), id.into()));
        Ok(Self { head, tips: named.chain(detached).collect(), fetched, problems })
    }
}

fn refs(work: &Path) -> io::Result<BTreeMap<String, String>> {
    let packed = disk::text(work, ".git/packed-refs")?;
    let mut refs: BTreeMap<String, String> = packed
        .lines()
        .filter_map(|line| line.split_once(' '))
        .map(|(id, name)| (name.into(), id.into()))
        .collect();
    if let Some((folder, _)) = disk::unlinked(work, ".git/refs") {
        disk::walk(&folder, |path, found| {
            let name = path.strip_prefix(&folder).unwrap_or(path);
            if found.is_file() {
                let id = disk::text(&folder, name)?;
                refs.insert(format!("refs/{}", name.display()), id.trim().into());
            }
            Ok(true)
        })?;
    }
    refs.retain(|_, id| is_object_id(id));
    Ok(refs)
}

fn fetched(work: &Path, refs: &BTreeMap<String, String>) -> io::Result<BTreeSet<String>> {
    let last_fetch = disk::text(work, ".git/FETCH_HEAD")?;
    let from_server = last_fetch.lines().filter(|line| line.contains("://"));
    let mut ids: BTreeSet<String> =
        from_server.filter_map(|line| Some(line.split_once('\t')?.0.into())).collect();
    for (name, id) in refs.iter().filter(|(name, _)| name.starts_with("refs/remotes/")) {
        let reflog = disk::text(work, format!(".git/logs/{name}"))?;
        let reason = reflog.lines().last().and_then(|line| line.split_once('\t'));
        if reason.is_some_and(|(_, why)| why.starts_with("fetch") || why.starts_with("pull")) {
            ids.insert(id.clone());
        }
    }
    ids.retain(|id| is_object_id(id));
    Ok(ids)
}

/// With `has_lfs`, the content of each commit's pointers is handed off with it.
fn problems(work: &Path, has_lfs: bool) -> io::Result<Vec<String>> {
    let signs = [
        ("rebase-merge", "a rebase is unfinished"),
        ("rebase-apply", "a rebase or `git am` is unfinished"),
        ("MERGE_HEAD", "a merge is unfinished"),
        ("CHERRY_PICK_HEAD", "a cherry-pick is unfinished"),
        ("REVERT_HEAD", "a revert is unfinished"),
        ("sequencer", "a series of picks is unfinished"),
        ("reftable", "the refs are in a reftable, which envc does not read"),
        ("lfs/objects", "`.git/lfs` has content, of which commits hold only pointers"),
        ("modules", "`.git/modules` has the repository of a submodule"),
    ];
    let mut found = Vec::new();
    for (name, problem) in signs.into_iter().filter(|(name, _)| !has_lfs || *name != "lfs/objects")
    {
        let Some((path, kind)) = disk::unlinked(work, Path::new(".git").join(name)) else {
            continue;
        };
        if !kind.is_dir() || !disk::names(&path)?.is_empty() {
            found.push(problem.into());
        }
    }
    if disk::unlinked(work, COPIES).is_some() && disk::unlinked(work, REQUEST).is_none() {
        found.push(format!("`{COPIES}` has work that was not put back after `setup`"));
    }
    let worktrees = worktree_pointers(work)?;
    found.extend(worktrees.iter().map(|path| format!("the worktree `{path}` may hold work")));
    Ok(found)
}

/// Each other worktree's folder, as the guest's git wrote it down.
fn worktree_pointers(work: &Path) -> io::Result<Vec<String>> {
    let Some((folder, _)) = disk::unlinked(work, ".git/worktrees") else { return Ok(Vec::new()) };
    let pointer = |name: std::ffi::OsString| {
        let pointer = disk::text(&folder, Path::new(&name).join("gitdir"))?;
        Ok(pointer.trim_end().trim_end_matches("/.git").into())
    };
    disk::names(&folder)?.into_iter().map(pointer).collect()
}

/// The other worktrees, from the guest's root. The hand-off reports it if they cannot be read.
pub(crate) fn worktrees(work: &Path) -> Vec<PathBuf> {
    let pointers = worktree_pointers(work).unwrap_or_default();
    pointers.iter().filter_map(|pointer| Some(pointer.strip_prefix('/')?.into())).collect()
}

/// Whether git or envc, and not the agent, writes this name at the top of a git directory.
pub(super) fn is_usual(name: &str) -> bool {
    USUAL.split_whitespace().any(|usual| usual == name)
        || name.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_')
        || name.ends_with(".lock")
        || ["sharedindex.", "envc-"].iter().any(|start| name.starts_with(start))
}

/// Whether someone has committed in the repository that `directory` belongs to.
pub(crate) fn has_own_commits(work: &Path, directory: &Path) -> io::Result<bool> {
    Ok(disk::text(work, directory.join("logs/HEAD"))?.contains("\tcommit"))
}
