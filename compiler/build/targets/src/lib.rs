//! The artifacts that are made from one image. Writing out one that is in the store needs
//! nothing of Linux, unless it is a bundle.

mod archive;
#[cfg(target_os = "linux")]
mod bootable;
#[cfg(target_os = "linux")]
mod bundle;
#[cfg(target_os = "linux")]
mod bundle_folder;
#[cfg(target_os = "linux")]
mod compare;
#[cfg(target_os = "linux")]
mod documents;
#[cfg(target_os = "linux")]
mod firecracker;
mod import;
#[cfg(target_os = "linux")]
mod inventory;
mod layout;
mod machine;
#[cfg(target_os = "linux")]
mod oci;
mod place;
#[cfg(target_os = "linux")]
mod root;
#[cfg(target_os = "linux")]
mod sbom;
mod stored;

use std::fs;
use std::path::{Path, PathBuf};

use envc_error::{Context, Result};
use envc_store::{Digest, Store};

pub use import::import;
pub use machine::{Form, Machine};
pub use stored::Stored;
#[cfg(target_os = "linux")]
pub use {
    bootable::Bootable,
    bundle::{BundleJob, write_bundle},
    compare::{Difference, compare},
    documents::{Document, Origin},
    firecracker::emit_firecracker,
    oci::{Image, Images, Settings, check_layers},
    root::{RootJob, shared_root, unpack_root},
};

/// How provenance names envc.
const BUILDER: &str = "urn:envc";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    Oci,
    Archive,
    #[cfg(target_os = "linux")]
    Bundle,
}

pub struct Artifact {
    pub digest: Digest,
    pub path: PathBuf,
    pub platforms: Vec<String>,
    pub warning: Option<String>,
}

/// Where an artifact goes, and how to make it.
pub struct Output<'a> {
    pub store: &'a Store,
    /// The store, if absent.
    pub folder: Option<&'a Path>,
    /// Whether one that is there already is made again.
    pub redo: bool,
    /// Runs [`write_bundle`] in a worker.
    #[cfg(target_os = "linux")]
    pub in_worker: &'a dyn Fn(BundleJob) -> Result<Option<String>>,
}

impl Output<'_> {
    /// Makes the folder that it is in.
    fn path(&self, digest: Digest, name: &str, extension: &str) -> Result<PathBuf> {
        let in_store = || self.store.artifacts().join(digest.hex());
        let folder = self.folder.map_or_else(in_store, Path::to_owned);
        fs::create_dir_all(&folder).could_not(format_args!("make {}", folder.display()))?;
        Ok(folder.join(format!("{name}.{extension}")))
    }
}

impl Target {
    pub fn name(self) -> &'static str {
        match self {
            Self::Oci => "oci",
            Self::Archive => "archive",
            #[cfg(target_os = "linux")]
            Self::Bundle => "bundle",
        }
    }

    pub fn write(self, stored: &Stored, output: &Output) -> Result<Artifact> {
        let digest = stored.top.digest;
        let extension = if self == Self::Archive { "tar" } else { self.name() };
        let path = output.path(digest, &stored.name, extension)?;
        match self {
            Self::Oci => layout::write(stored, &path, output)?,
            Self::Archive => archive::write(stored, &path, output)?,
            #[cfg(target_os = "linux")]
            Self::Bundle => return bundle::write(stored, path, output),
        }
        Ok(Artifact { digest, path, platforms: stored.platforms(output.store)?, warning: None })
    }
}
