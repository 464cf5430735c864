//! What the lock files of npm, pnpm, Yarn and Bun name.

mod berry;
mod bun;
mod npm;
mod pnpm;
#[cfg(test)]
mod tests;
mod yarn;

use std::collections::BTreeMap;

use envc_error::{Error, Result};
use envc_packages::git::GitSource;
use envc_schema::{Data, Problem, decode};

use crate::hashes::is_sha1;
use crate::origin;
use crate::package::{Flaw, NpmPackage};
use crate::platform;

const RELOCK: &str = "remove its entry, and install again so that the client writes a new one";
const RESTORE: &str = "restore the file from version control, or let its client write it again";

type Reader = fn(&mut LockFile, &Data) -> Result<()>;

/// What a lock file needs on one platform.
#[derive(Default)]
pub(crate) struct LockFile<'a> {
    name: &'a str,
    /// `None` if the client installs the packages of other platforms too.
    architecture: Option<&'a str>,
    /// By `name@version`.
    pub packages: BTreeMap<String, NpmPackage>,
    /// Registry packages with no hash to fetch them by, also by `name@version`.
    pub unpinned: BTreeMap<String, Unpinned>,
    /// The address of each tarball outside a registry, and its `integrity` if it has one.
    pub downloads: BTreeMap<String, String>,
    /// With the name of the package in each.
    pub git: BTreeMap<GitSource, String>,
    /// Whether its client must ask the registry that it is set to, even for a cached tarball.
    pub needs_registry: bool,
    /// Whether the image gets `with-npm-packages`. It must stay off for a current lock of npm or
    /// pnpm that has only registry packages with strong hashes, whose image may not change.
    pub is_served: bool,
}

/// Its name and version are safe in paths and addresses.
pub(crate) struct Unpinned {
    pub name: String,
    pub version: String,
    /// A SHA-1, or nothing.
    pub integrity: String,
}

impl<'a> LockFile<'a> {
    pub(crate) fn read(name: &'a str, bytes: &[u8], architecture: Option<&'a str>) -> Result<Self> {
        let mut file = Self { name, architecture, ..Self::default() };
        let text = decode(bytes).map_err(|start| {
            file.error(start.split('\n').count(), "this is not text", "save the file as UTF-8")
        })?;
        let is_berry = || text.lines().any(|line| line.starts_with("__metadata:"));
        let (documents, read): (_, Reader) = match name.rsplit('.').next() {
            Some("json") => (Data::json(&text), npm::read),
            Some("yaml" | "yml") => (Data::yaml(&text), pnpm::read),
            _ if name.ends_with("bun.lock") => (Data::json(&text), bun::read),
            _ if name.ends_with("yarn.lock") && is_berry() => (Data::yaml(&text), berry::read),
            // Bun prints its binary lock in Yarn's format.
            _ if name.ends_with("yarn.lock") || name.ends_with("bun.lockb") => {
                yarn::read(&mut file, &text)?;
                return Ok(file.finish());
            }
            _ => {
                let message = format!("`{name}` is not a lock file of npm, pnpm, Yarn or Bun");
                return Err(Error::input(message).help("name the project's package.json"));
            }
        };
        let documents = documents
            .map_err(|(line, Problem { message, .. })| file.error(line, &message, RESTORE))?;
        if documents.is_empty() {
            return Err(file.error(1, "the file is empty", RESTORE));
        }
        documents.iter().try_for_each(|document| read(&mut file, document))?;
        Ok(file.finish())
    }

    /// One entry's hash also serves the other entries of that version.
    fn finish(mut self) -> Self {
        self.unpinned.retain(|key, _| !self.packages.contains_key(key));
        self
    }

    fn error(&self, line: usize, message: &str, help: &str) -> Error {
        Error::input(format!("{}:{line}: {message}", self.name)).help(help)
    }

    /// Clients skip an optional package that is for another platform.
    fn fits(&self, entry: &Data) -> bool {
        self.architecture.is_none_or(|own| platform::fits(own, |field| entry.get(field).texts()))
    }

    /// A package in a registry.
    fn add(&mut self, line: usize, name: &str, version: &str, integrity: &str) -> Result<()> {
        let why = match NpmPackage::new(name, version, integrity) {
            Ok(package) => {
                let key = package.to_string();
                if self.packages.insert(key, package.clone()).is_none_or(|other| other == package) {
                    return Ok(());
                }
                "has two different hashes for one version"
            }
            Err(Flaw::Name) => "is not a package's name",
            Err(Flaw::Version) => "has no exact version",
            Err(_) if integrity.split_whitespace().all(is_sha1) => {
                self.is_served = true;
                let blank = Unpinned {
                    name: name.into(),
                    version: version.into(),
                    integrity: String::new(),
                };
                let entry = self.unpinned.entry(format!("{name}@{version}")).or_insert(blank);
                if entry.integrity.is_empty() {
                    entry.integrity = integrity.into();
                }
                return Ok(());
            }
            Err(_) => "has a damaged `integrity`",
        };
        Err(self.refuse(line, name, why, RELOCK))
    }

    /// A package that is named by where it is: in git, at an address, or in the workspace.
    fn add_from(&mut self, line: usize, name: &str, address: &str, integrity: &str) -> Result<()> {
        self.is_served = true;
        if origin::is_git(address) {
            let source = origin::git_source(address)
                .map_err(|(why, help)| self.refuse(line, name, why, help))?;
            self.git.insert(source, name.into());
        } else if let Some((name, version)) = origin::in_registry(address) {
            self.add(line, &name, &version, integrity)?;
        } else if origin::is_web(address) {
            let url = origin::download(address)
                .map_err(|(why, help)| self.refuse(line, name, why, help))?;
            self.downloads.insert(url.into(), integrity.into());
        }
        Ok(())
    }

    /// No address is quoted: it may hold a token.
    fn refuse(&self, line: usize, name: &str, why: &str, help: &str) -> Error {
        let name: String = name.chars().take_while(|c| *c != ':').take(214).collect();
        self.error(line, &format!("`{name}` {why}"), help)
    }
}

/// Empty if there is no such field.
fn field(entry: &Data, key: &str) -> String {
    entry.get(key).text().unwrap_or_default()
}
