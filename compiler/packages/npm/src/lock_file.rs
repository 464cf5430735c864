//! The registry packages that npm's and pnpm's lock files name.

mod npm;
mod pnpm;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use envc_error::{Error, Result};
use envc_schema::{Data, Problem, decode};

use crate::package::{Flaw, NpmPackage};
use crate::platform;

type Reader = fn(&mut LockFile, &Data) -> Result<()>;

/// What a lock file needs on one platform.
pub(crate) struct LockFile<'a> {
    name: &'a str,
    architecture: &'a str,
    /// By `name@version`.
    pub packages: BTreeMap<String, NpmPackage>,
    /// Whether its client must ask the registry that it is set to, even for a cached tarball.
    pub needs_registry: bool,
}

impl<'a> LockFile<'a> {
    pub(crate) fn read(name: &'a str, bytes: &[u8], architecture: &'a str) -> Result<Self> {
        let mut file =
            Self { name, architecture, packages: BTreeMap::new(), needs_registry: false };
        let text = decode(bytes).map_err(|start| {
            file.error(start.split('\n').count(), "this is not text", "save the file as UTF-8")
        })?;
        let (documents, read): (_, Reader) = match name.rsplit('.').next() {
            Some("json") => (Data::json(&text), npm::read),
            Some("yaml" | "yml") => (Data::yaml(&text), pnpm::read),
            _ => {
                return Err(Error::input(format!("`{name}` is not a lock file of npm or pnpm"))
                    .help("name a package-lock.json, npm-shrinkwrap.json or pnpm-lock.yaml"));
            }
        };
        let restore = "restore the file from version control, or let npm or pnpm write it again";
        let documents = documents
            .map_err(|(line, Problem { message, .. })| file.error(line, &message, restore))?;
        if documents.is_empty() {
            return Err(file.error(1, "the file is empty", restore));
        }
        documents.iter().try_for_each(|document| read(&mut file, document))?;
        Ok(file)
    }

    fn error(&self, line: usize, message: &str, help: &str) -> Error {
        Error::input(format!("{}:{line}: {message}", self.name)).help(help)
    }

    /// Both clients skip an optional package that is for another platform.
    fn fits(&self, entry: &Data) -> bool {
        platform::fits(self.architecture, |field| entry.get(field).texts())
    }

    fn add(&mut self, entry: &Data, name: &str, version: &str, integrity: &Data) -> Result<()> {
        let refuse = |why: &str, help| self.refuse(entry, name, why, help);
        let relock = "remove its entry, and install again so that the client writes a new one";
        let package = NpmPackage::new(name, version, &integrity.text().unwrap_or_default());
        let package = package.map_err(|flaw| match flaw {
            Flaw::Name => refuse("is not a package's name", relock),
            Flaw::Version => refuse("has no exact version", relock),
            Flaw::NoHash => refuse("has no `integrity` hash", relock),
            Flaw::WeakHash => refuse("has no SHA-512 or SHA-256 in its `integrity`", relock),
        })?;
        if self.packages.get(&package.to_string()).is_some_and(|other| *other != package) {
            return Err(refuse("has two different hashes for one version", relock));
        }
        self.packages.insert(package.to_string(), package);
        Ok(())
    }

    /// The address is not quoted: it may hold a token.
    fn not_from_registry(&self, entry: &Data, name: &str, origin: &str) -> Error {
        let help = "depend on a version in a registry or on a folder of the workspace; or leave \
                    out `dependencies`, and install in a `step` that allows what it needs";
        self.refuse(entry, name, &format!("comes from {origin}, not from a registry"), help)
    }

    fn refuse(&self, entry: &Data, name: &str, why: &str, help: &str) -> Error {
        let name: String = name.chars().take_while(|c| *c != ':').take(214).collect();
        self.error(entry.line(), &format!("`{name}` {why}"), help)
    }
}
