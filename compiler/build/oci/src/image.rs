//! Manifests as container images: platforms, configuration and layers.

use envc_deb::Compression;
use envc_error::{Error, Result};
use envc_store::{Blob, Digest};
use serde::{Deserialize, Serialize};

use crate::manifest::or_default;
use crate::{Descriptor, Manifest, Platform, Repository, media, quoted};

/// How many manifests are read in search of one platform.
const SEARCH_LIMIT: usize = 32;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PulledImage {
    pub manifest: Blob,
    pub config: Blob,
    /// In seconds since 1970.
    pub created: Option<u64>,
    /// As `NAME=value`.
    pub env: Vec<String>,
    pub architecture: String,
    pub layers: Vec<PulledLayer>,
    pub user: String,
    /// The entry point, and then its arguments.
    pub command: Vec<String>,
    pub working_folder: String,
    /// What the history says made each layer. Empty if it does not match the layers.
    pub makers: Vec<String>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct PulledLayer {
    pub blob: Blob,
    /// The configuration's word for the digest of the tar. Whoever unpacks it checks that.
    pub diff_id: Digest,
    pub compression: Compression,
}

#[derive(Deserialize)]
struct Config {
    created: Option<String>,
    #[serde(flatten)]
    platform: Platform,
    #[serde(default, deserialize_with = "or_default")]
    config: Process,
    rootfs: DiffIds,
    #[serde(default, deserialize_with = "or_default")]
    history: Vec<serde_json::Value>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Process {
    env: Option<Vec<String>>,
    user: Option<String>,
    entrypoint: Option<Vec<String>>,
    cmd: Option<Vec<String>>,
    working_dir: Option<String>,
}

#[derive(Deserialize)]
struct DiffIds {
    #[serde(rename = "type")]
    kind: Option<String>,
    #[serde(default, deserialize_with = "or_default")]
    diff_ids: Vec<Digest>,
}

impl Repository<'_> {
    /// The image for Linux on `architecture`: `top` itself, or one that it lists.
    pub fn for_platform(&self, top: &Descriptor, architecture: &str) -> Result<Descriptor> {
        let fits =
            |platform: &Platform| platform.os == "linux" && platform.architecture == architecture;
        let (mut pending, mut offered) = (vec![top.clone()], Vec::new());
        for _ in 0..SEARCH_LIMIT {
            let Some(current) = pending.pop() else { break };
            let manifest = self.manifest(current.blob())?;
            if manifest.config.is_some() {
                let config = match config_of(&manifest) {
                    Err(_) if current.digest != top.digest => continue,
                    config => config?,
                };
                let platform = Config::parse(&self.small_blob(config)?)?.platform;
                if fits(&platform) {
                    return Ok(current);
                }
                offered.push(platform);
                continue;
            }
            let entries = manifest.manifests.into_iter().filter(Descriptor::may_be_image);
            let (mut likely, others): (Vec<_>, Vec<_>) =
                entries.partition(|entry| entry.platform.as_ref().is_none_or(fits));
            offered.extend(others.into_iter().filter_map(|entry| entry.platform));
            // The plainest variant runs on every machine.
            likely.sort_by_key(|entry| {
                (entry.platform.is_none(), entry.platform.as_ref().map(|p| p.variant.clone()))
            });
            pending.extend(likely.into_iter().rev());
        }
        let offered = offered.iter().filter(|platform| platform.os != "unknown");
        let offered = offered.map(Platform::to_string).collect::<Vec<_>>().join(", ");
        let offered = if offered.is_empty() { "none" } else { &offered };
        let name = self.name();
        Err(Error::input(format!("{name} has no image for linux/{architecture}; it has {offered}"))
            .help("choose another platform, or another image"))
    }

    pub fn pull_image(&self, manifest: Blob) -> Result<PulledImage> {
        let image = PulledImage::new(manifest, &self.manifest(manifest)?, |c| self.small_blob(c))?;
        self.pull_blobs(image.layers.iter().map(|layer| layer.blob)).map(|()| image)
    }
}

impl PulledImage {
    /// Reads a manifest and its configuration from the store.
    pub fn read(store: &envc_store::Store, manifest: Blob) -> Result<Self> {
        Self::new(manifest, &Manifest::read(store, manifest)?, |config| config.read(store))
    }

    fn new(
        blob: Blob,
        manifest: &Manifest,
        read: impl Fn(&Descriptor) -> Result<Vec<u8>>,
    ) -> Result<Self> {
        let descriptor = config_of(manifest)?;
        let Config { created, platform, config, rootfs, history } =
            Config::parse(&read(descriptor)?)?;
        if let Some(kind) = rootfs.kind.as_deref().filter(|kind| *kind != "layers") {
            return Err(unusable(&format!("its root has the unknown type {}", quoted(kind))));
        }
        if rootfs.diff_ids.len() != manifest.layers.len() {
            return Err(unusable("its manifest and its configuration list different layers"));
        }
        let layer = |(layer, diff_id): (&Descriptor, Digest)| {
            Ok(PulledLayer { blob: layer.blob(), diff_id, compression: compression(layer)? })
        };
        let layers = manifest.layers.iter().zip(rootfs.diff_ids).map(layer);
        let made = history.iter().filter(|entry| entry["empty_layer"] != true);
        let makers =
            Vec::from_iter(made.map(|e| e["created_by"].as_str().unwrap_or_default().into()));
        let created = created.and_then(|text| text.parse::<jiff::Timestamp>().ok());
        Ok(Self {
            manifest: blob,
            config: descriptor.blob(),
            created: created.and_then(|time| time.as_second().try_into().ok()),
            env: config.env.unwrap_or_default(),
            user: config.user.unwrap_or_default(),
            command: [config.entrypoint, config.cmd].into_iter().flatten().flatten().collect(),
            working_folder: config.working_dir.unwrap_or_default(),
            makers: if makers.len() == manifest.layers.len() { makers } else { Vec::new() },
            architecture: platform.architecture,
            layers: layers.collect::<Result<_>>()?,
        })
    }
}

impl Platform {
    /// What the configuration of an image in the store says.
    pub fn of_image(store: &envc_store::Store, manifest: &Manifest) -> Result<Self> {
        Ok(Config::parse(&config_of(manifest)?.read(store)?)?.platform)
    }
}

impl Config {
    fn parse(bytes: &[u8]) -> Result<Self> {
        serde_json::from_slice(bytes).map_err(|error| {
            unusable(&format!("its configuration is invalid: {}", quoted(&error.to_string())))
        })
    }
}

fn config_of(manifest: &Manifest) -> Result<&Descriptor> {
    let config = manifest.config.as_ref().ok_or_else(|| unusable("it is an index"))?;
    if [media::CONFIG, media::DOCKER_CONFIG].contains(&&*config.media_type) {
        return Ok(config);
    }
    let kind = manifest.artifact_type.as_ref().unwrap_or(&config.media_type);
    Err(unusable(&format!("it is an artifact of type {}", quoted(kind))))
}

fn compression(layer: &Descriptor) -> Result<Compression> {
    let prefixes =
        ["application/vnd.oci.image.layer.v1.", "application/vnd.docker.image.rootfs.diff."];
    let kind = &layer.media_type;
    match prefixes.iter().find_map(|prefix| kind.strip_prefix(prefix)) {
        Some("tar") => Ok(Compression::None),
        Some("tar+gzip" | "tar.gzip") => Ok(Compression::Gzip),
        Some("tar+zstd" | "tar.zstd") => Ok(Compression::Zstd),
        _ if kind.contains(".foreign.") || kind.contains(".nondistributable.") => {
            Err(unusable(&format!("layer {} is foreign, and not in the registry", layer.digest)))
        }
        _ => {
            Err(unusable(&format!("layer {} has the unknown type {}", layer.digest, quoted(kind))))
        }
    }
}

fn unusable(fault: &str) -> Error {
    Error::input(format!("this is no image that envc can use: {fault}"))
        .help("name a Linux image whose layers are tar files, plain or with gzip or zstd")
}
