//! Which repository a task belongs to.

use std::path::{Path, PathBuf};

use envc_schema::{Disk, Repository};
use serde::{Deserialize, Serialize};

use crate::folder_id::FolderId;
use crate::git::Git;
use crate::record::Record;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Owner {
    pub root: PathBuf,
    id: Option<FolderId>,
    /// One that it had, by which another clone of it is known.
    pub commit: Option<String>,
}

/// How a repository stands to a task.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Claim {
    /// It is the task's own, perhaps renamed or cloned again in the same place.
    Own,
    /// The task's own is gone, and this one has its history.
    Inherited,
    None,
}

impl Owner {
    pub(crate) fn new(root: &Path) -> Self {
        Self { root: root.into(), id: FolderId::of(root), commit: None }
    }

    pub(super) fn is_gone(&self) -> bool {
        self.id.map_or_else(|| !self.root.exists(), |id| !id.is_at(&self.root))
    }
}

impl Record {
    /// A record with no `repository` has only its definition's path to go by.
    pub(crate) fn owner(&self) -> Owner {
        self.repository.clone().unwrap_or_else(|| {
            let folder = self.definition.parent().unwrap_or(&self.definition);
            let origin = self.plan.clone.as_ref().map(|clone| &clone.origin);
            let around =
                origin.filter(|origin| !folder.exists() && folder.starts_with(&origin.root));
            let tip = self.outcome.branch.as_ref().map(|(_, tip)| tip);
            Owner {
                root: around
                    .map_or_else(|| Repository::around(&Disk, folder).root, |it| it.root.clone()),
                id: None,
                commit: origin.map(|origin| &origin.head).or(tip).cloned(),
            }
        })
    }

    pub(super) fn claim_of(&self, repository: &Path) -> Claim {
        let owner = self.owner();
        let has_history = || {
            let git = Git::user(repository);
            owner.commit.as_ref().is_some_and(|commit| {
                git.has_commit(commit)
                    || self.plan.clone.as_ref().is_some_and(|clone| clone.shares_history_with(&git))
            })
        };
        if owner.id.is_some_and(|id| id.is_at(repository)) {
            Claim::Own
        } else if owner.root == repository {
            let cannot_tell = owner.id.is_none() || owner.commit.is_none();
            if cannot_tell || has_history() { Claim::Own } else { Claim::None }
        } else if owner.is_gone() && has_history() {
            Claim::Inherited
        } else {
            Claim::None
        }
    }
}
