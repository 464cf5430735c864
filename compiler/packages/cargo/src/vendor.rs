//! Unpacks crates into a cargo directory source.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::OnceLock;

use envc_error::{Context, Error, Result, WRONG_FILE};
use envc_fetch::{Fetcher, Hash};
use envc_image::{Component, Entry, Kind, Stage, Tree, read_archive};
use envc_schema::lock::LARGEST_LOCK;
use envc_schema::model::RepositoryFile;
use envc_schema::{Disk, Files};
use envc_store::{Blob, read_start};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::sources::CrateFiles;
use crate::{CARGO_SETTINGS, CARGO_VENDOR, Crate, PURL_TYPE, cargo_settings};

const LARGEST_MANIFEST: u64 = 16 << 20;
const CHECKSUMS: &str = ".cargo-checksum.json";

/// The stage for one Cargo.lock. Every such stage fills the same folder.
#[derive(Serialize, Deserialize)]
pub(crate) struct Vendor {
    crates: Vec<Crate>,
}

impl Vendor {
    pub(crate) fn of(file: &RepositoryFile) -> Result<Self> {
        let bytes = Disk.read_whole(&file.absolute, LARGEST_LOCK).map_err(|cause| {
            Error::input(format!("`{}` cannot be read: {cause}", file.path))
                .help("`cargo generate-lockfile` makes one; the path is relative to this file")
        })?;
        Ok(Self { crates: crate::read(&file.path, &bytes)? })
    }
}

impl Stage for Vendor {
    fn title(&self) -> String {
        "dependencies cargo".into()
    }

    fn identity(&self) -> serde_json::Value {
        serde_json::json!(self.crates)
    }

    fn apply(&self, tree: &mut Tree) -> Result<()> {
        let mut missing = Vec::new();
        for each in &self.crates {
            missing.extend((!each.is_in(tree)?).then_some(each));
        }
        let (fetcher, files) = (tree.fetcher(), OnceLock::new());
        let blobs = envc_fetch::each(&missing, |each| each.fetch(fetcher, &files))?;
        let unpack = |(each, blob): (&&Crate, Blob)| each.unpack(blob, tree);
        let outcomes: Vec<_> = missing.par_iter().zip(blobs).map(unpack).collect();
        outcomes.into_iter().collect::<Result<()>>()?;

        tree.place("", &Entry::new(CARGO_VENDOR, Kind::Folder), &[][..])?;
        tree.write(CARGO_SETTINGS, cargo_settings("vendored"))?;
        for Crate { name, version, sha256 } in &self.crates {
            tree.list(Component::new(PURL_TYPE, name, version, *sha256));
        }
        Ok(())
    }
}

impl Crate {
    /// Cargo compares `package` with its lock. The files need no list, since only root can write.
    fn checksums(&self) -> String {
        format!(r#"{{"files":{{}},"package":"{}"}}"#, self.sha256.hex())
    }

    fn is_in(&self, tree: &Tree) -> Result<bool> {
        let path = Path::new(CARGO_VENDOR).join(self.folder()).join(CHECKSUMS);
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
        let Self { name, version, sha256 } = self;
        let addresses = || {
            let files =
                files.get_or_init(|| CrateFiles::find(fetcher)).as_ref().map_err(Error::clone)?;
            Ok(Vec::from_iter(files.address(name, version, &sha256.hex())))
        };
        let found = fetcher.by_hash(Hash::Sha256(*sha256), addresses)?;
        found.map(|(blob, _)| blob).ok_or_else(|| {
            Error::outside(format!("this machine's cargo source does not have `{name}` {version}"))
                .help(format!("name another in ENVC_SOURCE_CARGO, or run `cargo update {name}`"))
        })
    }

    fn unpack(&self, blob: Blob, tree: &Tree) -> Result<()> {
        let (folder, vendor) = (self.folder(), Path::new(CARGO_VENDOR));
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
