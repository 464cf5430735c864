//! Fills a clone's folder. One that holds an earlier checkout is moved by difference.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io;
use std::os::unix::fs::lchown;
use std::path::{Component, Path, PathBuf};

use envc_error::{Context, Error, Result};
use envc_store::Digest;
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps};
use serde::{Deserialize, Serialize};

use super::clone::{GUEST_INDEX, HISTORY, INDEX, SHOWN};
use super::history::History;
use super::ignore_rules::{self, LeftOut};
use super::index::Index;
use super::lfs::{self, LargeFiles};
use super::{Matcher, Origin, PrivateClone, objects};
use crate::disk;
use crate::git::{ABSENT, Entry, GITLINK, joined};

/// Lets `git submodule` take each as initialised, with none of the user's addresses.
const ACTIVE_SUBMODULES: &str = "[submodule]\n\tactive = .\n";

pub(crate) struct Recipe<'a> {
    pub branch: &'a str,
    pub matcher: &'a Matcher,
    pub with_submodules: bool,
    /// `None` in a sidecar, which knows no guest, and has no Git LFS store to use.
    pub guest: Option<GuestUser>,
}

#[derive(Clone, Copy, Serialize)]
pub(crate) struct GuestUser {
    /// Whose the files are, as the guest sees them.
    pub ids: (u32, u32),
    /// Whose they must be on the host, if not envc's.
    pub owner: Option<(u32, u32)>,
}

/// What a clone's folders hold. The default is for empty ones.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Contents {
    base: String,
    start: String,
    shape: Option<Digest>,
    left_out: LeftOut,
    history: History,
    large_files: LargeFiles,
    submodules: Vec<Submodule>,
}

#[derive(Serialize, Deserialize)]
struct Submodule {
    path: PathBuf,
    commit: String,
    contents: Contents,
}

impl Contents {
    /// The Git LFS files that are still pointers.
    pub(super) fn pointers(&self) -> Vec<PathBuf> {
        let inner = self.submodules.iter().flat_map(|Submodule { path, contents, .. }| {
            contents.pointers().into_iter().map(move |file| path.join(file))
        });
        self.large_files.absent.keys().cloned().chain(inner).collect()
    }

    fn is_empty(&self) -> bool {
        self.start.is_empty()
    }
}

/// For an earlier checkout that is of no use.
fn unfit(what: &str) -> Error {
    Error::outside(format!("{what} changed since the checkout was made"))
}

impl PrivateClone {
    /// `missing` is what the folders have lost of what they `held`. Returns each path that was
    /// written or removed. All these paths are from the workspace's root.
    pub(super) fn check_out(
        &mut self,
        recipe: &Recipe,
        within: &Path,
        held: &mut Contents,
        missing: &BTreeSet<PathBuf>,
    ) -> Result<Vec<PathBuf>> {
        self.choose_start(recipe, within, held)?;
        self.fill(recipe, within, held, missing)
    }

    fn choose_start(&mut self, recipe: &Recipe, within: &Path, held: &mut Contents) -> Result<()> {
        self.has_lfs = recipe.guest.is_some();
        self.lay_out(recipe).could_not("make the clone")?;
        let shape = Some(self.origin.shape().could_not("read the repository")?);
        let mut files = None;
        if recipe.with_submodules && held.base != self.base {
            list_submodules(files.insert(self.visible(recipe.matcher, within)?), held)?;
        }
        let mut is_same = held.base == self.base;
        for Submodule { path, commit, contents } in &mut held.submodules {
            let mut submodule = self.submodule(path, commit)?;
            submodule.choose_start(recipe, &within.join(&*path), contents)?;
            is_same &= submodule.start == contents.start;
            self.submodules.push(submodule);
        }
        let is_whole = !recipe.matcher.leaves_out_files()
            && self.origin.prefix.is_empty()
            && self.submodules.iter().all(Self::has_history)
            && self.has_all_objects(held)?;
        if !held.is_empty() && (held.shape != shape || is_whole != (held.start == held.base)) {
            return Err(unfit("the kind of repository"));
        }
        held.shape = shape;
        if is_whole {
            return Ok(());
        }
        let (objects, history) = (self.origin.common.join("objects"), self.directory.join(HISTORY));
        objects::transfer(&objects, &history, objects::link).could_not("make the clone")?;
        if is_same {
            self.start = held.start.clone();
            return Ok(());
        }
        let mut files = files.map_or_else(|| self.visible(recipe.matcher, within), Ok)?;
        for (Submodule { path, .. }, clone) in held.submodules.iter().zip(&self.submodules) {
            files.insert(path.clone(), Entry { mode: GITLINK.into(), id: clone.start.clone() });
        }
        self.start = self.synthetic(&files)?;
        let left_out = ignore_rules::left_out(self, &files, recipe.matcher, within)?;
        if !held.is_empty() && left_out.attributes != held.left_out.attributes {
            return Err(unfit("`.gitattributes`"));
        }
        held.left_out = left_out;
        Ok(())
    }

    fn lay_out(&self, recipe: &Recipe) -> io::Result<()> {
        let guest = self.work.join(".git");
        let submodules = if recipe.with_submodules { ACTIVE_SUBMODULES } else { "" };
        let for_guest = [submodules, if self.has_lfs { lfs::SETTINGS } else { "" }].concat();
        for (directory, settings) in [(&self.directory, ""), (&guest, for_guest.as_str())] {
            for folder in ["objects/pack", "objects/info", "refs", "info"] {
                fs::create_dir_all(directory.join(folder))?;
            }
            fs::write(directory.join("HEAD"), format!("ref: refs/heads/{}\n", recipe.branch))?;
            fs::write(directory.join("config"), self.origin.config() + settings)?;
        }
        fs::create_dir_all(guest.join("hooks"))?;
        if self.has_lfs {
            fs::write(guest.join(lfs::FILTER.0), lfs::FILTER.1)?;
        }
        for name in [HISTORY, SHOWN] {
            fs::create_dir_all(self.directory.join(name).join("pack"))?;
        }
        let shallow = self.origin.common.join("shallow");
        disk::present(fs::copy(shallow, self.directory.join("shallow")))?;
        self.borrow_from(Some(&self.origin.common))
    }

    /// False for a partial clone that lacks some of its history, and so can give only the present.
    fn has_all_objects(&self, held: &Contents) -> Result<bool> {
        let walk = || self.git().line(&["rev-list", "--quiet", "--objects", &self.base]).is_ok();
        Ok(!self.origin.is_partial()?
            || if held.is_empty() { walk() } else { held.start == held.base })
    }

    /// The files of `base` that the guest may see, without those that a partial clone skips.
    fn visible(&self, matcher: &Matcher, within: &Path) -> Result<BTreeMap<PathBuf, Entry>> {
        self.visible_in(&self.base, matcher, within)
    }

    /// The same of any commit.
    pub(crate) fn visible_in(
        &self,
        commit: &str,
        matcher: &Matcher,
        within: &Path,
    ) -> Result<BTreeMap<PathBuf, Entry>> {
        let mut files =
            self.git_without_files().tree(&format!("{commit}:{}", self.origin.prefix))?;
        let skipped = self.origin.skipped()?;
        files.retain(|path, entry| {
            !skipped.contains(path) && matcher.is_visible(&within.join(path), entry.mode == GITLINK)
        });
        Ok(files)
    }

    /// One commit with no parent, so that what is left out is in no object either.
    fn synthetic(&self, files: &BTreeMap<PathBuf, Entry>) -> Result<String> {
        let tree = self.tree_of(files)?;
        self.git().line(&["commit-tree", "-m", "The files that this task may see", &tree])
    }

    pub(crate) fn tree_of(&self, files: &BTreeMap<PathBuf, Entry>) -> Result<String> {
        let index = self.directory.join("synthetic-index");
        disk::remove(&index).could_not("list the files that the task may see")?;
        let git = self.git_without_files().with("GIT_INDEX_FILE", index);
        let lines = Vec::from_iter(files.iter().flat_map(|(path, entry)| entry.line(path)));
        git.feed(&["update-index", "-z", "--index-info"], &lines)?;
        match git.line(&["write-tree"]) {
            Err(error) if self.origin.is_partial()? => {
                let message = "this partial clone has not fetched some files of the task's commit";
                Err(Error::input(message)
                    .details(error.details)
                    .help("check that commit out once, so that git fetches them"))
            }
            tree => tree,
        }
    }

    /// The next submodule's clone, which has yet to be made.
    fn submodule(&self, path: &Path, commit: &str) -> Result<Self> {
        let folder = self.origin.root.join(&self.origin.prefix).join(path);
        let absent = || {
            Error::input(format!("the submodule {} is not checked out", path.display()))
                .help("run `git submodule update --init --recursive`")
        };
        // Its folder is made before git has judged the path.
        let is_plain =
            path.components().all(|part| matches!(part, Component::Normal(name) if name != ".git"));
        let origin = if is_plain && folder.is_dir() { Origin::find_if_any(&folder)? } else { None };
        let origin = origin.filter(|origin| origin.prefix.is_empty()).ok_or_else(absent)?;
        let directory = self.directory.join(format!("submodule-{}", self.submodules.len()));
        Ok(Self::planned(origin, commit.into(), self.work.join(path), directory))
    }

    fn fill(
        &self,
        recipe: &Recipe,
        within: &Path,
        held: &mut Contents,
        missing: &BTreeSet<PathBuf>,
    ) -> Result<Vec<PathBuf>> {
        let guest = self.work.join(".git");
        for directory in [&self.directory, &guest] {
            if !held.left_out.attributes.is_empty() {
                fs::write(directory.join("info/attributes"), &held.left_out.attributes)
                    .could_not("make the clone")?;
            }
        }
        let own = missing.iter().filter_map(|path| path.strip_prefix(within).ok());
        let own = own.filter(|path| !path.as_os_str().is_empty() && !path.starts_with(".git"));
        let mut paths: BTreeSet<PathBuf> = own.map(Into::into).collect();
        paths.extend(held.large_files.arrived(self));

        let Contents { start: old, history, large_files, .. } = &mut *held;
        let (packed, written) = std::thread::scope(|scope| {
            let packing = scope.spawn(|| history.advance(self));
            let written = self.write_files(old, &mut paths, large_files, recipe.guest);
            (packing.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), written)
        });
        packed.and(written)?;
        let finish = || {
            held.history.place(self)?;
            held.large_files.place(self)?;
            let head = guest.join("refs/heads").join(recipe.branch);
            fs::create_dir_all(head.parent().unwrap_or(&guest))?;
            fs::write(head, format!("{}\n", self.start))?;
            ignore_rules::add(&self.work, &held.left_out.ignored)?;
            if self.has_history() {
                disk::present(fs::copy(self.directory.join("shallow"), guest.join("shallow")))?;
            }
            fs::copy(self.directory.join(GUEST_INDEX), guest.join(INDEX))
        };
        finish().could_not("make the clone")?;
        (held.base, held.start) = (self.base.clone(), self.start.clone());

        let mut changed = Vec::from_iter(paths.iter().map(|path| within.join(path)));
        changed.push(within.into());
        for (clone, inner) in self.submodules.iter().zip(&mut held.submodules) {
            let within = within.join(&inner.path);
            changed.extend(clone.fill(recipe, &within, &mut inner.contents, missing)?);
        }
        Ok(changed)
    }

    /// Moves the files from the commit `old`, if there is one, and writes those among `paths`
    /// again. Adds all that differ to `paths`.
    fn write_files(
        &self,
        old: &str,
        paths: &mut BTreeSet<PathBuf>,
        large_files: &mut LargeFiles,
        guest: Option<GuestUser>,
    ) -> Result<()> {
        let git = self.git();
        if old.is_empty() {
            git.line(&["read-tree", "--reset", "-u", &self.start])?;
        } else if old != self.start {
            paths.extend(self.remove_outdated(old)?);
            git.line(&["read-tree", "--reset", &self.start])?;
        } else if paths.is_empty() {
            return Ok(());
        }
        let mut index = self.index(INDEX)?;
        let mut written: Vec<usize> = match old.is_empty() {
            true => index.all().collect(),
            false => paths.iter().filter_map(|path| index.find(path)).collect(),
        };
        written.sort_unstable();
        if !old.is_empty() && !written.is_empty() {
            let names = joined(written.iter().map(|at| index.path(*at)));
            git.feed(&["checkout-index", "--force", "-z", "--stdin"], &names)?;
        } else if old == self.start {
            return Ok(());
        }
        written.retain(|at| !index.is_gitlink(*at));
        large_files.fill(self, &index, &written)?;
        self.write_indexes(&mut index, &written, guest).could_not("make the clone")
    }

    /// Removes the files of `old` that `start` does not have as they are. Returns all that differ.
    fn remove_outdated(&self, old: &str) -> Result<Vec<PathBuf>> {
        let changes = self.git().changes(&[old, &self.start], "")?;
        // They say how other files are written.
        if changes.iter().any(|change| change.path.ends_with(".gitattributes")) {
            return Err(unfit("`.gitattributes`"));
        }
        for change in &changes {
            let stays = change.old_mode == GITLINK && change.entry.mode == GITLINK;
            if change.old_mode != ABSENT && !stays {
                disk::remove(&self.work.join(&change.path)).could_not("make the clone")?;
                for folder in change.path.ancestors().skip(1) {
                    // This fails for one that still has files.
                    _ = fs::remove_dir(self.work.join(folder));
                }
            }
        }
        Ok(changes.into_iter().map(|change| change.path).collect())
    }

    /// With true stat data, neither envc's git nor the guest's has to read any file again.
    fn write_indexes(
        &self,
        index: &mut Index,
        written: &[usize],
        guest: Option<GuestUser>,
    ) -> io::Result<()> {
        // git distrusts the entry of a file that is from the same second as the index.
        let second = jiff::Timestamp::now().as_second() - 2;
        for &at in written {
            let file = self.work.join(index.path(at));
            if let Some((uid, gid)) = guest.and_then(|guest| guest.owner) {
                lchown(&file, Some(uid), Some(gid))?;
            }
            // With a time of its own, no file can pass for another of the same size.
            let past = Timespec { tv_sec: second, tv_nsec: at as _ };
            let times = Timestamps { last_access: past, last_modification: past };
            rustix::fs::utimensat(CWD, &file, &times, AtFlags::SYMLINK_NOFOLLOW)?;
            index.set_stat(at, &fs::symlink_metadata(&file)?);
        }
        index.write(&self.directory.join(INDEX))?;
        if let Some(guest) = guest {
            index.set_owner(guest.ids);
        }
        index.write(&self.directory.join(GUEST_INDEX))
    }
}

/// Notes which commit `files` have for each submodule.
fn list_submodules(files: &BTreeMap<PathBuf, Entry>, held: &mut Contents) -> Result<()> {
    let links = Vec::from_iter(files.iter().filter(|(_, entry)| entry.mode == GITLINK));
    if held.is_empty() {
        held.submodules.extend(links.iter().map(|(path, _)| Submodule {
            path: path.to_path_buf(),
            commit: String::new(),
            contents: Contents::default(),
        }));
    }
    if !held.submodules.iter().map(|it| &it.path).eq(links.iter().map(|(path, _)| *path)) {
        return Err(unfit("the list of submodules"));
    }
    for (submodule, (_, entry)) in held.submodules.iter_mut().zip(links) {
        submodule.commit = entry.id.clone();
    }
    Ok(())
}
