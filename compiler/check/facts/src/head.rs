//! The commit that a checkout is at, where it comes from, and whether files still match it.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use envc_schema::{Disk, FileKind, Files, Problem};

use crate::Revision;
use crate::git_command::{answer, paths};

const LARGEST_COMPARED: usize = 256 << 20;

pub struct Head {
    root: PathBuf,
    pub commit: String,
    /// The address of `origin`, or else of the first remote. It may hold a login.
    pub remote: Option<String>,
}

impl Head {
    /// `None` if `root` is no repository's, or nothing is committed yet.
    pub fn of(root: &Path) -> Result<Option<Self>, Problem> {
        let git = root.join(".git");
        // An empty one only marks a root.
        if Disk.kind(&git).is_none() || Disk.list(&git).is_ok_and(|names| names.is_empty()) {
            return Ok(None);
        }
        let Some(commit) = answer(root, &["rev-parse", "--verify", "--quiet", "HEAD"])? else {
            return Ok(None);
        };
        let listed = answer(root, &["config", "--get-regexp", r"^remote\..*\.url$"])?;
        let remotes =
            listed.iter().flat_map(|text| text.lines()).filter_map(|it| it.split_once(' '));
        let remote = remotes.min_by_key(|(key, _)| *key != "remote.origin.url");
        Ok(Some(Self { root: root.into(), commit, remote: remote.map(|(_, url)| url.into()) }))
    }

    /// The latest tag in the commit's history, if there is one.
    pub fn nearest_tag(&self) -> Result<Option<String>, Problem> {
        let arguments = ["describe", "--tags", "--abbrev=0", "--always", self.commit.as_str()];
        Ok(answer(&self.root, &arguments)?.filter(|name| *name != self.commit))
    }

    /// Whether the commit has just `files` at and below `named`, with the same content.
    pub fn has(&self, named: &[PathBuf], files: &BTreeSet<PathBuf>) -> Result<bool, Problem> {
        let below = named.iter().filter_map(|path| path.strip_prefix(&self.root).ok());
        let below = Vec::from_iter(below.map(|path| format!("./{}", path.display())));
        let mut arguments = vec!["ls-tree", "-r", "-z", "--name-only", &self.commit, "--"];
        arguments.extend(below.iter().map(String::as_str));
        let committed = BTreeSet::from_iter(paths(&self.root, &arguments)?);
        let revision = Revision::open(&self.root, &self.commit)?;
        let is_same = |path: &PathBuf| match Disk.kind(path) {
            Some(FileKind::Directory) => true,
            // A submodule is listed as one entry.
            _ if !path.ancestors().any(|each| committed.contains(each)) => false,
            Some(FileKind::Link) => revision.link_target(path) == fs::read_link(path).ok(),
            _ => matches!(
                (revision.read_whole(path, LARGEST_COMPARED), Disk.read_whole(path, LARGEST_COMPARED)),
                (Ok(old), Ok(new)) if old == new
            ),
        };
        Ok(committed.iter().all(|path| Disk.kind(path).is_some()) && files.iter().all(is_same))
    }
}
