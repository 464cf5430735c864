//! What a tree is made from, and what comes of it.

use envc_fetch::Address;
use envc_store::{Blob, Digest, Store};
use serde::{Deserialize, Serialize};

/// Counts the mends that changed a tree without changing the lock's format, so that a tree made
/// before one is not taken from the store.
const REVISION: u32 = 1;
const RECORD_KIND: &str = "rootfs";

#[derive(Serialize, Deserialize)]
pub struct Blueprint {
    pub lock_format: u64,
    pub architecture: String,
    /// The archive's date, in seconds. It stands in for the clock.
    pub epoch: u64,
    pub packages: Vec<PackageFile>,
    pub user: User,
    pub working_folder: String,
}

#[derive(Serialize, Deserialize)]
pub struct PackageFile {
    pub name: String,
    pub version: String,
    pub blob: Blob,
    pub addresses: Vec<Address>,
}

#[derive(Serialize, Deserialize)]
pub struct User {
    pub name: String,
    pub uid: u32,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Rootfs {
    /// Lowest first.
    pub layers: Vec<Layer>,
    pub account: Account,
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Layer {
    /// The gzipped tar.
    pub blob: Blob,
    /// The hash of the tar itself.
    pub diff_id: Digest,
}

/// The user as the image knows them.
#[derive(Clone, Serialize, Deserialize)]
pub struct Account {
    pub uid: u32,
    pub gid: u32,
    pub home: String,
}

impl Blueprint {
    /// The tree that this blueprint gave before, if all of it is still in the store.
    pub fn cached(&self, store: &Store) -> Option<Rootfs> {
        let rootfs: Rootfs = store.record(RECORD_KIND, self.key())?;
        rootfs.layers.iter().all(|layer| store.has(layer.blob)).then_some(rootfs)
    }

    pub fn remember(&self, rootfs: &Rootfs, store: &Store) -> envc_error::Result<()> {
        store.put_record(RECORD_KIND, self.key(), rootfs)
    }

    fn key(&self) -> Digest {
        let Self { lock_format, architecture, epoch, packages, user, working_folder } = self;
        let packages: Vec<_> = packages.iter().map(|p| (&p.name, &p.version, p.blob)).collect();
        let builder = (env!("CARGO_PKG_VERSION"), REVISION, lock_format);
        Digest::of(
            serde_json::json!([builder, architecture, epoch, packages, user, working_folder])
                .to_string(),
        )
    }
}
