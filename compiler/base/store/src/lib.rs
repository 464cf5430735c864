//! The content-addressed store.
//!
//! ```text
//! v1/blobs/sha256/HEX    downloads, layers and manifests, read-only
//! v1/records/KIND/HEX    small JSON notes, keyed by the hash of what determines them
//! v1/artifacts/          layouts, archives and bundles, named by digest
//! v1/shortcuts/KIND/     unpacked packages and trees, which only save time
//! v1/lock                shared by every user of the store, and held exclusively by `gc`
//! v1/tmp/NAME            one process's scratch, in use while NAME.lock is locked
//! ```
//!
//! Everything is written in scratch and renamed into place, so a reader never sees half a file
//! and any number of processes may share the store.

mod blob;
mod collect;
mod digest;
mod draft;
mod owned;
mod scratch;
mod shortcuts;
mod sparse;

use std::fs;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;

use envc_error::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use blob::{Blob, BlobWriter};
pub use collect::{Freed, Keep};
pub use digest::{Digest, Hashing};
pub use draft::{draft_of, replace, sync};
pub use owned::{check_replaceable, is_marked, mark, not_ours};
use scratch::Scratch;
pub use sparse::Sparse;

/// The first `limit` bytes, or all if there are fewer.
pub fn read_start(input: impl Read, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(limit).read_to_end(&mut bytes).map(|_| bytes)
}

/// Names this run of the machine. What an earlier one wrote and did not sync may be incomplete.
pub fn boot_id() -> io::Result<String> {
    Ok(fs::read_to_string("/proc/sys/kernel/random/boot_id")?.trim().into())
}

pub struct Store {
    root: PathBuf,
    versioned: PathBuf,
    scratch: Scratch,
    lock: fs::File,
    has_found_damage: AtomicBool,
}

impl Store {
    pub fn open(root: &Path) -> Result<Self> {
        let open = || {
            let root = std::path::absolute(root)?;
            let versioned = root.join("v1");
            fs::create_dir_all(versioned.join("blobs/sha256"))?;
            fs::create_dir_all(versioned.join("artifacts"))?;
            tracing::debug!("opening the store at {}, after any running `envc gc`", root.display());
            let lock = collect::share(&versioned.join("lock"))?;
            let scratch = Scratch::create(&versioned.join("tmp"))?;
            let has_found_damage = false.into();
            io::Result::Ok(Self { root, versioned, scratch, lock, has_found_damage })
        };
        open()
            .could_not(format_args!("open the store at {}", root.display()))
            .map_err(|error| error.help("set ENVC_STORE to a folder that you can write"))
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn artifacts(&self) -> PathBuf {
        self.versioned.join("artifacts")
    }

    /// A private folder that is removed with this handle, or by a later [`Store::sweep`].
    pub fn scratch(&self) -> &Path {
        &self.scratch.path
    }

    /// Removes what killed processes left behind. False if this user cannot remove all of it.
    pub fn sweep(&self) -> bool {
        scratch::sweep(&self.versioned.join("tmp"))
    }

    /// A record that is missing or unreadable is a cache miss.
    pub fn record<T: DeserializeOwned>(&self, kind: &str, key: Digest) -> Option<T> {
        serde_json::from_slice(&fs::read(self.record_path(kind, key)).ok()?).ok()
    }

    pub fn put_record(&self, kind: &str, key: Digest, value: &impl Serialize) -> Result<()> {
        let put = || {
            let mut file = tempfile::NamedTempFile::new_in(self.scratch())?;
            file.write_all(&serde_json::to_vec(value)?)?;
            fs::create_dir_all(self.versioned.join("records").join(kind))?;
            fs::rename(file.into_temp_path(), self.record_path(kind, key))
        };
        put().could_not("write to the store")
    }

    fn record_path(&self, kind: &str, key: Digest) -> PathBuf {
        self.versioned.join("records").join(kind).join(key.hex())
    }
}
