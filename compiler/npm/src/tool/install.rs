//! Puts a tool's locked packages in the tree.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::PathBuf;

use envc_error::{Error, Result};
use envc_fetch::Hash;
use envc_image::{Component, Entry, Kind, Stage, Tree, read_archive};
use envc_schema::decode;
use envc_schema::lock::LockedPackage;
use envc_store::Digest;
use serde::{Deserialize, Serialize};

use super::manifest::Manifest;
use super::unpacked::Unpacked;
use super::{belongs_to, visible_places};
use crate::package::is_name;
use crate::source::Source;

const FOLDER: &str = "opt/envc/tools/npm/node_modules";

/// The stage for one `tool npm=`.
#[derive(Serialize, Deserialize)]
pub struct Tool {
    name: String,
    packages: Vec<LockedPackage>,
}

impl Tool {
    /// `locked` are the lock's `npm` lines.
    pub fn new(name: &str, locked: &[LockedPackage]) -> Self {
        let packages = locked.iter().filter(|package| belongs_to(package, name));
        Self { name: name.into(), packages: packages.cloned().collect() }
    }

    fn damaged(&self) -> Error {
        Error::input(format!("the lock's lines for the tool `{}` are damaged", self.name))
            .help("restore envc.lock from version control, or run `envc lock --update`")
    }

    fn unpack(&self, package: &LockedPackage, source: &Source, tree: &Tree) -> Result<Unpacked> {
        let LockedPackage { name, version, archive: place, path, sha256, .. } = package;
        let hash = Digest::from_hex(sha256).filter(|_| place.split(' ').all(is_name));
        let (hash, title) = (hash.ok_or_else(|| self.damaged())?, format!("{name}@{version}"));
        let folder = format!("{FOLDER}/{}", place.replace(' ', "/node_modules/"));
        let (_, file) = source.tarball(&title, path, Hash::Sha256(hash))?;
        // npm drops the top folder, whatever its name, and all but plain files.
        read_archive(&format!("the tarball of `{title}`"), file, |entry, content| {
            let below: PathBuf = entry.path.iter().skip(1).collect();
            if !matches!(entry.kind, Kind::File { .. }) || below.as_os_str().is_empty() {
                return Ok(());
            }
            tree.place(name, &Entry { path: PathBuf::from(&folder).join(below), ..entry }, content)
        })?;
        let read = || {
            let mut bytes = Vec::new();
            let file = tree.file(format!("{folder}/package.json"))?;
            file.take(16 << 20).read_to_end(&mut bytes).ok()?;
            serde_json::from_str(&decode(&bytes).ok()?).ok()
        };
        let manifest = read().map(Manifest).ok_or_else(|| {
            Error::outside(format!("`{title}` has no valid package.json"))
                .help("choose another version of the tool, and tell whoever publishes it")
        })?;
        let [kind, name, version] = ["npm", name, version].map(String::from);
        Ok(Unpacked { title, folder, manifest, component: Component { kind, name, version, hash } })
    }
}

impl Stage for Tool {
    fn title(&self) -> String {
        format!("tool npm {}", self.name)
    }

    fn identity(&self) -> serde_json::Value {
        serde_json::json!(self)
    }

    fn apply(&self, tree: &mut Tree) -> Result<()> {
        let (source, mut all) = (Source::new(tree.fetcher()), BTreeMap::new());
        // Unpacked in order, since a tarball may hold a `node_modules` of its own.
        envc_fetch::each(&self.packages, |it| match Digest::from_hex(&it.sha256) {
            Some(hash) => source.tarball(&it.name, &it.path, Hash::Sha256(hash)).map(drop),
            None => Err(self.damaged()),
        })?;
        for package in &self.packages {
            all.insert(package.archive.as_str(), self.unpack(package, &source, tree)?);
        }
        let root = all.get(self.name.as_str()).ok_or_else(|| self.damaged())?;
        for package in all.values() {
            let above = package.folder.rsplit_once("/node_modules/").unwrap_or_default().0;
            package.link_programs(tree, &format!("{above}/node_modules/.bin"))?;
        }
        in_order(&self.name, &all).into_iter().try_for_each(|it| it.run_scripts(tree))?;
        root.publish(tree)?;
        all.into_values().for_each(|package| tree.list(package.component));
        Ok(())
    }
}

/// Each package after those that it needs, as far as cycles allow.
fn in_order<'a>(root: &'a str, all: &'a BTreeMap<&str, Unpacked>) -> Vec<&'a Unpacked> {
    let (mut order, mut seen, mut stack) = (Vec::new(), BTreeSet::new(), vec![(root, false)]);
    while let Some((place, is_ready)) = stack.pop() {
        if is_ready {
            order.push(&all[place]);
        } else if seen.insert(place) {
            stack.push((place, true));
            for need in all[place].manifest.needs() {
                let found =
                    visible_places(place, &need.folder).find_map(|it| all.get_key_value(&*it));
                stack.extend(found.map(|(place, _)| (*place, false)));
            }
        }
    }
    order
}
