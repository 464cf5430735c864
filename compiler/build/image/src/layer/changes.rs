//! The last layer: how the tree on disk differs from what the packages ship.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::{self, BufRead, Read};
use std::path::{Path, PathBuf};

use envc_error::{Context, Error, Result};
use envc_store::Store;
use rayon::prelude::*;

use super::shipped::{Node, Shipped};
use super::writer::LayerWriter;
use crate::disk::{Disk, DiskEntry};
use crate::entry::{Entry, Kind, whited_out};
use crate::{Blueprint, Layer};

pub(crate) struct LastLayer {
    pub(crate) layer: Layer,
    pub(crate) changed: HashSet<PathBuf>,
    /// A script has copied a hard link over itself, so the layers link what the disk does not.
    pub(crate) has_split_links: bool,
}

/// Whatever changed gets the date of the archive, whichever time the clock gave it.
pub(crate) fn write(
    disk: &Disk,
    shipped: &Shipped,
    blueprint: &Blueprint,
    store: &Store,
) -> Result<LastLayer> {
    let found = disk.scan(Path::new("")).could_not("read the built tree")?;
    if let Some(path) = found.iter().map(|it| &it.entry.path).find(|it| whited_out(it).is_some()) {
        let message =
            format!("a script made /{}, a name that an image cannot hold", path.display());
        return Err(Error::outside(message).help("remove the package that makes it"));
    }
    let on_disk: HashMap<_, _> =
        found.iter().map(|found| (found.entry.path.as_path(), &found.entry)).collect();
    let mut changes = changed(disk, shipped, &found).could_not("read the built tree")?;
    for path in shipped.paths().filter(|path| !on_disk.contains_key(path)) {
        let parent = path.parent().unwrap_or(path);
        if parent.as_os_str().is_empty()
            || on_disk.get(parent).is_some_and(|entry| entry.kind == Kind::Folder)
        {
            changes.push(Entry::whiteout(path));
        }
    }
    changes.iter_mut().for_each(|entry| entry.mtime = blueprint.epoch);
    let layer =
        write_with_parents(&changes, |path| on_disk.get(path).copied(), disk, blueprint, store)?;
    let (changed, mut inodes) =
        (HashSet::from_iter(changes.into_iter().map(|it| it.path)), HashMap::new());
    let mut unchanged = found.iter().filter(|found| !changed.contains(&found.entry.path));
    let has_split_links = unchanged.any(|DiskEntry { entry, shared_inode, .. }| {
        let Some(Node { package, original: Some(original), .. }) = shipped.get(&entry.path) else {
            return false;
        };
        let earlier = inodes.insert((package.download.map(|it| it.digest), original), shared_inode);
        earlier.is_some_and(|inode| inode.is_none() || inode != shared_inode)
    });
    Ok(LastLayer { layer, changed, has_split_links })
}

pub(crate) fn write_with_parents<'a>(
    changes: &'a [Entry],
    on_disk: impl Fn(&Path) -> Option<&'a Entry>,
    disk: &Disk,
    blueprint: &Blueprint,
    store: &Store,
) -> Result<Layer> {
    let mut entries = BTreeMap::new();
    for entry in changes {
        entries.insert(entry.path.as_path(), entry);
        for parent in entry.path.ancestors().skip(1).filter_map(&on_disk) {
            entries.insert(&parent.path, parent);
        }
    }
    let mut writer = LayerWriter::new(blueprint, store)?;
    for entry in entries.into_values() {
        match entry.size() {
            0 => writer.add(entry, &mut io::empty())?,
            _ => {
                writer.add(entry, &mut disk.file(&entry.path).could_not("read the built tree")?)?
            }
        }
    }
    writer.finish()
}

fn changed(disk: &Disk, shipped: &Shipped, found: &[DiskEntry]) -> io::Result<Vec<Entry>> {
    let unchanged =
        found.par_iter().map(|DiskEntry { entry, .. }| match shipped.get(&entry.path) {
            Some(node) if is_same(disk, entry, node)? => {
                Ok(Some((&node.package.name, node.original)))
            }
            _ => Ok(None),
        });
    let mut origins = unchanged.collect::<io::Result<Vec<_>>>()?;

    // A link cannot reach into another layer, so a file's names all go in or all stay out.
    let mut names: BTreeMap<u64, Vec<usize>> = BTreeMap::new();
    for (at, found) in found.iter().enumerate() {
        found.shared_inode.into_iter().for_each(|inode| names.entry(inode).or_default().push(at));
    }
    for group in names.values() {
        if group.iter().any(|at| origins[*at] != origins[group[0]]) {
            group.iter().for_each(|at| origins[*at] = None);
        }
    }
    let changed = (0..found.len()).filter(|at| origins[*at].is_none()).map(|at| {
        let DiskEntry { entry, shared_inode, .. } = &found[at];
        match shared_inode.map(|inode| names[&inode][0]) {
            Some(first) if first != at => entry.linked_to(&found[first].entry.path),
            _ => entry.clone(),
        }
    });
    Ok(changed.collect())
}

/// Compares content and not times, so that a script's speed cannot matter.
fn is_same(disk: &Disk, entry: &Entry, node: &Node) -> io::Result<bool> {
    let shipped = &node.entry;
    if (&entry.kind, entry.mode, entry.owner, &entry.capability)
        != (&shipped.kind, shipped.mode, shipped.owner, &shipped.capability)
    {
        return Ok(false);
    }
    let Some(original) = node.original.filter(|_| entry.size() > 0) else { return Ok(true) };
    let (mut file, mut content, mut ours) =
        (disk.file(&entry.path)?, node.files.content(original), Vec::new());
    while let theirs @ [_, ..] = content.fill_buf()? {
        ours.resize(theirs.len(), 0);
        file.read_exact(&mut ours)?;
        if ours != theirs {
            return Ok(false);
        }
        content.consume(ours.len());
    }
    Ok(true)
}
