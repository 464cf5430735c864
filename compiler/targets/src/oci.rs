//! The image's configuration and manifest. They are structures, not maps, so that no feature of
//! a JSON crate can reorder their fields.

use std::collections::BTreeMap;

use envc_error::{Context, Result};
use envc_image::Rootfs;
use envc_store::{Blob, Digest, Store};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const MANIFEST_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
pub(crate) const TAG_ANNOTATION: &str = "org.opencontainers.image.ref.name";
pub(crate) const LAYOUT_FILE: (&str, &[u8]) = ("oci-layout", br#"{"imageLayoutVersion":"1.0.0"}"#);

/// What the definition says beyond the tree.
#[derive(Clone, Serialize, Deserialize)]
pub struct Settings {
    /// The tag. It is no part of the digest.
    pub name: String,
    pub architecture: String,
    pub epoch: u64,
    pub variables: BTreeMap<String, String>,
    pub command: Option<Vec<String>>,
    pub working_folder: String,
    /// Whether the user was written, rather than left to the default.
    pub names_user: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Image {
    pub(crate) settings: Settings,
    pub(crate) rootfs: Rootfs,
    pub(crate) config: Blob,
    pub(crate) manifest: Blob,
}

#[derive(Serialize)]
struct Config<'a> {
    created: &'a str,
    architecture: &'a str,
    os: &'a str,
    config: Process<'a>,
    rootfs: DiffIds,
    history: Vec<History<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Process<'a> {
    user: String,
    env: Vec<String>,
    cmd: Vec<&'a str>,
    working_dir: &'a str,
}

#[derive(Serialize)]
struct DiffIds {
    r#type: &'static str,
    diff_ids: Vec<Digest>,
}

#[derive(Clone, Serialize)]
struct History<'a> {
    created: &'a str,
    created_by: &'a str,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Manifest {
    schema_version: u32,
    media_type: &'static str,
    config: Descriptor,
    layers: Vec<Descriptor>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Descriptor {
    media_type: &'static str,
    #[serde(flatten)]
    blob: Blob,
}

impl Settings {
    pub(crate) fn arguments(&self) -> Vec<&str> {
        let written = self.command.as_ref().map(|words| words.iter().map(String::as_str).collect());
        written.unwrap_or(vec!["/bin/bash"])
    }

    pub(crate) fn environment(&self, home: &str) -> Vec<String> {
        let mut all = BTreeMap::from([("PATH", DEFAULT_PATH.to_owned()), ("HOME", home.into())]);
        for (name, value) in &self.variables {
            all.insert(name, expand_path(value));
        }
        all.iter().map(|(name, value)| format!("{name}={value}")).collect()
    }
}

/// `$PATH` is the one variable that a value may use. `$PATHS` is not it.
fn expand_path(value: &str) -> String {
    let mut pieces = value.split("$PATH");
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(first, |text, piece| {
        let name_goes_on = piece.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_');
        text + if name_goes_on { "$PATH" } else { DEFAULT_PATH } + piece
    })
}

impl Image {
    /// Puts the configuration and the manifest in the store.
    pub fn new(settings: Settings, rootfs: Rootfs, store: &Store) -> Result<Self> {
        let time = jiff::Timestamp::from_second(settings.epoch.cast_signed()).unwrap_or_default();
        let created = time.strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
        let config = Config {
            created: &created,
            architecture: &settings.architecture,
            os: "linux",
            config: Process {
                user: format!("{}:{}", rootfs.account.uid, rootfs.account.gid),
                env: settings.environment(&rootfs.account.home),
                cmd: settings.arguments(),
                working_dir: &settings.working_folder,
            },
            rootfs: DiffIds {
                r#type: "layers",
                diff_ids: rootfs.layers.iter().map(|l| l.diff_id).collect(),
            },
            history: vec![History { created: &created, created_by: "envc" }; rootfs.layers.len()],
        };
        let config = store
            .put(&serde_json::to_vec(&config).could_not("write the image's configuration")?)?;
        let layer =
            |blob| Descriptor { media_type: "application/vnd.oci.image.layer.v1.tar+gzip", blob };
        let manifest = Manifest {
            schema_version: 2,
            media_type: MANIFEST_TYPE,
            config: Descriptor {
                media_type: "application/vnd.oci.image.config.v1+json",
                blob: config,
            },
            layers: rootfs.layers.iter().map(|each| layer(each.blob)).collect(),
        };
        let manifest =
            store.put(&serde_json::to_vec(&manifest).could_not("write the image's manifest")?)?;
        Ok(Self { settings, rootfs, config, manifest })
    }

    pub fn account(&self) -> &envc_image::Account {
        &self.rootfs.account
    }

    /// Its variables as `NAME=value`, and its command.
    pub fn process(&self) -> (Vec<String>, Vec<String>) {
        let command = self.settings.arguments().into_iter().map(Into::into).collect();
        (self.settings.environment(&self.rootfs.account.home), command)
    }

    /// Each blob once.
    pub(crate) fn blobs(&self) -> impl Iterator<Item = Blob> {
        let all =
            self.rootfs.layers.iter().map(|layer| layer.blob).chain([self.config, self.manifest]);
        all.map(|blob| (blob.digest, blob)).collect::<BTreeMap<_, _>>().into_values()
    }

    /// OCI's ChainID of the layers, which names the tree that they give.
    pub(crate) fn tree_digest(&self) -> Digest {
        let ids = self.rootfs.layers.iter().map(|layer| layer.diff_id);
        ids.reduce(|below, layer| Digest::of(format!("{below} {layer}"))).unwrap_or(Digest::of(""))
    }

    /// This image's entry in an `index.json`. The keys are in sorted order.
    pub(crate) fn index_entry(&self, annotations: Value) -> Value {
        json!({
            "annotations": annotations,
            "digest": self.manifest.digest,
            "mediaType": MANIFEST_TYPE,
            "platform": { "architecture": self.settings.architecture, "os": "linux" },
            "size": self.manifest.size,
        })
    }
}

pub(crate) fn index(entries: &[Value]) -> String {
    json!({ "manifests": entries, "mediaType": "application/vnd.oci.image.index.v1+json", "schemaVersion": 2 })
        .to_string()
}

pub(crate) fn blob_name(blob: Blob) -> String {
    format!("blobs/sha256/{}", blob.digest.hex())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_path_variable_is_expanded() {
        assert_eq!(
            expand_path("/opt/bin:$PATH:$PATHS:$HOME"),
            format!("/opt/bin:{DEFAULT_PATH}:$PATHS:$HOME")
        );
    }
}
