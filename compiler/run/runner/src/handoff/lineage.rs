//! Which commits below a tip are the agent's, and what of the user's they are built on.

use envc_error::Result;

use super::sync::{self, Given};
use crate::workspace::PrivateClone;

pub(super) struct Lineage {
    /// The agent's, parents first.
    pub commits: Vec<String>,
    pub given: Vec<Given>,
    /// The clone's first commit, and each commit from a sync that the work is built on.
    pub sources: Vec<String>,
}

impl Lineage {
    pub(super) fn of(clone: &PrivateClone, tip: &str) -> Result<Self> {
        let (git, given) = (clone.git(), sync::given(clone)?);
        let known = String::from_iter(given.iter().map(|it| format!("^{}\n", it.shown)));
        let ask = ["rev-list", "--reverse", "--topo-order", "--boundary", "--stdin"];
        let listing = git.line_from(&ask, format!("{tip}\n{known}").as_bytes())?;
        let own = listing.lines().filter(|line| !line.starts_with('-'));
        let commits = Vec::from_iter(own.map(String::from));
        let mut sources = vec![clone.start.clone()];
        if given.len() > 1 {
            let parents = listing.lines().filter_map(|line| line.strip_prefix('-'));
            for commit in parents.chain(commits.is_empty().then_some(tip)) {
                if !git.is_ancestor(commit, &clone.start)? {
                    sources.push(commit.into());
                }
            }
        }
        Ok(Self { commits, given, sources })
    }

    /// Whether the agent has done nothing but take up the user's commits.
    pub(super) fn is_all_the_users(&self) -> bool {
        self.commits.is_empty() && self.sources.len() > 1
    }

    /// The newest that the work is built on. Synthetic commits form one line.
    pub(super) fn newest(&self) -> &Given {
        self.given.iter().rfind(|it| self.sources.contains(&it.shown)).unwrap_or(&self.given[0])
    }

    /// A commit with the files that the branch would have if the agent had changed none. Comparing
    /// with it also finds a merge that drops one of the user's changes.
    pub(super) fn baseline(&self, clone: &PrivateClone) -> Result<String> {
        if !clone.has_history() || self.sources.len() == 1 {
            return Ok(self.newest().real.clone());
        }
        let (git, mut all) = (clone.git_without_files(), clone.base.clone());
        for source in &self.sources[1..] {
            if git.is_ancestor(&all, source)? {
                all.clone_from(source);
            } else if !git.is_ancestor(source, &all)? {
                // A file that conflicts has markers here, so whatever resolves it is the agent's.
                let (tree, _) = git.merge(&all, source)?;
                all = git.commit(&tree, &[&all, source], "What the task was given")?;
            }
        }
        Ok(all)
    }
}
