//! The changes in the user's checkout that no commit has.

use std::fs;
use std::path::{Path, PathBuf};

use envc_error::{Context, Error, Result};
use envc_gateway::Masker;
use envc_schema::model::Environment;

use super::{Matcher, Origin};
use crate::disk;
use crate::git::{Git, as_path, items, joined};
use crate::guest::on_host;
use crate::host_plan::HostPlan;

/// No credential is larger.
const LARGEST_SEARCHED: u64 = 1 << 20;

/// Paths from the workspace's root, of what a task may see.
#[derive(Default)]
pub struct Uncommitted {
    /// Tracked files that differ from HEAD.
    pub edited: Vec<PathBuf>,
    /// Files that are neither tracked nor ignored.
    pub new: Vec<PathBuf>,
    /// Submodules with changes of their own, and repositories that are not tracked.
    pub repositories: Vec<PathBuf>,
}

impl Uncommitted {
    pub fn of(environment: &Environment, repository: &Path) -> Result<Self> {
        let plan = HostPlan::of(environment);
        if plan.is_bound {
            return Ok(Self::default());
        }
        let folder = on_host(&plan.checkout.source, repository)?;
        let prefix = match folder.join(".git").exists() {
            true => String::new(),
            false => Git::user(&folder).line(&["rev-parse", "--show-prefix"])?,
        };
        Self::list(&folder, &prefix, &plan.rules.matcher()?, plan.has_submodules)
    }

    /// `prefix` is the place of `folder` in its repository.
    fn list(folder: &Path, prefix: &str, matcher: &Matcher, with_submodules: bool) -> Result<Self> {
        let submodules =
            format!("--ignore-submodules={}", if with_submodules { "none" } else { "dirty" });
        let ask = ["status", "--porcelain=v2", "-z", "-uall", "--no-renames", &submodules, "."];
        let status = Git::user(folder).feed(&ask, b"")?;
        let mut found = Self::default();
        for line in items(&status) {
            let count = match line[0] {
                b'?' => 2,
                b'1' => 9,
                b'u' => 11,
                _ => continue,
            };
            let words: Vec<_> = line.splitn(count, |byte| *byte == b' ').collect();
            let path = as_path(words[words.len() - 1]);
            let list = match words[..] {
                [_, path] if path.ends_with(b"/") => &mut found.repositories,
                [_, _] => &mut found.new,
                [_, _, [b'S', _, b'M', _] | [b'S', _, _, b'U'], ..] => &mut found.repositories,
                _ => &mut found.edited,
            };
            let path = path.strip_prefix(prefix).ok();
            list.extend(path.filter(|path| matcher.is_visible(path, false)).map(Into::into));
        }
        Ok(found)
    }
}

/// HEAD with the changes that a task may see on top. The user's index is untouched.
pub(crate) fn commit(
    origin: &Origin,
    matcher: &Matcher,
    secrets: &Masker,
    scratch: &Path,
) -> Result<String> {
    let (folder, index) = (origin.root.join(&origin.prefix), scratch.join("dirty-index"));
    let Uncommitted { new, edited, .. } =
        Uncommitted::list(&folder, &origin.prefix, matcher, false)?;
    new.iter().chain(&edited).try_for_each(|path| refuse_secret(&folder, path, secrets))?;
    // With its time, by which git knows which entries it must look at again.
    let copy = || {
        fs::copy(&origin.index, &index)?;
        fs::File::open(&index)?.set_modified(fs::metadata(&origin.index)?.modified()?)
    };
    copy().could_not("copy git's index")?;
    let git = Origin::signed(&origin.identity, Git::user(&folder)).with("GIT_INDEX_FILE", &index);
    let message = "Changes that were uncommitted when the task began";
    let commit = git
        .line(&["add", "--update", ":/"])
        .and_then(|_| git.feed(&["update-index", "--add", "-z", "--stdin"], &joined(&new)))
        .and_then(|_| git.commit_index(&origin.head, message));
    fs::remove_file(index).could_not("remove a copy of git's index").and(commit)
}

/// A credential's own file would reach both the guest and the branch.
fn refuse_secret(folder: &Path, path: &Path, secrets: &Masker) -> Result<()> {
    let read = || {
        let found = disk::present(fs::symlink_metadata(folder.join(path)))?;
        let is_searched = found.is_some_and(|it| it.is_file() && it.len() <= LARGEST_SEARCHED);
        if is_searched { fs::read(folder.join(path)) } else { Ok(Vec::new()) }
    };
    let bytes = read().could_not(format_args!("read {}", path.display()))?;
    let has_secret = |text: &str| secrets.mask(text) != text;
    // git fails for a file that HEAD lacks.
    let committed =
        || Git::user(folder).line(&["cat-file", "blob", &format!("HEAD:./{}", path.display())]);
    if !has_secret(&String::from_utf8_lossy(&bytes))
        || committed().is_ok_and(|old| has_secret(&old))
    {
        return Ok(());
    }
    Err(Error::input(format!(
        "--dirty would include `{}`, which holds the value of a credential",
        path.display()
    ))
    .help("take the value out, or add the file to .gitignore"))
}
