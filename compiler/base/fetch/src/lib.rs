//! Downloads into the store. Nothing is kept unless it has the expected hash.

mod address;
mod hashed;
mod parallel;
mod patience;
mod transport;

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{Read, Write};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use envc_error::{Context, Error, Result};
use envc_store::{Blob, Digest, Store};

pub use address::Address;
pub use hashed::Hash;
pub use parallel::{CONNECTIONS, each};
pub use patience::{CONNECT_LIMIT, asked_pause, stall_limit};
use transport::{Failure, Transport};

const ANYTHING: &str = "*/*";
const RETRY_PAUSES: [Duration; 2] = [Duration::from_millis(200), Duration::from_secs(1)];

pub struct Fetcher<'a> {
    store: &'a Store,
    transport: Transport,
    used: Mutex<BTreeSet<Digest>>,
}

impl<'a> Fetcher<'a> {
    pub fn new(store: &'a Store, offline: bool) -> Self {
        Self { store, transport: Transport::new(offline), used: Mutex::default() }
    }

    pub fn store(&self) -> &'a Store {
        self.store
    }

    pub fn is_offline(&self) -> bool {
        self.transport.offline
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
        retrying(address, || {
            let mut bytes = Vec::new();
            let body = self.transport.open(address, accept)?;
            body.take(limit + 1).read_to_end(&mut bytes).map_err(Failure::interrupted)?;
            if bytes.len() as u64 > limit {
                let message = format!("{address} is larger than the limit of {limit} bytes");
                return Err(Error::outside(message).help(TRY_ANOTHER).into());
            }
            Ok(bytes)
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
        let found = from_first(addresses, |address| self.download(blob, address, progress))?;
        found.map(|()| self.open(blob)).transpose()
    }

    fn open(&self, blob: Blob) -> Result<File> {
        File::open(self.store.blob_path(blob.digest)).could_not("read from the store")
    }

    fn download(
        &self,
        blob: Blob,
        address: &Address,
        progress: &dyn Fn(u64),
    ) -> Result<(), Failure> {
        let mut body = self.transport.open(address, ANYTHING)?.take(blob.size.saturating_add(1));
        let mut writer = self.store.writer()?;
        let (mut buffer, mut received) = (vec![0; 128 << 10], 0);
        loop {
            // A stall or a reset shows below, as a short count.
            let count = body.read(&mut buffer).unwrap_or(0);
            if count == 0 {
                break;
            }
            writer.write_all(&buffer[..count]).could_not("write to the store")?;
            received += count as u64;
            progress(received);
        }
        if received < blob.size {
            let cause = format!("it was cut short after {received} of {} bytes", blob.size);
            return Err(Failure::Passing(cause, Duration::ZERO));
        }
        let found = writer.so_far();
        if found != blob {
            return Err(wrong_hash(address, Hash::Sha256(blob.digest), Hash::Sha256(found.digest)));
        }
        writer.commit()?;
        Ok(())
    }
}

const TRY_ANOTHER: &str =
    "try again later, or name another mirror in an ENVC_SOURCE_ variable or config.kdl";

fn wrong_hash(address: &Address, expected: Hash, received: Hash) -> Failure {
    Error::outside(format!("{address} has the wrong hash"))
        .details([format!("expected {expected}"), format!("received {received}")])
        .help(format!("the file was damaged or replaced, and was not kept; {TRY_ANOTHER}"))
        .into()
}

/// `None` means that no address has the file.
fn from_first<T>(
    addresses: &[Address],
    attempt: impl Fn(&Address) -> Result<T, Failure>,
) -> Result<Option<T>> {
    let mut first_error = None;
    for address in addresses {
        match retrying(address, || attempt(address)) {
            Ok(None) => {}
            Err(error) => first_error = first_error.or(Some(error)),
            found => return found,
        }
    }
    first_error.map_or(Ok(None), Err)
}

/// One attempt at a small file that the caller can do without.
pub fn peek(address: &Address, limit: u64) -> Option<Vec<u8>> {
    let (body, mut bytes) = (Transport::new(false).open(address, ANYTHING).ok()?, Vec::new());
    body.take(limit).read_to_end(&mut bytes).ok().map(|_| bytes)
}

fn retrying<T>(address: &Address, attempt: impl Fn() -> Result<T, Failure>) -> Result<Option<T>> {
    let mut pauses = RETRY_PAUSES.into_iter();
    loop {
        match attempt() {
            Ok(value) => return Ok(Some(value)),
            Err(Failure::Absent) => return Ok(None),
            Err(Failure::Lasting(error)) => return Err(error),
            Err(Failure::Passing(cause, asked)) => match pauses.next() {
                Some(pause) => std::thread::sleep(pause.max(asked)),
                None => {
                    let message = format!("could not download {address}: {cause}");
                    return Err(Error::outside(message).help(TRY_ANOTHER));
                }
            },
        }
    }
}
