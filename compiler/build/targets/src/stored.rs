//! A tree of manifests in the store, whether it was built or pulled.

use std::collections::BTreeMap;

use envc_error::{Error, Result};
use envc_oci::{Descriptor, Manifest, Platform, PulledImage, tree};
use envc_store::{Blob, Store};
use serde_json::{Value, json};

pub(crate) const TAG_ANNOTATION: &str = "org.opencontainers.image.ref.name";
pub(crate) const LAYOUT_FILE: (&str, &[u8]) = ("oci-layout", br#"{"imageLayoutVersion":"1.0.0"}"#);

pub struct StoredImage {
    /// The tag. It is no part of the digest.
    pub name: String,
    /// A manifest, or an index of them.
    pub top: Descriptor,
    pub referrers: Vec<Descriptor>,
    /// Whether a definition named the user, rather than leaving it to the default.
    pub names_user: bool,
    /// The definition's, whose limits a bundle carries. What was pulled has none.
    pub promises: Vec<envc_schema::Spanned<envc_schema::grants::Promise>>,
}

impl StoredImage {
    pub fn platforms(&self, store: &Store) -> Result<Vec<String>> {
        let images = images(&self.top, store)?;
        Ok(images.iter().flat_map(|image| &image.platform).map(ToString::to_string).collect())
    }

    /// The image for this machine, or else the first.
    pub fn native(&self, store: &Store) -> Result<PulledImage> {
        let host = &envc_schema::model::Platform::HOST.to_string();
        let images = images(&self.top, store)?;
        let is_native = |image: &&Descriptor| {
            image.platform.as_ref().is_some_and(|platform| platform.to_string().starts_with(host))
        };
        let image = images.iter().find(is_native).or(images.first());
        let none = || Error::input("this index lists no image").help("use --target oci");
        PulledImage::read(store, image.ok_or_else(none)?.blob())
    }

    /// Its entry in an `index.json`.
    pub(crate) fn index_entry(&self, annotations: Value) -> Value {
        let mut entry = json!(self.top);
        entry["annotations"] = annotations;
        entry
    }
}

/// `top`, or the images for real platforms that it lists, at any depth.
pub(crate) fn images(top: &Descriptor, store: &Store) -> Result<Vec<Descriptor>> {
    let read = |blob: Blob| Manifest::read(store, blob);
    if read(top.blob())?.config.is_some() {
        return Ok(vec![top.clone()]);
    }
    let mut found = Vec::new();
    for part in tree(top, read)?.into_iter().filter(Descriptor::is_manifest) {
        for entry in read(part.blob())?.manifests.into_iter().filter(Descriptor::may_be_image) {
            let manifest = read(entry.blob())?;
            let platform =
                entry.platform.clone().or_else(|| Platform::of_image(store, &manifest).ok());
            if manifest.config.is_some() && platform.as_ref().is_some_and(|p| p.os != "unknown") {
                found.push(Descriptor { platform, ..entry });
            }
        }
    }
    Ok(found)
}

/// Whether the store has every blob of this tree.
pub(crate) fn is_whole(root: &Descriptor, store: &Store) -> bool {
    let parts = tree(root, |blob| Manifest::read(store, blob));
    parts.is_ok_and(|parts| parts.iter().all(|part| store.has(part.blob())))
}

/// Each blob of these trees once.
pub(crate) fn blobs<'a>(
    roots: impl IntoIterator<Item = &'a Descriptor>,
    store: &Store,
) -> Result<Vec<Blob>> {
    let mut all = BTreeMap::new();
    for root in roots {
        let parts = tree(root, |blob| Manifest::read(store, blob))?;
        all.extend(parts.iter().map(|part| (part.digest, part.blob())));
    }
    Ok(all.into_values().collect())
}

pub(crate) fn blob_name(blob: Blob) -> String {
    format!("blobs/sha256/{}", blob.digest.hex())
}
