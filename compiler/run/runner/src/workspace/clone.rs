//! The private clone. Beside it is envc's own git directory, which the guest never sees: it has
//! the history that the work is based on, and later is the quarantine for what comes back.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use envc_error::{Context, Result};
use serde::{Deserialize, Serialize};

use super::checkout::{Contents, Recipe};
use super::index::Index;
use super::{Matcher, Origin, objects};
use crate::disk;
use crate::git::Git;

/// In envc's git directory: the user's objects as they were, so that a hand-off needs no more.
pub(super) const HISTORY: &str = "history";
/// There too: the objects of a synthetic first commit.
pub(super) const SHOWN: &str = "shown";
/// The index of the first commit, and the same as the guest got it, with its ids.
pub(crate) const INDEX: &str = "index";
pub(crate) const GUEST_INDEX: &str = "guest-index";

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct PrivateClone {
    pub origin: Origin,
    pub work: PathBuf,
    pub directory: PathBuf,
    /// The commit that the work is based on.
    pub base: String,
    /// The guest's first commit: `base`, or a synthetic one with only what it may see.
    pub start: String,
    pub submodules: Vec<PrivateClone>,
    /// Whether its Git LFS files got their content, and go back as pointers.
    #[serde(default)]
    pub has_lfs: bool,
    /// Whether `work` is a copy, whose files all look changed to git until it has read them.
    #[serde(skip)]
    pub is_copy: bool,
}

impl PrivateClone {
    /// A clone that has yet to be made.
    pub(crate) fn planned(origin: Origin, base: String, work: PathBuf, directory: PathBuf) -> Self {
        let (start, submodules) = (base.clone(), Vec::new());
        Self { origin, work, directory, base, start, submodules, has_lfs: false, is_copy: false }
    }

    /// Makes it with no spare. `within` is its place in the workspace, which is where `matcher` starts.
    pub(crate) fn make(
        mut self,
        branch: &str,
        matcher: &Matcher,
        within: &Path,
        with_submodules: bool,
    ) -> Result<Self> {
        let recipe = Recipe { branch, matcher, with_submodules, guest: None };
        self.check_out(&recipe, within, &mut Contents::default(), &BTreeSet::new())?;
        Ok(self)
    }

    /// False if its first commit is synthetic.
    pub(crate) fn has_history(&self) -> bool {
        self.start == self.base
    }

    /// Where envc has the originals of the guest's packs.
    pub(crate) fn packed_in(&self) -> PathBuf {
        self.directory.join(if self.has_history() { HISTORY } else { SHOWN })
    }

    /// The index of this name in envc's git directory.
    pub(crate) fn index(&self, name: &str) -> Result<Index> {
        Index::read(&self.directory.join(name), &self.start).could_not("read the clone's index")
    }

    pub(crate) fn git(&self) -> Git {
        Origin::signed(&self.origin.identity, Git::private(&self.directory, &self.work))
    }

    /// For diffs and merges, which the guest's `.gitattributes` must not bend.
    pub(crate) fn git_without_files(&self) -> Git {
        // Any folder will do that has nothing of the guest's.
        let git = Git::private(&self.directory, &self.directory.join("refs"));
        let git = git.with("GIT_INDEX_FILE", self.directory.join("no-index"));
        Origin::signed(&self.origin.identity, git)
    }

    /// Whether `other` is a repository of the project that this is a clone of.
    pub(crate) fn shares_history_with(&self, other: &Git) -> bool {
        let has_first_commit = || {
            let firsts = self.git().line(&["rev-list", "--max-parents=0", &self.base]);
            firsts.is_ok_and(|ids| ids.lines().any(|id| other.has_commit(id)))
        };
        other.has_commit(&self.origin.head) || has_first_commit()
    }

    /// Lets envc's git read its own copy of the history, and the objects of `repository`.
    pub(crate) fn borrow_from(&self, repository: Option<&Path>) -> io::Result<()> {
        let own = [HISTORY, SHOWN].map(|name| self.directory.join(name));
        let folders = own.into_iter().chain(repository.map(|it| it.join("objects")));
        let folders = folders.filter(|folder| folder.is_dir());
        let lines = String::from_iter(folders.map(|folder| objects::quoted(&folder) + "\n"));
        let list = self.directory.join("objects/info/alternates");
        // Nothing is written in the usual case, so a full disk cannot empty the list.
        let is_current = disk::present(fs::read(&list))?.is_some_and(|old| old == lines.as_bytes());
        if is_current { Ok(()) } else { fs::write(list, lines) }
    }

    /// For a task's folder that has been moved or copied.
    pub(crate) fn move_to(&mut self, work: PathBuf, directory: PathBuf) {
        for submodule in &mut self.submodules {
            let moved =
                |path: &Path, from, to: &Path| to.join(path.strip_prefix(from).unwrap_or(path));
            submodule.move_to(
                moved(&submodule.work, &self.work, &work),
                moved(&submodule.directory, &self.directory, &directory),
            );
        }
        (self.work, self.directory) = (work, directory);
    }
}
