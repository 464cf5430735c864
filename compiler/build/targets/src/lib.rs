//! The artifacts that are made from one image.

mod archive;
mod bootable;
mod bundle;
mod bundle_folder;
mod compare;
mod documents;
mod firecracker;
mod import;
mod inventory;
mod layout;
mod machine;
mod oci;
mod place;
mod root;
mod sbom;
mod stored;

use std::fs;
use std::path::{Path, PathBuf};

use envc_error::{Context, Result};
use envc_store::{Digest, Store};

pub use bootable::Bootable;
pub use bundle::{BundleJob, write_bundle};
pub use compare::{Difference, compare};
pub use documents::{Document, Origin};
pub use firecracker::emit_firecracker;
pub use import::import;
pub use inventory::INSPECTOR;
pub use machine::{Form, Machine};
pub use oci::{Image, Images, Settings, layers_of};
pub use root::{RootJob, shared_root, unpack_root};
pub use stored::StoredImage;

/// How provenance names envc.
const BUILDER: &str = "urn:envc";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ContainerForm {
    Oci,
    Archive,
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

impl ContainerForm {
    pub fn name(self) -> &'static str {
        match self {
            Self::Oci => "oci",
            Self::Archive => "archive",
            Self::Bundle => "bundle",
        }
    }

    pub fn write(self, stored: &StoredImage, output: &Output) -> Result<Artifact> {
        let digest = stored.top.digest;
        let extension = if self == Self::Archive { "tar" } else { self.name() };
        let path = output.path(digest, &stored.name, extension)?;
        match self {
            Self::Oci => layout::write(stored, &path, output)?,
            Self::Archive => archive::write(stored, &path, output)?,
            Self::Bundle => return bundle::write(stored, path, output),
        }
        Ok(Artifact { digest, path, platforms: stored.platforms(output.store)?, warning: None })
    }
}
