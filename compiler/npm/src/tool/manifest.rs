//! A package.json, from a tarball or from the registry. Old ones have fields of any type.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::package::split_name;
use crate::platform;

#[derive(Clone, Default)]
pub(super) struct Manifest(pub Value);

/// One dependency.
pub(super) struct Need {
    /// In `node_modules`. It differs from the name for an alias.
    pub folder: String,
    pub name: String,
    /// A range or a tag, or whatever else was written.
    pub wanted: String,
    pub kind: NeedKind,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum NeedKind {
    Plain,
    Optional,
    Peer,
}

impl Manifest {
    pub(super) fn text(&self, pointer: &str) -> &str {
        self.0.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
    }

    /// The strings in a map.
    pub(super) fn pairs(&self, field: &str) -> impl Iterator<Item = (&str, &str)> {
        let entries = self.0[field].as_object().into_iter().flatten();
        entries.filter_map(|(key, value)| Some((key.as_str(), value.as_str()?)))
    }

    fn list(&self, field: &str) -> Vec<String> {
        let value = &self.0[field];
        let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        items.iter().filter_map(Value::as_str).map(Into::into).collect()
    }

    pub(super) fn fits(&self, architecture: &str) -> bool {
        platform::fits(architecture, |field| self.list(field))
    }

    /// By folder, less what its tarball bundles and the peers that it can do without.
    pub(super) fn needs(&self) -> Vec<Need> {
        let mut all = BTreeMap::new();
        for (field, kind) in [
            ("peerDependencies", NeedKind::Peer),
            ("dependencies", NeedKind::Plain),
            ("optionalDependencies", NeedKind::Optional),
        ] {
            for (folder, wanted) in self.pairs(field) {
                let is_bundled =
                    ["bundleDependencies", "bundledDependencies"].iter().any(|field| {
                        (self.0[field] == true && kind == NeedKind::Plain)
                            || self.list(field).iter().any(|name| name == folder)
                    });
                let is_spare = self.0["peerDependenciesMeta"][folder]["optional"] == true;
                if is_bundled || (kind == NeedKind::Peer && is_spare) {
                    continue;
                }
                let (name, wanted) =
                    wanted.strip_prefix("npm:").map_or((folder, wanted), split_name);
                let [folder, name, wanted] = [folder, name, wanted.trim()].map(String::from);
                all.insert(folder.clone(), Need { folder, name, wanted, kind });
            }
        }
        all.into_values().collect()
    }
}
