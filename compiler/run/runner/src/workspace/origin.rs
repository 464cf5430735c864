//! The user's repository that a workspace is in.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use envc_error::{Context, Error, Result};
use envc_store::Digest;
use serde::{Deserialize, Serialize};

use crate::disk;
use crate::folder_id::FolderId;
use crate::git::{Git, as_path, items};

pub(crate) const USUAL_IDENTITY: [&str; 2] = ["envc", "agent@envc.invalid"];

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Origin {
    pub root: PathBuf,
    /// The workspace's folder in it, ending in `/` unless it is the root.
    pub prefix: String,
    /// What all its worktrees share.
    pub common: PathBuf,
    #[serde(default)]
    pub(super) common_id: Option<FolderId>,
    /// Leads to `common` wherever that is moved while envc runs.
    #[serde(skip)]
    handle: Option<Arc<File>>,
    pub(super) index: PathBuf,
    format: String,
    pub head: String,
    /// The user's name and address.
    pub identity: [String; 2],
    #[serde(default)]
    is_sparse: bool,
    /// Where Git LFS keeps content, if not in the usual place.
    #[serde(default)]
    lfs_storage: Option<PathBuf>,
}

/// The few of the user's git settings that a clone depends on.
struct Settings(String);

impl Settings {
    fn of(folder: &Path) -> Self {
        let keys = r"^(user\.(name|email)|core\.sparsecheckout|lfs\.storage)$";
        // git also fails when none is set.
        Self(Git::user(folder).line(&["config", "-z", "--get-regexp", keys]).unwrap_or_default())
    }

    fn get(&self, key: &str) -> Option<&str> {
        let last = self.0.rsplit('\0').find_map(|it| it.strip_prefix(key)?.strip_prefix('\n'));
        last.filter(|value| !value.is_empty())
    }

    fn is_on(&self, key: &str) -> bool {
        let value = self.get(key).unwrap_or_default();
        ["true", "yes", "on", "1"].iter().any(|word| value.eq_ignore_ascii_case(word))
    }

    fn identity(&self) -> [String; 2] {
        let [name, email] = USUAL_IDENTITY;
        [self.get("user.name").unwrap_or(name), self.get("user.email").unwrap_or(email)]
            .map(String::from)
    }
}

impl Origin {
    pub(crate) fn find(folder: &Path) -> Result<Self> {
        Self::find_if_any(folder)?.ok_or_else(|| {
            Error::input(format!(
                "the workspace {} is not in a git repository with a commit",
                folder.display()
            ))
            .help("commit what the agent should see, after `git init` if need be")
        })
    }

    /// `None` outside any repository, and before the first commit.
    pub(crate) fn find_if_any(folder: &Path) -> Result<Option<Self>> {
        let ask = "rev-parse --path-format=absolute --show-toplevel --show-prefix --git-common-dir \
            --git-path index --show-object-format --revs-only HEAD^{commit}";
        let is_in_repository = || folder.ancestors().any(|above| above.join(".git").exists());
        let answer = match Git::user(folder).line(&Vec::from_iter(ask.split_whitespace())) {
            Ok(answer) => answer,
            // With no details, git itself could not be run.
            Err(error) if error.details.is_empty() => return Err(error),
            Err(_) if !is_in_repository() => return Ok(None),
            Err(error) => {
                let message = format!("git refuses the repository around {}", folder.display());
                return Err(Error::input(message)
                    .details(error.details)
                    .help("`git status` must work there, for the user who runs envc"));
            }
        };
        let [root, prefix, common, index, format, head] =
            answer.split('\n').collect::<Vec<_>>()[..]
        else {
            return Ok(None);
        };
        let settings = Settings::of(folder);
        Ok(Some(Self {
            root: root.into(),
            prefix: prefix.into(),
            common: common.into(),
            common_id: FolderId::of(common.as_ref()),
            handle: Some(File::open(common).could_not(format_args!("open {common}"))?.into()),
            index: index.into(),
            format: format.into(),
            head: head.into(),
            identity: settings.identity(),
            is_sparse: settings.is_on("core.sparsecheckout"),
            lfs_storage: settings.get("lfs.storage").map(Into::into),
        }))
    }

    /// The git directory as it is now: the same folder under any name, or else one in its place
    /// that `has_history`, such as a new clone.
    pub(crate) fn locate(&self, has_history: impl Fn(&Git) -> bool) -> Option<PathBuf> {
        let followed = self.handle.iter().filter_map(|handle| {
            fs::read_link(format!("/proc/self/fd/{}", handle.as_raw_fd())).ok()
        });
        let places: Vec<_> = [self.common.clone()].into_iter().chain(followed).collect();
        let same = places.iter().find(|place| self.common_id.is_some_and(|id| id.is_at(place)));
        same.or_else(|| places.iter().find(|place| has_history(&Git::directory(place)))).cloned()
    }

    /// Follows the project to where it is `now`, and keeps the commit that the task began at.
    pub(crate) fn move_to(&mut self, now: Self) -> Result<()> {
        if now.prefix != self.prefix {
            return Err(Error::input("the workspace has changed since this task's clone was made")
                .help("put it back to resume the task, or copy its work out and start a new one"));
        }
        *self = Self { head: self.head.clone(), format: self.format.clone(), ..now };
        Ok(())
    }

    pub(crate) fn identity(folder: &Path) -> [String; 2] {
        Settings::of(folder).identity()
    }

    /// The user's Git LFS store, when the git directory is at `common`.
    pub(crate) fn lfs_store(&self, common: &Path) -> PathBuf {
        common.join(self.lfs_storage.as_deref().unwrap_or(Path::new("lfs")))
    }

    /// Whether it may lack objects, which its git would fetch when it needs them.
    pub(super) fn is_partial(&self) -> Result<bool> {
        let packs = disk::names(&self.common.join("objects/pack"));
        let packs = packs.could_not("read the repository")?;
        Ok(packs.iter().any(|name| name.as_encoded_bytes().ends_with(b".promisor")))
    }

    /// What the sparse checkout of a partial clone leaves out, from the workspace's root. A complete
    /// repository can give every file.
    pub(super) fn skipped(&self) -> Result<BTreeSet<PathBuf>> {
        if !self.is_sparse || !self.is_partial()? {
            return Ok(BTreeSet::new());
        }
        let listing = Git::user(&self.root).feed(&["ls-files", "-z", "-t"], b"")?;
        let skipped = items(&listing).filter_map(|line| line.strip_prefix(b"S "));
        let inside = skipped.filter_map(|path| as_path(path).strip_prefix(&self.prefix).ok());
        Ok(inside.map(Into::into).collect())
    }

    /// Changes when the same commit would give another clone.
    pub(super) fn shape(&self) -> io::Result<Digest> {
        let read = |file: PathBuf| disk::present(fs::read(file)).map(|it| it.map(Digest::of));
        let patterns = read(self.index.with_file_name("info/sparse-checkout"))?;
        let shape = (&self.format, self.is_sparse, patterns, read(self.common.join("shallow"))?);
        Ok(Digest::of(serde_json::to_vec(&shape)?))
    }

    pub(crate) fn variables_of([name, email]: &[String; 2]) -> [(&'static str, &str); 4] {
        [
            ("GIT_AUTHOR_NAME", name),
            ("GIT_AUTHOR_EMAIL", email),
            ("GIT_COMMITTER_NAME", name),
            ("GIT_COMMITTER_EMAIL", email),
        ]
    }

    pub(crate) fn signed(identity: &[String; 2], git: Git) -> Git {
        Self::variables_of(identity)
            .into_iter()
            .fold(git, |git, (name, value)| git.with(name, value))
    }

    pub(crate) fn config(&self) -> String {
        match self.format.as_str() {
            "sha1" => "[core]\n\trepositoryformatversion = 0\n".into(),
            other => format!(
                "[core]\n\trepositoryformatversion = 1\n[extensions]\n\tobjectformat = {other}\n"
            ),
        }
    }
}
