//! Manifests and indexes, and the trees that they form in the store.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use envc_error::{Context, Error, Result};
use envc_store::{Blob, Digest, Store};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, json};

use crate::quoted;

/// For a manifest or a configuration. Registries need take no larger manifest.
pub(crate) const SIZE_LIMIT: u64 = 4 << 20;
const COUNT_LIMIT: usize = 256;

pub mod media {
    pub const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
    pub const INDEX: &str = "application/vnd.oci.image.index.v1+json";
    pub const CONFIG: &str = "application/vnd.oci.image.config.v1+json";
    pub const EMPTY: &str = "application/vnd.oci.empty.v1+json";
    pub const IN_TOTO: &str = "application/vnd.in-toto+json";
    pub const DOCKER_MANIFEST: &str = "application/vnd.docker.distribution.manifest.v2+json";
    pub const DOCKER_LIST: &str = "application/vnd.docker.distribution.manifest.list.v2+json";
    pub const DOCKER_CONFIG: &str = "application/vnd.docker.container.image.v1+json";
    pub(crate) const MANIFESTS: [&str; 4] = [MANIFEST, INDEX, DOCKER_MANIFEST, DOCKER_LIST];
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Descriptor {
    pub media_type: String,
    pub digest: Digest,
    pub size: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub artifact_type: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub platform: Option<Platform>,
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Platform {
    pub architecture: String,
    pub os: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub variant: Option<String>,
}

/// An image's or an artifact's manifest, which has a `config`, or an index, which has none.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Manifest {
    pub schema_version: u32,
    #[serde(default)]
    pub media_type: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub artifact_type: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config: Option<Descriptor>,
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub layers: Vec<Descriptor>,
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub manifests: Vec<Descriptor>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subject: Option<Descriptor>,
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
}

/// Go programs write an empty list as `null`.
pub(crate) fn or_default<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(
    input: D,
) -> Result<T, D::Error> {
    Option::deserialize(input).map(Option::unwrap_or_default)
}

impl Descriptor {
    pub fn new(media_type: &str, Blob { digest, size }: Blob) -> Self {
        let (media_type, annotations) = (media_type.into(), BTreeMap::new());
        Self { media_type, digest, size, artifact_type: None, platform: None, annotations }
    }

    pub fn blob(&self) -> Blob {
        Blob { digest: self.digest, size: self.size }
    }

    pub fn is_manifest(&self) -> bool {
        media::MANIFESTS.contains(&&*self.media_type)
    }

    /// Or an index of them. An image's entry may give its configuration's type as its own.
    pub fn may_be_image(&self) -> bool {
        let kind = self.artifact_type.as_deref();
        self.is_manifest() && matches!(kind, None | Some(media::CONFIG | media::DOCKER_CONFIG))
    }

    /// The bytes of a manifest, a configuration or a signature.
    pub fn read(&self, store: &Store) -> Result<Vec<u8>> {
        read_small(store, self.blob())
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", quoted(&self.os), quoted(&self.architecture))?;
        self.variant.iter().try_for_each(|variant| write!(f, "/{}", quoted(variant)))
    }
}

impl Manifest {
    pub fn new(config: Descriptor, layers: Vec<Descriptor>) -> Self {
        let (media_type, config) = (media::MANIFEST.into(), Some(config));
        Self { schema_version: 2, media_type, config, layers, ..Self::default() }
    }

    pub fn put(&self, store: &Store) -> Result<Descriptor> {
        let bytes = serde_json::to_vec(self).could_not("write a manifest")?;
        Ok(self.descriptor(store.put(&bytes)?))
    }

    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let wrong = |fault: &str| {
            Error::outside(format!("{} is no manifest that envc reads: {fault}", Digest::of(bytes)))
                .help("push the image again, in the OCI format or Docker's schema 2")
        };
        let mut manifest: Self =
            serde_json::from_slice(bytes).map_err(|error| wrong(&quoted(&error.to_string())))?;
        if manifest.schema_version != 2 {
            return Err(wrong(&format!("it has schema {}", manifest.schema_version)));
        }
        // One that could be read as either kind would mean different things to different programs.
        let types = match (&manifest.config, manifest.layers.len(), manifest.manifests.len()) {
            (Some(_), _, 0) => [media::MANIFEST, media::DOCKER_MANIFEST],
            (None, 0, _) => [media::INDEX, media::DOCKER_LIST],
            _ => return Err(wrong("it is neither an image nor an index")),
        };
        if manifest.media_type.is_empty() {
            manifest.media_type = types[0].into();
        }
        if !types.contains(&&*manifest.media_type) {
            return Err(wrong(&format!("its type is {}", quoted(&manifest.media_type))));
        }
        Ok(manifest)
    }

    pub fn read(store: &Store, blob: Blob) -> Result<Self> {
        Self::parse(&read_small(store, blob)?)
    }

    /// Puts a document about `subject` in the store, under a manifest that refers to it.
    pub fn referrer(
        store: &Store,
        subject: &Descriptor,
        kind: &str,
        content: &str,
        annotations: &[(&str, &str)],
    ) -> Result<Descriptor> {
        let annotations = annotations.iter().map(|&(name, text)| (name.into(), text.into()));
        let config = Descriptor::new(media::EMPTY, store.put(b"{}")?);
        let manifest = Self {
            artifact_type: Some(kind.into()),
            subject: Some(Descriptor::new(&subject.media_type, subject.blob())),
            annotations: annotations.collect(),
            ..Self::new(config, vec![Descriptor::new(kind, store.put(content.as_bytes())?)])
        };
        manifest.put(store)
    }

    /// Its entry in a list of referrers.
    pub fn descriptor(&self, blob: Blob) -> Descriptor {
        let mut descriptor = Descriptor::new(&self.media_type, blob);
        if self.subject.is_some() {
            let config = self.config.as_ref().map(|config| config.media_type.clone());
            descriptor.artifact_type = self.artifact_type.clone().or(config);
            descriptor.annotations = self.annotations.clone();
        }
        descriptor
    }
}

/// Its entries are plain JSON, so that they keep any fields that envc does not know.
pub fn index(entries: &[Value]) -> Value {
    json!({ "manifests": entries, "mediaType": media::INDEX, "schemaVersion": 2 })
}

pub(crate) fn check_small(blob: Blob) -> Result<()> {
    if blob.size <= SIZE_LIMIT {
        return Ok(());
    }
    Err(Error::outside(format!("{} is larger than the limit of {SIZE_LIMIT} bytes", blob.digest))
        .help("check that the reference names an image"))
}

fn read_small(store: &Store, blob: Blob) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    check_small(blob)?;
    store.copy_verified(blob, &mut bytes).map(|()| bytes)
}

/// All that `root` refers to, and itself: each once, and each manifest after its parts. `read`
/// gives a manifest, from wherever the tree is.
pub fn tree(
    root: &Descriptor,
    mut read: impl FnMut(Blob) -> Result<Manifest>,
) -> Result<Vec<Descriptor>> {
    let (mut found, mut seen, mut count) = (Vec::new(), BTreeSet::new(), 0);
    let mut pending = vec![(root.clone(), false)];
    while let Some((next, is_expanded)) = pending.pop() {
        if is_expanded {
            found.push(next);
        } else if !seen.insert((next.digest, next.size, next.is_manifest())) {
        } else if next.is_manifest() {
            count += 1;
            if count > COUNT_LIMIT {
                let message = format!("{} has more than {COUNT_LIMIT} manifests", root.digest);
                return Err(Error::outside(message).help("name one of them by its digest"));
            }
            let Manifest { config, layers, manifests, .. } = read(next.blob())?;
            pending.push((next, true));
            let parts = config.into_iter().chain(layers).chain(manifests);
            pending.extend(parts.rev().map(|part| (part, false)));
        } else {
            found.push(next);
        }
    }
    Ok(found)
}
