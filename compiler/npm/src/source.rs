//! The machine's npm source. No address in a lock file or in a registry's answer is ever used.

use std::fs::File;
use std::sync::OnceLock;

use envc_error::{Error, Result};
use envc_fetch::{Address, Fetcher, Hash};
use envc_schema::model::Registry;
use envc_store::Blob;

const LARGEST_DOCUMENT: u64 = 512 << 20;

pub(crate) struct Source<'a> {
    fetcher: &'a Fetcher<'a>,
    /// Looked up only once something is missing from the store.
    addresses: OnceLock<Result<Vec<Address>>>,
}

impl<'a> Source<'a> {
    pub(crate) fn new(fetcher: &'a Fetcher<'a>) -> Self {
        Self { fetcher, addresses: OnceLock::new() }
    }

    fn addresses(&self, path: &str) -> Result<Vec<Address>> {
        let all = self.addresses.get_or_init(|| envc_sources::addresses(Registry::Npm)).clone()?;
        Ok(all.iter().map(|address| address.join(path)).collect())
    }

    /// `what` names the package in errors.
    pub(crate) fn tarball(&self, what: &str, path: &str, hash: Hash) -> Result<(Blob, File)> {
        self.fetcher.by_hash(hash, || self.addresses(path))?.ok_or_else(|| {
            Error::outside(format!("this machine's npm source has no tarball of `{what}`"))
                .help("name a registry that has it in ENVC_SOURCE_NPM or config.kdl")
        })
    }

    /// The full list of a package's versions. The short form may leave out `libc`.
    pub(crate) fn document(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let read = |address| self.fetcher.read_as(address, "application/json", LARGEST_DOCUMENT);
        self.addresses(name)?.iter().find_map(|address| read(address).transpose()).transpose()
    }
}
