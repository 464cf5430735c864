//! `with-npm-packages`, and what it serves besides the registry's tarballs.

use std::fs::File;
use std::io::{Read, Seek};

use envc_error::{Context, Error, Result, WRONG_FILE};
use envc_fetch::{Address, Hash};
use envc_image::{Component, Entry, Kind, Tree};
use envc_packages::git::{self, GitSource};
use envc_store::Digest;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{FOLDER, put};
use crate::package::NpmPackage;
use crate::pins::{Download, gone};
use crate::tool::manifest::Manifest;
use crate::{PURL_TYPE, hashes, inventory};

const PROGRAMS: &str = "opt/envc/npm/bin";
const SCRIPT: &str = include_str!("with-npm-packages.js");
/// What clients read of a version in a registry's document.
const FIELDS: [&str; 13] = [
    "bin",
    "bundleDependencies",
    "bundledDependencies",
    "cpu",
    "dependencies",
    "directories",
    "engines",
    "libc",
    "optionalDependencies",
    "os",
    "peerDependencies",
    "peerDependenciesMeta",
    "scripts",
];

#[derive(Serialize, Deserialize)]
pub(super) struct Served {
    pub downloads: Vec<Download>,
    /// With the name of the package in each.
    pub git: Vec<(GitSource, String)>,
}

impl Served {
    pub(super) fn identity(&self) -> Value {
        json!({ "content": self, "script": Digest::of(SCRIPT).hex() })
    }

    pub(super) fn apply(&self, tree: &mut Tree) -> Result<()> {
        self.downloads.iter().try_for_each(|download| place(download, tree))?;
        if !self.git.is_empty() {
            git::mirror(&Vec::from_iter(self.git.iter().map(|(source, _)| source.clone())), tree)?;
        }
        for (GitSource { commit, .. }, name) in &self.git {
            tree.list(Component::new(PURL_TYPE, name, commit, Digest::of(commit)));
        }

        let kind = Kind::File { size: SCRIPT.len() as u64 };
        let entry = Entry::new(format!("{PROGRAMS}/with-npm-packages"), kind);
        tree.place("", &Entry { mode: 0o755, ..entry }, SCRIPT.as_bytes())?;
        tree.prepend_path(&format!("/{PROGRAMS}"));
        tree.set_variable("YARN_ENABLE_TELEMETRY", "0");
        // Left alone, node-gyp downloads the headers.
        let has_headers =
            |prefix: &&str| tree.file(format!("{prefix}/include/node/node.h")).is_some();
        let prefix = ["opt/conda", "usr/local", "usr"].into_iter().find(has_headers);
        if let Some(prefix) = prefix {
            tree.set_variable("npm_config_nodedir", format!("/{prefix}"));
        }
        Ok(())
    }
}

/// The script finds it by the hash of its address.
fn place(download: &Download, tree: &mut Tree) -> Result<()> {
    let Download { name, version, address, sha256 } = download;
    let at = Address::parse(address).map(Address::named_by_project);
    if let Some(at) = at.clone() {
        tree.fetcher().settings().hosts.check_download(&at.into_url())?;
    }
    let addresses = || Ok(Vec::from_iter(at));
    let found = tree.fetcher().by_hash(Hash::Sha256(*sha256), addresses)?;
    let bytes = read(&mut found.ok_or_else(|| gone(address))?.1)?;
    if inventory::own_package(&bytes).is_none_or(|it| it.name != *name || it.version != *version) {
        let message = format!("{address} is refused: it does not hold `{name}@{version}`");
        return Err(Error::outside(message).help(WRONG_FILE));
    }
    put(tree, name, &format!("{FOLDER}/-/{}.tgz", Digest::of(address).hex()), &bytes)?;
    tree.list(Component::new(PURL_TYPE, name, version, *sha256));
    Ok(())
}

/// Writes what a registry would say of this version. It gives the package back with its SHA-512,
/// which is the hash that other lock files have for it.
pub(super) fn describe(
    tree: &Tree,
    package: &NpmPackage,
    manifest: &Manifest,
    tarball: &mut File,
) -> Result<NpmPackage> {
    let bytes = read(tarball)?;
    let integrity = hashes::integrity("sha512", hashes::sha512(&bytes));
    let shasum = hex::encode(hashes::sha1(&bytes));
    let dist = json!({ "integrity": integrity, "shasum": shasum, "tarball": package.path() });
    let mut short = json!({ "dist": dist, "name": package.name, "version": package.version });
    for field in FIELDS.into_iter().filter(|field| !manifest.0[*field].is_null()) {
        short[field] = manifest.0[field].clone();
    }
    put(tree, &package.name, &manifest_path(package), short.to_string().as_bytes())?;
    Ok(NpmPackage { integrity, ..package.clone() })
}

/// What [`describe`] wrote, if it did.
pub(super) fn manifest_of(tree: &Tree, package: &NpmPackage) -> Option<Value> {
    let bytes = read(&mut tree.file(manifest_path(package))?).ok()?;
    serde_json::from_slice(&bytes).ok().filter(Value::is_object)
}

fn manifest_path(package: &NpmPackage) -> String {
    format!("{FOLDER}/{}/-/manifests/{}", package.name, package.version)
}

/// It leaves the file at its start.
fn read(file: &mut File) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes).and_then(|_| file.rewind()).could_not("read a package")?;
    Ok(bytes)
}
