use std::fs::{self, File};
use std::io::{self, BufReader, Seek, Write};
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;

use envc_error::{Context, Error, Result};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use crate::{Digest, Hashing, Store, is_marked, mark};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Blob {
    pub digest: Digest,
    pub size: u64,
}

impl Store {
    pub fn blob_path(&self, digest: Digest) -> PathBuf {
        self.versioned.join("blobs/sha256").join(digest.hex())
    }

    /// Whether the blob is present and intact. It is hashed only if its time has changed.
    pub fn has(&self, blob: Blob) -> bool {
        let Ok(found) = fs::metadata(self.blob_path(blob.digest)) else { return false };
        found.len() == blob.size && (is_marked(&found) || self.open_verified(blob).is_some())
    }

    /// Opens a blob after hashing it. A damaged one is removed, so that it is made again.
    pub fn open_verified(&self, blob: Blob) -> Option<File> {
        let mut file = self.copy_and_hash(blob, &mut io::sink()).ok()??;
        file.rewind().ok().map(|()| file)
    }

    /// Copies a blob out, hashing it on the way.
    pub fn copy_verified(&self, blob: Blob, out: &mut impl Write) -> Result<()> {
        if !self.blob_path(blob.digest).exists() {
            return Err(self.after_damage(blob));
        }
        let copied = self.copy_and_hash(blob, out);
        let copied = copied.could_not(format_args!("copy {} out of the store", blob.digest))?;
        copied.map(drop).ok_or_else(|| self.after_damage(blob))
    }

    /// [`Store::open_verified`], for a blob that the command cannot do without.
    pub fn open_needed(&self, blob: Blob) -> Result<File> {
        self.open_verified(blob).ok_or_else(|| self.after_damage(blob))
    }

    /// Removes every damaged blob, not only this one, so that one more run is enough.
    pub fn after_damage(&self, blob: Blob) -> Error {
        let folder = self.versioned.join("blobs/sha256");
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let digest = entry.file_name().to_str().and_then(Digest::from_hex);
            digest.and_then(|digest| self.open_verified(Blob { digest, size: 0 }));
        }
        self.has_found_damage.store(true, Relaxed);
        Error::outside(format!("{} was damaged in the store", blob.digest))
            .help("the damaged files have been removed; run the command again")
    }

    /// Runs `work` a second time if it failed on damage, all of which has then been removed.
    pub fn repairing<T, E>(&self, work: impl Fn() -> Result<T, E>) -> Result<T, E> {
        work().or_else(|error| match self.has_found_damage.swap(false, Relaxed) {
            true => work(),
            false => Err(error),
        })
    }

    fn copy_and_hash(&self, blob: Blob, out: &mut impl Write) -> io::Result<Option<File>> {
        let path = self.blob_path(blob.digest);
        let mut input = BufReader::with_capacity(256 << 10, File::open(&path)?);
        let mut out = Hashing::new(out);
        io::copy(&mut input, &mut out)?;
        if out.digest() != blob.digest {
            fs::remove_file(path)?;
        }
        Ok((out.blob() == blob).then(|| input.into_inner()))
    }

    pub fn put(&self, bytes: &[u8]) -> Result<Blob> {
        let mut writer = self.writer()?;
        writer.write_all(bytes).could_not("write to the store")?;
        writer.commit()
    }

    pub fn writer(&self) -> Result<BlobWriter<'_>> {
        Ok(BlobWriter { store: self, file: Hashing::new(self.draft()?) })
    }

    /// For a blob that is not written from start to end. [`Store::adopt`] takes it.
    pub fn draft(&self) -> Result<NamedTempFile> {
        NamedTempFile::new_in(self.scratch()).could_not("write to the store")
    }

    /// The file keeps its holes.
    pub fn adopt(&self, draft: NamedTempFile) -> Result<Blob> {
        let blob = draft.reopen().and_then(Blob::of_file).could_not("write to the store")?;
        self.seal(draft, blob)
    }

    fn seal(&self, draft: NamedTempFile, blob: Blob) -> Result<Blob> {
        if self.open_verified(blob).is_some() {
            return Ok(blob);
        }
        let seal = || {
            let file = draft.as_file();
            #[cfg(unix)]
            file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o444))?;
            mark(file)?;
            file.sync_all()?;
            fs::rename(draft.path(), self.blob_path(blob.digest))
        };
        seal().could_not("write to the store").map(|()| blob)
    }
}

/// A blob being written. Dropping it leaves nothing.
pub struct BlobWriter<'a> {
    store: &'a Store,
    file: Hashing<NamedTempFile>,
}

impl BlobWriter<'_> {
    pub fn so_far(&self) -> Blob {
        self.file.blob()
    }

    pub fn commit(self) -> Result<Blob> {
        let blob = self.so_far();
        self.store.seal(self.file.into_inner(), blob)
    }
}

impl Write for BlobWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_blob_changed_in_place_is_noticed_and_removed() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(folder.path()).unwrap();
        let blob = store.put(b"sound").unwrap();
        assert!(store.has(blob));

        let path = store.blob_path(blob.digest);
        fs::remove_file(&path).unwrap();
        fs::write(&path, b"wrong").unwrap();
        assert!(!store.has(blob));
        assert!(!path.exists());
    }
}
