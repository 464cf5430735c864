//! A project's tarballs, placed where npm and pnpm find them with no network.
//!
//! pnpm's store changes with each major version, but all of them read tarballs from a `file:`
//! registry. npm reads none, but the layout of its cache has not changed since npm 7. Yarn and
//! Bun need a server, which `served` adds.

mod cache;
mod served;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use envc_error::{Context, Error, Result};
use envc_image::{Component, Entry, Kind, Stage, Tree};
use envc_schema::decode;
use envc_schema::lock::LockedPackage;
use envc_schema::model::RepositoryFile;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use self::served::Served;
use crate::package::NpmPackage;
use crate::pins::Pin;
use crate::project::Project;
use crate::registry::{NpmRegistry, Tarball};

pub(crate) const FOLDER: &str = "opt/envc/npm/registry";
/// npm, and pnpm up to 10, take this setting from one file. npm wants an address with a host, and
/// pnpm takes all after `file:` for a path, so this suits both.
const REGISTRY: &str = "file://opt/envc/npm/registry/";
const SETTINGS: &str = "opt/envc/npm/npmrc";

/// The stage for one lock file.
#[derive(Serialize, Deserialize)]
pub struct NpmDependencies {
    lock_file: String,
    packages: Vec<NpmPackage>,
    served: Option<Served>,
    warning: Option<String>,
    /// Where the project may have a .npmrc, the nearest first.
    folders: Vec<PathBuf>,
}

impl NpmDependencies {
    pub fn read(file: &RepositoryFile, architecture: &str, folders: Vec<PathBuf>) -> Result<Self> {
        let project = Project::open(file)?;
        let lock = project.lock(architecture)?.unwrap_or_default();
        let packages: Vec<_> = lock.packages.into_values().collect();
        let served = (lock.is_served || project.is_named_by_manifest || project.is_binary())
            .then(|| Served { git: lock.git.into_iter().collect(), downloads: Vec::new() });
        let warning =
            rival_setting(file, &packages).filter(|_| lock.needs_registry && served.is_none());
        Ok(Self { lock_file: file.path.clone(), packages, served, warning, folders })
    }

    /// Adds what envc.lock has for this file.
    pub(crate) fn with_pins(mut self, lines: &[LockedPackage]) -> Result<Self> {
        let Some(served) = &mut self.served else { return Ok(self) };
        for line in lines {
            match Pin::read(line)? {
                Pin::Registry(package) => self.packages.push(package),
                Pin::Download(download) => served.downloads.push(download),
                Pin::Git(source) => served.git.push((source, line.name.clone())),
            }
        }
        self.packages.sort();
        Ok(self)
    }

    /// Adds a name's versions to those of earlier lock files, and gives the registry's document.
    fn merge(&self, tree: &Tree, packages: &[NpmPackage]) -> Result<Vec<u8>> {
        let name = &packages[0].name;
        let path = format!("{FOLDER}/{name}/-/versions.json");
        let earlier = tree.file(&path).and_then(|file| serde_json::from_reader(file).ok());
        let mut all: BTreeMap<String, NpmPackage> = earlier.unwrap_or_default();
        for package in packages {
            if all.insert(package.version.clone(), package.clone()).is_some_and(|it| it != *package)
            {
                let message = format!("`{package}` has another hash in an earlier lock file");
                return Err(Error::input(format!("{}: {message}", self.lock_file))
                    .help("write both lock files again, against one registry"));
            }
        }
        put(tree, name, &path, json!(all).to_string().as_bytes())?;
        Ok(cache::document(tree, name, all.values()))
    }
}

impl Stage for NpmDependencies {
    fn title(&self) -> String {
        format!("dependencies npm {}", self.lock_file)
    }

    fn identity(&self) -> Value {
        let mut identity = json!({
            "lock_file": self.lock_file, "packages": self.packages, "warning": self.warning,
        });
        if let Some(served) = &self.served {
            identity["served"] = served.identity();
        }
        identity
    }

    fn apply(&self, tree: &mut Tree) -> Result<()> {
        let (source, shared) = (NpmRegistry::new(tree.fetcher(), &self.folders), &*tree);
        let placed = envc_fetch::each(&self.packages, |package| {
            let Tarball { blob, mut file, manifest } =
                source.tarball(&package.name, &package.version, &package.path(), package.hash())?;
            let described = match self.served {
                Some(_) => served::describe(shared, package, &manifest, &mut file)?,
                None => package.clone(),
            };
            let path = format!("{FOLDER}/{}", package.path());
            shared.place(&package.name, &Entry::new(path, Kind::File { size: blob.size }), file)?;
            Ok((described, blob))
        })?;
        let (packages, blobs): (Vec<_>, Vec<_>) = placed.into_iter().unzip();
        // Steps run as root.
        let homes = BTreeSet::from(["root", tree.account().home.trim_start_matches('/')]);
        for versions in packages.chunk_by(|one, next| one.name == next.name) {
            let document = self.merge(tree, versions)?;
            let add = |home: &&str| cache::add_document(tree, home, &versions[0].name, &document);
            homes.iter().try_for_each(add)?;
        }
        for home in homes {
            for (package, blob) in packages.iter().zip(&blobs) {
                cache::add_tarball(tree, home, package, blob.size)?;
            }
            configure_pnpm(tree, home)?;
        }
        let registry = format!("registry={REGISTRY}");
        let quiet = ["audit=false", "update-notifier=false", "prefer-offline=true"];
        set(tree, SETTINGS, &[&[&registry, "replace-registry-host=always"], &quiet[..]].concat())?;
        // Files, since the variables of `allow registry=npm` must win over them.
        tree.set_variable("NPM_CONFIG_GLOBALCONFIG", format!("/{SETTINGS}"));
        tree.set_variable("pnpm_config_pm_on_fail", "warn");
        if let Some(served) = &self.served {
            served.apply(tree)?;
        }

        for (NpmPackage { name, version, .. }, blob) in self.packages.iter().zip(blobs) {
            tree.list(Component::new(crate::PURL_TYPE, name, version, blob.digest));
        }
        self.warning.iter().for_each(|warning| tree.warn(warning.clone()));
        Ok(())
    }
}

/// pnpm up to 10 reads the first file, and later ones the second. Their checks of a lock file, and
/// their switch to another version of pnpm, need the real registry. Left alone, they would put
/// their store in the workspace, which is another file system.
fn configure_pnpm(tree: &Tree, home: &str) -> Result<()> {
    let store = format!("/{home}/.local/share/pnpm/store");
    let old = format!("store-dir={store}");
    let old = [&old, "update-notifier=false", "manage-package-manager-versions=false"];
    set(tree, &format!("{home}/.config/pnpm/rc"), &old)?;
    let (store, registry) =
        (format!("storeDir: {}", json!(store)), format!("registry: file:///{FOLDER}/"));
    let new = [&store, &registry, "trustLockfile: true", "updateNotifier: false"];
    set(tree, &format!("{home}/.config/pnpm/config.yaml"), &new)
}

/// A project's own `.npmrc` wins over the image's settings.
fn rival_setting(lock: &RepositoryFile, packages: &[NpmPackage]) -> Option<String> {
    let path = lock.absolute.with_file_name(".npmrc");
    fs::symlink_metadata(&path).ok().filter(fs::Metadata::is_file)?;
    let text = decode(&fs::read(path).ok()?).ok()?;
    let is_rival = |line: &str| {
        let key = line.split('=').next().unwrap_or_default().trim();
        let is_used = |scope| packages.iter().any(|it| it.name.split('/').next() == Some(scope));
        key == "registry" || key.strip_suffix(":registry").is_some_and(is_used)
    };
    let line = text.lines().position(is_rival)? + 1;
    Some(format!(
        "{}:{line} names a registry, so an install will go there and not to the image's \
         packages; move that line to ~/.npmrc",
        Path::new(&lock.path).with_file_name(".npmrc").display()
    ))
}

/// Adds to a settings file each line whose key it lacks.
fn set(tree: &Tree, path: &str, lines: &[&str]) -> Result<()> {
    let mut text = String::new();
    let read = tree.file(path).map_or(Ok(0), |mut file| file.read_to_string(&mut text));
    read.could_not(format_args!("read /{path} in the image"))?;
    let key = |line: &str| line.split([':', '=']).next().unwrap_or_default().trim().to_owned();
    let present: BTreeSet<_> = text.lines().map(key).collect();
    let added = lines.iter().copied().filter(|line| !present.contains(&key(line)));
    let all: String = text.lines().chain(added).flat_map(|line| [line, "\n"]).collect();
    put(tree, "", path, all.as_bytes())
}

fn put(tree: &Tree, package: &str, path: &str, bytes: &[u8]) -> Result<()> {
    let entry = Entry::new(path, Kind::File { size: bytes.len() as u64 });
    tree.place(package, &Entry { owner: tree.usual_owner(Path::new(path)), ..entry }, bytes)
}

fn link(tree: &Tree, package: &str, path: &str, target: String) -> Result<()> {
    let entry = Entry::new(path, Kind::Symlink(target.into()));
    tree.place(package, &Entry { owner: tree.usual_owner(Path::new(path)), ..entry }, io::empty())
}
