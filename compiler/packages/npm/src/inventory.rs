//! The npm packages that an image has, unpacked or as tarballs.

use std::path::Component;

use envc_image::Compression;
use envc_packages::{InstalledPackage, InventoryReader};

use crate::PURL_TYPE;
use crate::dependencies::FOLDER;

const LARGEST_MANIFEST: u64 = 16 << 20;

pub(crate) fn reader(folder: &str, name: &str) -> Option<InventoryReader> {
    if name == "package.json" {
        return Some(|bytes| Some(vec![InstalledPackage::from_json(PURL_TYPE, bytes)?]));
    }
    (name.ends_with(".tgz") && folder.strip_prefix(FOLDER)?.starts_with('/')).then_some(tarball)
}

/// The package, and those that it bundles. If it cannot be read, the lock still lists the package.
fn tarball(bytes: &[u8]) -> Option<Vec<InstalledPackage>> {
    manifests(bytes, true)
}

/// The package that a tarball is, whatever a lock file calls it.
pub(crate) fn own_package(bytes: &[u8]) -> Option<InstalledPackage> {
    manifests(bytes, false)?.pop()
}

fn manifests(bytes: &[u8], with_bundled: bool) -> Option<Vec<InstalledPackage>> {
    let mut packages = Vec::new();
    for member in tar::Archive::new(Compression::Gzip.decode(bytes).ok()?).entries().ok()? {
        let member = member.ok()?;
        let path = member.path().ok()?.into_owned();
        let names =
            Vec::from_iter(path.components().filter(|it| matches!(it, Component::Normal(_))));
        let is_bundled = names.iter().skip(1).any(|name| name.as_os_str() == "node_modules");
        if path.ends_with("package.json") && (names.len() == 2 || (is_bundled && with_bundled)) {
            let manifest = envc_store::read_start(member, LARGEST_MANIFEST).ok()?;
            packages.extend(InstalledPackage::from_json(PURL_TYPE, &manifest));
        }
    }
    Some(packages)
}
