//! Files that are known by a hash alone, as in other tools' lock files.

use std::fmt;
use std::fs::{self, File};
use std::io::{Read, Write};

use envc_error::{Context, Error, Result};
use envc_store::{Blob, Digest};
use sha2::{Digest as _, Sha512};

use crate::{ANYTHING, Address, Fetcher, HttpFailure, from_first, wrong_hash};

const LARGEST_FILE: u64 = 16 << 30;
/// Which blob has a SHA-512.
const RECORD_KIND: &str = "sha512";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hash {
    Sha256(Digest),
    Sha512([u8; 64]),
}

impl fmt::Display for Hash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sha256(digest) => digest.fmt(f),
            Self::Sha512(bytes) => write!(f, "sha512:{}", hex::encode(bytes)),
        }
    }
}

impl Fetcher<'_> {
    /// Like [`Fetcher::blob`]. `addresses` is asked only if the store lacks the file.
    pub fn by_hash(
        &self,
        hash: Hash,
        addresses: impl FnOnce() -> Result<Vec<Address>>,
    ) -> Result<Option<(Blob, File)>> {
        let mut found = self.stored(hash);
        if found.is_none()
            && let Some(blob) =
                from_first(&self.http, &addresses()?, |at| self.download_unsized(hash, at))?
        {
            found = Some((blob, self.open_stored(blob)?));
        }
        Ok(found.inspect(|(blob, _)| self.note(*blob)))
    }

    fn stored(&self, hash: Hash) -> Option<(Blob, File)> {
        let digest = match hash {
            Hash::Sha256(digest) => digest,
            Hash::Sha512(bytes) => self.store.record(RECORD_KIND, Digest::of(bytes))?,
        };
        let blob = Blob { digest, size: fs::metadata(self.store.blob_path(digest)).ok()?.len() };
        Some((blob, self.store.open_verified(blob)?))
    }

    fn download_unsized(&self, hash: Hash, address: &Address) -> Result<Blob, HttpFailure> {
        let mut body = self.http.open(address, ANYTHING)?;
        let (mut writer, mut buffer, mut size) = (self.store.writer()?, vec![0; 128 << 10], 0);
        let mut long = matches!(hash, Hash::Sha512(_)).then(Sha512::new);
        while let count @ 1.. = body.read(&mut buffer).map_err(HttpFailure::interrupted)? {
            size += count as u64;
            if size > LARGEST_FILE {
                let error = Error::outside(format!("{address} is larger than 16 GiB"));
                return Err(error.help("check the address").into());
            }
            long.iter_mut().for_each(|hasher| hasher.update(&buffer[..count]));
            writer.write_all(&buffer[..count]).could_not("write to the store")?;
        }
        let received = match long {
            Some(hasher) => Hash::Sha512(hasher.finalize().into()),
            None => Hash::Sha256(writer.so_far().digest),
        };
        if received != hash {
            return Err(wrong_hash(address, hash, received));
        }
        let blob = writer.commit()?;
        if let Hash::Sha512(bytes) = hash {
            self.store.put_record(RECORD_KIND, Digest::of(bytes), &blob.digest)?;
        }
        Ok(blob)
    }
}
