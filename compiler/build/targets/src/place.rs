//! Puts a blob of the store where an artifact has it. What is there already is hashed, since a
//! fault of the disk changes neither a file's size nor its time.

use std::fs;
use std::path::{Path, PathBuf};

use envc_error::{Context, Result};
use envc_store::{Blob, Sparse, Store, check_replaceable, draft_of, mark};
use rayon::prelude::*;

use crate::Output;

impl Output<'_> {
    /// Fails if `blob` would take the place of a file that is the user's.
    pub(crate) fn check_free(&self, blob: Blob, path: &Path) -> Result<()> {
        match self.folder {
            Some(_) => check_replaceable(path, |_| Ok(blob.is_at(path))),
            None => Ok(()),
        }
    }

    /// In the store each is a link, and elsewhere a copy.
    pub(crate) fn place(&self, files: &[(Blob, PathBuf)]) -> Result<()> {
        let is_needed = |(blob, path): &&(Blob, PathBuf)| !blob.is_at(path);
        let needed: Vec<_> = files.par_iter().with_max_len(1).filter(is_needed).collect();
        for (blob, path) in needed {
            if self.folder.is_some() || !link(*blob, path, self.store)? {
                copy(*blob, path, self.store)?;
            }
        }
        Ok(())
    }
}

/// False where the file system has no links.
fn link(blob: Blob, path: &Path, store: &Store) -> Result<bool> {
    store.open_needed(blob)?;
    _ = fs::remove_file(path);
    Ok(fs::hard_link(store.blob_path(blob.digest), path).is_ok())
}

pub(crate) fn copy(blob: Blob, path: &Path, store: &Store) -> Result<()> {
    let action = format!("write {}", path.display());
    let draft = draft_of(path).could_not(&action)?;
    store.copy_verified(blob, &mut Sparse(draft.as_file()))?;
    mark(draft.as_file()).could_not(&action)?;
    draft.persist(path).map(drop).could_not(&action)
}
