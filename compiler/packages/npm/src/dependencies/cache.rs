//! npm's cache: content by its hash, and an index of answers by their address.
//!
//! Content is enough for a lock entry with `resolved`. Without it, npm first asks the registry
//! for the package's versions, and then for the tarball by its address.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use envc_error::Result;
use envc_image::Tree;
use envc_store::Digest;
use serde_json::{Value, json};
use sha1::{Digest as _, Sha1};

use super::{FOLDER, REGISTRY, link, put, served};
use crate::package::NpmPackage;

/// npm takes only a web address for a tarball. Some versions then give it the registry's host.
const NO_HOST: &str = "https://envc.invalid/envc/npm/registry/";
/// An answer counts only for a request that accepts the same types.
const ACCEPTED: [&str; 2] = [
    "application/json",
    "application/vnd.npm.install-v1+json; q=1.0, application/json; q=0.8, */*",
];

pub(super) fn document<'a>(
    tree: &Tree,
    name: &str,
    all: impl Iterator<Item = &'a NpmPackage>,
) -> Vec<u8> {
    let version = |it: &'a NpmPackage| {
        let dist = json!({ "integrity": it.integrity, "tarball": NO_HOST.to_owned() + &it.path() });
        let bare = json!({ "dist": null, "name": name, "version": it.version });
        let mut manifest = served::manifest_of(tree, it).unwrap_or(bare);
        manifest["dist"] = dist;
        (&it.version, manifest)
    };
    json!({ "name": name, "versions": BTreeMap::from_iter(all.map(version)) }).to_string().into()
}

pub(super) fn add_document(tree: &Tree, home: &str, name: &str, document: &[u8]) -> Result<()> {
    let integrity = format!("sha256-{}", BASE64_STANDARD.encode(Digest::of(document).bytes()));
    put(tree, name, &content_path(home, &integrity), document)?;
    let answer = Answer { integrity: &integrity, size: document.len() as u64, kind: "json" };
    let url = format!("{REGISTRY}{}", name.replace('/', "%2f"));
    answer.index(tree, home, name, &url, &ACCEPTED.map(|accept| json!({ "accept": accept })))
}

pub(super) fn add_tarball(tree: &Tree, home: &str, package: &NpmPackage, size: u64) -> Result<()> {
    let (NpmPackage { name, integrity, .. }, path) = (package, package.path());
    link(tree, name, &content_path(home, integrity), format!("/{FOLDER}/{path}"))?;
    let answer = Answer { integrity, size, kind: "octet-stream" };
    let index =
        |base: &&str| answer.index(tree, home, name, &format!("{base}{path}"), &[json!({})]);
    [NO_HOST, REGISTRY].iter().try_for_each(index)
}

struct Answer<'a> {
    integrity: &'a str,
    size: u64,
    kind: &'a str,
}

impl Answer<'_> {
    /// One line for each set of request headers. `prefer-offline` makes their age irrelevant.
    fn index(&self, tree: &Tree, home: &str, name: &str, url: &str, asked: &[Value]) -> Result<()> {
        let key = format!("make-fetch-happen:request-cache:{url}");
        let line = |headers: &Value| {
            let metadata = json!({
                "options": { "compress": true },
                "reqHeaders": headers,
                "resHeaders": { "content-type": format!("application/{}", self.kind) },
                "time": 1,
                "url": url,
            });
            let Self { integrity, size, .. } = self;
            let entry = json!({
                "integrity": integrity, "key": key, "metadata": metadata, "size": size, "time": 1,
            });
            format!("\n{}\t{entry}", hex::encode(Sha1::digest(entry.to_string())))
        };
        let path = spread(home, "index-v5", &Digest::of(&key).hex());
        put(tree, name, &path, String::from_iter(asked.iter().map(line)).as_bytes())
    }
}

fn content_path(home: &str, integrity: &str) -> String {
    let (algorithm, value) = integrity.split_once('-').unwrap_or_default();
    let hex = hex::encode(BASE64_STANDARD.decode(value).unwrap_or_default());
    spread(home, &format!("content-v2/{algorithm}"), &hex)
}

fn spread(home: &str, folder: &str, hex: &str) -> String {
    format!("{home}/.npm/_cacache/{folder}/{}/{}/{}", &hex[..2], &hex[2..4], &hex[4..])
}
