//! The files that the policies leave out of a search.

use std::path::{Path, PathBuf};

use envc_lints::Policies;
use envc_schema::model::Policy;
use envc_schema::{Patterns, Repository, Sources};

use crate::load::Options;
use crate::policies::{self, EarlierPolicy};

pub(crate) struct Exclusions {
    root: PathBuf,
    /// A file is excluded only if all of these cover it. `None` covers nothing.
    lists: Vec<Option<Patterns>>,
}

impl Exclusions {
    /// A policy that cannot be read excludes nothing. Its mistakes are reported with the files.
    pub(crate) fn of(repository: &Repository, options: &Options) -> Self {
        let (root, sources) = (repository.root.clone(), &mut Sources::default());
        let patterns = |policy: &Policy| Patterns::of(&policy.exclude).ok();
        let found = policies::find(repository, options);
        let current = policies::read(&found, repository, sources).unwrap_or_default();
        // The repository could otherwise hide a file from what the machine or an import forbids.
        let deciding = |policies: &Policies| {
            let above = Vec::from_iter(policies.above_project().map(patterns));
            if above.is_empty() {
                vec![policies.project.as_ref().and_then(patterns)]
            } else {
                above
            }
        };
        let mut lists = deciding(&current);
        // A change must not exclude itself, so the earlier policy has to agree.
        let base = options.policy_from.as_ref().or(options.since.as_ref());
        if let Some(name) = base.filter(|_| options.policy.is_none()) {
            let earlier = options.revision(&root, name).and_then(|revision| {
                EarlierPolicy::read(&Repository { files: &*revision, root: root.clone() }, sources)
            });
            let project = match earlier {
                Ok(EarlierPolicy::Sound(policy)) => Some(policy),
                _ => None,
            };
            lists.extend(deciding(&Policies { project, ..current }));
        }
        Self { root, lists }
    }

    pub(crate) fn cover(&self, file: &Path) -> bool {
        let Ok(relative) = file.strip_prefix(&self.root) else { return false };
        self.lists.iter().all(|list| list.as_ref().is_some_and(|it| it.covers(relative, false)))
    }
}
