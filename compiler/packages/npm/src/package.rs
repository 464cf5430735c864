//! What names one tarball in a registry.

use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use envc_fetch::Hash;
use envc_store::Digest;
use serde::{Deserialize, Serialize};

/// Its name and version are safe in paths and addresses.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct NpmPackage {
    pub name: String,
    pub version: String,
    /// One hash, as `sha512-BASE64` or `sha256-BASE64`.
    pub integrity: String,
}

pub(crate) enum Flaw {
    Name,
    Version,
    NoHash,
    /// SHA-1 alone, or a value that is damaged.
    WeakHash,
}

impl NpmPackage {
    /// `integrity` may list several hashes, of which the strongest counts.
    pub(crate) fn new(name: &str, version: &str, integrity: &str) -> Result<Self, Flaw> {
        if !is_name(name) {
            return Err(Flaw::Name);
        }
        if !version.starts_with(|c: char| c.is_ascii_digit()) || !is_made_of(version, ".+-") {
            return Err(Flaw::Version);
        }
        let usable = integrity.split_whitespace().filter(|one| parse_hash(one).is_some());
        let flaw = if integrity.is_empty() { Flaw::NoHash } else { Flaw::WeakHash };
        let integrity = usable.min_by_key(|one| !one.starts_with("sha512")).ok_or(flaw)?;
        Ok(Self { name: name.into(), version: version.into(), integrity: integrity.into() })
    }

    pub(crate) fn hash(&self) -> Hash {
        parse_hash(&self.integrity).expect("`new` has checked it")
    }

    /// Below a registry's address.
    pub(crate) fn path(&self) -> String {
        let version = self.version.split('+').next().unwrap_or_default();
        format!("{}/-/{}-{version}.tgz", self.name, without_scope(&self.name))
    }
}

impl fmt::Display for NpmPackage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.name, self.version)
    }
}

fn parse_hash(text: &str) -> Option<Hash> {
    let (algorithm, value) = text.split_once('-')?;
    let bytes = BASE64_STANDARD.decode(value).ok()?;
    match algorithm {
        "sha512" => Some(Hash::Sha512(bytes.try_into().ok()?)),
        "sha256" => Some(Hash::Sha256(Digest::from_hex(&hex::encode(bytes))?)),
        _ => None,
    }
}

fn is_made_of(text: &str, others: &str) -> bool {
    (1..=214).contains(&text.len())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || others.contains(c))
}

pub(crate) fn is_name(name: &str) -> bool {
    let is_part = |part: &str| {
        is_made_of(part, "._-~!*'()") && !part.starts_with('.') && part != "node_modules"
    };
    match name.strip_prefix('@').and_then(|scoped| scoped.split_once('/')) {
        Some((scope, name)) => is_part(scope) && is_part(name),
        None => is_part(name),
    }
}

pub(crate) fn without_scope(name: &str) -> &str {
    name.rsplit('/').next().unwrap_or(name)
}

/// Splits `name@rest`, where the name may start with its scope's `@`.
pub(crate) fn split_name(text: &str) -> (&str, &str) {
    match text.match_indices('@').find(|(at, _)| *at > 0) {
        Some((at, _)) => (&text[..at], &text[at + 1..]),
        None => (text, ""),
    }
}
