//! What an image has installed, read from its layers as a scanner reads it. So it includes what a
//! base or a step brought, which no lock names.

mod facts;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufReader, Read};
use std::path::{Component, Path};

use envc_error::{Context, Result};
use envc_image::{Inspector, Layer};
use envc_packages::InstalledPackage;
use envc_store::{Digest, Store, read_start};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use facts::Fact;
pub(crate) use facts::{Release, debs};

const RECORD_KIND: &str = "inventory";
/// Counts the changes to what is read, so that earlier findings are not reused.
pub(crate) const REVISION: u32 = 1;
const LARGEST_FILE: u64 = 256 << 20;

/// Takes each layer's inventory as it is written.
pub const INSPECTOR: Inspector = Inspector {
    wants: |path| {
        let is_whiteout = |name: &std::ffi::OsStr| name.as_encoded_bytes().starts_with(b".wh.");
        path.file_name().is_some_and(is_whiteout) || facts::reader(&plain(path)).is_some()
    },
    inspect: |layer, tar, store| Changes::record(layer, Ok(tar), store).map(drop),
};

#[derive(Default)]
pub(crate) struct Inventory {
    pub release: Option<Release>,
    pub packages: Vec<InstalledPackage>,
    /// A database of packages that envc cannot read.
    pub unread: Option<String>,
}

/// What one layer does to the files that matter.
#[derive(Serialize, Deserialize)]
struct Changes {
    /// `gc` frees a record with the blob that it names.
    layer: Digest,
    /// Paths that are gone from the layers below, with all that is in them.
    hidden: Vec<String>,
    files: BTreeMap<String, Vec<Fact>>,
}

impl Inventory {
    pub(crate) fn of(layers: &[Layer], store: &Store) -> Result<Self> {
        let all = layers.par_iter().with_max_len(1).map(|layer| Changes::of(layer, store));
        let mut files = BTreeMap::<String, _>::new();
        for changes in all.collect::<Result<Vec<_>>>()? {
            let hidden = BTreeSet::from_iter(changes.hidden.iter().map(Path::new));
            if !hidden.is_empty() {
                files.retain(|path, _| !Path::new(path).ancestors().any(|it| hidden.contains(it)));
            }
            files.extend(changes.files);
        }
        Ok(Self::from_facts(&files))
    }

    fn from_facts(files: &BTreeMap<String, Vec<Fact>>) -> Self {
        let all = || files.iter().flat_map(|(path, facts)| facts.iter().map(move |it| (path, it)));
        let (mut inventory, mut owned, mut licences) =
            (Self::default(), BTreeSet::new(), BTreeMap::new());
        for (path, fact) in all() {
            match fact {
                // The one in `etc` comes first, and wins.
                Fact::Release(release) => _ = inventory.release.get_or_insert(release.clone()),
                Fact::Owned(path) => _ = owned.insert(path),
                Fact::Licences { deb, names } => _ = licences.insert(deb, names),
                Fact::Unread => inventory.unread = Some(format!("/{path}")),
                Fact::Package(_) => {}
            }
        }
        // A distribution fixes a library of its own without changing the library's version.
        for (_, fact) in all().filter(|(path, _)| !owned.contains(path)) {
            if let Fact::Package(package) = fact {
                inventory.packages.push(package.clone());
            }
        }
        // A deb may leave its copyright file to another one from the same source.
        let is_deb = |package: &&mut InstalledPackage| package.kind == "deb";
        let mut of_source = BTreeMap::new();
        for package in inventory.packages.iter_mut().filter(is_deb) {
            if let Some(names) = licences.get(&package.name) {
                of_source.entry(package.source.clone()).or_insert(*names);
            }
        }
        for package in inventory.packages.iter_mut().filter(is_deb) {
            let names = licences.get(&package.name).or(of_source.get(&package.source));
            package.licences = names.map(|names| (*names).clone()).unwrap_or_default();
        }
        inventory
    }
}

impl Changes {
    fn of(layer: &Layer, store: &Store) -> Result<Self> {
        if let Some(known) = store.record(RECORD_KIND, Self::key(layer.blob.digest)) {
            return Ok(known);
        }
        let tar = layer.compression.decode(store.open_needed(layer.blob)?);
        Self::record(layer.blob.digest, tar, store)
    }

    fn key(layer: Digest) -> Digest {
        Digest::of(format!("{REVISION} {layer}"))
    }

    fn record(digest: Digest, tar: io::Result<impl Read>, store: &Store) -> Result<Self> {
        let changes = tar.and_then(|tar| Self::read(digest, tar));
        let changes = changes.could_not(format_args!("list the packages in the layer {digest}"))?;
        store.put_record(RECORD_KIND, Self::key(digest), &changes).map(|()| changes)
    }

    fn read(layer: Digest, tar: impl Read) -> io::Result<Self> {
        let mut changes = Self { layer, hidden: Vec::new(), files: BTreeMap::new() };
        for member in tar::Archive::new(BufReader::with_capacity(256 << 10, tar)).entries()? {
            let member = member?;
            let path = plain(&member.path()?);
            let name = path.rsplit('/').next().unwrap_or_default();
            let folder = &path[..path.len() - name.len()];
            if let Some(name) = name.strip_prefix(".wh.") {
                let name = if name == ".wh..opq" { "" } else { name };
                changes.hidden.push(format!("{folder}{name}"));
            } else if let Some(read) = facts::reader(&path) {
                let kind = member.header().entry_type();
                let facts = if kind.is_file() {
                    read(&path, &read_start(member, LARGEST_FILE)?)
                } else {
                    let first = member.link_name()?.filter(|_| kind.is_hard_link());
                    let same = first.and_then(|first| changes.files.get(&plain(&first)));
                    same.cloned().unwrap_or_default()
                };
                changes.files.insert(path, facts);
            }
        }
        Ok(changes)
    }
}

/// From the root, with no `./`.
fn plain(path: &Path) -> String {
    let names = path.components().filter(|part| matches!(part, Component::Normal(_)));
    Vec::from_iter(names.map(|name| name.as_os_str().to_string_lossy())).join("/")
}
