//! Downloads into the store. Nothing is kept unless it has the expected hash.

mod address;
mod hashed;
mod hosts;
mod http;
mod login;
mod parallel;
mod pauses;
mod post;
mod public;
mod settings;
#[cfg(test)]
mod tests;
mod timeouts;

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{Read, Write};
use std::sync::{Mutex, PoisonError};

use envc_error::{Context, Error, Result};
use envc_store::{Blob, BlobWriter, Digest, Store, read_start};
use url::Url;

pub use address::Address;
pub use hashed::Hash;
pub use hosts::HostLimits;
pub use http::{Http, HttpFailure, send};
pub use login::{authorization, has_login, set_authorization, set_login};
pub use parallel::{CONNECTIONS, each};
pub use post::SecretHeaders;
pub use public::public_addresses;
pub use settings::{FetchSettings, NamedSource};

const ANYTHING: &str = "*/*";

pub struct Fetcher<'a> {
    store: &'a Store,
    settings: FetchSettings,
    http: Http,
    used: Mutex<BTreeSet<Digest>>,
}

impl<'a> Fetcher<'a> {
    pub fn new(store: &'a Store, settings: &FetchSettings) -> Self {
        let (http, settings) = (Http::new(settings), settings.clone());
        Self { store, settings, http, used: Mutex::default() }
    }

    pub fn store(&self) -> &'a Store {
        self.store
    }

    pub fn settings(&self) -> &FetchSettings {
        &self.settings
    }

    /// The blobs that it has been asked for since the last call.
    pub fn take_used(&self) -> BTreeSet<Digest> {
        std::mem::take(&mut self.used.lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn note(&self, blob: Blob) {
        self.used.lock().unwrap_or_else(PoisonError::into_inner).insert(blob.digest);
    }

    /// Reads a file whose hash is not known beforehand. `None` means that it does not exist.
    pub fn read(&self, address: &Address, limit: u64) -> Result<Option<Vec<u8>>> {
        self.read_as(address, ANYTHING, limit)
    }

    /// The same, asking for the media types in `accept`.
    pub fn read_as(&self, address: &Address, accept: &str, limit: u64) -> Result<Option<Vec<u8>>> {
        from_first(&self.http, [address], |address| {
            read_at_most(self.http.open(address, accept)?, limit)
        })
    }

    /// The same, with the address that answered in the end, which relative links start from.
    pub fn read_page(
        &self,
        address: &Address,
        accept: &str,
        limit: u64,
    ) -> Result<Option<(Vec<u8>, Url)>> {
        from_first(&self.http, [address], |address| {
            let (body, url) = self.http.open_located(address, accept)?;
            Ok((read_at_most(body, limit)?, url))
        })
    }

    /// Opens `blob` from the store, after fetching it from the first address that has it.
    /// `None` means that none does. `progress` gets the count of bytes so far.
    pub fn blob(
        &self,
        blob: Blob,
        addresses: &[Address],
        progress: &dyn Fn(u64),
    ) -> Result<Option<File>> {
        self.note(blob);
        if let Some(file) = self.store.open_verified(blob) {
            return Ok(Some(file));
        }
        let found =
            from_first(&self.http, addresses, |address| self.download(blob, address, progress))?;
        found.map(|()| self.open_stored(blob)).transpose()
    }

    /// For a blob that has been fetched, and so checked.
    pub fn open_stored(&self, blob: Blob) -> Result<File> {
        File::open(self.store.blob_path(blob.digest)).could_not("read from the store")
    }

    fn download(
        &self,
        blob: Blob,
        address: &Address,
        progress: &dyn Fn(u64),
    ) -> Result<(), HttpFailure> {
        let body = self.http.open(address, ANYTHING)?;
        let mut writer = self.store.writer()?;
        receive(body, &mut writer, blob.size, progress)?;
        let found = writer.so_far();
        if found != blob {
            return Err(wrong_hash(address, Hash::Sha256(blob.digest), Hash::Sha256(found.digest)));
        }
        writer.commit()?;
        Ok(())
    }
}

/// Adds `body` to what `writer` has, until that is at least `size` bytes.
pub fn receive(
    mut body: impl Read,
    writer: &mut BlobWriter,
    size: u64,
    progress: &dyn Fn(u64),
) -> Result<(), HttpFailure> {
    let (mut buffer, mut received) = (vec![0; 128 << 10], writer.so_far().size);
    while received < size {
        let Ok(count @ 1..) = body.read(&mut buffer) else {
            let cause = format!("it was cut short after {received} of {size} bytes");
            return Err(HttpFailure::temporary(cause));
        };
        writer.write_all(&buffer[..count]).could_not("write to the store")?;
        received += count as u64;
        progress(received);
    }
    Ok(())
}

pub fn read_at_most(body: impl Read, limit: u64) -> Result<Vec<u8>, HttpFailure> {
    let bytes = read_start(body, limit + 1).map_err(HttpFailure::interrupted)?;
    if bytes.len() as u64 > limit {
        let cause = format!("its answer is over the limit of {limit} bytes");
        return Err(HttpFailure::Rejected(cause));
    }
    Ok(bytes)
}

const TRY_ANOTHER: &str =
    "try again later, or name another mirror in an ENVC_SOURCE_ variable or config.kdl";

fn wrong_hash(address: &Address, expected: Hash, received: Hash) -> HttpFailure {
    Error::outside(format!("{address} has the wrong hash"))
        .details([format!("expected {expected}"), format!("received {received}")])
        .help(format!("the file was damaged or replaced, and was not kept; {TRY_ANOTHER}"))
        .into()
}

/// `None` means that no address has the file.
fn from_first<'a, T>(
    http: &Http,
    addresses: impl IntoIterator<Item = &'a Address>,
    attempt: impl Fn(&Address) -> Result<T, HttpFailure>,
) -> Result<Option<T>> {
    let mut first_error = None;
    for address in addresses {
        first_error.get_or_insert(match http.retry(address.server(), || attempt(address)) {
            Ok(value) => return Ok(Some(value)),
            Err(HttpFailure::NotFound) => continue,
            Err(HttpFailure::Other(error)) => error,
            Err(HttpFailure::Unauthorized(status)) => {
                let help = match has_login(&address.url) || address.token.is_some() {
                    true => {
                        "check the address, and that its login is still valid and may read this"
                    }
                    false => {
                        "check the address; if the source needs a login, envc found none for it"
                    }
                };
                Error::outside(format!("{address} answered {status}")).help(help)
            }
            Err(HttpFailure::Temporary { cause, .. } | HttpFailure::Rejected(cause)) => {
                Error::outside(format!("could not download {address}: {cause}")).help(TRY_ANOTHER)
            }
        });
    }
    first_error.map_or(Ok(None), Err)
}
