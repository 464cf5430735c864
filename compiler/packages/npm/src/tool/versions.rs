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
            // It may be a pre-release, which no range has.
            Some(_) if matches!(wanted, "" | "*") && self.tagged("latest") == Some(version) => true,
            Some(range) => Version::parse(version).is_ok_and(|version| range.satisfies(&version)),
            None => self.tagged(wanted) == Some(version),
        }
    }

    /// As npm does: the one tagged `latest` if it will do, and else the highest that will. A
    /// deprecated one is taken only if a tag names it or no other will do.
    pub(super) fn pick(&self, wanted: &str) -> Option<(&str, Manifest)> {
        let chosen = match range(wanted) {
            None => self.tagged(wanted)?,
            Some(range) => {
                let all = self
                    .versions
                    .keys()
                    .filter_map(|it| Some((Version::parse(it).ok()?, it.as_str())));
                let mut fitting =
                    Vec::from_iter(all.filter(|(version, _)| range.satisfies(version)));
                fitting.sort_by(|one, other| one.0.cmp(&other.0));
                let latest = self.tagged("latest").filter(|latest| self.satisfies(latest, wanted));
                let highest = fitting.iter().rev().map(|(_, text)| *text);
                let is_sound =
                    |text: &&str| self.manifest(text).is_some_and(|it| !it.is_deprecated());
                let sound = latest.into_iter().chain(highest).find(is_sound);
                sound.or(fitting.last().map(|(_, text)| *text)).or(latest)?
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deprecated_version_is_the_last_choice() {
        let document = br#"{"dist-tags": {"latest": "2.1.0"}, "versions": {
            "1.0.0": {"deprecated": ""}, "1.1.0": {"deprecated": "broken"},
            "2.0.0": {"deprecated": false}, "2.1.0": {"deprecated": true},
            "2.2.0": {"deprecated": "broken"}}}"#;
        let versions = Versions::parse("a", document).unwrap();
        for (wanted, expected) in [
            ("^1", "1.0.0"),
            ("*", "2.0.0"),
            ("^2.1", "2.2.0"),
            ("1.1.0", "1.1.0"),
            ("latest", "2.1.0"),
        ] {
            assert_eq!(versions.pick(wanted).unwrap().0, expected, "{wanted}");
        }
    }
}
