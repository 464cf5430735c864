//! The image's configuration and manifest. They are structures, not maps, so that no feature of
//! a JSON crate can reorder their fields.

use std::collections::BTreeMap;

use envc_error::{Context, Result};
use envc_image::{Compression, Layer, Rootfs};
use envc_store::{Blob, Digest, Store};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const MANIFEST_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";
const INDEX_TYPE: &str = "application/vnd.oci.image.index.v1+json";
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

/// One environment's image on each of its platforms.
pub struct Images {
    pub(crate) all: Vec<Image>,
    /// If there are several.
    index: Option<Blob>,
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
    cmd: Vec<String>,
    working_dir: &'a str,
}

#[derive(Serialize)]
struct DiffIds {
    r#type: &'static str,
    diff_ids: Vec<Digest>,
}

#[derive(Serialize)]
struct History<'a> {
    created: &'a str,
    created_by: String,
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

impl Image {
    /// Puts the configuration and the manifest in the store.
    pub fn new(settings: Settings, rootfs: Rootfs, store: &Store) -> Result<Self> {
        let time = jiff::Timestamp::from_second(settings.epoch.cast_signed()).unwrap_or_default();
        let created = time.strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
        let (env, cmd) = process(&settings, &rootfs);
        let history =
            |layer: &Layer| History { created: &created, created_by: layer.maker.clone() };
        let config = Config {
            created: &created,
            architecture: &settings.architecture,
            os: "linux",
            config: Process {
                user: format!("{}:{}", rootfs.account.uid, rootfs.account.gid),
                env,
                cmd,
                working_dir: &settings.working_folder,
            },
            rootfs: DiffIds {
                r#type: "layers",
                diff_ids: rootfs.layers.iter().map(|l| l.diff_id).collect(),
            },
            history: rootfs.layers.iter().map(history).collect(),
        };
        let config = store
            .put(&serde_json::to_vec(&config).could_not("write the image's configuration")?)?;
        let layer = |layer: &Layer| Descriptor {
            media_type: match layer.compression {
                Compression::None => "application/vnd.oci.image.layer.v1.tar",
                Compression::Gzip => "application/vnd.oci.image.layer.v1.tar+gzip",
                Compression::Zstd => "application/vnd.oci.image.layer.v1.tar+zstd",
            },
            blob: layer.blob,
        };
        let manifest = Manifest {
            schema_version: 2,
            media_type: MANIFEST_TYPE,
            config: Descriptor {
                media_type: "application/vnd.oci.image.config.v1+json",
                blob: config,
            },
            layers: rootfs.layers.iter().map(layer).collect(),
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
        process(&self.settings, &self.rootfs)
    }

    /// The blobs that it has or was made from, and the names of its artifacts in the store.
    pub fn needs(&self) -> std::collections::BTreeSet<Digest> {
        let layers = self.rootfs.layers.iter().map(|layer| layer.blob.digest);
        let own = [self.config.digest, self.manifest.digest, self.tree_digest()];
        layers.chain(own).chain(self.rootfs.downloads.iter().copied()).collect()
    }

    /// OCI's ChainID of the layers, which names the tree that they give.
    pub(crate) fn tree_digest(&self) -> Digest {
        let ids = self.rootfs.layers.iter().map(|layer| layer.diff_id);
        ids.reduce(|below, layer| Digest::of(format!("{below} {layer}"))).unwrap_or(Digest::of(""))
    }

    /// Its entry in an index. The keys are in sorted order.
    fn entry(&self) -> Value {
        json!({
            "digest": self.manifest.digest,
            "mediaType": MANIFEST_TYPE,
            "platform": { "architecture": self.settings.architecture, "os": "linux" },
            "size": self.manifest.size,
        })
    }
}

impl Images {
    /// `all` must not be empty. Puts the index in the store.
    pub fn new(mut all: Vec<Image>, store: &Store) -> Result<Self> {
        all.sort_by(|a, b| a.settings.architecture.cmp(&b.settings.architecture));
        let put = || store.put(index(&Vec::from_iter(all.iter().map(Image::entry))).as_bytes());
        Ok(Self { index: (all.len() > 1).then(put).transpose()?, all })
    }

    pub(crate) fn platforms(&self) -> Vec<String> {
        self.all.iter().map(|image| format!("linux/{}", image.settings.architecture)).collect()
    }

    pub fn is_hermetic(&self) -> bool {
        self.all.iter().all(|image| image.rootfs.hermetic)
    }

    pub(crate) fn name(&self) -> &str {
        &self.all[0].settings.name
    }

    /// The index, or the only manifest.
    pub fn top(&self) -> Blob {
        self.index.unwrap_or(self.all[0].manifest)
    }

    /// The one for this machine, or else the first.
    pub fn native(&self) -> &Image {
        let host = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
        self.all.iter().find(|image| image.settings.architecture == host).unwrap_or(&self.all[0])
    }

    /// Each blob once.
    pub(crate) fn blobs(&self) -> impl Iterator<Item = Blob> {
        let own = self.all.iter().flat_map(|image| {
            image.rootfs.layers.iter().map(|layer| layer.blob).chain([image.config, image.manifest])
        });
        own.chain(self.index)
            .map(|blob| (blob.digest, blob))
            .collect::<BTreeMap<_, _>>()
            .into_values()
    }

    /// Their entry in an `index.json`.
    pub(crate) fn index_entry(&self, annotations: Value) -> Value {
        let of_index = |Blob { digest, size }| json!({ "digest": digest, "mediaType": INDEX_TYPE, "size": size });
        let mut entry = self.index.map_or_else(|| self.all[0].entry(), of_index);
        entry["annotations"] = annotations;
        entry
    }
}

fn process(settings: &Settings, rootfs: &Rootfs) -> (Vec<String>, Vec<String>) {
    let variables = rootfs.environment(&rootfs.account.home, &settings.variables);
    let lines = variables.iter().map(|(name, value)| format!("{name}={value}")).collect();
    (lines, settings.command.clone().unwrap_or_else(|| vec![rootfs.shell.clone()]))
}

pub(crate) fn index(entries: &[Value]) -> String {
    json!({ "manifests": entries, "mediaType": INDEX_TYPE, "schemaVersion": 2 }).to_string()
}

pub(crate) fn blob_name(blob: Blob) -> String {
    format!("blobs/sha256/{}", blob.digest.hex())
}
