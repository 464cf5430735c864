//! What the registry has of one package.

use std::collections::BTreeMap;

use envc_error::{Error, Result};
use nodejs_semver::{Range, Version};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::manifest::Manifest;

#[derive(Deserialize)]
pub(crate) struct Versions {
    #[serde(default, rename = "dist-tags")]
    tags: BTreeMap<String, serde_json::Value>,
    /// Left as text, since there can be thousands.
    #[serde(default)]
    versions: BTreeMap<String, Box<RawValue>>,
}

impl Versions {
    pub(crate) fn parse(name: &str, document: &[u8]) -> Result<Self> {
        serde_json::from_slice(document).map_err(|_| {
            let message = format!("the npm source's answer for `{name}` is not a list of versions");
            Error::outside(message)
                .help("check that ENVC_SOURCE_NPM, or npm's `registry`, names an npm registry")
        })
    }

    fn tagged(&self, tag: &str) -> Option<&str> {
        self.tags.get(tag)?.as_str()
    }

    pub(super) fn satisfies(&self, version: &str, wanted: &str) -> bool {
        match range(wanted) {
            Some(range) => Version::parse(version).is_ok_and(|version| range.satisfies(&version)),
            None => self.tagged(wanted) == Some(version),
        }
    }

    /// As npm does: the one tagged `latest` if it will do, and else the highest that will.
    pub(super) fn pick(&self, wanted: &str) -> Option<(&str, Manifest)> {
        let chosen = match range(wanted) {
            None => self.tagged(wanted)?,
            Some(range) => {
                let all =
                    self.versions.keys().filter_map(|it| Some((Version::parse(it).ok()?, it)));
                let is_latest = |text: &str| self.tagged("latest") == Some(text);
                all.filter(|(version, _)| range.satisfies(version))
                    .max_by_key(|(version, text)| (is_latest(text), version.clone()))?
                    .1
            }
        };
        Some((self.versions.get_key_value(chosen)?.0, self.manifest(chosen)?))
    }

    pub(crate) fn manifest(&self, version: &str) -> Option<Manifest> {
        serde_json::from_str(self.versions.get(version)?.get()).ok().map(Manifest)
    }
}

fn range(wanted: &str) -> Option<Range> {
    Range::parse(if wanted.is_empty() { "*" } else { wanted }).ok()
}
