//! Takes the work back, once the guest is gone, or from a copy of its clone while it runs.
//!
//! The guest's git directory is only ever read as plain files. Its objects are packed up to a
//! size limit, checked by fsck in quarantine, and checked commit by commit against the workspace's
//! rules. Only then does anything reach the user's repository: some objects, any Git
//! LFS content, and one ref.

mod capture;
mod collect;
mod deliver;
pub(crate) mod disarm;
mod earlier_work;
mod guest_git;
mod hooks;
pub(crate) mod ignored;
pub(crate) mod interrupted;
mod large_files;
mod leftovers;
mod lineage;
mod narrow;
mod notes;
mod objections;
mod quarantine;
mod replay;
mod secrets;
pub(crate) mod setup;
mod snapshot;
pub(crate) mod so_far;
mod successive;
pub(crate) mod summary;
pub(crate) mod sync;
#[cfg(test)]
mod tests;

use std::path::Path;

use envc_error::{Context, Result};

use self::lineage::Lineage;
use self::summary::Summary;
use crate::git::Git;
use crate::record::{Outcome, Plan};
use crate::workspace::{Changes, PrivateClone};

pub(crate) use capture::capture;
pub(crate) use collect::collect;
pub(crate) use guest_git::{has_own_commits, worktrees};
pub(crate) use secrets::Fingerprints;

const MOST_COMMITS: usize = 10_000;
const REWRITE: &str =
    "a later commit cannot undo this; take it out of the history, as with `git reset`";
const UNDO: &str = "undo the edit: `git checkout HEAD -- FILE`, or `rm` a new file";

/// Fills in `outcome`. On entry, its branch is that of the run that was resumed, if any.
pub(crate) fn hand_off(clone: &PrivateClone, plan: &Plan, outcome: &mut Outcome) -> Result<()> {
    hand_off_changes(clone, None, plan, outcome)
}

/// The same, and quicker if the `changes` since the checkout are known.
pub(crate) fn hand_off_changes(
    clone: &PrivateClone,
    changes: Option<&Changes>,
    plan: &Plan,
    outcome: &mut Outcome,
) -> Result<()> {
    tracing::info!("handing the work off to the branch {}", plan.branch);
    if changes.is_some_and(|changes| !changes.reach(Path::new(""))) && !successive::has_any(clone)?
    {
        outcome.ignored.clear();
        return Ok(());
    }
    // The branch may have uncommitted work from an earlier hand-off, which this one would undo.
    if plan.takes_only_commits && successive::has_any(clone)? {
        return Ok(());
    }
    let repository = clone.origin.locate(|git| clone.shares_history_with(git));
    clone.borrow_from(repository.as_deref()).could_not("read the clone's objects")?;
    let tip = capture::capture_changes(clone, changes, plan, outcome)?;
    // Work that was handed off and then undone must leave the branch again.
    let tip = tip.or(successive::has_any(clone)?.then(|| clone.start.clone()));
    tip.map_or(Ok(()), |tip| accept(clone, repository.as_deref(), tip, plan, outcome))
}

/// Checks the commits up to `tip`, which is in quarantine, and makes the branch.
pub(crate) fn accept(
    clone: &PrivateClone,
    repository: Option<&Path>,
    tip: String,
    plan: &Plan,
    outcome: &mut Outcome,
) -> Result<()> {
    let (git, matcher) = (clone.git(), plan.rules.matcher()?);
    let lineage = Lineage::of(clone, &tip)?;
    if lineage.is_all_the_users() && !successive::has_any(clone)? {
        return Ok(());
    }
    let commits = Vec::from_iter(lineage.commits.iter().map(String::as_str));
    let sources = Vec::from_iter(lineage.sources.iter().map(String::as_str));
    if commits.len() > MOST_COMMITS {
        outcome.refusals.push(format!("there are more than {MOST_COMMITS} commits"));
        outcome.advice = Some("squash them, as with `git reset --soft`".into());
        return Ok(());
    }
    let lines = commits.join("\n") + "\n";
    let store = repository.map(|repository| clone.origin.lfs_store(repository));
    let content = large_files::Content::of(clone, &lines, store.as_deref())?;
    let mut found = objections::to_paths(&git, &lines, (&sources, ""), &matcher)?;
    found.extend(content.objections(&plan.secrets)?);
    found.extend(plan.secrets.objections(&git, &tip, &sources)?);
    if let Some(first) = found.first() {
        // The commits that envc made are not in the clone that the user will repair.
        let is_ours = |commit: &str| leftovers::is_made_by_envc(&git, commit);
        let name = |commit: &str| match is_ours(commit) {
            true => "an uncommitted edit".into(),
            false => format!("commit {}", &commit[..commit.len().min(10)]),
        };
        outcome.advice = Some(if is_ours(&first.commit) { UNDO } else { REWRITE }.into());
        outcome.refusals = objections::describe(&found, name);
        return Ok(());
    }
    let guest_tip = tip;
    let tip = match clone.has_history() && !content.changes_commits() {
        true => guest_tip.clone(),
        false => replay::onto_base(clone, &lineage.given, &commits, &guest_tip, &content)?,
    };
    // Going back in history changes files with no new commit, and a new file can displace a hidden folder.
    let baseline = lineage.baseline(clone)?;
    let whole = format!("{tip} {baseline}\n");
    let mut found =
        objections::to_paths(&git, &whole, (&[&baseline], &clone.origin.prefix), &matcher)?;
    if found.is_empty() && !clone.has_history() {
        found = objections::to_unseen(clone, lineage.newest(), &guest_tip, &tip)?;
    }
    if !found.is_empty() {
        outcome.advice = Some(REWRITE.into());
        outcome.refusals = objections::describe(&found, |_| "the work as a whole".into());
        return Ok(());
    }

    let Some(repository) = repository else {
        return Err(deliver::to_bundle(clone, &tip, &plan.branch)?);
    };
    content.deliver(&clone.origin.lfs_store(repository))?;
    let host = Git::directory(repository);
    if lineage.sources.len() > 1 {
        // It may be a merge that only envc has, and `envc diff --task` needs it.
        deliver::send_objects(clone, &host, &baseline)?;
    }
    let from = beginning(clone, baseline.clone(), outcome);
    let mut summary = Summary::of(clone, repository, from, tip.clone())?;
    let earlier = outcome.branch.as_ref();
    let branch = if let Some(all) = successive::so_far(clone)? {
        let made = successive::deliver(clone, &host, (&tip, &baseline), plan, earlier, all)?;
        if git.changes(&[&tip, &made.1], "")?.is_empty() {
            summary.to.clone_from(&made.1);
        } else {
            // The branch has the user's changes too, and may not hold this commit.
            deliver::send_objects(clone, &host, &tip)?;
        }
        made
    } else if outcome.exit.is_none()
        && let Some(made) = deliver::delivered(clone, &host, &tip, &plan.branch)?
    {
        // An envc that was killed had made the branch, and not recorded it.
        summary.to.clone_from(&made.1);
        made
    } else {
        (deliver::deliver(clone, &host, &tip, &plan.branch, earlier)?, tip)
    };
    let written = deliver::make_durable(repository, &branch.0);
    outcome.branch = Some(branch);
    outcome.commits = Some(commits.len());
    outcome.moved_to =
        (repository != clone.origin.common).then(|| repository.display().to_string());
    outcome.summary = Some(summary);
    written.could_not("write the branch to the disk")
}

/// What the task's changes are counted from. A resumed task's include those of its earlier runs.
fn beginning(clone: &PrivateClone, baseline: String, outcome: &Outcome) -> String {
    let is_from_branch = baseline == clone.base && clone.base != clone.origin.head;
    let earlier = outcome.summary.as_ref().filter(|earlier| {
        is_from_branch && clone.git().is_ancestor(&earlier.from, &baseline).is_ok_and(|is| is)
    });
    earlier.map_or(baseline, |earlier| earlier.from.clone())
}
