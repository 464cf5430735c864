//! Brings the user's new commits into a running task, and later tells them from the agent's.

use std::ffi::OsStr;
use std::fs::File;
use std::path::Path;

use envc_error::{Context, Error, Result};
use serde::{Deserialize, Serialize};

use super::notes;
use crate::git::{GITLINK, Git};
use crate::record::Plan;
use crate::workspace::PrivateClone;
use crate::workspace::live::LiveFolder;

/// What the guest's git calls the user's commits.
pub const UPSTREAM: &str = "envc/upstream";
const SYNCED: &str = "synced";

/// A commit that envc gave to the guest.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Given {
    /// In the user's history.
    pub real: String,
    /// The same, or a synthetic commit with only what the guest may see of it.
    pub shown: String,
}

/// The clone's first commit, and then each that was brought in.
pub(super) fn given(clone: &PrivateClone) -> Result<Vec<Given>> {
    let mut all = vec![Given { real: clone.base.clone(), shown: clone.start.clone() }];
    all.extend(notes::read::<Given>(clone, SYNCED)?.unwrap_or_default());
    Ok(all)
}

/// Revisions that leave out all that the guest was given.
pub(super) fn exclusions(clone: &PrivateClone) -> Result<Vec<String>> {
    Ok(given(clone)?.iter().map(|it| format!("^{}", it.shown)).collect())
}

/// Points [`UPSTREAM`] at the user's HEAD. Returns how many commits are new to the task.
pub(crate) fn bring_in(clone: &PrivateClone, plan: &Plan) -> Result<usize> {
    let gone = || Error::outside(format!("{} is no longer there", clone.origin.root.display()));
    let repository = clone.origin.locate(|git| clone.shares_history_with(git)).ok_or_else(gone)?;
    clone.borrow_from(Some(&repository)).could_not("read the clone's objects")?;
    // Each worktree has a HEAD of its own.
    let is_in_place = repository == clone.origin.common;
    let user =
        if is_in_place { Git::user(&clone.origin.root) } else { Git::directory(&repository) };
    let head = user.line(&["rev-parse", "--verify", "HEAD^{commit}"])?;

    let (git, mut all) = (clone.git_without_files(), given(clone)?);
    let known = String::from_iter(all.iter().map(|it| format!("^{}\n", it.real)));
    let ask = format!("{head}\n{known}");
    let count = git.line_from(&["rev-list", "--stdin"], ask.as_bytes())?.lines().count();
    if count > 0 {
        let new = match clone.has_history() {
            true => Given { real: head.clone(), shown: head },
            false => synthetic(clone, plan, &all[all.len() - 1], head)?,
        };
        // The hand-off needs these even if the user prunes them.
        let name = clone.directory.join("objects/pack/pack").display().to_string();
        let keep = ["pack-objects", "--quiet", "--revs", "--missing=allow-any", &name];
        git.feed(&keep, format!("{}\n{known}", new.real).as_bytes())?;
        all.push(new);
        notes::write(clone, SYNCED, &all[1..])?;
    }
    place(clone, &all[all.len() - 1].shown).map(|()| count)
}

/// One commit on top of `last`, with no message, author or file that the guest may not see.
fn synthetic(clone: &PrivateClone, plan: &Plan, last: &Given, head: String) -> Result<Given> {
    let git = clone.git_without_files();
    // HEAD lacks what `--dirty` or `--resume` began with, and merging it must not undo that.
    let mut real = head;
    if !git.is_ancestor(&last.real, &real)? {
        let (tree, true) = git.merge(&last.real, &real)? else {
            return Err(Error::input("your commits conflict with what the task was given before")
                .help("let the task end, and merge its branch yourself"));
        };
        real = git.commit(&tree, &[&last.real, &real], "Merge the user's new commits")?;
    }
    let mut files = clone.visible_in(&real, &plan.rules.matcher()?, Path::new(""))?;
    // The guest's submodules stay as they are, and may have synthetic commits too.
    let first = git.tree(&clone.start)?;
    for inner in &clone.submodules {
        let path = inner.work.strip_prefix(&clone.work).unwrap_or(&inner.work);
        if let Some((now, then)) = files.get_mut(path).zip(first.get(path))
            && now.mode == GITLINK
        {
            now.clone_from(then);
        }
    }
    let tree = clone.tree_of(&files)?;
    let shown = git.commit(&tree, &[&last.shown], "The user's changes that this task may see")?;
    Ok(Given { real, shown })
}

/// Writes a pack and then the ref. The pack has every sync, since the guest may have pruned some.
fn place(clone: &PrivateClone, commit: &str) -> Result<()> {
    let folder = tempfile::tempdir_in(&clone.directory).could_not("pack your commits")?;
    let name = folder.path().join("pack").display().to_string();
    let pack = ["pack-objects", "--quiet", "--revs", "--non-empty", &name];
    let range = format!("{commit}\n^{}\n", clone.start);
    let packs = clone.git_without_files().line_from(&pack, range.as_bytes())?;
    let write = || {
        let live = LiveFolder::open(&clone.work)?;
        for name in packs.lines().flat_map(|id| ["pack", "idx"].map(|it| format!("pack-{id}.{it}")))
        {
            let file = File::open(folder.path().join(&name))?;
            live.write(".git/objects/pack", OsStr::new(&name), file)?;
        }
        let (remote, name) = UPSTREAM.split_once('/').unwrap_or_default();
        let line = format!("{commit}\n");
        live.write(&format!(".git/refs/remotes/{remote}"), OsStr::new(name), line.as_bytes())
    };
    let help = "the clone's `.git` must be a folder with no links in it, as git makes it";
    write().could_not("write your commits into the clone").map_err(|error| error.help(help))
}
