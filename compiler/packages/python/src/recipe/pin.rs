//! From the report of scripts/lock.py to lines of envc.lock.

use envc_error::{Error, Result};
use envc_packages::git::{self, GitSource};
use envc_schema::lock::LockedPackage;
use envc_store::{Blob, Digest};
use serde::Deserialize;
use url::Url;

use super::lines::{self, Origin, RELOCK};
use crate::index::{Index, Named};
use crate::platform::{CLibrary, PythonPlatform};

#[derive(Deserialize)]
struct Report {
    python: String,
    abi_flags: String,
    glibc: Option<u64>,
    packages: Vec<Package>,
    /// Each one's name and folder.
    projects: Vec<(String, String)>,
    backend: Vec<Package>,
    uv_agrees: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Package {
    name: String,
    version: String,
    /// The wheels that may be chosen, or one source archive.
    files: Vec<File>,
    url: Option<String>,
    commit: Option<String>,
    subdirectory: String,
    built_with: Vec<Package>,
}

#[derive(Deserialize)]
struct File {
    name: String,
    sha256: String,
}

/// It also fetches each file, which shows that the machine's index has it.
pub(crate) fn lines(
    output: &[u8],
    recorded: &[Blob],
    architecture: &str,
    index: &Index,
    fetcher: &envc_fetch::Fetcher,
) -> Result<Vec<LockedPackage>> {
    let report: Report = serde_json::from_slice(output).map_err(|error| {
        Error::outside(format!("the resolution's result cannot be read: {error}")).help(RELOCK)
    })?;
    // No other library has wheels, and the build checks each wheel against the real one.
    let library = report.glibc.map_or(CLibrary::Musl, CLibrary::Glibc);
    let target = PythonPlatform::new(&report.python, &report.abi_flags, architecture, library)?;
    let mut all = Vec::new();
    for package in &report.packages {
        all.push((lines::INSTALLED.to_owned(), package));
        all.extend(package.built_with.iter().map(|one| (lines::builds(&package.name), one)));
    }
    all.extend(report.backend.iter().map(|one| (lines::BACKEND.to_owned(), one)));

    let mut locked = envc_fetch::each(&all, |(role, package)| {
        let (origin, blob) = match (package.address()?, &package.commit) {
            (Some(url), Some(commit)) => {
                let source = GitSource { url: url.to_string(), commit: commit.clone() };
                git::fetch(&source, fetcher)?;
                (Origin::Git(source), None)
            }
            (Some(url), None) => {
                let digest = package.choose(&target)?.digest;
                let blob = recorded.iter().find(|blob| blob.digest == digest).ok_or_else(|| {
                    Error::outside(format!("{url} does not have the hash {digest}"))
                        .help("correct the hash or the address in the project's files")
                })?;
                (Origin::Url(url), Some(*blob))
            }
            (None, _) => {
                let named = package.choose(&target)?;
                let (blob, _) = index.open(&package.name, &named)?;
                (Origin::Index(named.file), Some(blob))
            }
        };
        let path = origin.path(&package.subdirectory);
        Ok(line(&package.name, &package.version, role, &path, blob))
    })?;
    let projects = report.projects.iter();
    locked.extend(projects.map(|(name, folder)| line(name, "local", lines::PROJECT, folder, None)));
    locked.extend(report.uv_agrees.then(|| line("uv.lock", "local", lines::CURRENT, ".", None)));
    Ok(locked)
}

fn line(name: &str, version: &str, role: &str, path: &str, blob: Option<Blob>) -> LockedPackage {
    let [name, version, archive, path] = [name, version, role, path].map(String::from);
    let (size, sha256) = blob.map(|blob| (blob.size, blob.digest.hex())).unwrap_or_default();
    LockedPackage { name, version, archive, path, size, sha256 }
}

impl Package {
    /// With no login, but for the user that SSH needs.
    fn address(&self) -> Result<Option<Url>> {
        let Some(text) = &self.url else { return Ok(None) };
        let plain = || {
            let mut url = Url::parse(text).ok()?;
            url.set_fragment(None);
            url.set_password(None).ok()?;
            match url.scheme() {
                "http" | "https" => url.set_username("").ok().map(|()| url),
                "ssh" => Some(url),
                _ => None,
            }
        };
        plain().map(Some).ok_or_else(|| {
            Error::input(format!("`{}` comes from an address that envc cannot fetch", self.name))
                .help("give it an `https` address")
        })
    }

    fn choose(&self, target: &PythonPlatform) -> Result<Named> {
        let source = self.files.iter().find(|file| !file.name.ends_with(".whl"));
        let best = source.or_else(|| target.best(&self.files, |file| &file.name));
        let named = best.and_then(|file| {
            Some(Named { file: file.name.clone(), digest: Digest::from_hex(&file.sha256)? })
        });
        named.ok_or_else(|| {
            Error::input(format!("`{}` {} has no file for {target}", self.name, self.version))
                .help("ask for another version of it, or give the image another Python")
        })
    }
}
