//! Hashes as an `integrity` writes them.

use base64::prelude::{BASE64_STANDARD, Engine};
use envc_store::Digest;
use sha1::Sha1;
use sha2::Sha512;

pub(crate) fn integrity(algorithm: &str, hash: impl AsRef<[u8]>) -> String {
    format!("{algorithm}-{}", BASE64_STANDARD.encode(hash))
}

pub(crate) fn sha1(bytes: &[u8]) -> Vec<u8> {
    <Sha1 as sha1::Digest>::digest(bytes).to_vec()
}

pub(crate) fn sha512(bytes: &[u8]) -> Vec<u8> {
    <Sha512 as sha2::Digest>::digest(bytes).to_vec()
}

pub(crate) fn is_sha1(text: &str) -> bool {
    let value = text.strip_prefix("sha1-").and_then(|value| BASE64_STANDARD.decode(value).ok());
    value.is_some_and(|bytes| bytes.len() == 20)
}

pub(crate) fn sha1_from_hex(text: &str) -> Option<String> {
    hex::decode(text).ok().filter(|bytes| bytes.len() == 20).map(|bytes| integrity("sha1", bytes))
}

/// Whether `bytes` have the strongest kind of hash that is listed. An empty list allows anything.
pub(crate) fn agree(listed: &str, bytes: &[u8]) -> bool {
    let has = |start: &str| listed.split_whitespace().any(|one| one.starts_with(start));
    let own = if has("sha512-") {
        integrity("sha512", sha512(bytes))
    } else if has("sha256-") {
        integrity("sha256", Digest::of(bytes).bytes())
    } else {
        integrity("sha1", sha1(bytes))
    };
    listed.is_empty() || listed.split_whitespace().any(|one| one == own)
}
