//! The image's configuration and manifest. They are structures, not maps, so that no feature of
//! a JSON crate can reorder their fields.

use std::collections::BTreeMap;

use envc_error::{Context, Result};
use envc_image::{Compression, Layer, Rootfs};
use envc_oci::{Descriptor, Manifest, Platform, PulledImage, index, media};
use envc_store::{Blob, Digest, Store};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::inventory::Release;
use crate::stored::blobs;
use crate::{Origin, StoredImage};

/// What the definition says beyond the tree.
#[derive(Clone, Default, Serialize, Deserialize)]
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
    /// The distribution of its debs, such as `debian` and `13`.
    pub distribution: Option<(String, String)>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Image {
    pub(crate) settings: Settings,
    pub rootfs: Rootfs,
    /// The hash of all that decides it.
    pub inputs: Digest,
    pub config: Blob,
    pub manifest: Blob,
    /// For its provenance.
    pub origin: Option<Origin>,
}

/// One environment's image on each of its platforms.
pub struct Images {
    pub all: Vec<Image>,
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

impl Settings {
    pub(crate) fn release(&self) -> Option<Release> {
        self.distribution.clone().map(|(id, version)| Release { id, version })
    }

    /// The hash of all that decides an image, given that of its tree.
    pub fn inputs(&self, tree: Digest) -> Digest {
        let Self { architecture, epoch, variables, command, working_folder, .. } = self;
        let inputs = json!((tree, architecture, epoch, variables, command, working_folder));
        Digest::of(inputs.to_string())
    }
}

impl Image {
    /// Puts the configuration and the manifest in the store.
    pub fn new(settings: Settings, rootfs: Rootfs, inputs: Digest, store: &Store) -> Result<Self> {
        let time = jiff::Timestamp::from_second(settings.epoch.cast_signed()).unwrap_or_default();
        let created = time.strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
        let (env, cmd) = process(&settings, &rootfs);
        let history =
            |layer: &Layer| History { created: &created, created_by: layer.maker.clone() };
        let diff_ids = rootfs.layers.iter().map(|layer| layer.diff_id).collect();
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
            rootfs: DiffIds { r#type: "layers", diff_ids },
            history: rootfs.layers.iter().map(history).collect(),
        };
        let config = store
            .put(&serde_json::to_vec(&config).could_not("write the image's configuration")?)?;
        let layer = |layer: &Layer| {
            let media_type = match layer.compression {
                Compression::None => "application/vnd.oci.image.layer.v1.tar",
                Compression::Gzip => "application/vnd.oci.image.layer.v1.tar+gzip",
                Compression::Zstd => "application/vnd.oci.image.layer.v1.tar+zstd",
            };
            Descriptor::new(media_type, layer.blob)
        };
        let layers = rootfs.layers.iter().map(layer).collect();
        let manifest = Manifest::new(Descriptor::new(media::CONFIG, config), layers);
        let manifest = manifest.put(store)?.blob();
        Ok(Self { settings, rootfs, inputs, config, manifest, origin: None })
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
        tree_digest(&self.rootfs.layers)
    }

    /// Its entry in an index.
    pub fn descriptor(&self) -> Descriptor {
        let architecture = self.settings.architecture.clone();
        let platform = Some(Platform { architecture, os: "linux".into(), variant: None });
        Descriptor { platform, ..Descriptor::new(media::MANIFEST, self.manifest) }
    }
}

impl Images {
    /// `all` must not be empty. Puts the index in the store.
    pub fn new(mut all: Vec<Image>, store: &Store) -> Result<Self> {
        all.sort_by(|a, b| a.settings.architecture.cmp(&b.settings.architecture));
        let entries = Vec::from_iter(all.iter().map(|image| json!(image.descriptor())));
        let put = || store.put(index(&entries).to_string().as_bytes());
        Ok(Self { index: (all.len() > 1).then(put).transpose()?, all })
    }

    pub fn is_hermetic(&self) -> bool {
        self.all.iter().all(|image| image.rootfs.hermetic)
    }

    /// The index and the documents, which are beyond what each image needs.
    pub fn needs(&self, store: &Store) -> Result<std::collections::BTreeSet<Digest>> {
        let StoredImage { top, referrers, .. } = self.stored(store)?;
        Ok(blobs(&referrers, store)?.iter().map(|blob| blob.digest).chain([top.digest]).collect())
    }

    /// With each image's documents as referrers.
    pub fn stored(&self, store: &Store) -> Result<StoredImage> {
        let documents = self.all.iter().map(|image| image.documents(store));
        let referrers = documents.collect::<Result<Vec<_>>>()?.concat();
        Ok(StoredImage { referrers, ..self.bare() })
    }

    /// Without the documents, which take a pass over each new layer to make.
    pub fn bare(&self) -> StoredImage {
        let of_index = |index| Descriptor::new(media::INDEX, index);
        let first = &self.all[0];
        StoredImage {
            name: first.settings.name.clone(),
            top: self.index.map_or_else(|| first.descriptor(), of_index),
            referrers: Vec::new(),
            names_user: first.settings.names_user,
            promises: Vec::new(),
        }
    }
}

fn process(settings: &Settings, rootfs: &Rootfs) -> (Vec<String>, Vec<String>) {
    let variables = rootfs.environment(&rootfs.account.home, &settings.variables);
    let lines = variables.iter().map(|(name, value)| format!("{name}={value}")).collect();
    (lines, settings.command.clone().unwrap_or_else(|| vec![rootfs.shell.clone()]))
}

pub(crate) fn tree_digest(layers: &[Layer]) -> Digest {
    let ids = layers.iter().map(|layer| layer.diff_id);
    ids.reduce(|below, layer| Digest::of(format!("{below} {layer}"))).unwrap_or(Digest::of(""))
}

pub fn layers_of(image: &PulledImage) -> Vec<Layer> {
    let layer = |(at, layer): (usize, &envc_oci::PulledLayer)| Layer {
        blob: layer.blob,
        diff_id: layer.diff_id,
        compression: layer.compression,
        maker: image.makers.get(at).cloned().unwrap_or_default(),
    };
    image.layers.iter().enumerate().map(layer).collect()
}
