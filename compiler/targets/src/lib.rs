//! The artifacts that are made from one tree.
#![cfg(target_os = "linux")]

mod archive;
mod bundle;
mod layout;
mod oci;
mod root;

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use envc_error::{Context, Result};
use envc_store::{Digest, Store};
use tempfile::NamedTempFile;

pub use bundle::{BundleJob, write_bundle};
pub use oci::{Image, Images, Settings};
pub use root::{RootJob, shared_root, unpack_root};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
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

impl Target {
    pub fn name(self) -> &'static str {
        match self {
            Self::Oci => "oci",
            Self::Archive => "archive",
            Self::Bundle => "bundle",
        }
    }

    pub fn write(self, images: &Images, output: &Output) -> Result<Artifact> {
        let (digest, image) = (images.top().digest, images.native());
        let in_store = || output.store.artifacts().join(digest.hex());
        let folder = output.folder.map_or_else(in_store, Path::to_owned);
        fs::create_dir_all(&folder).could_not(format_args!("make {}", folder.display()))?;
        let extension = if self == Self::Archive { "tar" } else { self.name() };
        let path = folder.join(format!("{}.{extension}", image.settings.name));
        let (digest, warning) = match self {
            Self::Oci => (layout::write(images, &path, output).map(|()| digest)?, None),
            Self::Archive => (archive::write(images, &path, output).map(|()| digest)?, None),
            Self::Bundle => {
                (image.tree_digest(), (output.in_worker)(BundleJob::new(image, &path, output))?)
            }
        };
        let platforms = match self {
            Self::Bundle => vec![format!("linux/{}", image.settings.architecture)],
            _ => images.platforms(),
        };
        Ok(Artifact { digest, path, platforms, warning })
    }
}

/// A file that can be renamed to `path` once it is whole.
fn draft_of(path: &Path) -> io::Result<NamedTempFile> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(".envc-").permissions(Permissions::from_mode(0o666));
    builder.tempfile_in(path.parent().unwrap_or(path))
}
