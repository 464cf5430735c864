//! The machine's npm source, and the registries of scopes. No address in a lock file is ever used.

use std::fs::File;
use std::path::PathBuf;
use std::sync::OnceLock;

use envc_error::{Error, Result};
use envc_fetch::{Address, FetchSettings, Fetcher, Hash, has_login};
use envc_packages::{HostEnvironment, addresses, ask_client_once, find_sources};
use envc_schema::model::Registry;
use envc_store::Blob;
use url::Url;

use crate::npmrc::{NPM_FILES, NpmScopes};
use crate::package::NpmPackage;
use crate::tool::manifest::Manifest;
use crate::tool::versions::Versions;

const LARGEST_DOCUMENT: u64 = 512 << 20;

/// The default registry, with the login that the machine's own settings have for it.
pub(crate) fn find(host: &HostEnvironment, settings: &FetchSettings) -> Result<Vec<Url>> {
    find_for_project(host, settings, &[])
}

/// The same, where a .npmrc in `folders` may give the login, though never the address.
fn find_for_project(
    host: &HostEnvironment,
    settings: &FetchSettings,
    folders: &[PathBuf],
) -> Result<Vec<Url>> {
    let mut of_npm = None;
    let mut urls = find_sources(Registry::Npm, settings, || {
        let npmrc = of_npm.insert(NpmScopes::read(host, folders)?);
        // npm refuses to print an address with a login or a UUID, and older ones hide part of it.
        match npmrc.default_registry()? {
            None => ask_client_once(host, "npm", &["config", "get", "registry"], NPM_FILES, Ok),
            written => Ok(written),
        }
    })?;
    // Naming the source is the way around an npm that fails.
    let npmrc = of_npm.map_or_else(|| NpmScopes::read_without_npm(host, folders), Ok)?;
    // People set a token's variable only to publish, and public packages need none.
    let npmrc = npmrc.without_unset_logins();
    urls.iter_mut().filter(|url| !has_login(url)).try_for_each(|url| npmrc.add_login(url))?;
    Ok(urls)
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

    fn registries(&self, name: &str) -> Result<Vec<Address>> {
        let find =
            || find_for_project(&HostEnvironment::current(), self.fetcher.settings(), self.folders);
        match self.own_registry(name)? {
            Some(registry) => Ok(vec![registry]),
            None => self.default.get_or_init(|| find().map(|urls| addresses(&urls))).clone(),
        }
    }

    fn addresses(&self, name: &str, path: &str) -> Result<Vec<Address>> {
        Ok(self.registries(name)?.iter().map(|address| address.join(path)).collect())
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

    /// The bytes of a tarball whose hash is not known yet.
    pub(crate) fn unhashed(&self, package: &NpmPackage, limit: u64) -> Result<Vec<u8>> {
        let NpmPackage { name, version, .. } = package;
        let first = |all: Vec<Address>| {
            all.iter().find_map(|at| self.fetcher.read(at, limit).transpose()).transpose()
        };
        let mut found = first(self.addresses(name, &package.path())?)?;
        if found.is_none() {
            found = first(self.announced(name, version)?)?;
        }
        found.ok_or_else(|| {
            let (place, help) = self.describe(name);
            Error::outside(format!("{place} has no tarball of `{package}`")).help(help)
        })
    }

    /// Private registries keep tarballs at paths of their own. Only their own server is believed.
    fn announced(&self, name: &str, version: &str) -> Result<Vec<Address>> {
        let registries = self.registries(name)?;
        let manifest = self.versions(name)?.and_then(|versions| versions.manifest(version));
        let link = manifest.as_ref().map(|it| it.text("/dist/tarball"));
        let link = link.filter(|link| !link.is_empty());
        Ok(registries.iter().filter_map(|registry| registry.on_same_server(link?)).collect())
    }

    /// The full list of a package's versions. The short form may leave out `libc`.
    pub(crate) fn versions(&self, name: &str) -> Result<Option<Versions>> {
        self.versions_at(name, &self.addresses(name, name)?)
    }

    /// The same for a package that may be left out, as npm does if the registry forbids it.
    pub(crate) fn versions_unless_forbidden(&self, name: &str) -> Result<Option<Versions>> {
        let addresses = self.addresses(name, name)?.into_iter().map(Address::optional);
        self.versions_at(name, &Vec::from_iter(addresses))
    }

    fn versions_at(&self, name: &str, addresses: &[Address]) -> Result<Option<Versions>> {
        let read = |address| self.fetcher.read_as(address, "application/json", LARGEST_DOCUMENT);
        let found = addresses.iter().find_map(|address| read(address).transpose());
        found.map(|bytes| Versions::parse(name, &bytes?)).transpose()
    }
}

pub(crate) struct Tarball {
    pub blob: Blob,
    pub file: File,
    pub manifest: Manifest,
}

#[cfg(test)]
mod tests {
    use envc_fetch::{NamedSource, authorization};
    use envc_fixtures::FakeHost;

    use super::*;

    fn found(host: &FakeHost, settings: &FetchSettings) -> Vec<Url> {
        find(&HostEnvironment { variables: host.variables() }, settings).unwrap()
    }

    #[test]
    fn an_address_that_npm_will_not_print_is_read_from_its_settings() {
        let host = FakeHost::default();
        host.install("npm", r#"[ "$3" = globalconfig ] && echo "$HOME/global""#);
        host.write("global", "registry=https://me:hunter2@global.example/");
        host.write(".config/pnpm/rc", "registry=https://pnpm.example/");
        let first = || found(&host, &FetchSettings::default()).remove(0);
        assert_eq!(first().as_str(), "https://me:hunter2@global.example/");
        host.write(".npmrc", "registry=https://user.example/");
        assert_eq!(first().as_str(), "https://user.example/");
    }

    #[test]
    fn a_token_is_for_the_addresses_below_its_own_even_if_npm_is_broken() {
        let mut host = FakeHost::default();
        host.install("npm", "exit 1");
        host.write(
            ".npmrc",
            "//a.example/npm/:_authToken=${SET}\n//b.example/:_authToken=${UNSET}",
        );
        host.variables.push(("SET", "hunter2".into()));
        let addresses = "https://a.example/npm/feed https://a.example/npm2 \
                         https://a.example:8443/npm https://b.example";
        let source = NamedSource { setting: String::new(), addresses: addresses.into() };
        let sources = Ok([("npm".into(), source)].into());
        let urls = found(&host, &FetchSettings { sources, ..FetchSettings::default() });
        assert_eq!(authorization(&urls[0]).as_deref(), Some("Bearer hunter2"));
        assert!(!urls[1..].iter().any(has_login));
    }
}
