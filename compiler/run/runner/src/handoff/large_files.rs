//! Git LFS files go back as pointers, and their content goes into the user's store.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use envc_error::{Context, Error, Result};

use super::Fingerprints;
use super::objections::Objection;
use crate::disk;
use crate::git::{Change, Entry, Git};
use crate::workspace::lfs::{self, LARGEST_POINTER, Pointer, STORE};
use crate::workspace::{PrivateClone, objects};

const LARGEST_CONTENT: u64 = 8 << 30;
/// In envc's git directory: content that was committed in place of a pointer.
const EXTRACTED: &str = "large-files";

/// The entries for those of the uncommitted `paths` that must become pointers. Their content stays
/// where it is.
pub(super) fn entries(
    clone: &PrivateClone,
    git: &Git,
    paths: &[&PathBuf],
) -> Result<BTreeMap<PathBuf, Entry>> {
    let (mut room, mut found, mut pointers) = (Room::default(), Vec::new(), Vec::new());
    for path in lfs::tracked(clone, paths.iter().map(|path| path.as_path()))? {
        let Some((file, kind)) = disk::unlinked(&clone.work, &path) else { continue };
        let is_pointer = kind.len() <= LARGEST_POINTER
            && Pointer::parse(&fs::read(&file).could_not("read the clone")?).is_some();
        if kind.len() > 0 && !is_pointer {
            room.take(kind.len())?;
            pointers.push(Pointer::to(&file).could_not("read the clone")?);
            found.push((path, if kind.mode() & 0o100 == 0 { "100644" } else { "100755" }));
        }
    }
    let ids = write_pointers(clone, git, &pointers)?;
    let entries = found.into_iter().zip(ids);
    Ok(entries.map(|((path, mode), id)| (path, Entry { mode: mode.into(), id })).collect())
}

/// What some commits need besides their objects.
#[derive(Default)]
pub(super) struct Content {
    /// For each pointer that is new to the user: a file that has its hash, and where it came in.
    files: BTreeMap<Pointer, (PathBuf, Change)>,
    /// By path and blob, the pointer for content that the guest committed as it was.
    replacements: BTreeMap<(PathBuf, String), String>,
}

impl Content {
    /// `commits` has one on each line. `store` is the user's, if the repository is still there.
    pub(super) fn of(clone: &PrivateClone, commits: &str, store: Option<&Path>) -> Result<Self> {
        let (git, mut content, mut room) = (clone.git(), Self::default(), Room::default());
        if !clone.has_lfs {
            return Ok(content);
        }
        let mut changes = git.changes(&["--stdin", "-m", "--root"], commits)?;
        changes.retain(|change| change.entry.mode.starts_with("100"));
        let tracked = lfs::tracked(clone, changes.iter().map(|change| change.path.as_path()))?;
        // A pointer needs its content even if no attribute names it any more.
        if disk::unlinked(&clone.work, Path::new(STORE).join("objects")).is_none() {
            changes.retain(|change| tracked.contains(&change.path));
        }
        let (mut raw, mut damaged) = (Vec::new(), BTreeMap::new());
        for (change, (size, pointer)) in changes.iter().zip(read_blobs(&git, &changes)?) {
            let Some(pointer) = pointer else {
                raw.extend((size > 0 && tracked.contains(&change.path)).then_some((change, size)));
                continue;
            };
            if content.files.contains_key(&pointer) || store.is_some_and(|it| pointer.is_in(it)) {
                continue;
            }
            let stored = pointer.place(Path::new(STORE));
            if let Some(file) = find(clone, &pointer, [&stored, &change.path], &mut room)? {
                content.files.insert(pointer, (file, change.clone()));
            } else if disk::unlinked(&clone.work, &stored).is_some() {
                damaged.insert(pointer, (&change.path, stored));
            }
        }
        damaged.retain(|pointer, _| !content.files.contains_key(pointer));
        if let Some((path, stored)) = damaged.into_values().next() {
            let message = format!("the Git LFS content of `{}` is damaged", path.display());
            return Err(Error::outside(message).help(format!(
                "remove {} from the clone, and add the file again",
                stored.display()
            )));
        }
        content.extract(clone, raw, &mut room).map(|()| content)
    }

    /// Makes pointers for blobs that should have been pointers.
    fn extract(
        &mut self,
        clone: &PrivateClone,
        mut raw: Vec<(&Change, u64)>,
        room: &mut Room,
    ) -> Result<()> {
        if raw.is_empty() {
            return Ok(());
        }
        let (git, folder) = (clone.git(), clone.directory.join(EXTRACTED));
        let (first, mut seen) = (git.tree(&clone.start)?, BTreeSet::new());
        raw.retain(|(Change { path, entry, .. }, _)| {
            first.get(path).is_none_or(|old| old.id != entry.id)
                && seen.insert((path.clone(), entry.id.clone()))
        });
        fs::create_dir_all(&folder).could_not("read the work")?;
        let mut pointers = Vec::new();
        for &(change, size) in &raw {
            room.take(size)?;
            let file = folder.join(&change.entry.id);
            let to = File::create(&file).could_not("read the work")?;
            git.write(&["cat-file", "blob", &change.entry.id], "", to)?;
            let pointer = Pointer::to(&file).could_not("read the work")?;
            self.files.insert(pointer, (file, change.clone()));
            pointers.push(pointer);
        }
        let blobs = raw.iter().map(|(change, _)| (change.path.clone(), change.entry.id.clone()));
        self.replacements.extend(blobs.zip(write_pointers(clone, &git, &pointers)?));
        Ok(())
    }

    pub(super) fn changes_commits(&self) -> bool {
        !self.replacements.is_empty()
    }

    /// What the branch gets in place of this change's entry, if it is not that.
    pub(super) fn replacement(&self, Change { path, entry, .. }: &Change) -> Option<Entry> {
        let id = self.replacements.get(&(path.clone(), entry.id.clone()))?;
        Some(Entry { mode: entry.mode.clone(), id: id.clone() })
    }

    pub(super) fn objections(&self, secrets: &Fingerprints) -> Result<Vec<Objection>> {
        let mut found = Vec::new();
        for (file, Change { commit, path, .. }) in self.files.values() {
            if secrets.is_in(file).could_not("search the work for secrets")? {
                let what =
                    format!("has the value of an exposed credential in `{}`", path.display());
                found.push(Objection { commit: commit.clone(), what });
            }
        }
        Ok(found)
    }

    pub(super) fn deliver(&self, store: &Path) -> Result<()> {
        let deliver = |(pointer, (file, _)): (&Pointer, &(PathBuf, Change))| {
            // The clone is deleted next.
            pointer
                .store(file, store)?
                .ok_or_else(|| io::Error::other("it has changed"))?
                .sync_all()
        };
        let delivered = self.files.iter().try_for_each(deliver);
        delivered.could_not(format_args!("copy a file into {}", store.display()))
    }
}

/// What is left of the limit. A file counts before it is read, since a sparse one costs the guest
/// nothing.
#[derive(Default)]
struct Room {
    taken: u64,
}

impl Room {
    fn take(&mut self, size: u64) -> Result<()> {
        self.taken = self.taken.saturating_add(size);
        if self.taken > LARGEST_CONTENT {
            return Err(Error::outside("the Git LFS files are larger than the limit of 8 GiB")
                .help("remove some from the clone and from its commits"));
        }
        Ok(())
    }
}

/// The first of the clone's `places` that has the content of `pointer`.
fn find(
    clone: &PrivateClone,
    pointer: &Pointer,
    places: [&PathBuf; 2],
    room: &mut Room,
) -> Result<Option<PathBuf>> {
    for (file, found) in places.into_iter().filter_map(|it| disk::unlinked(&clone.work, it)) {
        if found.is_file() && found.len() == pointer.size {
            room.take(pointer.size)?;
            if Pointer::to(&file).could_not("read the clone")? == *pointer {
                return Ok(Some(file));
            }
        }
    }
    Ok(None)
}

/// The size of each change's blob, and the pointer that it is.
fn read_blobs(git: &Git, changes: &[Change]) -> Result<Vec<(u64, Option<Pointer>)>> {
    if changes.is_empty() {
        return Ok(Vec::new());
    }
    let line = |change: &Change| format!("{}\n", change.entry.id);
    let unreadable = || Error::outside("`git cat-file` could not read a file of the work");
    let ids = String::from_iter(changes.iter().map(line));
    let sizes = git.line_from(&["cat-file", "--batch-check=%(objectsize)"], ids.as_bytes())?;
    let sizes: Option<Vec<u64>> = sizes.lines().map(|size| size.parse().ok()).collect();
    let sizes = sizes.ok_or_else(unreadable)?;
    let small = changes.iter().zip(&sizes).filter(|(_, size)| **size <= LARGEST_POINTER);
    let ids = String::from_iter(small.map(|(change, _)| line(change)));
    let output = git.feed(&["cat-file", "--batch=%(objecttype)"], ids.as_bytes())?;
    let (mut rest, mut blobs) = (&output[..], Vec::new());
    for size in sizes {
        let mut pointer = None;
        if size <= LARGEST_POINTER {
            let body = rest.strip_prefix(b"blob\n");
            let parts = body.and_then(|body| body.split_at_checked(size as usize + 1));
            let (blob, after) = parts.ok_or_else(unreadable)?;
            (pointer, rest) = (Pointer::parse(blob), after);
        }
        blobs.push((size, pointer));
    }
    Ok(blobs)
}

/// Returns the ids of their blobs.
fn write_pointers(clone: &PrivateClone, git: &Git, pointers: &[Pointer]) -> Result<Vec<String>> {
    if pointers.is_empty() {
        return Ok(Vec::new());
    }
    let folder = tempfile::tempdir_in(&clone.directory).could_not("write Git LFS pointers")?;
    let mut names = String::new();
    for (number, pointer) in pointers.iter().enumerate() {
        let file = folder.path().join(number.to_string());
        fs::write(&file, pointer.text()).could_not("write Git LFS pointers")?;
        names += &format!("{}\n", objects::quoted(&file));
    }
    let ask = ["hash-object", "-w", "--no-filters", "--stdin-paths"];
    Ok(git.line_from(&ask, names.as_bytes())?.lines().map(Into::into).collect())
}
