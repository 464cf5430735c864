//! The result of a build.

use std::collections::{BTreeMap, BTreeSet};

use envc_deb::Compression;
use envc_store::{Blob, Digest};
use serde::{Deserialize, Serialize};

use crate::{Blueprint, PackageFile};

pub(crate) const DEFAULT_PATH: &str =
    "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

#[derive(Clone, Serialize, Deserialize)]
pub struct Rootfs {
    /// Lowest first.
    pub layers: Vec<Layer>,
    pub account: Account,
    /// The command of an image that names none.
    pub shell: String,
    /// What the base and the stages set. It always has `PATH`.
    pub variables: BTreeMap<String, String>,
    pub contents: BTreeSet<Component>,
    /// False after a step with a network that is not recorded.
    pub hermetic: bool,
    /// The blobs that it was made from.
    pub downloads: BTreeSet<Digest>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Layer {
    pub blob: Blob,
    pub compression: Compression,
    /// The hash of the tar itself.
    pub diff_id: Digest,
    /// The title of its stage.
    pub maker: String,
}

/// The user as the image knows them.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Account {
    pub uid: u32,
    pub gid: u32,
    pub home: String,
}

/// One entry of the SBOM.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Component {
    /// A package URL's type: `deb`, `conda`, `npm`, `pypi`, `cargo`, `oci` or `generic`.
    pub kind: String,
    pub name: String,
    pub version: String,
    pub hash: Digest,
}

impl Component {
    pub fn new(kind: &str, name: &str, version: &str, hash: Digest) -> Self {
        Self { kind: kind.into(), name: name.into(), version: version.into(), hash }
    }

    pub fn of_deb(file: &PackageFile) -> Self {
        Self::new("deb", &file.name, &file.version, file.blob.digest)
    }
}

impl Rootfs {
    pub(crate) fn new(blueprint: &Blueprint, layers: Vec<Layer>, account: Account) -> Self {
        Self {
            layers,
            account,
            shell: "/bin/bash".into(),
            variables: [("PATH".into(), DEFAULT_PATH.into())].into(),
            contents: blueprint.packages.iter().map(Component::of_deb).collect(),
            hermetic: true,
            downloads: BTreeSet::new(),
            warnings: Vec::new(),
        }
    }

    /// Its own variables, with a definition's `env` on top.
    pub fn environment(
        &self,
        home: &str,
        written: &BTreeMap<String, String>,
    ) -> BTreeMap<String, String> {
        let mut all = self.variables.clone();
        let path = all.get("PATH").cloned().unwrap_or_default();
        all.insert("HOME".into(), home.into());
        all.extend(written.iter().map(|(name, value)| (name.clone(), expand(value, &path))));
        all
    }
}

/// `$PATH` is the one variable that a value may use. `$PATHS` is not it.
fn expand(value: &str, path: &str) -> String {
    let mut pieces = value.split("$PATH");
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(first, |text, piece| {
        let name_goes_on = piece.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_');
        text + if name_goes_on { "$PATH" } else { path } + piece
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_path_variable_is_expanded() {
        assert_eq!(super::expand("/opt:$PATH:$PATHS:$HOME", "/bin"), "/opt:/bin:$PATHS:$HOME");
    }
}
