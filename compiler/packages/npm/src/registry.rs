//! The machine's npm source, and the registries of scopes. No address in a lock file is ever used.

use std::fs::File;
use std::path::PathBuf;
use std::sync::OnceLock;

use envc_error::{Error, Result};
use envc_fetch::{Address, FetchSettings, Fetcher, Hash};
use envc_packages::{HostEnvironment, addresses, ask_client, find_sources};
use envc_schema::model::Registry;
use envc_store::Blob;
use url::Url;

use crate::npmrc::NpmScopes;
use crate::tool::manifest::Manifest;
use crate::tool::versions::Versions;

const LARGEST_DOCUMENT: u64 = 512 << 20;

pub(crate) fn find(host: &HostEnvironment, settings: &FetchSettings) -> Result<Vec<Url>> {
    find_sources(Registry::Npm, settings, || {
        ask_client(host, "npm", &["config", "get", "registry"])
    })
}

/// Its settings are looked up only once something is missing from the store.
pub(crate) struct NpmRegistry<'a> {
    fetcher: &'a Fetcher<'a>,
    /// Where the project may have a .npmrc, the nearest first.
    folders: &'a [PathBuf],
    default: OnceLock<Result<Vec<Address>>>,
    scopes: OnceLock<Result<NpmScopes>>,
}

impl<'a> NpmRegistry<'a> {
    pub(crate) fn new(fetcher: &'a Fetcher<'a>, folders: &'a [PathBuf]) -> Self {
        Self { fetcher, folders, default: OnceLock::new(), scopes: OnceLock::new() }
    }

    /// The registry of the package's scope, if it has one.
    fn own_registry(&self, name: &str) -> Result<Option<Address>> {
        if !name.starts_with('@') {
            return Ok(None);
        }
        let scopes =
            self.scopes.get_or_init(|| NpmScopes::read(&HostEnvironment::current(), self.folders));
        scopes.as_ref().map_err(Error::clone)?.registry_of(name)
    }

    fn addresses(&self, name: &str, path: &str) -> Result<Vec<Address>> {
        let find = || find(&HostEnvironment::current(), self.fetcher.settings());
        let all = match self.own_registry(name)? {
            Some(registry) => vec![registry],
            None => self.default.get_or_init(|| find().map(|urls| addresses(&urls))).clone()?,
        };
        Ok(all.iter().map(|address| address.join(path)).collect())
    }

    /// Where `name` is looked for, and how to change that.
    pub(crate) fn describe(&self, name: &str) -> (String, &'static str) {
        match self.own_registry(name) {
            Ok(Some(registry)) => (
                format!("its scope's registry {registry}"),
                "check the scope's `registry` and its login in ~/.npmrc",
            ),
            _ => (
                "this machine's npm source".into(),
                "name a registry that has it in ENVC_SOURCE_NPM or config.kdl",
            ),
        }
    }

    /// A tarball whose own package.json has this name and version, and that package.json.
    pub(crate) fn tarball(
        &self,
        name: &str,
        version: &str,
        path: &str,
        hash: Hash,
    ) -> Result<Tarball> {
        let mut found = self.fetcher.by_hash(hash, || self.addresses(name, path))?;
        if found.is_none() {
            found = self.fetcher.by_hash(hash, || self.announced(name, version))?;
        }
        let (blob, mut file) = found.ok_or_else(|| {
            let (place, help) = self.describe(name);
            Error::outside(format!("{place} has no tarball of `{name}@{version}`")).help(help)
        })?;
        let manifest = Manifest::of_tarball(&mut file, name, version)?;
        Ok(Tarball { blob, file, manifest })
    }

    /// Private registries keep tarballs at paths of their own. Only their own server is believed.
    fn announced(&self, name: &str, version: &str) -> Result<Vec<Address>> {
        let Some(registry) = self.own_registry(name)? else { return Ok(Vec::new()) };
        let manifest = self.versions(name)?.and_then(|versions| versions.manifest(version));
        let link = manifest.as_ref().map(|it| it.text("/dist/tarball"));
        let link = link.filter(|link| !link.is_empty());
        Ok(Vec::from_iter(link.and_then(|link| registry.on_same_server(link))))
    }

    /// The full list of a package's versions. The short form may leave out `libc`.
    pub(crate) fn versions(&self, name: &str) -> Result<Option<Versions>> {
        let read = |address| self.fetcher.read_as(address, "application/json", LARGEST_DOCUMENT);
        let found =
            self.addresses(name, name)?.iter().find_map(|address| read(address).transpose());
        found.map(|bytes| Versions::parse(name, &bytes?)).transpose()
    }
}

pub(crate) struct Tarball {
    pub blob: Blob,
    pub file: File,
    pub manifest: Manifest,
}
