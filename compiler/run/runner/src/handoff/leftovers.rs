//! Commits what the guest left uncommitted. `git add` is not used: it would start git in nested
//! repositories, with the guest's settings.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use envc_error::{Context, Error, Result};
use envc_sandbox::limits::FreeSpace;

use super::capture::{Capture, Files};
use super::quarantine::{LARGEST_WORK, WORK_INDEX, too_large};
use super::{large_files, narrow};
use crate::disk;
use crate::git::{Entry, GITLINK, Git, as_path, items, joined, listed};
use crate::workspace::index::Index;
use crate::workspace::{GUEST_INDEX, INDEX, PrivateClone};

pub(super) const UNCOMMITTED: &str = "Changes that the task left uncommitted";
const STAGED: &str = "Changes that the task staged and then replaced";

pub(super) fn is_made_by_envc(git: &Git, commit: &str) -> bool {
    let text = git.line(&["rev-list", "-n1", "--format=%s", commit]);
    text.is_ok_and(|text| matches!(text.lines().nth(1), Some(UNCOMMITTED | STAGED)))
}

/// Returns the new tip, and those of `files` that it does not have.
pub(super) fn commit(
    capture: &mut Capture,
    git: &Git,
    head: &str,
    mut files: Files,
) -> Result<(String, Files)> {
    let clone = capture.clone;
    if head != clone.start {
        git.line(&["read-tree", "--reset", head])?;
    }
    let committed = clone.index(WORK_INDEX)?;
    let staged = Staged::read(clone, git, head, &committed)?;
    if staged.has_conflicts {
        capture.leave_behind("a conflict is unresolved, so the branch may hold its markers");
    }
    let (gitlinks, contents): (Vec<_>, Vec<_>) =
        staged.entries.iter().partition(|(_, entry)| entry.mode == GITLINK);
    remove(git, &Vec::from_iter(&staged.removed))?;
    set(git, &gitlinks)?;
    distrust_times(git, &files, (&committed, &staged), capture.changes.is_some())?;

    let suspects = narrow::suspects(capture, git, head, staged.paths(), &mut files)?;
    let mut changed = changes(capture, git, &files, (&committed, &staged), suspects)?;
    if capture.setup.has_run() {
        leave_out_setup(capture, git, head, &files, &staged, &mut changed)?;
    }
    let mut tip = head.to_owned();
    let index = if changed.is_empty() && staged.is_empty() {
        committed
    } else {
        let (mut present, absent): (Vec<&PathBuf>, Vec<_>) =
            changed.iter().partition(|path| files.contains_key(*path));
        let pointers = large_files::entries(clone, git, &present)?;
        present.retain(|path| !pointers.contains_key(*path));
        check_size(clone, present.iter().map(|path| files[*path].size))?;
        remove(git, &absent)?;
        git.feed(&["update-index", "--add", "--replace", "-z", "--stdin"], &joined(present))?;
        set(git, &Vec::from_iter(&pointers))?;
        let index = clone.index(WORK_INDEX)?;
        tip = commit_replaced(clone, git, head, contents, [&committed, &index])?;
        tip = git.commit_index(&tip, UNCOMMITTED)?;
        index
    };
    files.retain(|path, _| !index.has_file(path));
    Ok((tip, files))
}

/// git compares whole seconds, so it can miss a change that keeps a file's size and time, as `cp -p`
/// does just after the checkout. An entry that is set again has no stat data, so its file is read.
fn distrust_times(
    git: &Git,
    files: &Files,
    (committed, staged): (&Index, &Staged),
    are_all_touched: bool,
) -> Result<()> {
    let doubtful = files.iter().filter_map(|(path, stamp)| {
        let at = committed.find(path).filter(|at| !committed.is_gitlink(*at))?;
        let (then, now) = (committed.modified(at), stamp.modified);
        let is_doubtful = then.0 == now.0 && (are_all_touched || then != now);
        (is_doubtful && !staged.drops(path)).then(|| (path, committed.entry(at)))
    });
    let doubtful = Vec::from_iter(doubtful);
    set(git, &Vec::from_iter(doubtful.iter().map(|(path, entry)| (*path, entry))))
}

/// Paths that may differ from HEAD, without those that are ignored and not staged.
fn changes(
    capture: &Capture,
    git: &Git,
    files: &Files,
    (committed, staged): (&Index, &Staged),
    suspects: Option<BTreeSet<PathBuf>>,
) -> Result<BTreeSet<PathBuf>> {
    let differing = || {
        git.feed(
            &["diff-files", "--name-only", "-z", "--no-renames", "--ignore-submodules=all"],
            b"",
        )
    };
    if capture.setup.has_run() || capture.clone.is_copy {
        // Without a refresh, a file with only a new timestamp would be reported as made by `setup`.
        git.line(&["update-index", "-q", "--ignore-submodules", "--refresh"])?;
    }
    let mut listing = match suspects {
        None => differing()?,
        // `files` lacks any other path, so it would count as removed.
        Some(suspects) if capture.setup.has_run() => {
            joined(items(&differing()?).map(as_path).filter(|path| suspects.contains(*path)))
        }
        Some(suspects) => {
            joined(suspects.iter().filter(|path| committed.has_file(path) && !staged.drops(path)))
        }
    };
    if !staged.removed.is_empty() || files.keys().any(|path| committed.find(path).is_none()) {
        listing.extend(git.feed(&["ls-files", "-z", "--others", "--exclude-standard"], b"")?);
    }
    // A nested repository is listed as a folder.
    let listed = items(&listing).filter(|path| !path.ends_with(b"/")).map(as_path);
    let listed = listed.filter(|path| {
        files.contains_key(*path)
            || committed.find(path).is_some() && !staged.skipped.contains(*path)
    });
    let newly_tracked = staged
        .entries
        .iter()
        .filter(|(path, entry)| entry.mode != GITLINK && files.contains_key(*path));
    Ok(listed.chain(newly_tracked.map(|(path, _)| &**path)).map(Into::into).collect())
}

/// Drops each change that `setup` made, unless the agent has staged or committed that path.
fn leave_out_setup(
    capture: &mut Capture,
    git: &Git,
    head: &str,
    files: &Files,
    staged: &Staged,
    changed: &mut BTreeSet<PathBuf>,
) -> Result<()> {
    let start = &capture.clone.start;
    let ask = ["diff-tree", "-r", "--name-only", "-z", "--no-renames", start, head];
    let listing = git.feed(&ask, b"")?;
    let mut handled: BTreeSet<_> = items(&listing).map(as_path).collect();
    handled.extend(staged.paths().map(PathBuf::as_path));
    let products = changed.extract_if(.., |path| {
        !handled.contains(&**path)
            && capture.setup.is_untouched(&capture.within.join(path), files.get(path))
    });
    let products: Vec<_> = products.map(|path| capture.within.join(path)).collect();
    capture.outcome.from_setup.extend(products.iter().map(|path| path.display().to_string()));
    Ok(())
}

/// The objects are written three times: loose, in quarantine, and in the user's repository.
fn check_size(clone: &PrivateClone, sizes: impl Iterator<Item = u64>) -> Result<()> {
    let size = sizes.fold(0, u64::saturating_add);
    let free = FreeSpace::of(&clone.directory).could_not("measure the free space")?;
    if size > LARGEST_WORK {
        Err(too_large())
    } else if size * 3 > free.bytes {
        Err(Error::outside("No space left on the disk to commit what the task left uncommitted")
            .help("free some space, or remove large files from the clone"))
    } else {
        Ok(())
    }
}

/// Content that only the guest's index holds gets a commit of its own, on top of `head`.
fn commit_replaced(
    clone: &PrivateClone,
    git: &Git,
    head: &str,
    mut staged: Vec<(&PathBuf, &Entry)>,
    elsewhere: [&Index; 2],
) -> Result<String> {
    if !staged.is_empty() {
        let ids = elsewhere.into_iter().flat_map(|index| index.all().map(move |at| index.id(at)));
        let known: HashSet<&[u8]> = ids.collect();
        staged.retain(|(_, it)| !hex::decode(&it.id).is_ok_and(|id| known.contains(id.as_slice())));
    }
    if !staged.is_empty() {
        // `git add --intent-to-add` stages the empty file.
        let empty = git.line(&["hash-object", "--stdin"])?;
        staged.retain(|(_, entry)| entry.id != empty);
    }
    if staged.is_empty() {
        return Ok(head.into());
    }
    let index = clone.directory.join("staged-index");
    disk::remove(&index.with_extension("lock")).could_not("commit what is staged")?;
    let git = git.with("GIT_INDEX_FILE", index);
    git.line(&["read-tree", head])?;
    set(&git, &staged)?;
    git.commit_index(head, STAGED)
}

fn remove(git: &Git, paths: &[impl AsRef<Path>]) -> Result<()> {
    if !paths.is_empty() {
        git.feed(&["update-index", "--force-remove", "-z", "--stdin"], &joined(paths))?;
    }
    Ok(())
}

fn set(git: &Git, entries: &[(&PathBuf, &Entry)]) -> Result<()> {
    if !entries.is_empty() {
        let lines = Vec::from_iter(entries.iter().flat_map(|(path, entry)| entry.line(path)));
        git.feed(&["update-index", "-z", "--index-info"], &lines)?;
    }
    Ok(())
}

/// How the guest's index differs from HEAD.
#[derive(Default)]
struct Staged {
    entries: BTreeMap<PathBuf, Entry>,
    removed: BTreeSet<PathBuf>,
    /// What a sparse checkout leaves out.
    skipped: BTreeSet<PathBuf>,
    has_conflicts: bool,
}

impl Staged {
    fn read(clone: &PrivateClone, git: &Git, head: &str, committed: &Index) -> Result<Self> {
        let Some(index) = changed_index(clone, head).could_not("read the clone's index")? else {
            return Ok(Self::default());
        };
        let listing = git.with("GIT_INDEX_FILE", index).feed(&["ls-files", "-z", "-t", "-s"], b"");
        let listing = listing.map_err(|error| error.help("remove .git/index from the clone"))?;
        let (mut staged, mut tracked) = (Self::default(), vec![false; committed.all().len()]);
        for (words, path) in listed(&listing) {
            let [tag, mode, id, stage] = words[..] else { continue };
            let entry = Entry { mode: mode.into(), id: id.into() };
            let at = committed.find(path);
            if let Some(at) = at {
                tracked[at] = true;
            }
            staged.has_conflicts |= stage != "0";
            staged.skipped.extend((tag == "S").then(|| path.into()));
            if stage == "0" && at.is_none_or(|at| committed.entry(at) != entry) {
                staged.entries.insert(path.into(), entry);
            }
        }
        let removed = committed.all().filter(|at| !tracked[*at]);
        staged.removed = removed.map(|at| committed.path(at).into()).collect();
        Ok(staged)
    }

    fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.entries.keys().chain(&self.removed)
    }

    /// Whether `path` is no longer tracked as a file.
    fn drops(&self, path: &Path) -> bool {
        self.removed.contains(path) || self.entries.get(path).is_some_and(|it| it.mode == GITLINK)
    }

    fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.removed.is_empty()
    }
}

/// The guest's index, unless there is none or it is as envc made it.
pub(super) fn changed_index(clone: &PrivateClone, head: &str) -> io::Result<Option<PathBuf>> {
    let Some(bytes) = disk::read(&clone.work, ".git/index")? else { return Ok(None) };
    // An earlier release gave the guest envc's own index.
    let given = |name: &str| fs::read(clone.directory.join(name));
    if head == clone.start && bytes == given(GUEST_INDEX).or_else(|_| given(INDEX))? {
        return Ok(None);
    }
    // git looks for the rest of a split index in the directory that it runs in.
    let guest = clone.work.join(".git");
    for name in disk::names(&guest)? {
        if name.as_encoded_bytes().starts_with(b"sharedindex.")
            && let Some(part) = disk::read(&guest, &name)?
        {
            fs::write(clone.directory.join(name), part)?;
        }
    }
    Ok(Some(guest.join("index")))
}
