//! Divides a stage's changes among layers, so that one changed package changes few bytes.

use std::collections::BTreeMap;
use std::path::Path;

use envc_error::Result;
use envc_store::{Digest, Store};
use rayon::prelude::*;

use super::snapshot::{Changes, Snapshot};
use crate::disk::Disk;
use crate::entry::{Entry, Kind};
use crate::layer::changes::write_with_parents;
use crate::{Blueprint, Layer};

/// A package of this size gets a layer to itself, and a smaller stage has only one layer.
const OWN_LAYER_SIZE: u64 = 8 << 20;
const MOST_OWN_LAYERS: usize = 8;
/// The other packages share this many, by a hash of their name.
const SHARED_LAYERS: u8 = 6;
/// With this many below, a stage makes one layer, to leave room for those after it.
const CROWDED: usize = 90;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Group<'a> {
    Own(&'a str),
    Shared(u8),
    Rest,
}

/// `package_of` is empty for a file of no package.
pub(super) fn cut<'a>(
    Changes(entries): Changes,
    package_of: impl Fn(&Path) -> &'a str,
    layers_below: usize,
) -> Vec<Vec<Entry>> {
    let package_of = |entry: &Entry| match &entry.kind {
        Kind::HardLink(first_name) => package_of(first_name),
        _ => package_of(&entry.path),
    };
    let sizes = entries.iter().map(|entry| (package_of(entry), entry.size()));
    let sizes = sizes.filter(|(package, _)| !package.is_empty());
    let total: u64 = sizes.clone().map(|(_, size)| size).sum();
    let is_whole = layers_below >= CROWDED || total < OWN_LAYER_SIZE;
    let large = crate::layer::largest(sizes, OWN_LAYER_SIZE, MOST_OWN_LAYERS);

    let mut layers: BTreeMap<Group, Vec<Entry>> = BTreeMap::new();
    for entry in entries {
        let group = match package_of(&entry) {
            package if is_whole || package.is_empty() => Group::Rest,
            package if large.contains(&package) => Group::Own(package),
            package => Group::Shared(Digest::of(package).bytes()[0] % SHARED_LAYERS),
        };
        layers.entry(group).or_default().push(entry);
    }
    layers.into_values().collect()
}

pub(super) fn write(
    groups: &[Vec<Entry>],
    snapshot: &Snapshot,
    disk: &Disk,
    blueprint: &Blueprint,
    store: &Store,
) -> Result<Vec<Layer>> {
    let write = |group: &Vec<_>| {
        write_with_parents(group, |path| snapshot.get(path), disk, blueprint, store)
    };
    groups.par_iter().with_max_len(1).map(write).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each package is one file, named after it.
    fn layers(packages: &[(&'static str, u64)], below: usize) -> Vec<Vec<Entry>> {
        let file = |(name, megabytes): &(&str, u64)| {
            Entry::new(name, Kind::File { size: megabytes << 20 })
        };
        let package_of = |path: &Path| packages.iter().find(|(name, _)| path == *name).unwrap().0;
        cut(Changes(packages.iter().map(file).collect()), package_of, below)
    }

    #[test]
    fn one_more_package_changes_one_layer_and_no_large_one() {
        let before = [("large", 90), ("a", 1), ("b", 1), ("c", 1), ("d", 1), ("e", 1), ("f", 1)];
        let old = layers(&before, 0);
        for added in [("small", 1), ("huge", 200)] {
            let new = layers(&[&before[..], &[added]].concat(), 0);
            let changed: Vec<_> = new.iter().filter(|layer| !old.contains(layer)).collect();
            assert_eq!(changed.len(), 1);
            assert!(changed[0].iter().all(|entry| entry.path != Path::new("large")));
        }
        assert_eq!([layers(&before[1..], 0).len(), layers(&before, CROWDED).len()], [1, 1]);
    }
}
