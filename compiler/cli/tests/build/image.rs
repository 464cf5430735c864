//! Reads an OCI layout without any of envc's code.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use serde_json::Value;

pub(crate) struct Image {
    pub(crate) config: Value,
    pub(crate) layer_digests: Vec<String>,
    pub(crate) layers: Vec<BTreeMap<String, Entry>>,
}

#[derive(Debug)]
pub(crate) struct Entry {
    pub(crate) kind: tar::EntryType,
    /// Like `4755 0:42`.
    pub(crate) rights: String,
    /// A file's content, or a link's target.
    pub(crate) text: String,
    pub(crate) capability: Option<Vec<u8>>,
}

impl Image {
    pub(crate) fn read(layout: &Path) -> Self {
        let image = Self::read_leniently(layout);
        for layer in &image.layers {
            for (parent, name) in layer.keys().filter_map(|path| path.rsplit_once('/')) {
                assert!(layer.contains_key(parent), "{parent}/{name} comes without its folder");
            }
        }
        image
    }

    /// For an image with layers that envc did not write.
    pub(crate) fn read_leniently(layout: &Path) -> Self {
        let blob = |descriptor: &Value| -> PathBuf {
            layout.join("blobs").join(descriptor["digest"].as_str().unwrap().replace(':', "/"))
        };
        let json =
            |path: PathBuf| serde_json::from_slice::<Value>(&fs::read(path).unwrap()).unwrap();
        let manifest = json(blob(&json(layout.join("index.json"))["manifests"][0]));
        let layers = manifest["layers"].as_array().unwrap();
        Self {
            config: json(blob(&manifest["config"])),
            layer_digests: layers.iter().map(|layer| layer["digest"].to_string()).collect(),
            layers: layers.iter().map(|layer| read_layer(&blob(layer))).collect(),
        }
    }

    /// The topmost entry at `path`, unless a whiteout hides it.
    pub(crate) fn find(&self, path: &str) -> Option<&Entry> {
        let (folder, name) = path.split_at(path.rfind('/').map_or(0, |at| at + 1));
        let whiteout = format!("{folder}.wh.{name}");
        let mut visible = self.layers.iter().rev().take_while(|it| !it.contains_key(&whiteout));
        visible.find_map(|layer| layer.get(path))
    }

    #[track_caller]
    pub(crate) fn get(&self, path: &str) -> &Entry {
        self.find(path).unwrap_or_else(|| panic!("the image has no {path}"))
    }

    #[track_caller]
    pub(crate) fn text(&self, path: &str) -> &str {
        &self.get(path).text
    }

    pub(crate) fn paths(&self) -> impl Iterator<Item = &String> {
        self.layers.iter().flat_map(BTreeMap::keys)
    }
}

fn read_layer(path: &Path) -> BTreeMap<String, Entry> {
    let mut entries = BTreeMap::new();
    let mut archive =
        tar::Archive::new(flate2::read::MultiGzDecoder::new(File::open(path).unwrap()));
    for entry in archive.entries().unwrap() {
        let mut entry = entry.unwrap();
        let name = String::from_utf8_lossy(&entry.path_bytes()).trim_end_matches('/').to_owned();
        let header = entry.header().clone();
        let mut bytes = entry.link_name_bytes().unwrap_or_default().into_owned();
        entry.by_ref().take(1 << 20).read_to_end(&mut bytes).unwrap();
        let mut extensions = entry.pax_extensions().unwrap().into_iter().flatten().flatten();
        let capability =
            extensions.find(|each| each.key() == Ok("SCHILY.xattr.security.capability"));
        let (uid, gid) = (header.uid().unwrap(), header.gid().unwrap());
        let entry = Entry {
            kind: header.entry_type(),
            rights: format!("{:o} {uid}:{gid}", header.mode().unwrap()),
            text: String::from_utf8_lossy(&bytes).into(),
            capability: capability.map(|each| each.value_bytes().into()),
        };
        entries.insert(name, entry);
    }
    entries
}
