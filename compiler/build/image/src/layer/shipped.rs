//! The tree as the packages ship it, before any script, and its layers.
//!
//! It is only a forecast of what installing gives. Wherever it is wrong, as for a diverted file,
//! the last layer corrects it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use envc_error::{Error, Result};
use envc_store::{Digest, Hashing, Store};
use rayon::prelude::*;

use super::writer::LayerWriter;
use crate::entry::{Entry, Kind};
use crate::package::spool::Spool;
use crate::package::{BAD_PACKAGE, Package};
use crate::progress::{Progress, Unit};
use crate::{Blueprint, Cache, Layer};

/// A source package with this much to download gets a layer to itself, up to `MOST_OWN_LAYERS`.
const OWN_LAYER_SIZE: u64 = 4 << 20;
const MOST_OWN_LAYERS: usize = 24;
/// The others share this many, by a hash of their name, so a new package changes only one.
const SHARED_LAYERS: u8 = 8;
const RECORD_KIND: &str = "layer";
const MOST_SYMLINKS: usize = 40;

pub(crate) struct Shipped<'a> {
    /// By the path with symlinks resolved.
    nodes: HashMap<PathBuf, Node<'a>>,
    /// Each package, and the resolved paths that it ships.
    packages: Vec<(&'a Package, Vec<PathBuf>)>,
}

pub(super) struct Node<'a> {
    pub(super) entry: Entry,
    pub(super) package: &'a Package,
    /// The entry's place among the package's files, which hard links share. A folder that is only
    /// implied has none.
    pub(super) original: Option<usize>,
    pub(super) files: &'a Spool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Group<'a> {
    Shared(u8),
    Own(&'a str),
}

impl<'a> Shipped<'a> {
    pub(crate) fn new(packages: impl Iterator<Item = &'a Package>) -> Result<Self> {
        let mut shipped = Self { nodes: HashMap::new(), packages: Vec::new() };
        for package in packages {
            let paths =
                (0..package.files()?.entries.len()).map(|index| shipped.add(package, index));
            let paths = paths.collect::<Result<_>>()?;
            shipped.packages.push((package, paths));
        }
        Ok(shipped)
    }

    pub(crate) fn has(&self, path: &Path) -> bool {
        self.nodes.contains_key(path)
    }

    pub(crate) fn time_of(&self, path: &Path) -> Option<u64> {
        self.nodes.get(path).map(|node| node.entry.mtime)
    }

    pub(super) fn get(&self, path: &Path) -> Option<&Node<'a>> {
        self.nodes.get(path)
    }

    pub(super) fn paths(&self) -> impl Iterator<Item = &Path> {
        self.nodes.keys().map(PathBuf::as_path)
    }

    fn add(&mut self, package: &'a Package, index: usize) -> Result<PathBuf> {
        let files = package.files()?;
        let entry = &files.entries[index];
        let parent = entry.path.parent().and_then(|parent| self.folder_at(parent, package, files));
        let parent = parent.ok_or_else(|| {
            let (name, path) = (&package.name, entry.path.display());
            let why = format!("the parent of `{path}` is outside the root or is not a folder");
            let error = Error::outside(format!("the package {name} is refused: {why}"));
            error.help(BAD_PACKAGE).about(name)
        })?;
        let path = parent.join(entry.path.file_name().unwrap_or_default());
        let stays = match self.nodes.get(&path).map(|node| &node.entry.kind) {
            Some(Kind::Folder) => true,
            Some(Kind::Symlink(_)) => entry.kind == Kind::Folder,
            _ => false,
        };
        if !stays {
            let entry = Entry { path: path.clone(), ..entry.clone() };
            let original = Some(files.originals[index]);
            self.nodes.insert(path.clone(), Node { entry, package, original, files });
        }
        Ok(path)
    }

    /// Resolves `path` to a folder, making those that are missing.
    fn folder_at(
        &mut self,
        path: &Path,
        package: &'a Package,
        files: &'a Spool,
    ) -> Option<PathBuf> {
        if self.nodes.get(path).is_some_and(|node| node.entry.kind == Kind::Folder) {
            return Some(path.into());
        }
        let (mut resolved, mut rest, mut links) = (PathBuf::new(), path.to_owned(), 0);
        loop {
            let mut components = rest.components();
            let Some(next) = components.next() else { return Some(resolved) };
            let mut after = components.as_path().to_owned();
            match next {
                Component::RootDir => resolved.clear(),
                Component::ParentDir if !resolved.pop() => return None,
                Component::Normal(name) => {
                    resolved.push(name);
                    let implied = || Node {
                        entry: Entry::new(&resolved, Kind::Folder),
                        package,
                        original: None,
                        files,
                    };
                    match &self.nodes.entry(resolved.clone()).or_insert_with(implied).entry.kind {
                        Kind::Folder => {}
                        Kind::Symlink(target) if links < MOST_SYMLINKS => {
                            after = Path::new(OsStr::from_bytes(target)).join(after);
                            links += 1;
                            resolved.pop();
                        }
                        _ => return None,
                    }
                }
                _ => {}
            }
            rest = after;
        }
    }

    /// A layer whose packages have not changed is not compressed again.
    pub(crate) fn write_layers(
        &self,
        (blueprint, cache): (&Blueprint, Cache),
        store: &Store,
        cancelled: &AtomicBool,
    ) -> Result<Vec<Layer>> {
        let bytes = self.nodes.values().map(|node| node.entry.size()).sum();
        let bar = Progress::new("Compressing", bytes, Unit::Bytes);
        let write = |paths: &BTreeSet<&Path>| {
            let key = self.key(paths, blueprint);
            let known = store.record::<Layer>(RECORD_KIND, key).filter(|_| cache == Cache::Use);
            if let Some(layer) = known.filter(|layer| store.has(layer.blob)) {
                bar.advance(paths.iter().map(|path| self.nodes[*path].entry.size()).sum());
                return Ok(layer);
            }
            let layer = self.write_layer(paths, blueprint, store, cancelled, &bar)?;
            if cache != Cache::Leave {
                store.put_record(RECORD_KIND, key, &layer)?;
            }
            Ok(layer)
        };
        self.cut().par_iter().with_max_len(1).map(write).collect()
    }

    /// The hash of all that `write_layer` reads.
    fn key(&self, paths: &BTreeSet<&Path>, blueprint: &Blueprint) -> Digest {
        let mut all = Hashing::new(std::io::sink());
        _ = writeln!(all, "{:?}", blueprint.builder());
        for Node { entry, package, original, .. } in paths.iter().map(|path| &self.nodes[*path]) {
            // Many packages ship a folder, and only its mode and owner reach a layer.
            let source = package.download.filter(|_| entry.kind != Kind::Folder);
            let entry = Entry { mtime: source.map_or(0, |_| entry.mtime), ..entry.clone() };
            _ = writeln!(all, "{entry:?} {:?}", source.map(|blob| (blob.digest.hex(), original)));
        }
        all.digest()
    }

    /// The paths of each layer, with their parents.
    fn cut(&self) -> Vec<BTreeSet<&Path>> {
        let size = |package: &Package| package.download.map_or(0, |blob| blob.size);
        let sizes = self.packages.iter().map(|(package, _)| (package.source_name(), size(package)));
        let large = super::largest(sizes, OWN_LAYER_SIZE, MOST_OWN_LAYERS);

        let mut layers: BTreeMap<Group, BTreeSet<&Path>> = BTreeMap::new();
        for (package, paths) in &self.packages {
            let source = package.source_name();
            let group = match large.contains(&source) {
                true => Group::Own(source),
                false => Group::Shared(Digest::of(source).bytes()[0] % SHARED_LAYERS),
            };
            for path in paths {
                let node = &self.nodes[path];
                if node.entry.kind == Kind::Folder || std::ptr::eq(node.package, *package) {
                    let layer = layers.entry(group).or_default();
                    let _ =
                        path.ancestors().all(|path| path.parent().is_some() && layer.insert(path));
                }
            }
        }
        layers.into_values().collect()
    }

    fn write_layer(
        &self,
        paths: &BTreeSet<&Path>,
        blueprint: &Blueprint,
        store: &Store,
        cancelled: &AtomicBool,
        bar: &Progress,
    ) -> Result<Layer> {
        let mut writer = LayerWriter::new(blueprint, store)?;
        let mut first_names = HashMap::new();
        for path in paths {
            if cancelled.load(Ordering::Relaxed) {
                return Err(Error::outside("the build was stopped"));
            }
            let Node { entry, package, original, files } = &self.nodes[*path];
            match (&entry.kind, *original) {
                (Kind::File { .. }, Some(original)) => {
                    match *first_names.entry((&package.name, original)).or_insert(*path) {
                        first if first == *path => {
                            writer.add(entry, &mut files.content(original))?
                        }
                        first => writer.add(&entry.linked_to(first), &mut std::io::empty())?,
                    }
                }
                _ => writer.add(entry, &mut std::io::empty())?,
            }
            bar.advance(entry.size());
        }
        writer.finish()
    }
}
