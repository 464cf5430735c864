//! `envc.release`: the files that are imported together, by hash, and the signatures of that list.
//!
//! The signatures travel with the copy, so a check can verify them with no network.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use p256::ecdsa::signature::Verifier;
use p256::ecdsa::{Signature, VerifyingKey};
use p256::pkcs8::DecodePublicKey;
use sha2::{Digest, Sha256};

use super::line::{Line, Quoted};
use super::read_hash;

const MOST_FILES: usize = 32;
const MOST_SIGNATURES: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Release {
    /// Where it was published. It is signed, so that one release cannot stand in for another.
    pub name: String,
    pub date: Timestamp,
    /// The hash of each file's decoded text, which a checkout's line ends do not change.
    pub files: BTreeMap<String, String>,
    /// In base64, by the key's fingerprint.
    signatures: BTreeMap<String, String>,
}

/// The P-256 keys of a PEM file, each with its fingerprint.
#[derive(Clone)]
pub struct Signers(Vec<(String, VerifyingKey)>);

/// The release that an `import` is pinned to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LockedImport {
    pub source: String,
    pub date: Timestamp,
    /// The manifest's digest or the commit, from which a lost copy is restored.
    pub revision: String,
    /// See [`Release::digest`].
    pub sha256: String,
}

pub(crate) fn hash(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

impl Release {
    pub const FILE_NAME: &str = "envc.release";

    /// An unsigned release of `texts`, which are by file name.
    pub fn new(
        name: String,
        date: Timestamp,
        texts: &BTreeMap<String, String>,
    ) -> Result<Self, String> {
        let files = texts.iter().map(|(name, text)| (name.clone(), hash(text.as_bytes())));
        Self { name, date, files: files.collect(), signatures: BTreeMap::new() }.checked()
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        let mut release: Option<Self> = None;
        for text in text.lines() {
            let Some(mut line) = Line::parse(text)? else { continue };
            match (line.name, &mut release) {
                ("release", None) => {
                    let (name, date) = (line.text("")?, read_date(&mut line)?);
                    let (files, signatures) = Default::default();
                    release = Some(Self { name, date, files, signatures });
                }
                ("file", Some(open)) => {
                    open.files.insert(line.text("")?, read_hash(&mut line)?);
                }
                ("signature", Some(open)) => {
                    open.signatures.insert(line.text("key")?, line.text("")?);
                }
                _ => return Err("it has a line that this envc does not know".into()),
            }
            line.finish()?;
        }
        release.ok_or("it is empty")?.checked()
    }

    fn checked(self) -> Result<Self, String> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        let is_valid = |name: &String| Self::takes(name) && name.chars().all(is_plain);
        if !self.files.keys().all(is_valid) {
            Err("a KDL file's name may have only letters, digits, `.`, `_` and `-`".into())
        } else if !(1..=MOST_FILES).contains(&self.files.len()) {
            Err(format!("a release has 1 to {MOST_FILES} KDL files"))
        } else if self.files.keys().filter(|name| Self::is_policy(name)).count() > 1 {
            Err("a release has at most one policy".into())
        } else if self.signatures.len() > MOST_SIGNATURES {
            Err(format!("a release has at most {MOST_SIGNATURES} signatures"))
        } else {
            Ok(self)
        }
    }

    /// Whether a folder's file of this name belongs in its release. `envc.kdl` is the publisher's
    /// own environment.
    pub fn takes(name: &str) -> bool {
        name.ends_with(".kdl") && !name.starts_with('.') && name != "envc.kdl"
    }

    pub fn is_policy(name: &str) -> bool {
        name.to_ascii_lowercase().ends_with("policy.kdl")
    }

    /// What a key signs.
    pub fn statement(&self) -> String {
        let head = format!("release {} date=\"{}\"\n", Quoted(&self.name), self.date);
        let files = self.files.iter();
        let files = files.map(|(name, sum)| format!("file {} sha256=\"{sum}\"\n", Quoted(name)));
        head + &String::from_iter(files)
    }

    /// What a lock pins. A further signature does not change it.
    pub fn digest(&self) -> String {
        hash(self.statement().as_bytes())
    }

    pub fn has(&self, name: &str, text: &str) -> bool {
        self.files.get(name) == Some(&hash(text.as_bytes()))
    }

    /// `signature` is of the statement, in DER.
    pub fn add_signature(&mut self, fingerprint: String, signature: &[u8]) {
        self.signatures.insert(fingerprint, BASE64_STANDARD.encode(signature));
    }

    pub fn is_signed_by(&self, signers: &Signers) -> bool {
        let statement = self.statement();
        signers.0.iter().any(|(fingerprint, key)| {
            let text = self.signatures.get(fingerprint);
            let der = text.and_then(|text| BASE64_STANDARD.decode(text).ok());
            let signature = der.and_then(|der| Signature::from_der(&der).ok());
            signature.is_some_and(|it| key.verify(statement.as_bytes(), &it).is_ok())
        })
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.statement())?;
        for (key, signature) in &self.signatures {
            writeln!(f, "signature {} key={}", Quoted(signature), Quoted(key))?;
        }
        Ok(())
    }
}

impl Signers {
    /// The error completes "the file …".
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let read = |block: &str| {
            let body = String::from_iter(block.split_once("-----END")?.0.split_whitespace());
            let der = BASE64_STANDARD.decode(body).ok()?;
            Some((hash(&der), VerifyingKey::from_public_key_der(&der).ok()?))
        };
        let keys: Option<Vec<_>> =
            text.split("-----BEGIN PUBLIC KEY-----").skip(1).map(read).collect();
        let keys = keys.ok_or("holds a key that is damaged, or is not a P-256 key")?;
        if keys.is_empty() { Err("holds no public key in PEM") } else { Ok(Self(keys)) }
    }

    pub fn fingerprints(&self) -> BTreeSet<String> {
        self.0.iter().map(|(fingerprint, _)| fingerprint.clone()).collect()
    }
}

impl LockedImport {
    pub(super) fn read(line: &mut Line<'_>) -> Result<Self, String> {
        let (source, revision) = (line.text("")?, line.text("revision")?);
        Ok(Self { source, revision, date: read_date(line)?, sha256: read_hash(line)? })
    }

    pub(super) fn write(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\nimport {} date=\"{}\"", Quoted(&self.source), self.date)?;
        writeln!(f, " revision={} sha256={}", Quoted(&self.revision), Quoted(&self.sha256))
    }
}

fn read_date(line: &mut Line<'_>) -> Result<Timestamp, String> {
    line.text("date")?.parse().map_err(|_| "`date` is not a time".into())
}
