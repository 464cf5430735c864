//! Chooses a tool's packages, breadth first and without going back.
//!
//! A package that is in sight and will do is shared. Any other goes to the tool's own
//! `node_modules`, or below the package that needs it if another version is in the way.

use std::collections::BTreeMap;
use std::path::PathBuf;

use envc_error::{Error, Result};
use envc_fetch::Fetcher;
use envc_schema::lock::LockedPackage;
use envc_schema::model::{Image, Registry};

use super::manifest::{Manifest, Need, NeedKind};
use super::versions::Versions;
use super::{belongs_to, visible_places};
use crate::package::{Flaw, NpmPackage, is_name};
use crate::platform;
use crate::registry::NpmRegistry;

const MOST_PACKAGES: usize = 10_000;
/// Two packages that each need another version of the other would nest for ever.
const DEEPEST: usize = 16;
const USE_A_PROJECT: &str = "choose another version of the tool, or install it with npm: name it \
    in a package.json, and that project's lock file in `dependencies`";

/// The image's npm tools, by name.
fn tools(image: &Image) -> BTreeMap<&str, Option<&str>> {
    let tools = image.tools.iter().filter(|tool| tool.registry == Registry::Npm);
    tools.map(|tool| (tool.name.as_str(), tool.version.as_deref())).collect()
}

/// All that decides the lock's lines, as text. `None` if there are no tools.
pub(crate) fn wanted(image: &Image) -> Option<String> {
    let tools = tools(image);
    (!tools.is_empty()).then(|| serde_json::json!(tools).to_string())
}

/// The lock's lines for the image's tools. One that `kept` has at a version that will do stays.
/// `folders` are where the project may have a .npmrc, the nearest first.
pub(crate) fn lock(
    image: &Image,
    architecture: &str,
    kept: &[LockedPackage],
    folders: &[PathBuf],
    fetcher: &Fetcher,
) -> Result<Vec<LockedPackage>> {
    let source = NpmRegistry::new(fetcher, folders);
    let mut resolver = Resolver { source: &source, architecture, known: BTreeMap::new() };
    let mut locked = Vec::new();
    for (name, version) in tools(image) {
        let will_do = |old: &LockedPackage| {
            old.archive == name && version.is_none_or(|wanted| wanted == old.version)
        };
        if kept.iter().any(will_do) {
            locked.extend(kept.iter().filter(|package| belongs_to(package, name)).cloned());
            continue;
        }
        let tree = resolver.tree(name, version);
        locked.extend(tree.and_then(|tree| pin(tree, &source)).map_err(|error| error.about(name))?);
    }
    locked.sort_by(|one, other| one.archive.cmp(&other.archive));
    Ok(locked)
}

/// Downloads each tarball, since the registry gives neither its size nor its SHA-256.
fn pin(tree: Placed, source: &NpmRegistry) -> Result<Vec<LockedPackage>> {
    envc_fetch::each(&Vec::from_iter(tree), |(place, package)| {
        let blob =
            source.tarball(&package.name, &package.version, &package.path(), package.hash())?.blob;
        Ok(LockedPackage {
            name: package.name.clone(),
            version: package.version.clone(),
            archive: place.clone(),
            path: package.path(),
            size: blob.size,
            sha256: blob.digest.hex(),
        })
    })
}

type Placed = BTreeMap<String, NpmPackage>;

struct Resolver<'a> {
    source: &'a NpmRegistry<'a>,
    architecture: &'a str,
    /// `None` for a name that the registry lacks.
    known: BTreeMap<String, Option<Versions>>,
}

impl Resolver<'_> {
    fn tree(&mut self, tool: &str, version: Option<&str>) -> Result<Placed> {
        let wanted = version.unwrap_or("*").into();
        let root = Need { folder: tool.into(), name: tool.into(), wanted, kind: NeedKind::Plain };
        let (mut placed, mut level) = (Placed::new(), vec![(String::new(), root)]);
        while !level.is_empty() {
            self.learn(level.iter().map(|(_, need)| need))?;
            // A peer must see what its package's neighbours get.
            level.sort_by_key(|(_, need)| need.kind == NeedKind::Peer);
            for (from, need) in std::mem::take(&mut level) {
                let met =
                    self.meet(&need, &from, &placed).map_err(|error| match placed.get(&from) {
                        Some(package) => error.details([format!("`{package}` needs it")]),
                        None => error,
                    })?;
                let Some((place, package, manifest)) = met else { continue };
                if place.split(' ').count() > DEEPEST || placed.len() >= MOST_PACKAGES {
                    let message =
                        format!("the dependencies of `{tool}` do not end, at `{package}`");
                    return Err(Error::input(message).help(USE_A_PROJECT));
                }
                level.extend(manifest.needs().into_iter().map(|need| (place.clone(), need)));
                placed.insert(place, package);
            }
        }
        Ok(placed)
    }

    fn learn<'n>(&mut self, needs: impl Iterator<Item = &'n Need>) -> Result<()> {
        // With whether every package that needs it can do without it.
        let mut new = BTreeMap::new();
        for need in needs.filter(|need| is_from_registry(need)) {
            if !matches!(self.known.get(&need.name), Some(Some(_))) {
                *new.entry(need.name.clone()).or_insert(true) &= self.may_be_missing(need);
            }
        }
        let new = Vec::from_iter(new);
        let found = envc_fetch::each(&new, |(name, may_be_missing)| match *may_be_missing {
            true => self.source.versions_unless_forbidden(name),
            false => self.source.versions(name),
        })?;
        self.known.extend(new.into_iter().map(|(name, _)| name).zip(found));
        Ok(())
    }

    /// Publishers leave out platforms. A mirror that lacks this one must not go unnoticed.
    fn may_be_missing(&self, Need { folder, kind, .. }: &Need) -> bool {
        let marks = ["linux", platform::cpu(self.architecture)];
        let is_ours = marks.iter().all(|mark| folder.contains(mark)) && !folder.contains("musl");
        *kind == NeedKind::Optional && !is_ours
    }

    /// The package to add and its place, unless none is needed.
    fn meet(
        &self,
        need: &Need,
        from: &str,
        placed: &Placed,
    ) -> Result<Option<(String, NpmPackage, Manifest)>> {
        let Need { folder, name, wanted, kind } = need;
        let refuse = |message: String| Err(Error::input(message).help(USE_A_PROJECT));
        if !is_from_registry(need) {
            // What was written is not quoted: an address may hold a token.
            return refuse(format!("`{folder}` does not come from the npm registry"));
        }
        let versions = self.known.get(name).and_then(Option::as_ref);
        let in_sight = visible_places(from, folder).find_map(|place| placed.get(&place));
        if let Some(other) = in_sight {
            if other.name == *name
                && versions.is_some_and(|it| it.satisfies(&other.version, wanted))
            {
                return Ok(None);
            }
            if *kind == NeedKind::Peer {
                return refuse(format!("the peer `{name}@{wanted}` conflicts with `{other}`"));
            }
        }
        let Some((version, manifest)) = versions.and_then(|versions| versions.pick(wanted)) else {
            if self.may_be_missing(need) {
                return Ok(None);
            }
            return Err(match versions {
                Some(_) => Error::input(format!("`{name}` has no version that matches `{wanted}`"))
                    .help(format!("`npm view {name} versions` lists those that there are")),
                None => {
                    let (place, help) = self.source.describe(name);
                    Error::input(format!("{place} has no package `{name}`"))
                        .help(format!("check the name, or {help}"))
                }
            });
        };
        if !manifest.fits(self.architecture) {
            return match kind {
                NeedKind::Optional => Ok(None),
                _ => refuse(format!("`{name}@{version}` is not for linux/{}", self.architecture)),
            };
        }
        let package = match NpmPackage::new(name, version, manifest.text("/dist/integrity")) {
            Ok(package) => package,
            Err(Flaw::Name | Flaw::Version) => {
                return refuse(format!("`{name}` has an odd version"));
            }
            Err(_) => return refuse(format!("the registry has no SHA-512 for `{name}@{version}`")),
        };
        let above = if in_sight.is_some() { from } else { from.split(' ').next().unwrap_or(from) };
        Ok(Some((format!("{above} {folder}").trim_start().into(), package, manifest)))
    }
}

/// Git, addresses and paths all have one of these characters, and no range or tag does.
fn is_from_registry(need: &Need) -> bool {
    is_name(&need.folder) && is_name(&need.name) && !need.wanted.contains([':', '/'])
}
