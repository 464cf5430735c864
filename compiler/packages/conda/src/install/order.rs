//! The order of installing, which must not depend on which thread is quicker.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use envc_error::Result;

use super::CondaPackage;
use crate::channel::name_in;

/// Each after those that it needs, and otherwise by name. A cycle is cut where it closes.
pub(super) fn by_need(packages: Vec<CondaPackage>) -> Vec<CondaPackage> {
    let mut waiting: BTreeMap<_, _> =
        packages.into_iter().map(|package| (package.locked.name.clone(), package)).collect();
    let (mut ordered, mut path) = (Vec::new(), Vec::new());
    while let Some(package) = path.pop().or_else(|| Some(waiting.pop_first()?.1)) {
        match package.index.depends.iter().find_map(|spec| waiting.remove(name_in(spec))) {
            Some(needed) => path.extend([package, needed]),
            None => ordered.push(package),
        }
    }
    ordered
}

/// Those that can be unpacked at once, and then those that must follow one by one, because they
/// replace a file of an earlier package or go through its symlink.
pub(super) fn split(packages: &[CondaPackage]) -> Result<(Vec<&CondaPackage>, Vec<&CondaPackage>)> {
    let (mut files, mut folders) = (HashSet::<&Path>::new(), HashSet::<&Path>::new());
    let (mut apart, mut entangled) = (Vec::new(), Vec::new());
    for package in packages {
        let listed = package.files.values();
        let own: Vec<_> = listed.clone().filter(|it| !it.is_folder).map(|it| &*it.target).collect();
        let mut own_folders: Vec<_> =
            listed.flat_map(|it| it.target.ancestors().skip((!it.is_folder).into())).collect();
        let mut distinct = HashSet::new();
        own_folders.retain(|folder| distinct.insert(*folder));
        if let Some(path) = own.iter().find(|path| distinct.contains(*path)) {
            let why = format!("it lists files below `{}`, which is no folder", path.display());
            return Err(package.archive.refuse(why));
        }
        let meets_others = own.iter().any(|path| files.contains(path) || folders.contains(path))
            || own_folders.iter().any(|folder| files.contains(folder));
        if meets_others { &mut entangled } else { &mut apart }.push(package);
        files.extend(own);
        folders.extend(own_folders);
    }
    Ok((apart, entangled))
}
