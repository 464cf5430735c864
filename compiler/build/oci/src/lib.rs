//! OCI registries. Nothing enters the store unless it has the digest that it was asked for by.

mod credentials;
mod download;
mod files;
mod image;
mod key;
mod login;
mod manifest;
mod reference;
mod referrers;
mod repository;
mod session;
mod signature;
mod upload;

use envc_error::Result;
use envc_fetch::{FetchSettings, each};
use envc_store::{Blob, Store};

pub use image::{PulledImage, PulledLayer};
pub use key::{PrivateKey, PublicKey};
pub use manifest::{Descriptor, Manifest, Platform, index, media, tree};
pub use reference::Reference;
pub use repository::Repository;
pub use session::Access;
pub use upload::Pushed;

pub struct Client<'a> {
    store: &'a Store,
    settings: FetchSettings,
}

impl<'a> Client<'a> {
    pub fn new(store: &'a Store, settings: &FetchSettings) -> Self {
        Self { store, settings: settings.clone() }
    }

    /// The manifest of the image that `reference` has for Linux on `architecture`.
    pub fn resolve(&self, reference: &str, architecture: &str) -> Result<Blob> {
        let reference = Reference::parse(reference)?;
        let repository = self.repository(&reference, Access::Pull);
        let top = repository.named(&reference)?;
        Ok(repository.for_platform(&top, architecture)?.blob())
    }

    /// Brings an image into the store. If all of it is there, no connection is made.
    pub fn pull_image(&self, reference: &str, manifest: Blob) -> Result<PulledImage> {
        self.repository(&Reference::parse(reference)?, Access::Pull).pull_image(manifest)
    }
}

/// A server's or a manifest's words, made fit for one line of a message.
fn quoted(text: &str) -> String {
    text.chars().take(200).flat_map(char::escape_debug).collect()
}
