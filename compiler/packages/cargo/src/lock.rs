//! Cargo.lock, versions 1 to 4.

use std::collections::{BTreeMap, BTreeSet};

use envc_error::{Error, Result};
use envc_store::Digest;
use serde::{Deserialize, Serialize};
use tame_index::{CRATES_IO_HTTP_INDEX, CRATES_IO_INDEX, KrateName, Version};
use toml::Spanned;
use url::Url;

use crate::CARGO_VENDOR;
use crate::git::GitCrate;
use crate::project::is_plain_sparse;
use crate::settings::folder_of;

const NEWEST_VERSION: u32 = 4;
const REGENERATE: &str = "run `cargo generate-lockfile`, and commit the result";

/// What a Cargo.lock has beside the project's own packages. Both lists are sorted.
#[derive(Debug, Default)]
pub struct Locked {
    pub crates: Vec<Crate>,
    pub from_git: Vec<GitCrate>,
}

/// A package of a registry.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Crate {
    pub name: String,
    pub version: String,
    pub sha256: Digest,
    /// The index as `sparse+ADDRESS`, unless it is that of cargo's default registry.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub registry: Option<String>,
}

#[derive(Deserialize)]
struct LockFile {
    version: Option<Spanned<u32>>,
    #[serde(default)]
    package: Vec<LockEntry>,
    /// The oldest files list the project itself apart.
    root: Option<LockEntry>,
    /// Version 1 keeps the checksums here.
    #[serde(default)]
    metadata: BTreeMap<String, String>,
    #[serde(default)]
    patch: Patches,
}

#[derive(Default, Deserialize)]
struct Patches {
    #[serde(default)]
    unused: Vec<LockEntry>,
}

#[derive(Deserialize)]
struct LockEntry {
    name: Spanned<String>,
    version: String,
    /// Absent for the project's own packages.
    source: Option<String>,
    checksum: Option<String>,
}

/// `path` is for messages.
pub fn read(path: &str, bytes: &[u8]) -> Result<Locked> {
    let text = envc_schema::decode(bytes)
        .map_err(|_| Error::input(format!("{path} is not text")).help(REGENERATE))?;
    let at = |offset: usize, message: &str| {
        let line = 1 + text.bytes().take(offset).filter(|byte| *byte == b'\n').count();
        Error::input(format!("{path}:{line}: {message}"))
    };
    // Only the parser's message is shown: the line may hold a source's login.
    let file: LockFile = toml::from_str(&text).map_err(|error| {
        let message = format!("this is not a Cargo.lock: {}", error.message());
        at(error.span().unwrap_or_default().start, &message).help(REGENERATE)
    })?;
    if let Some(version) = file.version.filter(|version| *version.get_ref() > NEWEST_VERSION) {
        let message = format!("envc reads Cargo.lock up to version {NEWEST_VERSION}");
        return Err(at(version.span().start, &message).help("use a newer envc"));
    }
    if file.package.is_empty() && file.root.is_none() {
        return Err(at(0, "this is not a Cargo.lock: it lists no package").help(REGENERATE));
    }
    let mut locked = Locked::default();
    let add = |package: &LockEntry, locked: &mut Locked| {
        let added = package.add_to(locked, &file.metadata);
        added.map_err(|(why, help)| at(package.name.span().start, &why).help(help))
    };
    file.package.iter().try_for_each(|package| add(package, &mut locked))?;
    // Cargo loads a patch even if nothing uses it. An image with no git crate keeps its digest.
    if !locked.from_git.is_empty() {
        file.patch.unused.iter().try_for_each(|package| add(package, &mut locked))?;
    }
    locked.crates.sort();
    locked.crates.dedup();
    locked.from_git.sort();
    locked.from_git.dedup();
    let mut seen = BTreeSet::new();
    if let Some(second) = locked.crates.iter().find(|it| !seen.insert((it.source(), it.folder()))) {
        let message = format!("{path} has two checksums for `{}`", second.folder());
        return Err(Error::input(message).help(REGENERATE));
    }
    Ok(locked)
}

impl LockEntry {
    /// Fails with a message and its help.
    fn add_to(
        &self,
        locked: &mut Locked,
        metadata: &BTreeMap<String, String>,
    ) -> Result<(), (String, &'static str)> {
        let Some(source) = self.source.as_deref() else { return Ok(()) };
        let (name, version) = (self.name.get_ref().clone(), self.version.clone());
        if KrateName::cargo(&name).is_err() || Version::parse(&version).is_err() {
            return Err(("this package's name or version is not valid".into(), REGENERATE));
        }
        let refuse = |why: &str, help| Err((format!("`{name}` {version} {why}"), help));
        // Cargo finds a source by its whole address, so the image would have to hold the login.
        let url = source.split_once('+').and_then(|(_, address)| Url::parse(address).ok());
        let Some(url) = url else { return refuse("has no valid source", REGENERATE) };
        if url.password().is_some() || (!url.username().is_empty() && url.scheme() != "ssh") {
            return refuse(
                "has a login in its address",
                "move it to git's credential helper or to `cargo login`, and run `cargo update`",
            );
        }
        if let Some(address) = source.strip_prefix("git+") {
            let is_commit =
                |id: &str| id.len() == 40 && id.bytes().all(|it| it.is_ascii_hexdigit());
            let Some((source, commit)) = address.split_once('#').filter(|it| is_commit(it.1))
            else {
                return refuse("has no full commit id", REGENERATE);
            };
            let (source, commit) = (source.to_owned(), commit.to_owned());
            locked.from_git.push(GitCrate { name, version, source, commit });
            return Ok(());
        }
        let is_default = source.strip_prefix("registry+") == Some(CRATES_IO_INDEX)
            || source == CRATES_IO_HTTP_INDEX;
        if !is_default && !is_plain_sparse(source) {
            return refuse(
                "comes from a registry that is not a sparse index",
                "give that registry its `sparse+https://…/` address, and run `cargo update`",
            );
        }
        let old = || metadata.get(&format!("checksum {name} {version} ({source})"));
        let Some(sha256) =
            self.checksum.as_ref().or_else(old).and_then(|hex| Digest::from_hex(hex))
        else {
            return refuse("has no valid checksum", REGENERATE);
        };
        let registry = (!is_default).then(|| source.to_owned());
        locked.crates.push(Crate { name, version, sha256, registry });
        Ok(())
    }
}

impl Crate {
    /// The image's folder for the crates of its registry.
    pub(crate) fn source(&self) -> String {
        self.registry.as_deref().map_or(CARGO_VENDOR.into(), folder_of)
    }

    /// The one folder in its archive.
    pub(crate) fn folder(&self) -> String {
        format!("{}-{}", self.name, self.version)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lock(package: &str) -> String {
        format!("version = 4\n\n[[package]]\nname = 'app'\nversion = '0.1.0'\n\n[[package]]\n{package}\n")
            .replace("SOURCE", &format!("registry+{CRATES_IO_INDEX}"))
            .replace("HASH", &Digest::of("").hex())
    }

    const ITEM: &str = "name = 'item'\nversion = '1.0.0+a'\nsource = 'SOURCE'";

    #[test]
    fn every_version_and_encoding_gives_the_same_crates() {
        let new = lock(&format!("{ITEM}\nchecksum = 'HASH'"));
        let first = lock(&format!("{ITEM}\n[metadata]\n'checksum item 1.0.0+a (SOURCE)' = 'HASH'"));
        let windows = format!("\u{feff}# note\r\n{}", new.replace('\n', "\r\n"));
        let item = Crate {
            name: "item".into(),
            version: "1.0.0+a".into(),
            sha256: Digest::of(""),
            registry: None,
        };
        for bytes in [
            first.replace("version = 4", "").into_bytes(),
            new.replace("version = 4", "").into_bytes(),
            new.replace("version = 4", "version = 3").into_bytes(),
            windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            windows.into_bytes(),
            new.into_bytes(),
        ] {
            assert_eq!(read("Cargo.lock", &bytes).unwrap().crates, std::slice::from_ref(&item));
        }
    }

    #[test]
    fn what_cannot_be_fetched_is_named_with_its_line() {
        let sound = format!("{ITEM}\nchecksum = 'HASH'");
        for (from, to, message) in [
            (
                "SOURCE",
                "git+https://secret@git.example/a#1",
                ":8: `item` 1.0.0+a has a login in its address",
            ),
            ("SOURCE", "git+ssh://git@git.example/a#../1", "has no full commit id"),
            ("SOURCE", "registry+https://other.example/index.git", "is not a sparse index"),
            ("SOURCE", "sparse+https://me:secret@other.example/", "has a login in its address"),
            ("HASH", "<none>", ":8: `item` 1.0.0+a has no valid checksum"),
            ("'item'", "'../item'", ":8: this package's name or version is not valid"),
            ("1.0.0+a", "1/../..", "is not valid"),
            ("checksum", "<<<<<<< secret\nchecksum", ":11: this is not a Cargo.lock"),
        ] {
            let error = read("Cargo.lock", lock(&sound.replace(from, to)).as_bytes()).unwrap_err();
            assert!(error.message.contains(message), "{error:?}");
            assert!(error.help.is_some() && !format!("{error:?}").contains("secret"));
        }
        for text in ["", "[package]\nname = 'a'", &lock(&sound).replace("= 4", "= 5")] {
            assert!(read("Cargo.lock", text.as_bytes()).is_err());
        }
    }
}
