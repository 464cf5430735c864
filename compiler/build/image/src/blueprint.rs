//! What the system of an image is made from.

use std::io::Read;
use std::path::Path;

use envc_error::Result;
use envc_fetch::Address;
use envc_store::{Blob, Digest, Store};
use serde::{Deserialize, Serialize};

use crate::Layer;

/// Raise this when a fix changes a tree without changing the lock's format, so that older trees are
/// not taken from the store.
const REVISION: u32 = 3;

#[derive(Serialize, Deserialize)]
pub struct Blueprint {
    pub lock_format: u64,
    pub architecture: String,
    /// The archive's date, in seconds. It stands in for the clock.
    pub epoch: u64,
    pub base: Option<Base>,
    pub packages: Vec<PackageFile>,
    pub user: User,
    pub working_folder: String,
    #[serde(skip)]
    pub inspector: Option<Inspector>,
}

/// Sees some files of each layer as it is written, which is quicker than unpacking it afterwards.
#[derive(Clone, Copy)]
pub struct Inspector {
    pub wants: fn(&Path) -> bool,
    /// Gets the layer's digest, and a tar of those files.
    pub inspect: fn(Digest, &mut dyn Read, &Store) -> Result<()>,
}

/// An image to start from. Its manifest decides the rest, which only a build needs.
#[derive(Serialize, Deserialize)]
pub struct Base {
    pub reference: String,
    pub manifest: Blob,
    pub config: Option<Blob>,
    pub layers: Vec<Layer>,
    /// As `NAME=value`.
    pub variables: Vec<String>,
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

impl Blueprint {
    /// What determines the image's bytes, besides the inputs.
    pub(crate) fn builder(&self) -> (&'static str, u32, u64) {
        (env!("CARGO_PKG_VERSION"), REVISION, self.lock_format)
    }

    pub(crate) fn key(&self) -> Digest {
        let Self {
            lock_format: _,
            inspector: _,
            architecture,
            epoch,
            base,
            packages,
            user,
            working_folder,
        } = self;
        let packages: Vec<_> = packages.iter().map(|p| (&p.name, &p.version, p.blob)).collect();
        let base = base.as_ref().map(|base| (&base.reference, base.manifest));
        let all = (self.builder(), architecture, epoch, base, packages, user, working_folder);
        Digest::of(serde_json::json!(all).to_string())
    }
}
