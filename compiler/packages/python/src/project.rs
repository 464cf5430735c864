//! What a project's lock file pins, in one shape for both formats and with no address.

pub(crate) mod requirements;
mod select;
mod uv;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use envc_error::{Error, Result};
use envc_schema::model::RepositoryFile;
use envc_store::Digest;
use serde::{Deserialize, Serialize};

use crate::index::Named;
use crate::platform::{CLibrary, PythonPlatform};
use crate::syntax;
pub(crate) use select::{Selected, select};

const LARGEST_FILE: u64 = 64 << 20;
const NEEDS_A_WHEEL: &str = "to have it built from source, name pyproject.toml in place of uv.lock, \
    or add the line `--no-binary PACKAGE` to the requirements file";

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Project {
    /// From the repository's root.
    file: String,
    pub(crate) is_uv: bool,
    /// A line of it is more than a version with hashes.
    #[serde(skip)]
    needs_resolving: bool,
    requires_python: String,
    roots: Vec<Need>,
    packages: Vec<PinnedPackage>,
    /// The project's own packages, each with the packages that build it.
    pub(crate) backends: BTreeMap<String, Vec<String>>,
}

#[derive(Serialize, Deserialize)]
struct Need {
    /// Its position in `packages`.
    package: usize,
    extras: Vec<String>,
    /// All must hold.
    markers: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct PinnedPackage {
    name: String,
    version: String,
    /// `FILE:LINE`.
    place: String,
    files: Files,
    /// By extra or group. The empty name is what it always needs.
    needs: BTreeMap<String, Vec<Need>>,
}

#[derive(Serialize, Deserialize)]
enum Files {
    /// It is in the workspace.
    Local,
    Named(Vec<Named>),
    /// Only the index knows which files these are.
    Hashed(Vec<Digest>),
    /// Why it cannot be installed, which matters only if it is needed.
    Refused(String),
}

/// A package that the image gets.
struct Pin<'a> {
    name: &'a str,
    version: &'a str,
    place: &'a str,
    extras: BTreeSet<&'a str>,
    is_for_pip: bool,
    files: &'a Files,
}

impl Project {
    pub(crate) fn read(file: &RepositoryFile) -> Result<Self> {
        let repository = RepositoryRoot::of(file);
        let (name, text) = repository.read_named(file)?;
        let is_toml = name.ends_with("uv.lock") || name.ends_with(".toml");
        match is_toml || text.lines().any(|line| line.trim() == "[[package]]") {
            true => uv::read(&repository, &name, &text),
            false => requirements::read(&repository, &name, &text),
        }
    }

    /// Only the build learns the image's Python, so a package counts if every Python needs it.
    pub(crate) fn is_complete(&self, architecture: &str) -> bool {
        let is_source = |files: &Files| match files {
            Files::Named(wheels) => wheels.is_empty(),
            Files::Refused(_) => true,
            Files::Local | Files::Hashed(_) => false,
        };
        if self.needs_resolving || !self.packages.iter().any(|one| is_source(&one.files)) {
            return !self.needs_resolving;
        }
        let versions = (6..=20).flat_map(|minor| [0, 99].map(|patch| format!("3.{minor}.{patch}")));
        let targets = versions
            .filter_map(|it| PythonPlatform::new(&it, "", architecture, CLibrary::Unknown).ok());
        let needed = Vec::from_iter(targets.filter_map(|target| self.pins(&target).ok()));
        needed.is_empty() || needed.iter().any(|pins| !pins.iter().any(|pin| is_source(pin.files)))
    }

    /// What is needed on `target`, but for the project's own packages.
    fn pins(&self, target: &PythonPlatform) -> Result<Vec<Pin<'_>>> {
        if !target.is_within(&self.requires_python) {
            let (file, range) = (&self.file, &self.requires_python);
            let message = format!("{file} needs Python {range}, not {}", target.version);
            let range = range.replace(' ', "");
            let help = format!("give the image that Python, with `conda \"python{range}\"`");
            return Err(Error::input(message).help(help));
        }
        let mut reached = BTreeMap::<usize, BTreeSet<&str>>::new();
        let mut queue: Vec<_> = self.roots.iter().collect();
        while let Some(need) = queue.pop() {
            let holds = |text: &String| syntax::marker(text).is_ok_and(|m| target.meets(&m, &[]));
            if !need.markers.iter().all(holds) {
                continue;
            }
            for extra in need.extras.iter().map(String::as_str).chain([""]) {
                if reached.entry(need.package).or_default().insert(extra) {
                    queue
                        .extend(self.packages[need.package].needs.get(extra).into_iter().flatten());
                }
            }
        }
        let pins = reached.into_iter().map(|(at, extras)| {
            let PinnedPackage { name, version, place, files, .. } = &self.packages[at];
            Pin { name, version, place, extras, is_for_pip: !self.is_uv, files }
        });
        Ok(pins.filter(|pin| !matches!(pin.files, Files::Local)).collect())
    }
}

/// Its root, with links resolved.
pub(crate) struct RepositoryRoot(PathBuf);

impl RepositoryRoot {
    pub(crate) fn of(file: &RepositoryFile) -> Self {
        let root = file.absolute.ancestors().nth(file.path.split('/').count());
        let root = root.unwrap_or(&file.absolute);
        Self(root.canonicalize().unwrap_or_else(|_| root.into()))
    }

    /// The subfolders that hold a project. Others differ between checkouts.
    pub(crate) fn projects_in(&self, folder: &str) -> Vec<String> {
        let entries = self.0.join(folder).read_dir().into_iter().flatten().flatten();
        let folders = entries.filter(|entry| entry.path().join("pyproject.toml").is_file());
        folders.filter_map(|entry| entry.file_name().into_string().ok()).collect()
    }

    /// Reads a file that the definition names.
    pub(crate) fn read_named(&self, file: &RepositoryFile) -> Result<(String, String)> {
        self.read(&file.absolute).map_err(|cause| {
            Error::input(format!("could not read {}: {cause}", file.path))
                .help("name a pyproject.toml, a lock file or a requirements file")
        })
    }

    /// A file's name from the root, and its text.
    pub(crate) fn read(&self, path: &Path) -> Result<(String, String), String> {
        let path = self.0.join(path).canonicalize().map_err(|error| error.to_string())?;
        let name = path.strip_prefix(&self.0).map_err(|_| "it is outside the repository")?;
        if !path.metadata().is_ok_and(|found| found.is_file() && found.len() <= LARGEST_FILE) {
            return Err("it is not a file of at most 64 MiB".into());
        }
        let bytes = std::fs::read(&path).map_err(|error| error.to_string())?;
        let text = envc_schema::decode(&bytes).map_err(|before| {
            format!("line {} is neither UTF-8 nor UTF-16", before.split('\n').count())
        })?;
        let parts: Vec<_> = name.iter().map(|part| part.to_string_lossy()).collect();
        Ok((parts.join("/"), text))
    }

    /// Reads the file at `relative` from the folder of the file `name`.
    fn read_beside(&self, name: &str, relative: &str) -> Result<(String, String), String> {
        self.read(&Path::new(name).with_file_name("").join(relative))
    }
}
