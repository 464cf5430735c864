//! A package.json, from a tarball or from the registry. Old ones have fields of any type.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::path::Component;

use envc_error::{Error, Result};
use nodejs_semver::Version;
use serde_json::Value;

use crate::package::split_name;
use crate::platform;

const ANOTHER: &str = "choose another version, and tell whoever publishes it";
const LARGEST_FILE: u64 = 16 << 20;
const LARGEST_TAR: u64 = 32 << 30;

#[derive(Clone, Default)]
pub(crate) struct Manifest(pub Value);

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
    /// Refuses the tarball of any other package. `file` is left at its start.
    pub(crate) fn of_tarball(file: &mut File, name: &str, version: &str) -> Result<Self> {
        let refuse = |why: String| {
            Error::outside(format!("the tarball of `{name}@{version}` is refused: {why}"))
        };
        let bytes = package_json(file).and_then(|bytes| file.rewind().map(|()| bytes));
        let text =
            envc_schema::decode(&bytes.map_err(|why| refuse(why.to_string()).help(ANOTHER))?);
        let manifest = text.ok().and_then(|text| serde_json::from_str(&text).ok()).map(Self);
        let manifest =
            manifest.ok_or_else(|| refuse("it has no valid package.json".into()).help(ANOTHER))?;
        let (own_name, own_version) = (manifest.text("/name"), manifest.text("/version"));
        // Registries tidy what was published, as in `v1.0.0`, and old names have capitals.
        let is_same = |own: Version| Version::parse(version).is_ok_and(|locked| locked == own);
        let is_same_version =
            own_version == version || Version::parse(own_version).is_ok_and(is_same);
        if !own_name.eq_ignore_ascii_case(name) || !is_same_version {
            let own: String = format!("{own_name}@{own_version}").chars().take(300).collect();
            return Err(refuse(format!("it holds `{own}`")).help(envc_error::WRONG_FILE));
        }
        Ok(manifest)
    }

    pub(crate) fn text(&self, pointer: &str) -> &str {
        self.0.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
    }

    /// The strings in a map.
    pub(super) fn pairs(&self, field: &str) -> impl Iterator<Item = (&str, &str)> {
        let entries = self.0[field].as_object().into_iter().flatten();
        entries.filter_map(|(key, value)| Some((key.as_str(), value.as_str()?)))
    }

    /// An empty message takes a deprecation back.
    pub(super) fn is_deprecated(&self) -> bool {
        self.0["deprecated"] == true || !self.text("/deprecated").is_empty()
    }

    pub(super) fn list(&self, field: &str) -> Vec<String> {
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

/// The one that unpacking leaves: the last, in a top folder of any name. Empty if there is none.
fn package_json(file: &File) -> io::Result<Vec<u8>> {
    let (mut input, mut bytes) = (BufReader::new(file), Vec::new());
    let tar: Box<dyn Read> = match input.fill_buf()? {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(input)),
        _ => Box::new(input),
    };
    for member in tar::Archive::new(tar.take(LARGEST_TAR)).entries()? {
        let member = member?;
        let path = member.path()?.into_owned();
        let names = path.components().filter(|part| matches!(part, Component::Normal(_)));
        if member.header().entry_type().is_file()
            && names.skip(1).eq([Component::Normal("package.json".as_ref())])
        {
            bytes = envc_store::read_start(member, LARGEST_FILE)?;
        }
    }
    Ok(bytes)
}
