//! The first layers of an image that starts from another.

use envc_error::{Context, Error, Result};
use envc_fetch::Fetcher;
use envc_sandbox::Owners;

use crate::entry::{Entry, Kind};
use crate::{
    Account, Base, Blueprint, Cache, Component, Rootfs, Tree, account, check_layers, dpkg,
};

pub(crate) fn build<'a>(
    base: &Base,
    blueprint: &'a Blueprint,
    fetcher: &'a Fetcher,
    owners: &'a Owners,
    cache: Cache,
) -> Result<Tree<'a>> {
    tracing::info!("unpacking the base image's {} layers", base.layers.len());
    let nobody = Account { home: "/".into(), ..Account::default() };
    let mut rootfs = Rootfs::new(blueprint, base.layers.clone(), nobody);
    let variables = base.variables.iter().filter_map(|line| line.split_once('='));
    rootfs.variables.extend(variables.map(|(name, value)| (name.into(), value.into())));
    rootfs.downloads.extend(base.config.iter().chain([&base.manifest]).map(|blob| blob.digest));
    let digest = base.manifest.digest;
    rootfs.contents.insert(Component::new("oci", &base.reference, &digest.to_string(), digest));
    let checked = check_layers(&base.layers, fetcher.store());
    let opened = checked.and_then(|()| Tree::open(rootfs, blueprint, fetcher, owners, cache));
    let mut tree = opened.map_err(|error: Error| error.about("image.from"))?;

    for (name, mode) in [("sys", 0o755), ("tmp", 0o1777)] {
        if tree.disk.type_of(name).is_none() {
            let entry = Entry { mode, ..Entry::new(name, Kind::Folder) };
            tree.disk.place_empty(&entry).could_not("make the build folder")?;
        }
    }
    if !blueprint.packages.is_empty() {
        dpkg::on_base::install(&mut tree, blueprint, cache)?;
    }
    tree.rootfs.account = account::create(&tree.disk, blueprint)?;
    if tree.file("bin/bash").is_none() {
        tree.rootfs.shell = "/bin/sh".into();
    }
    tree.commit("envc")?;
    Ok(tree)
}
