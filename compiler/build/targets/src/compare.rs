//! What differs between two images in the store.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};

use envc_error::{Context, Result};
use envc_image::Layer;
use envc_oci::{Descriptor, PulledImage};
use envc_store::{Blob, Digest, Hashing, Store};
use serde::Serialize;
use serde_json::Value;

use crate::Machine;
use crate::oci::layers_of;
use crate::stored::images;

#[derive(Serialize)]
pub struct Difference {
    pub platform: String,
    /// `file`, `config`, `image`, or `part` of a VM or disk.
    pub kind: &'static str,
    pub name: String,
    pub change: String,
    /// What last wrote the file.
    pub maker: Option<String>,
}

struct FileFacts {
    /// Each with its name in messages.
    values: [(&'static str, String); 7],
    maker: String,
}

/// Empty only if they are the same. With `is_partial`, `other` may have more platforms.
pub fn compare(
    other: &Descriptor,
    rebuilt: &Descriptor,
    is_partial: bool,
    store: &Store,
) -> Result<Vec<Difference>> {
    let by_platform = |top| -> Result<BTreeMap<_, _>> {
        let named = |entry: Descriptor| {
            let image = PulledImage::read(store, entry.blob())?;
            Ok((format!("linux/{}", image.architecture), image))
        };
        images(top, store)?.into_iter().map(named).collect()
    };
    let (mut old, new) = (by_platform(other)?, by_platform(rebuilt)?);
    old.retain(|platform, _| !is_partial || new.contains_key(platform));
    let mut found = Vec::new();
    for (platform, sides) in paired(&old, &new) {
        let difference = |kind, name: &str, change: &str, maker: Option<&String>| {
            let (platform, maker) = (platform.clone(), maker.filter(|m| !m.is_empty()).cloned());
            Difference { platform, kind, name: name.into(), change: change.into(), maker }
        };
        let (Some(old), Some(new)) = sides else {
            found.push(difference("image", platform, one_sided(sides), None));
            continue;
        };
        if old.manifest == new.manifest {
            continue;
        }
        let before = found.len();
        let (old_fields, new_fields) = (fields(old.config, store)?, fields(new.config, store)?);
        for (name, sides) in paired(&old_fields, &new_fields).filter(|(_, (a, b))| a != b) {
            found.push(difference("config", name, one_sided(sides), None));
        }
        let (old_files, new_files) = (files(old, store)?, files(new, store)?);
        for (path, sides) in paired(&old_files, &new_files) {
            let change = match sides {
                (Some(old), Some(new)) => {
                    let pairs = old.values.iter().zip(&new.values).filter(|(a, b)| a != b);
                    let words = Vec::from_iter(pairs.map(|((word, _), _)| *word));
                    if words.is_empty() {
                        continue;
                    }
                    format!("differs in {}", words.join(", "))
                }
                _ => one_sided(sides).into(),
            };
            let maker = sides.1.or(sides.0).map(|facts| &facts.maker);
            found.push(difference("file", &path.to_string_lossy(), &change, maker));
        }
        if found.len() == before {
            let change = "differs in its layers or their history, but gives the same files";
            found.push(difference("image", platform, change, None));
        }
    }
    if found.is_empty() && !is_partial && other.digest != rebuilt.digest {
        let (name, change) = ("the index".into(), "differs, but lists the same images".into());
        let platform = String::new();
        found.push(Difference { platform, kind: "image", name, change, maker: None });
    }
    Ok(found)
}

impl Machine {
    /// The files that differ from those of `other`.
    pub fn differences(&self, other: &Self) -> Vec<Difference> {
        let difference = |name: &str| Difference {
            platform: self.platform.clone(),
            kind: "part",
            name: name.into(),
            change: "differs".into(),
            maker: None,
        };
        let files = self.form.files().iter().zip(self.files.iter().zip(&other.files));
        let differing = files.filter(|(_, (own, theirs))| own != theirs);
        let mut found = Vec::from_iter(differing.map(|(name, _)| difference(name)));
        if found.is_empty() && self.digest() != other.digest() {
            found.push(difference("the manifest"));
        }
        found
    }
}

type Sides<'a, V> = (Option<&'a V>, Option<&'a V>);

fn paired<'a, K: Ord, V>(
    old: &'a BTreeMap<K, V>,
    new: &'a BTreeMap<K, V>,
) -> impl Iterator<Item = (&'a K, Sides<'a, V>)> {
    let keys = BTreeSet::from_iter(old.keys().chain(new.keys()));
    keys.into_iter().map(|key| (key, (old.get(key), new.get(key))))
}

fn one_sided<V>(sides: Sides<V>) -> &'static str {
    match sides {
        (None, _) => "is only in the rebuild",
        (_, None) => "is missing from the rebuild",
        _ => "differs",
    }
}

/// The configuration's fields, and each variable as one, but not those that follow the layers.
fn fields(config: Blob, store: &Store) -> Result<BTreeMap<String, Value>> {
    let bytes = Descriptor::new("", config).read(store)?;
    let mut all: BTreeMap<String, Value> = serde_json::from_slice(&bytes).unwrap_or_default();
    all.retain(|name, _| name != "rootfs" && name != "history");
    if let Some(Value::Object(process)) = all.remove("config") {
        all.extend(process);
    }
    if let Some(Value::Array(variables)) = all.remove("Env") {
        let name = |line: &Value| {
            format!("Env {}", line.as_str().and_then(|l| l.split('=').next()).unwrap_or_default())
        };
        all.extend(variables.into_iter().map(|line| (name(&line), line)));
    }
    Ok(all)
}

fn files(image: &PulledImage, store: &Store) -> Result<BTreeMap<PathBuf, FileFacts>> {
    let mut all = BTreeMap::new();
    for layer in layers_of(image) {
        apply(&layer, &mut all, store)
            .could_not(format_args!("read the layer {}", layer.blob.digest))?;
    }
    Ok(all)
}

fn apply(layer: &Layer, all: &mut BTreeMap<PathBuf, FileFacts>, store: &Store) -> io::Result<()> {
    let tar = layer.compression.decode(File::open(store.blob_path(layer.blob.digest))?)?;
    let mut own = Vec::new();
    let mut remove = |path: &Path, only_below: bool| {
        let after = all.range(path.to_owned()..).map(|(each, _)| each);
        let inside = after.take_while(|each| each.starts_with(path));
        for each in Vec::from_iter(inside.filter(|each| !only_below || *each != path).cloned()) {
            all.remove(&each);
        }
    };
    for entry in tar::Archive::new(BufReader::with_capacity(256 << 10, tar)).entries()? {
        let mut entry = entry?;
        let path: PathBuf = Path::new("/").join(entry.path()?).components().collect();
        let folder = path.parent().unwrap_or(&path);
        match path.file_name().and_then(|name| name.to_str()?.strip_prefix(".wh.")) {
            Some(".wh..opq") => remove(folder, true),
            Some(name) => remove(&folder.join(name), false),
            None => {
                if !entry.header().entry_type().is_dir() {
                    remove(&path, true);
                }
                let facts = FileFacts { values: values(&mut entry)?, maker: layer.maker.clone() };
                own.push((path, facts));
            }
        }
    }
    all.extend(own);
    Ok(())
}

fn values(entry: &mut tar::Entry<impl io::Read>) -> io::Result<[(&'static str, String); 7]> {
    let records = entry.pax_extensions()?.into_iter().flatten().flatten();
    let attributes = records.filter(|record| record.key_bytes().starts_with(b"SCHILY.xattr."));
    let attributes = BTreeMap::from_iter(
        attributes.map(|r| (r.key_bytes().to_vec(), Digest::of(r.value_bytes()))),
    );
    let mut content = Hashing::new(io::sink());
    io::copy(entry, &mut content)?;
    let header = entry.header();
    Ok([
        ("type", format!("{:?}", header.entry_type())),
        ("content", content.digest().hex()),
        ("target", format!("{:?}", entry.link_name_bytes())),
        ("mode", format!("{:?}", header.mode().ok())),
        ("owner", format!("{:?}", (header.uid().ok(), header.gid().ok()))),
        ("time", format!("{:?}", header.mtime().ok())),
        ("attributes", format!("{attributes:?}")),
    ])
}
