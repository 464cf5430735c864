//! The private clone. Beside it is envc's own git directory, which the guest never sees: it has
//! the history that the work is based on, and later is the quarantine for what comes back.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use envc_error::{Context, Error, Result};
use serde::{Deserialize, Serialize};

use super::{Matcher, Origin, ignore_rules, objects};
use crate::disk;
use crate::git::{GITLINK, Git};

/// In envc's git directory: the user's objects as they were, so that a hand-off needs no more.
const HISTORY: &str = "history";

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
}

impl PrivateClone {
    /// A clone that [`Self::make`] has yet to make.
    pub(crate) fn planned(origin: Origin, base: String, work: PathBuf, directory: PathBuf) -> Self {
        Self { origin, work, directory, start: base.clone(), base, submodules: Vec::new() }
    }

    /// Makes the clone. `within` is its place in the workspace, which is where `matcher` starts.
    pub(crate) fn make(
        mut self,
        branch: &str,
        matcher: &Matcher,
        within: &Path,
        with_submodules: bool,
    ) -> Result<Self> {
        self.lay_out(branch).could_not("make the clone")?;
        let is_whole = !matcher.leaves_out_files() && self.origin.prefix.is_empty();
        let mut rules = String::new();
        if !is_whole || !self.fill_with_history()? {
            self.start = self.synthetic(matcher, within)?;
            self.fill()?;
            rules = ignore_rules::left_out(&self, matcher, within)?;
        }
        let finish = || {
            let (guest, history) = (self.work.join(".git"), self.directory.join(HISTORY));
            let head = guest.join("refs/heads").join(branch);
            fs::create_dir_all(head.parent().unwrap_or(&guest))?;
            fs::write(head, format!("{}\n", self.start))?;
            ignore_rules::add(&self.work, &rules)?;
            if self.start == self.base {
                disk::present(fs::copy(self.directory.join("shallow"), guest.join("shallow")))?;
                // A link would let the guest change it.
                objects::transfer(&guest.join("objects"), &history, objects::copy)?;
            } else {
                objects::transfer(&self.origin.common.join("objects"), &history, objects::link)?;
            }
            self.borrow_from(Some(&self.origin.common))?;
            fs::copy(self.directory.join("index"), guest.join("index"))
        };
        finish().could_not("make the clone")?;
        if with_submodules {
            self.clone_submodules(branch, matcher, within)?;
        }
        Ok(self)
    }

    pub(crate) fn git(&self) -> Git {
        Origin::signed(&self.origin.identity, Git::private(&self.directory, &self.work))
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
        let folders = [Some(self.directory.join(HISTORY)), repository.map(|it| it.join("objects"))];
        let folders = folders.iter().flatten().filter(|folder| folder.is_dir());
        let lines = String::from_iter(folders.map(|folder| objects::quoted(folder) + "\n"));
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

    fn lay_out(&self, branch: &str) -> io::Result<()> {
        for directory in [&self.directory, &self.work.join(".git")] {
            for folder in ["objects/pack", "objects/info", "refs", "info"] {
                fs::create_dir_all(directory.join(folder))?;
            }
            fs::write(directory.join("HEAD"), format!("ref: refs/heads/{branch}\n"))?;
            fs::write(directory.join("config"), self.origin.config())?;
        }
        let shallow = self.origin.common.join("shallow");
        disk::present(fs::copy(shallow, self.directory.join("shallow")))?;
        self.borrow_from(Some(&self.origin.common))
    }

    /// False for a partial clone that lacks some of its history, and so can give only the present.
    fn fill_with_history(&self) -> Result<bool> {
        let Err(error) = self.fill() else { return Ok(true) };
        let packs = disk::names(&self.origin.common.join("objects/pack"));
        let packs = packs.could_not("read the repository")?;
        let is_partial = packs.iter().any(|name| name.as_encoded_bytes().ends_with(b".promisor"));
        if is_partial { Ok(false) } else { Err(error) }
    }

    /// Copies the objects that `start` needs, and no others, while its files are checked out.
    fn fill(&self) -> Result<()> {
        let (git, objects) = (self.git(), self.work.join(".git/objects"));
        // git writes a pack among its own objects first, and cannot move it to another volume.
        let own = objects::quoted(&self.directory.join("objects"));
        let packer = git.with("GIT_OBJECT_DIRECTORY", &objects);
        let packer = packer.with("GIT_ALTERNATE_OBJECT_DIRECTORIES", own);
        let name = objects.join("pack/pack").display().to_string();
        let pack = ["pack-objects", "--quiet", "--revs", "--window=0", "--compression=1", &name];
        let (packed, checked_out) = std::thread::scope(|scope| {
            let packing =
                scope.spawn(|| packer.line_from(&pack, format!("{}\n", self.start).as_bytes()));
            let checked_out = git.line(&["read-tree", "--reset", "-u", &self.start]);
            (packing.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), checked_out)
        });
        packed.and(checked_out).map(drop)
    }

    /// One commit with no parent, so that what is left out is in no object either.
    fn synthetic(&self, matcher: &Matcher, within: &Path) -> Result<String> {
        let git = self.git().with("GIT_INDEX_FILE", self.directory.join("synthetic-index"));
        let mut files = git.tree(&format!("{}:{}", self.base, self.origin.prefix))?;
        files.retain(|path, entry| matcher.is_visible(&within.join(path), entry.mode == GITLINK));
        let lines = Vec::from_iter(files.iter().flat_map(|(path, entry)| entry.line(path)));
        git.feed(&["update-index", "-z", "--index-info"], &lines)?;
        let tree = git.line(&["write-tree"])?;
        git.line(&["commit-tree", "-m", "The files that this task may see", &tree])
    }

    fn clone_submodules(&mut self, branch: &str, matcher: &Matcher, within: &Path) -> Result<()> {
        let files = self.git().tree(&self.start)?;
        for (path, entry) in files.into_iter().filter(|(_, entry)| entry.mode == GITLINK) {
            let folder = self.origin.root.join(&self.origin.prefix).join(&path);
            let absent = || {
                Error::input(format!("the submodule {} is not checked out", path.display()))
                    .help("run `git submodule update --init --recursive`")
            };
            let origin = if folder.is_dir() { Origin::find_if_any(&folder)? } else { None };
            let origin = origin.filter(|origin| origin.prefix.is_empty()).ok_or_else(absent)?;
            let directory = self.directory.join(format!("submodule-{}", self.submodules.len()));
            let planned = Self::planned(origin, entry.id, self.work.join(&path), directory);
            self.submodules.push(planned.make(branch, matcher, &within.join(path), true)?);
        }
        Ok(())
    }
}
