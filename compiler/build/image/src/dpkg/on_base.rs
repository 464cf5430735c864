//! Packages on top of a base image. They may be upgrades, so its own dpkg does all the work.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;

use envc_error::{Context, Result};
use rayon::prelude::*;

use super::Order;
use super::scripts::Scripts;
use crate::entry::{Entry, Kind};
use crate::package::Package;
use crate::progress::{Progress, Unit};
use crate::tree::BUILD_FOLDER;
use crate::{Blueprint, Cache, Tree, download, tidy};

pub(crate) fn install(tree: &mut Tree, blueprint: &Blueprint, cache: Cache) -> Result<()> {
    download::with_packages(blueprint, tree.fetcher(), cache, |packages, _| {
        // dpkg must get none that an image cannot hold.
        packages.par_iter().try_for_each(|package| package.files().map(drop))?;
        with_dpkg(tree, blueprint, packages)
    })
}

fn with_dpkg(tree: &mut Tree, blueprint: &Blueprint, packages: &[&Package]) -> Result<()> {
    let path_of = |name: &str| format!("/{BUILD_FOLDER}/{}.deb", name.replace('/', ""));
    for package in &blueprint.packages {
        let file = tree.fetcher().open_stored(package.blob)?;
        let entry = Entry::new(path_of(&package.name), Kind::File { size: package.blob.size });
        tree.place("", &entry, file)?;
    }
    tidy::prevent(&tree.disk)?;
    let bar = Progress::new("Installing", packages.len() as u64, Unit::Percent);
    let scripts = Scripts::new(&tree.disk, &tree.sandbox, blueprint, bar);

    let (mut waiting, mut configured) = (Vec::new(), BTreeSet::new());
    let mut flush = |waiting: &mut Vec<String>, to_configure: &[&Package]| {
        let names = to_configure.iter().map(|package| package.name.as_str());
        let names: Vec<_> = names.filter(|name| configured.insert((*name).to_owned())).collect();
        if !waiting.is_empty() && (!names.is_empty() || to_configure.is_empty()) {
            scripts.unpack(&Vec::from_iter(waiting.iter().map(String::as_str)))?;
            waiting.clear();
        }
        if names.is_empty() { Ok(()) } else { scripts.configure(&names) }
    };
    let status = tree.disk.text("var/lib/dpkg/status").could_not("read dpkg's database")?;
    let order = Order::on_top_of(&status, packages, &blueprint.architecture);
    for package in &order.essential {
        waiting.push(path_of(&package.name));
        flush(&mut waiting, &[package])?;
    }
    for step in &order.rest {
        if !step.configure_first.is_empty() {
            flush(&mut waiting, &step.configure_first)?;
        }
        waiting.push(path_of(&step.package.name));
    }
    flush(&mut waiting, &[])?;
    scripts.configure_pending()?;

    let mut shipped = HashSet::new();
    for package in packages {
        for entry in &package.files()?.entries {
            shipped.insert(entry.path.as_path());
            if entry.kind != Kind::Folder {
                tree.assign(package.source_name(), &entry.path);
            }
        }
    }
    let is_given =
        |path: &Path| shipped.contains(path) || tree.snapshot.is_untouched(&tree.disk, path);
    let warnings = tidy::clean(&tree.disk, &is_given)?;
    tree.rootfs.warnings.extend(warnings);
    Ok(())
}
