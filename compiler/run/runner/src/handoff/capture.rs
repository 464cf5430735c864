//! Accounts for all that is in the guest's clone. Each file and ref ends up on the branch, or
//! ignored, or as `setup` left it. Whatever is none of these keeps the clone from being deleted.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Metadata};
use std::io;
use std::path::{Path, PathBuf};

use envc_error::{Context, Result};

use super::guest_git::{self, GuestGit};
use super::ignored::Ignored;
use super::setup::{SetupProducts, Stamp};
use super::{leftovers, quarantine, sync};
use crate::disk;
use crate::git::{Git, as_path, items};
use crate::record::{Outcome, Plan};
use crate::workspace::{Changes, PrivateClone};

/// Every file and link, from the root of a clone.
pub(super) type Files = BTreeMap<PathBuf, Stamp>;

/// The last commit, with what was uncommitted on top. `None` if nothing has changed.
pub(crate) fn capture(
    clone: &PrivateClone,
    plan: &Plan,
    outcome: &mut Outcome,
) -> Result<Option<String>> {
    capture_changes(clone, None, plan, outcome)
}

/// The same, and quicker if the `changes` since the checkout are known.
pub(super) fn capture_changes(
    clone: &PrivateClone,
    changes: Option<&Changes>,
    plan: &Plan,
    outcome: &mut Outcome,
) -> Result<Option<String>> {
    let files = changes.map_or_else(|| list(&clone.work), |it| list_made(&clone.work, it));
    let mut files = files.could_not("read the clone")?;
    // An empty file at a mount point was made only to be mounted on.
    files.retain(|path, stamp| stamp.size > 0 || !plan.mount_points.contains(path));
    let setup = SetupProducts::read(clone).could_not("read what `setup` made")?;
    outcome.ignored.clear();
    let capture = Capture { clone, within: Path::new(""), changes, setup: &setup, outcome };
    let (git, tip) = capture.run(files, plan.takes_only_commits)?;
    if tip == clone.start {
        return Ok(None);
    }
    quarantine::take(clone, &git, &tip).map(|()| Some(tip))
}

/// Leaves out what git wrote in the clone's own `.git`.
pub(super) fn list(work: &Path) -> io::Result<Files> {
    let mut files = Files::new();
    disk::walk(work, |path, found| note(&mut files, work, path, found))?;
    Ok(files)
}

/// The same, of only what the guest made or touched.
fn list_made(work: &Path, changes: &Changes) -> io::Result<Files> {
    let unlocked = |path: &PathBuf| {
        let path = work.join(path);
        let found = fs::symlink_metadata(&path)?;
        disk::unlock(&path, &found).map(|()| (path, found))
    };
    changes.folders.keys().try_for_each(|folder| unlocked(folder).map(drop))?;
    let mut files = Files::new();
    for path in &changes.made {
        let (path, found) = unlocked(path)?;
        note(&mut files, work, &path, &found)?;
        disk::walk(&path, |path, found| note(&mut files, work, path, found))?;
    }
    Ok(files)
}

/// Returns whether `path` is still there.
fn note(files: &mut Files, work: &Path, path: &Path, found: &Metadata) -> io::Result<bool> {
    // Opening a FIFO would never return.
    if !(found.is_dir() || found.is_file() || found.is_symlink()) {
        return fs::remove_file(path).map(|()| false);
    }
    let path = path.strip_prefix(work).unwrap_or(path);
    if !found.is_dir() && !is_gits_own(path) {
        files.insert(path.into(), Stamp::of(found));
    }
    Ok(true)
}

fn is_gits_own(path: &Path) -> bool {
    let inside = path.strip_prefix(".git").map(|inside| inside.iter().next());
    inside.is_ok_and(|name| name.is_none_or(|name| guest_git::is_usual(&name.to_string_lossy())))
}

/// The workspace's clone, or a submodule's.
pub(super) struct Capture<'a> {
    pub clone: &'a PrivateClone,
    /// Its place in the workspace.
    pub within: &'a Path,
    /// If these are known, the files to account for are only those that the guest made.
    pub changes: Option<&'a Changes>,
    pub setup: &'a SetupProducts,
    pub outcome: &'a mut Outcome,
}

impl Capture<'_> {
    /// Returns the tip, and a git that has it.
    fn run(mut self, mut files: Files, only_commits: bool) -> Result<(Git, String)> {
        let clone = self.clone;
        clone.submodules.iter().try_for_each(|submodule| self.submodule(submodule, &mut files))?;
        let git = quarantine::untrusted_git(clone).could_not("read the clone's objects")?;
        let mut guest = GuestGit::read(clone).could_not("read the clone's refs")?;
        guest.fetched.extend(sync::given(clone)?.into_iter().map(|it| it.shown));
        let head = guest.head.as_ref().unwrap_or(&clone.start);
        let (mut tip, others) = leftovers::commit(&mut self, &git, head, files)?;
        if only_commits {
            tip.clone_from(head);
        }
        guest.problems.iter().for_each(|problem| self.leave_behind(problem));
        self.account_for_refs(&git, &guest, &tip);
        self.account_for_files(&git, others)?;
        Ok((git, tip))
    }

    pub(super) fn leave_behind(&mut self, what: &str) {
        self.outcome.left_behind.push(match self.within.as_os_str().is_empty() {
            true => what.into(),
            false => format!("in `{}`, {what}", self.within.display()),
        });
    }

    /// Takes the submodule's files out of `files`, unless it is no longer a folder.
    fn submodule(&mut self, clone: &PrivateClone, files: &mut Files) -> Result<()> {
        let path = clone.work.strip_prefix(&self.clone.work).unwrap_or(&clone.work);
        if !disk::unlinked(&self.clone.work, path).is_some_and(|(_, found)| found.is_dir()) {
            return Ok(());
        }
        let own = files.extract_if(.., |file, _| file.starts_with(path));
        let own =
            own.filter_map(|(file, stamp)| Some((file.strip_prefix(path).ok()?.into(), stamp)));
        let own = own.filter(|(file, _): &(PathBuf, _)| !is_gits_own(file)).collect();
        let within = self.within.join(path);
        let (changes, setup) = (self.changes, self.setup);
        if changes.is_some_and(|changes| !changes.reach(&within)) {
            return Ok(());
        }
        let capture = Capture { clone, within: &within, changes, setup, outcome: self.outcome };
        if capture.run(own, false)?.1 != clone.start {
            self.leave_behind(&format!("the submodule `{}` has changes", path.display()));
        }
        Ok(())
    }

    fn account_for_refs(&mut self, git: &Git, guest: &GuestGit, tip: &str) {
        let safe = guest.fetched.iter().map(String::as_str).chain([tip, &self.clone.start]);
        let safe: BTreeSet<_> = safe.collect();
        let excluded = String::from_iter(safe.iter().map(|id| format!("^{id}\n")));
        let is_new = |id: &str| !safe.contains(id) && guest.head.as_deref() != Some(id);
        for (name, id) in guest.tips.iter().filter(|(_, id)| is_new(id)) {
            let ask = ["rev-list", "--objects", "--max-count=1", "--stdin"];
            // A commit is printed alone on its line, and any other object with a name.
            match git.line_from(&ask, format!("{id}\n{excluded}").as_bytes()) {
                Ok(new) if new.is_empty() => {}
                Ok(new) if new.lines().next().is_some_and(|first| first.contains(' ')) => {
                    self.leave_behind(&format!("{name} has a message or a file of its own"));
                }
                _ => self.leave_behind(&format!("{name} has commits that HEAD does not")),
            }
        }
    }

    /// Sorts the files that no commit has: made by `setup`, ignored, or a reason to keep the clone.
    fn account_for_files(&mut self, git: &Git, mut others: Files) -> Result<()> {
        if others.is_empty() {
            return Ok(());
        }
        let ask = ["ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"];
        let listing = git.feed(&ask, b"")?;
        let ignored_places: BTreeSet<_> = items(&listing).map(as_path).collect();
        let index = self.clone.index(quarantine::WORK_INDEX)?;
        let is_gitlink = |path: &Path| index.find(path).is_some_and(|at| index.is_gitlink(at));
        let repositories: BTreeSet<PathBuf> = others
            .keys()
            .filter_map(|path| outermost(path, |it| it.ends_with(".git"))?.parent().map(Into::into))
            .filter(|path: &PathBuf| !path.as_os_str().is_empty())
            .collect();
        let is_repository = |path: &Path| repositories.contains(path);

        let ignored_place = |path: &Path| -> Option<PathBuf> {
            let place = match path.starts_with(".git") {
                true => outermost(path, |it| it.components().count() == 2),
                false => outermost(path, |it| ignored_places.contains(it)),
            };
            place.map(Into::into)
        };

        let from_setup = |path: &PathBuf, stamp: &mut Stamp| {
            self.setup.is_untouched(&self.within.join(path), Some(stamp))
        };
        let mut products = BTreeSet::new();
        for (path, _) in others.extract_if(.., from_setup) {
            if ignored_place(&path).is_none() {
                products.insert(self.within.join(outermost(&path, is_repository).unwrap_or(&path)));
            }
        }
        self.outcome.from_setup.extend(products.iter().map(|path| path.display().to_string()));

        let (mut ignored, mut problems) = (BTreeMap::<_, Vec<_>>::new(), BTreeSet::new());
        for (path, stamp) in &others {
            let repository = outermost(path, is_repository);
            let own_repository =
                |it: &Path| format!("`{}/` is a repository of its own", it.display());
            if let Some(place) = ignored_place(path) {
                ignored.entry(place).or_default().push((self.within.join(path), stamp.size));
                let directory =
                    path.ancestors().nth(2).filter(|_| path.ends_with(".git/logs/HEAD"));
                if let Some(directory) = directory
                    && guest_git::has_own_commits(&self.clone.work, directory)
                        .could_not("read the clone")?
                {
                    problems.extend(directory.parent().map(own_repository));
                }
            } else if let Some(repository) = repository {
                problems.insert(own_repository(repository));
            } else if let Some(submodule) = outermost(path, is_gitlink) {
                problems
                    .insert(format!("there are files in the submodule `{}`", submodule.display()));
            } else {
                problems.insert(format!("git cannot add `{}`", path.display()));
            }
        }
        problems.iter().for_each(|problem| self.leave_behind(problem));
        let places = ignored.into_iter().map(|(place, files)| (self.within.join(place), files));
        self.outcome.ignored.extend(places.map(|(place, files)| Ignored::new(&place, files)));
        Ok(())
    }
}

/// The outermost of `path` and its folders that passes `test`.
fn outermost(path: &Path, test: impl Fn(&Path) -> bool) -> Option<&Path> {
    path.ancestors().filter(|start| test(start)).last()
}
