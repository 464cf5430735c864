//! Git LFS, with no git-lfs and no network: its pointers, and its store of files named by hash.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use envc_error::{Context, Result};
use envc_store::{Digest, Hashing};
use serde::{Deserialize, Serialize};

use super::PrivateClone;
use super::index::Index;
use crate::disk;
use crate::git::{as_path, joined};

/// The guest's store, from the root of its clone.
pub(crate) const STORE: &str = ".git/lfs";
pub(crate) const LARGEST_POINTER: u64 = 1023;
const VERSION: &str = "version https://git-lfs.github.com/spec/v1";

/// For the guest's git alone. Without it, a file that was only touched would look changed.
pub(super) const FILTER: (&str, &str) = ("envc-lfs", include_str!("lfs-filter.sh"));
pub(super) const SETTINGS: &str = r#"[filter "lfs"]
	clean = sh \"$(git rev-parse --git-common-dir)/envc-lfs\" clean
	smudge = sh \"$(git rev-parse --git-common-dir)/envc-lfs\" smudge
[lfs]
	skipdownloaderrors = true
"#;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Pointer {
    digest: Digest,
    pub size: u64,
}

impl Pointer {
    pub(crate) fn parse(bytes: &[u8]) -> Option<Self> {
        let text = str::from_utf8(bytes).ok().filter(|text| text.starts_with(VERSION))?;
        let field = |key: &str| text.lines().find_map(|line| line.strip_prefix(key));
        let digest = Digest::from_hex(field("oid sha256:")?)?;
        Some(Self { digest, size: field("size ")?.parse().ok()? })
    }

    /// The pointer to the content of `file`.
    pub(crate) fn to(file: &Path) -> io::Result<Self> {
        Self::while_copying(file, io::sink())
    }

    fn while_copying(file: &Path, to: impl Write) -> io::Result<Self> {
        let mut hashing = Hashing::new(to);
        let mut file = io::BufReader::with_capacity(1 << 18, File::open(file)?);
        let size = io::copy(&mut file, &mut hashing)?;
        Ok(Self { digest: hashing.digest(), size })
    }

    pub(crate) fn text(&self) -> String {
        format!("{VERSION}\noid {}\nsize {}\n", self.digest, self.size)
    }

    /// Where its content is, in `store`.
    pub(crate) fn place(&self, store: &Path) -> PathBuf {
        let name = self.digest.hex();
        store.join("objects").join(&name[..2]).join(&name[2..4]).join(&name)
    }

    pub(crate) fn is_in(&self, store: &Path) -> bool {
        fs::metadata(self.place(store)).is_ok_and(|it| it.is_file() && it.len() == self.size)
    }

    /// Copies `file` into `store`. `None` if it is not this pointer's content.
    pub(crate) fn store(&self, file: &Path, store: &Path) -> io::Result<Option<File>> {
        let place = self.place(store);
        fs::create_dir_all(place.parent().unwrap_or(store))?;
        let mut draft = envc_store::draft_of(&place)?;
        if Self::while_copying(file, draft.as_file_mut())? != *self {
            return Ok(None);
        }
        Ok(Some(draft.persist(place)?))
    }
}

/// Those of `paths` that the clone's `.gitattributes` files send to LFS.
pub(crate) fn tracked<'a>(
    clone: &PrivateClone,
    paths: impl IntoIterator<Item = &'a Path>,
) -> Result<BTreeSet<PathBuf>> {
    let paths = joined(paths);
    if !clone.has_lfs || paths.is_empty() {
        return Ok(BTreeSet::new());
    }
    // A large index takes long to read, and the files are all there.
    let git = clone.git().with("GIT_INDEX_FILE", clone.directory.join("no-index"));
    let listing = git.feed(&["check-attr", "-z", "--stdin", "filter"], &paths)?;
    let fields = Vec::from_iter(listing.split(|byte| *byte == 0));
    let answers = fields.as_chunks::<3>().0.iter().filter(|[.., value]| *value == b"lfs");
    Ok(answers.map(|[path, ..]| as_path(path).into()).collect())
}

/// The files of a checkout that are pointers in its commit.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct LargeFiles {
    filled: BTreeMap<PathBuf, Pointer>,
    /// Those whose content the user does not have.
    pub absent: BTreeMap<PathBuf, Pointer>,
}

impl LargeFiles {
    /// Those whose content the user has fetched since.
    pub(super) fn arrived(&self, clone: &PrivateClone) -> Vec<PathBuf> {
        let store = clone.origin.lfs_store(&clone.origin.common);
        let arrived = self.absent.iter().filter(|(_, pointer)| pointer.is_in(&store));
        arrived.map(|(path, _)| path.clone()).collect()
    }

    /// Replaces the pointers among the entries that were just `written`, which are in order.
    pub(super) fn fill(
        &mut self,
        clone: &PrivateClone,
        index: &Index,
        written: &[usize],
    ) -> Result<()> {
        for known in [&mut self.filled, &mut self.absent] {
            known.retain(|path, _| {
                index.find(path).is_some_and(|at| written.binary_search(&at).is_err())
            });
        }
        for path in tracked(clone, written.iter().map(|at| index.path(*at)))? {
            let action = format!("give {} its content from Git LFS", path.display());
            self.fill_one(clone, path).could_not(action)?;
        }
        Ok(())
    }

    fn fill_one(&mut self, clone: &PrivateClone, path: PathBuf) -> io::Result<()> {
        let file = clone.work.join(&path);
        let found = fs::symlink_metadata(&file)?;
        if !found.is_file() || found.len() > LARGEST_POINTER {
            return Ok(());
        }
        let text = fs::read(&file)?;
        let Some(pointer) = Pointer::parse(&text) else { return Ok(()) };
        // With more lines, an extension must decode the content.
        if text.len() <= pointer.text().len() + 3 && supply(clone, &pointer)? {
            let mut content = File::open(pointer.place(&clone.work.join(STORE)))?;
            io::copy(&mut content, &mut File::create(file)?)?;
            self.filled.insert(path, pointer);
        } else {
            self.absent.insert(path, pointer);
        }
        Ok(())
    }

    /// Leaves the guest's store with the content of these files, and of no others.
    pub(super) fn place(&self, clone: &PrivateClone) -> io::Result<()> {
        for pointer in self.filled.values() {
            if !supply(clone, pointer)? {
                return Err(io::Error::other("a file has gone from the Git LFS store"));
            }
        }
        let store = clone.work.join(STORE);
        let places = Vec::from_iter(self.filled.values().map(|pointer| pointer.place(&store)));
        let kept = BTreeSet::from_iter(places.iter().flat_map(|place| place.ancestors()));
        disk::walk(&store, |path, _| match kept.contains(path) {
            true => Ok(true),
            false => disk::remove(path).map(|()| false),
        })
    }
}

/// Whether the guest's store has the content, after copying it from the user's if need be.
fn supply(clone: &PrivateClone, pointer: &Pointer) -> io::Result<bool> {
    let (user, guest) = (clone.origin.lfs_store(&clone.origin.common), clone.work.join(STORE));
    Ok(pointer.is_in(&guest)
        || pointer.is_in(&user) && pointer.store(&pointer.place(&user), &guest)?.is_some())
}
