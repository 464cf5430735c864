//! The lines of envc.lock for what a project's own files do not pin. `archive` gives a line's kind.

use std::io::Write;
use std::path::PathBuf;

use envc_error::{Context, Error, Result, WRONG_FILE};
use envc_fetch::{Address, Fetcher, Hash};
use envc_packages::git::GitSource;
use envc_schema::lock::LockedPackage;
use envc_store::{Blob, Digest};
use serde::{Deserialize, Serialize};

use crate::lock_file::{LockFile, Unpinned};
use crate::package::NpmPackage;
use crate::registry::NpmRegistry;
use crate::{hashes, inventory, origin};

const LARGEST_TARBALL: u64 = 1 << 30;
const REGISTRY: &str = "registry";
/// `path` is the address.
const ADDRESS: &str = "address";
/// `path` is the repository and `version` the commit. There is no file, so it has an empty one.
const GIT: &str = "git";

pub(crate) enum Pin {
    Registry(NpmPackage),
    Download(Download),
    Git(GitSource),
}

/// A tarball outside a registry.
#[derive(Serialize, Deserialize)]
pub(crate) struct Download {
    pub name: String,
    pub version: String,
    pub address: String,
    pub sha256: Digest,
}

impl Pin {
    pub(crate) fn read(line: &LockedPackage) -> Result<Self> {
        let LockedPackage { name, version, archive, path, sha256, .. } = line;
        let pin = Digest::from_hex(sha256).and_then(|sha256| match archive.as_str() {
            REGISTRY => {
                let integrity = hashes::integrity("sha256", sha256.bytes());
                NpmPackage::new(name, version, &integrity).ok().map(Self::Registry)
            }
            ADDRESS => {
                let (name, version) = (name.clone(), version.clone());
                let address = origin::download(path).ok()?.into();
                Some(Self::Download(Download { name, version, address, sha256 }))
            }
            GIT => origin::git_source(&format!("{path}#{version}")).ok().map(Self::Git),
            _ => None,
        });
        pin.ok_or_else(|| {
            Error::input(format!("the lock's line for `{name}` is damaged"))
                .help("restore envc.lock from version control, or run `envc lock --update`")
        })
    }
}

/// For a lock file that the build will read too. `folders` are where there may be a .npmrc.
pub(crate) fn missing_from(
    lock: &LockFile,
    folders: &[PathBuf],
    fetcher: &Fetcher,
) -> Result<Vec<LockedPackage>> {
    let source = NpmRegistry::new(fetcher, folders);
    let unpinned = Vec::from_iter(lock.unpinned.values());
    let mut lines = envc_fetch::each(&unpinned, |Unpinned { name, version, integrity }| {
        let (name, version) = (name.clone(), version.clone());
        let package = NpmPackage { name, version, integrity: String::new() };
        let bytes = source.unhashed(&package, LARGEST_TARBALL)?;
        let blob = keep(&format!("`{package}`"), integrity, &bytes, fetcher)?;
        of_registry(&package, Hash::Sha256(blob.digest), &source)
    })?;
    let downloads = Vec::from_iter(&lock.downloads);
    lines.extend(envc_fetch::each(&downloads, |(address, integrity)| {
        let found = Address::parse(address).map(Address::named_by_project);
        let found = found.map(|at| fetcher.read(&at, LARGEST_TARBALL));
        let bytes = found.transpose()?.flatten().ok_or_else(|| gone(address))?;
        let package = inventory::own_package(&bytes).ok_or_else(|| {
            Error::outside(format!("{address} is not a package's tarball"))
                .help("it must be a .tgz with a package.json that has a name and a version")
        })?;
        let blob = keep(address, integrity, &bytes, fetcher)?;
        Ok(line(&package.name, &package.version, ADDRESS, address, blob))
    })?);
    Ok(lines)
}

/// For a lock file that a recipe wrote, of which only these lines remain.
pub(crate) fn all_of(
    lock: &LockFile,
    folders: &[PathBuf],
    fetcher: &Fetcher,
) -> Result<Vec<LockedPackage>> {
    let source = NpmRegistry::new(fetcher, folders);
    let packages = Vec::from_iter(lock.packages.values());
    let mut lines = envc_fetch::each(&packages, |it| of_registry(it, it.hash(), &source))?;
    lines.extend(missing_from(lock, folders, fetcher)?);
    let empty = Blob { digest: Digest::of(""), size: 0 };
    lines.extend(lock.git.iter().map(|(it, name)| line(name, &it.commit, GIT, &it.url, empty)));
    Ok(lines)
}

pub(crate) fn gone(address: &str) -> Error {
    Error::outside(format!("there is no tarball at {address}"))
        .help("depend on another address or on a version in a registry, and install again")
}

fn of_registry(package: &NpmPackage, hash: Hash, source: &NpmRegistry) -> Result<LockedPackage> {
    let (NpmPackage { name, version, .. }, path) = (package, package.path());
    Ok(line(name, version, REGISTRY, &path, source.tarball(name, version, &path, hash)?.blob))
}

/// Puts a tarball in the store, unless the lock file's hash speaks against it.
fn keep(title: &str, integrity: &str, bytes: &[u8], fetcher: &Fetcher) -> Result<Blob> {
    if !hashes::agree(integrity, bytes) {
        let message = format!("the tarball of {title} has another hash than the lock file says");
        return Err(Error::outside(message).help(WRONG_FILE));
    }
    let mut writer = fetcher.store().writer()?;
    writer.write_all(bytes).could_not("write to the store")?;
    writer.commit()
}

fn line(name: &str, version: &str, archive: &str, path: &str, blob: Blob) -> LockedPackage {
    let [name, version, archive, path] = [name, version, archive, path].map(String::from);
    LockedPackage { name, version, archive, path, size: blob.size, sha256: blob.digest.hex() }
}
