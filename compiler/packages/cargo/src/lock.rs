//! Cargo.lock, versions 1 to 4.

use std::collections::BTreeMap;

use envc_error::{Error, Result};
use envc_store::Digest;
use serde::{Deserialize, Serialize};
use tame_index::{CRATES_IO_HTTP_INDEX, CRATES_IO_INDEX, KrateName, Version};
use toml::Spanned;

const NEWEST_VERSION: u32 = 4;
const REGENERATE: &str = "run `cargo generate-lockfile`, and commit the result";

/// A package of cargo's default registry.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Crate {
    pub name: String,
    pub version: String,
    pub sha256: Digest,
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
}

#[derive(Deserialize)]
struct LockEntry {
    name: Spanned<String>,
    version: String,
    /// Absent for the project's own packages.
    source: Option<String>,
    checksum: Option<String>,
}

/// The crates to fetch, sorted. `path` is for messages.
pub fn read(path: &str, bytes: &[u8]) -> Result<Vec<Crate>> {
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
    let mut crates = Vec::new();
    for package in &file.package {
        let Some(source) = &package.source else { continue };
        let found = package.to_crate(source, &file.metadata);
        crates.push(found.map_err(|(why, help)| at(package.name.span().start, &why).help(help))?);
    }
    crates.sort();
    crates.dedup();
    match crates.windows(2).find(|pair| pair[0].folder() == pair[1].folder()) {
        Some(pair) => {
            let message = format!("{path} has two checksums for `{}`", pair[0].folder());
            Err(Error::input(message).help(REGENERATE))
        }
        None => Ok(crates),
    }
}

impl LockEntry {
    /// Fails with a message and its help.
    fn to_crate(
        &self,
        source: &str,
        metadata: &BTreeMap<String, String>,
    ) -> Result<Crate, (String, &'static str)> {
        let (name, version) = (self.name.get_ref().clone(), self.version.clone());
        if KrateName::cargo(&name).is_err() || Version::parse(&version).is_err() {
            return Err(("this package's name or version is not valid".into(), REGENERATE));
        }
        let refuse = |why: &str, help| Err((format!("`{name}` {version} {why}"), help));
        let vendor =
            "put a copy in the repository, and depend on it by `path` or through `[patch]`";
        if source.starts_with("git+") {
            return refuse("comes from git, and has no checksum to fetch it by", vendor);
        }
        if source.strip_prefix("registry+") != Some(CRATES_IO_INDEX)
            && source != CRATES_IO_HTTP_INDEX
        {
            return refuse("comes from another registry than cargo's default", vendor);
        }
        let old = || metadata.get(&format!("checksum {name} {version} ({source})"));
        match self.checksum.as_ref().or_else(old).and_then(|hex| Digest::from_hex(hex)) {
            Some(sha256) => Ok(Crate { name, version, sha256 }),
            None => refuse("has no valid checksum", REGENERATE),
        }
    }
}

impl Crate {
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
        let item = Crate { name: "item".into(), version: "1.0.0+a".into(), sha256: Digest::of("") };
        for bytes in [
            first.replace("version = 4", "").into_bytes(),
            new.replace("version = 4", "").into_bytes(),
            new.replace("version = 4", "version = 3").into_bytes(),
            windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            windows.into_bytes(),
            new.into_bytes(),
        ] {
            assert_eq!(read("Cargo.lock", &bytes).unwrap(), std::slice::from_ref(&item));
        }
    }

    #[test]
    fn what_cannot_be_fetched_is_named_with_its_line() {
        let sound = format!("{ITEM}\nchecksum = 'HASH'");
        for (from, to, message) in [
            (
                "SOURCE",
                "git+https://me:secret@git.example/a#1",
                ":8: `item` 1.0.0+a comes from git",
            ),
            ("SOURCE", "sparse+https://me:secret@other.example/", "comes from another registry"),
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
