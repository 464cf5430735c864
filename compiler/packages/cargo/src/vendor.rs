//! Unpacks crates into a cargo directory source.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use envc_error::{Context, Error, Result, WRONG_FILE};
use envc_fetch::{Fetcher, Hash};
use envc_image::{Component, Entry, Kind, Stage, Tree, read_archive};
use envc_packages::{HostEnvironment, ImageContext};
use envc_schema::lock::LARGEST_LOCK;
use envc_schema::model::{Registry, RepositoryFile};
use envc_schema::{Disk, Files};
use envc_store::{Blob, read_start};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::git::{self, GitCrate};
use crate::settings::{CARGO_SETTINGS, Settings};
use crate::sources::CrateFiles;
use crate::{CARGO_VENDOR, Crate, Locked, PURL_TYPE, resolve};

const LARGEST_MANIFEST: u64 = 16 << 20;
pub(crate) const CHECKSUMS: &str = ".cargo-checksum.json";
/// Has a Cargo.lock for each project without one, in the project's folder from the repository's root.
const LOCKS: &str = "/opt/cargo/locks";

/// The stage for one project. Every such stage fills the same folders.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Vendor {
    crates: Vec<Crate>,
    from_git: Vec<GitCrate>,
    /// By the name that the project's manifests use.
    indexes: BTreeMap<String, String>,
    commit_hashes: BTreeMap<String, String>,
    /// The path and text of the Cargo.lock that envc makes.
    lock: Option<(PathBuf, String)>,
}

impl Vendor {
    pub(crate) fn of(file: &RepositoryFile, context: &ImageContext) -> Result<Self> {
        if resolve::is_manifest(file) {
            return Self::resolved(file, context);
        }
        let bytes = Disk.read_whole(&file.absolute, LARGEST_LOCK).map_err(|cause| {
            Error::input(format!("`{}` cannot be read: {cause}", file.path)).help(
                "name Cargo.toml if the project has no lock; the path is relative to this file",
            )
        })?;
        let Locked { crates, from_git } = crate::read(&file.path, &bytes)?;
        let has_others = crates.iter().any(|each| each.registry.is_some());
        let indexes = if has_others { crate::indexes(file, context)? } else { BTreeMap::new() };
        Ok(Self { crates, from_git, indexes, ..Self::default() })
    }

    fn resolved(file: &RepositoryFile, context: &ImageContext) -> Result<Self> {
        let indexes = crate::indexes(file, context)?;
        let lines = context.recorded(Registry::Cargo, file);
        let text = resolve::lock_text(lines, &indexes)?;
        let Locked { crates, from_git } = match lines {
            [] => Locked::default(),
            _ => crate::read("the Cargo.lock from envc.lock", text.as_bytes())
                .map_err(|error| error.help("run `envc lock --update`"))?,
        };
        let lock = Some((Path::new(LOCKS).join(resolve::folder(file)).join("Cargo.lock"), text));
        Ok(Self { crates, from_git, indexes, commit_hashes: resolve::commit_hashes(lines), lock })
    }

    pub(crate) fn add_settings(&self, settings: &mut Settings) {
        for (name, index) in &self.indexes {
            settings.add_registry(name, index, false);
        }
        for index in self.crates.iter().filter_map(|each| each.registry.as_ref()) {
            settings.replace(index, &[("registry".into(), index.clone())]);
        }
        self.from_git.iter().for_each(|each| each.redirect(settings));
    }
}

impl Stage for Vendor {
    fn title(&self) -> String {
        "dependencies cargo".into()
    }

    fn identity(&self) -> serde_json::Value {
        // Stores and caches know a plain Cargo.lock by its crates alone.
        let is_plain = self.from_git.is_empty() && self.indexes.is_empty() && self.lock.is_none();
        if is_plain { serde_json::json!(self.crates) } else { serde_json::json!(self) }
    }

    fn apply(&self, tree: &mut Tree) -> Result<()> {
        let mut missing = Vec::new();
        for each in &self.crates {
            missing.extend((!each.is_in(tree)?).then_some(each));
        }
        let blobs = fetch_all(&missing, tree.fetcher())?;
        let unpack = |(each, blob): (&&Crate, Blob)| each.unpack(blob, tree);
        let outcomes: Vec<_> = missing.par_iter().zip(blobs).map(unpack).collect();
        outcomes.into_iter().collect::<Result<()>>()?;
        git::add(&self.from_git, &self.commit_hashes, tree)?;

        tree.place("", &Entry::new(CARGO_VENDOR, Kind::Folder), &[][..])?;
        let earlier = tree.file(CARGO_SETTINGS).map(|file| read_start(file, LARGEST_MANIFEST));
        let earlier = earlier.transpose().could_not("read the built tree")?.unwrap_or_default();
        let mut settings = Settings::parse(&String::from_utf8_lossy(&earlier));
        self.add_settings(&mut settings);
        tree.write(CARGO_SETTINGS, settings.text("vendored"))?;
        if let Some((path, text)) = &self.lock {
            tree.write(path, text)?;
        }
        for Crate { name, version, sha256, .. } in &self.crates {
            tree.list(Component::new(PURL_TYPE, name, version, *sha256));
        }
        Ok(())
    }
}

/// A registry is asked only if the store lacks one of its crates.
pub(crate) fn fetch_all(crates: &[&Crate], fetcher: &Fetcher) -> Result<Vec<Blob>> {
    let files = BTreeMap::from_iter(crates.iter().map(|each| (&each.registry, OnceLock::new())));
    envc_fetch::each(crates, |each| each.fetch(fetcher, &files[&each.registry]))
}

impl Crate {
    /// Cargo compares `package` with its lock. The files need no list, since only root can write.
    fn checksums(&self) -> String {
        format!(r#"{{"files":{{}},"package":"{}"}}"#, self.sha256.hex())
    }

    fn is_in(&self, tree: &Tree) -> Result<bool> {
        let path = PathBuf::from(self.source()).join(self.folder()).join(CHECKSUMS);
        let Some(file) = tree.file(path) else { return Ok(false) };
        let found = read_start(file, 1024).could_not("read the built tree")?;
        if found != self.checksums().as_bytes() {
            let message = format!("`{}` is in the image with another checksum", self.folder());
            return Err(Error::input(message)
                .help("one of the lock files was altered; restore it from version control"));
        }
        Ok(true)
    }

    fn fetch(&self, fetcher: &Fetcher, files: &OnceLock<Result<CrateFiles>>) -> Result<Blob> {
        let Self { name, version, sha256, registry } = self;
        let addresses = || {
            let find =
                || CrateFiles::find(registry.as_deref(), &HostEnvironment::current(), fetcher);
            let files = files.get_or_init(find).as_ref().map_err(Error::clone)?;
            Ok(Vec::from_iter(files.address(name, version, &sha256.hex())?))
        };
        let found = fetcher.by_hash(Hash::Sha256(*sha256), addresses)?;
        found.map(|(blob, _)| blob).ok_or_else(|| match registry {
            Some(index) => Error::outside(format!("{index} does not have `{name}` {version}"))
                .help(format!("run `cargo update {name}`")),
            None => Error::outside(format!(
                "this machine's cargo source does not have `{name}` {version}"
            ))
            .help(format!("name another in ENVC_SOURCE_CARGO, or run `cargo update {name}`")),
        })
    }

    fn unpack(&self, blob: Blob, tree: &Tree) -> Result<()> {
        let (folder, vendor) = (self.folder(), PathBuf::from(self.source()));
        let what = format!("the crate `{}` {}", self.name, self.version);
        let refuse = |why: String| {
            Error::outside(format!("{what} is refused: {why}")).help("use another version of it")
        };
        read_archive(&what, tree.fetcher().open_stored(blob)?, |entry, content| {
            let path = entry.path.display();
            match entry.kind {
                _ if !entry.path.starts_with(&folder) => {
                    Err(refuse(format!("`{path}` is outside its folder"))
                        .help("check that its checksum in Cargo.lock is that of this version"))
                }
                Kind::Folder | Kind::File { .. } => {
                    let entry = Entry { path: vendor.join(&entry.path), ..entry };
                    tree.place(&self.name, &entry, content)
                }
                _ => Err(refuse(format!("`{path}` is neither a file nor a folder"))),
            }
        })?;
        let manifest = tree.file(vendor.join(&folder).join("Cargo.toml"));
        let manifest = manifest.ok_or_else(|| refuse("it has no Cargo.toml".into()))?;
        let (name, version) =
            identity(manifest).ok_or_else(|| refuse("its Cargo.toml names no package".into()))?;
        if name != self.name || version != self.version {
            return Err(refuse(format!("it holds `{name}` {version}")).help(WRONG_FILE));
        }
        let text = self.checksums();
        let entry =
            Entry::new(vendor.join(folder).join(CHECKSUMS), Kind::File { size: text.len() as u64 });
        tree.place(&self.name, &entry, text.as_bytes())
    }
}

/// The name and version in a Cargo.toml. The oldest have `project` for `package`.
fn identity(manifest: File) -> Option<(String, String)> {
    let table: toml::Table =
        io::read_to_string(manifest.take(LARGEST_MANIFEST)).ok()?.parse().ok()?;
    let package = table.get("package").or(table.get("project"))?;
    let text = |key| Some(package.get(key)?.as_str()?.to_owned());
    text("name").zip(text("version"))
}
