//! Small named files as one artifact, laid out as `oras push` does it.

use std::collections::BTreeMap;

use envc_error::{Error, Result};
use envc_store::Store;

use crate::{Descriptor, Manifest, Repository, media};

const TITLE: &str = "org.opencontainers.image.title";
const MOST_FILES: usize = 64;

impl Manifest {
    /// Puts `files` in the store, under a manifest of the artifact type `kind`.
    pub fn of_files(
        store: &Store,
        kind: &str,
        files: &BTreeMap<String, String>,
    ) -> Result<Descriptor> {
        let mut layers = Vec::new();
        for (name, text) in files {
            let mut layer = Descriptor::new("text/plain", store.put(text.as_bytes())?);
            layer.annotations.insert(TITLE.into(), name.clone());
            layers.push(layer);
        }
        let config = Descriptor::new(media::EMPTY, store.put(b"{}")?);
        Self { artifact_type: Some(kind.into()), ..Self::new(config, layers) }.put(store)
    }
}

impl Repository<'_> {
    /// The files of `top` by name. `None` if it is not of the artifact type `kind`.
    pub fn files(&self, top: &Descriptor, kind: &str) -> Result<Option<BTreeMap<String, Vec<u8>>>> {
        let Manifest { artifact_type, layers, .. } = self.manifest(top.blob())?;
        if artifact_type.as_deref() != Some(kind) {
            return Ok(None);
        }
        if layers.len() > MOST_FILES {
            return Err(Error::outside(format!("{} has over {MOST_FILES} files", top.digest))
                .help("publish it again with envc"));
        }
        let mut files = BTreeMap::new();
        for layer in &layers {
            if let Some(name) = layer.annotations.get(TITLE) {
                files.insert(name.clone(), self.small_blob(layer)?);
            }
        }
        Ok(Some(files))
    }
}
