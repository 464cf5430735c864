//! A hand-off that follows one made while the task ran. The guest knows nothing of the commits that
//! envc or the user has put on the branch, so its work is joined to them, and the branch only grows.

use envc_error::Result;
use serde::{Deserialize, Serialize};

use super::{deliver, leftovers, notes, objections};
use crate::git::Git;
use crate::record::Plan;
use crate::workspace::PrivateClone;

const HANDED_OFF: &str = "handed-off";

#[derive(Serialize, Deserialize)]
pub(super) struct Handed {
    /// The guest's work, on the real history.
    work: String,
    /// What the branch was to become.
    commit: String,
}

/// `None` unless a hand-off was asked for while a guest ran in this clone.
pub(super) fn so_far(clone: &PrivateClone) -> Result<Option<Vec<Handed>>> {
    notes::read(clone, HANDED_OFF)
}

pub(super) fn has_any(clone: &PrivateClone) -> Result<bool> {
    Ok(so_far(clone)?.is_some_and(|all| !all.is_empty()))
}

pub(super) fn begin(clone: &PrivateClone) -> Result<()> {
    notes::write(clone, HANDED_OFF, &so_far(clone)?.unwrap_or_default())
}

/// Returns the branch that has `work`, and its commit. `recorded` is the last that is known.
pub(super) fn deliver(
    clone: &PrivateClone,
    host: &Git,
    (work, baseline): (&str, &str),
    plan: &Plan,
    recorded: Option<&(String, String)>,
    mut all: Vec<Handed>,
) -> Result<(String, String)> {
    let name = recorded.map_or(&plan.branch, |(name, _)| name);
    let (mut earlier, mut commit) = (recorded.cloned(), work.to_owned());
    if let Some((last, branch)) = find(host, &all, name, &plan.branch)? {
        match join(clone, plan, (&last.work, &branch.1), (work, baseline))? {
            Some(joined) if joined == branch.1 => return Ok(branch),
            Some(joined) => (earlier, commit) = (Some(branch), joined),
            None => earlier = None,
        }
    }
    all.push(Handed { work: work.into(), commit: commit.clone() });
    notes::write(clone, HANDED_OFF, &all)?;
    Ok((deliver::deliver(clone, host, &commit, &plan.branch, earlier.as_ref())?, commit))
}

/// The last hand-off that arrived and is still there, with its branch as that is now.
fn find<'a>(
    host: &Git,
    all: &'a [Handed],
    name: &str,
    wanted: &str,
) -> Result<Option<(&'a Handed, (String, String))>> {
    for handed in all.iter().rev().filter(|it| host.has_commit(&it.commit)) {
        let format = "--format=%(refname:strip=2) %(objectname)";
        let listing =
            host.line(&["for-each-ref", format, "--contains", &handed.commit, "refs/heads"])?;
        let branches = || listing.lines().filter_map(|line| line.split_once(' '));
        let is_numbered = |it: &str| {
            let number = it.strip_prefix(wanted).and_then(|rest| rest.strip_prefix('-'));
            number.is_some_and(|number| number.parse::<u32>().is_ok())
        };
        // An envc that was killed may not have recorded a new name.
        let unrecorded = || branches().find(|(it, id)| is_numbered(it) && *id == handed.commit);
        // The user may have merged the branch, and deleted it.
        let merged = || branches().next().map(|_| (name, handed.commit.as_str()));
        let found = branches().find(|(it, _)| *it == name).or_else(unrecorded).or_else(merged);
        if let Some((name, id)) = found {
            return Ok(Some((handed, (name.into(), id.into()))));
        }
    }
    Ok(None)
}

/// `branch` with what has changed from `before` to `work`. `None` if it needs a new branch.
fn join(
    clone: &PrivateClone,
    plan: &Plan,
    (before, branch): (&str, &str),
    (work, baseline): (&str, &str),
) -> Result<Option<String>> {
    let git = clone.git_without_files();
    if git.is_ancestor(branch, work)? {
        return Ok(Some(work.into()));
    }
    // After a rebase or an amend, a merge would have both versions of each commit.
    let mut own = before.to_owned();
    for _ in 0..2 {
        if leftovers::is_made_by_envc(&git, &own) {
            own.push('^');
        }
    }
    if !git.is_ancestor(&own, work).is_ok_and(|is_kept| is_kept) {
        return Ok(None);
    }
    let tree_of = |commit: &str| git.line(&["rev-parse", &format!("{commit}^{{tree}}")]);
    let (old, mut tree) = (tree_of(branch)?, tree_of(work)?);
    if old != tree_of(before)? {
        let side = |tree: &str| git.commit(tree, &[before], "One side");
        // An old git cannot merge without a checkout, and a new branch loses nothing.
        let Ok((merged, true)) = git.merge(&side(&old)?, &side(&tree)?) else { return Ok(None) };
        // A merge follows renames, and so could carry an edit into a protected file.
        let (change, prefix) = (format!("{} {branch}\n", side(&merged)?), &clone.origin.prefix);
        let matcher = plan.rules.matcher()?;
        if !objections::to_paths(&git, &change, (&[baseline], prefix), &matcher)?.is_empty() {
            return Ok(None);
        }
        tree = merged;
    }
    let has_no_new_commit = git.is_ancestor(work, branch)?
        || leftovers::is_made_by_envc(&git, work)
            && git.is_ancestor(&format!("{work}^"), branch).is_ok_and(|is_there| is_there);
    Ok(Some(match has_no_new_commit {
        true if tree == old => branch.into(),
        true => git.commit(&tree, &[branch], leftovers::UNCOMMITTED)?,
        false => git.commit(&tree, &[branch, work], "Merge the task's later work")?,
    }))
}
