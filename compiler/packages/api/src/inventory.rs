//! Packages as an image's own files describe them.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Anything longer is a licence's text, and not its name.
const LONGEST_LICENCE: usize = 120;

/// Packages ship broken metadata among their tests' data, so a file that names no package has none.
pub type InventoryReader = fn(&[u8]) -> Option<Vec<InstalledPackage>>;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct InstalledPackage {
    /// A package URL's type.
    pub kind: String,
    pub name: String,
    pub version: String,
    pub architecture: Option<String>,
    /// The name and version of what a distribution built it from, which its advisories are about.
    pub source: Option<(String, String)>,
    pub licences: BTreeSet<String>,
}

impl InstalledPackage {
    pub fn new<'a>(
        kind: &str,
        name: &str,
        version: &str,
        licence_names: impl IntoIterator<Item = &'a str>,
    ) -> Self {
        let [kind, name, version] = [kind, name, version].map(|text| text.trim().to_owned());
        Self { kind, name, version, licences: licences(licence_names), ..Self::default() }
    }

    /// From an object with `name`, `version` and `license`.
    pub fn from_json(kind: &str, bytes: &[u8]) -> Option<Self> {
        let fields: Value = serde_json::from_str(&envc_schema::decode(bytes).ok()?).ok()?;
        // Old packages have an object, or a list of them.
        let all = fields["licenses"].as_array().into_iter().flatten().chain([&fields["license"]]);
        let names = all.filter_map(|each| each.as_str().or(each["type"].as_str()));
        Some(Self::new(kind, fields["name"].as_str()?, fields["version"].as_str()?, names))
    }
}

pub fn licences<'a>(names: impl IntoIterator<Item = &'a str>) -> BTreeSet<String> {
    let is_name = |name: &&str| (1..=LONGEST_LICENCE).contains(&name.len()) && *name != "UNKNOWN";
    names.into_iter().map(str::trim).filter(is_name).map(Into::into).collect()
}
