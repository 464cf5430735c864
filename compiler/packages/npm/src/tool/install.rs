//! Puts a tool's locked packages in the tree.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use envc_error::{Error, Result, WRONG_FILE};
use envc_fetch::Hash;
use envc_image::{Component, Entry, Kind, Stage, Tree, read_archive};
use envc_schema::lock::LockedPackage;
use envc_store::{Blob, Digest};
use serde::{Deserialize, Serialize};

use super::manifest::{Manifest, Need, NeedKind};
use super::unpacked::Unpacked;
use super::{belongs_to, visible_places};
use crate::package::is_name;
use crate::registry::{NpmRegistry, Tarball};

const FOLDER: &str = "opt/envc/tools/npm/node_modules";

/// The stage for one `tool npm=`.
#[derive(Serialize, Deserialize)]
pub(crate) struct NpmTool {
    name: String,
    packages: Vec<LockedPackage>,
    /// Where the project may have a .npmrc.
    folders: Vec<PathBuf>,
}

impl NpmTool {
    /// `locked` are the lock's `npm` lines.
    pub(crate) fn new(name: &str, locked: &[LockedPackage], folders: &[PathBuf]) -> Self {
        let packages = locked.iter().filter(|package| belongs_to(package, name));
        Self { name: name.into(), packages: packages.cloned().collect(), folders: folders.into() }
    }

    fn damaged(&self) -> Error {
        Error::input(format!("the lock's lines for the tool `{}` are damaged", self.name))
            .help("restore envc.lock from version control, or run `envc lock --update`")
    }

    fn fetch(
        &self,
        package: &LockedPackage,
        source: &NpmRegistry,
        architecture: &str,
    ) -> Result<(Blob, Manifest)> {
        let LockedPackage { name, version, archive: place, path, sha256, .. } = package;
        let hash = Digest::from_hex(sha256).filter(|_| place.split(' ').all(is_name));
        let hash = Hash::Sha256(hash.ok_or_else(|| self.damaged())?);
        let Tarball { blob, manifest, .. } = source.tarball(name, version, path, hash)?;
        if !manifest.fits(architecture) {
            let why = format!("it is not for linux/{architecture}");
            let message = format!("the tarball of `{name}@{version}` is refused: {why}");
            return Err(Error::outside(message).help(WRONG_FILE));
        }
        Ok((blob, manifest))
    }

    /// The tool's own place, and each that a package looks in, must hold the package of that name.
    fn check_places(&self, all: &BTreeMap<&str, Unpacked>) -> Result<()> {
        let is_met = |place: &str, need: &Need| {
            let found = visible_places(place, &need.folder).find_map(|place| all.get(&*place));
            // A peer takes what its neighbours have, and an optional package may have been left out.
            need.kind != NeedKind::Plain || found.is_none_or(|it| it.component.name == need.name)
        };
        let is_sound = all.get(&*self.name).is_some_and(|root| root.component.name == self.name)
            && all.iter().all(|(at, it)| it.manifest.needs().iter().all(|need| is_met(at, need)));
        if is_sound { Ok(()) } else { Err(self.damaged()) }
    }

    fn unpack(
        package: &LockedPackage,
        (blob, manifest): (Blob, Manifest),
        tree: &Tree,
    ) -> Result<Unpacked> {
        let LockedPackage { name, version, archive: place, .. } = package;
        let title = format!("{name}@{version}");
        let folder = format!("{FOLDER}/{}", place.replace(' ', "/node_modules/"));
        let file = tree.fetcher().open_stored(blob)?;
        // npm drops the top folder, whatever its name, and all but plain files.
        read_archive(&format!("the tarball of `{title}`"), file, |entry, content| {
            let below: PathBuf = entry.path.iter().skip(1).collect();
            if !matches!(entry.kind, Kind::File { .. }) || below.as_os_str().is_empty() {
                return Ok(());
            }
            tree.place(name, &Entry { path: PathBuf::from(&folder).join(below), ..entry }, content)
        })?;
        let component = Component::new(crate::PURL_TYPE, name, version, blob.digest);
        Ok(Unpacked { title, folder, manifest, component })
    }
}

impl Stage for NpmTool {
    fn title(&self) -> String {
        format!("tool npm {}", self.name)
    }

    fn identity(&self) -> serde_json::Value {
        serde_json::json!({ "name": self.name, "packages": self.packages })
    }

    fn apply(&self, tree: &mut Tree) -> Result<()> {
        let (source, mut all) = (NpmRegistry::new(tree.fetcher(), &self.folders), BTreeMap::new());
        let fetched =
            envc_fetch::each(&self.packages, |it| self.fetch(it, &source, tree.architecture()))?;
        // Unpacked in order, since a tarball may hold a `node_modules` of its own.
        for (package, fetched) in self.packages.iter().zip(fetched) {
            all.insert(package.archive.as_str(), Self::unpack(package, fetched, tree)?);
        }
        self.check_places(&all)?;
        let root = all.get(self.name.as_str()).ok_or_else(|| self.damaged())?;
        for package in all.values() {
            let above = package.folder.rsplit_once("/node_modules/").unwrap_or_default().0;
            package.link_programs(tree, &format!("{above}/node_modules/.bin"))?;
        }
        let required = in_order(&self.name, &all, false);
        for package in in_order(&self.name, &all, true) {
            // As with npm, a tool must do without an optional package that cannot be compiled.
            let is_required = required.iter().any(|it| it.folder == package.folder);
            if is_required || !package.needs_compiling(tree) {
                package.run_scripts(tree)?;
            }
        }
        root.publish(tree)?;
        all.into_values().for_each(|package| tree.list(package.component));
        Ok(())
    }
}

/// Each package after those that it needs, as far as cycles allow.
fn in_order<'a>(
    root: &'a str,
    all: &'a BTreeMap<&str, Unpacked>,
    with_optional: bool,
) -> Vec<&'a Unpacked> {
    let (mut order, mut seen, mut stack) = (Vec::new(), BTreeSet::new(), vec![(root, false)]);
    while let Some((place, is_ready)) = stack.pop() {
        if is_ready {
            order.push(&all[place]);
        } else if seen.insert(place) {
            stack.push((place, true));
            let needs = all[place].manifest.needs().into_iter();
            for need in needs.filter(|need| with_optional || need.kind != NeedKind::Optional) {
                let found =
                    visible_places(place, &need.folder).find_map(|it| all.get_key_value(&*it));
                stack.extend(found.map(|(place, _)| (*place, false)));
            }
        }
    }
    order
}
