//! `uv.lock`, whose graph of markers is already solved for every platform.

use std::collections::BTreeMap;

use envc_error::{Error, Result};
use envc_store::Digest;
use serde::Deserialize;
use toml::Spanned;

use super::{Files, Need, PinnedPackage, Project, RepositoryRoot};
use crate::index::{Named, file_name};
use crate::syntax;

const RELOCK: &str = "restore the file from version control, or write it again with `uv lock`";

type UvSource = BTreeMap<String, String>;
type Groups = BTreeMap<String, Vec<Edge>>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Lock {
    version: Option<u64>,
    requires_python: String,
    conflicts: Vec<Vec<Conflict>>,
    manifest: Manifest,
    package: Vec<Spanned<Entry>>,
}

#[derive(Deserialize)]
struct Conflict {
    package: String,
    extra: Option<String>,
    group: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Manifest {
    members: Vec<String>,
    /// These two belong to a script, or to a root that is not a package.
    requirements: Vec<Edge>,
    dependency_groups: Groups,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Entry {
    name: String,
    version: String,
    source: UvSource,
    resolution_markers: Vec<String>,
    dependencies: Vec<Edge>,
    optional_dependencies: Groups,
    #[serde(alias = "dependency-groups")]
    dev_dependencies: Groups,
    wheels: Vec<Wheel>,
}

#[derive(Deserialize)]
struct Edge {
    name: String,
    version: Option<String>,
    source: Option<UvSource>,
    marker: Option<String>,
    #[serde(default, alias = "extras")]
    extra: Vec<String>,
}

#[derive(Deserialize)]
struct Wheel {
    url: Option<String>,
    path: Option<String>,
    hash: Option<String>,
}

pub(super) fn read(repository: &RepositoryRoot, name: &str, text: &str) -> Result<Project> {
    let line_ends: Vec<_> = text.match_indices('\n').map(|(at, _)| at).collect();
    let place = |at: usize| format!("{name}:{}", line_ends.partition_point(|&end| end < at) + 1);
    let wrong = |at, what: &str| Error::input(format!("{}: {what}", place(at))).help(RELOCK);
    let lock: Lock = toml::from_str(text)
        .map_err(|error| wrong(error.span().map_or(0, |span| span.start), error.message()))?;
    match lock.version {
        Some(1) => {}
        Some(other) => {
            let message = format!("{name} has version {other}, and this envc reads 1");
            return Err(Error::input(message).help("install a newer envc"));
        }
        None => {
            let message = format!("{name} is neither a uv.lock nor a requirements file");
            return Err(Error::input(message).help("name the project's pyproject.toml"));
        }
    }

    let requires_python = lock.requires_python.clone();
    let mut project = Project { file: name.into(), is_uv: true, requires_python, ..<_>::default() };
    let own = lock.manifest.dependency_groups.values().chain([&lock.manifest.requirements]);
    project.roots = lock.needs(own.flatten()).map_err(|what| wrong(0, &what))?;
    for (position, entry) in lock.package.iter().enumerate() {
        let (at, entry) = (entry.span().start, entry.get_ref());
        if syntax::normalized(&entry.name).as_ref() != Some(&entry.name) {
            return Err(wrong(at, "the package has no valid `name`"));
        }
        let groups = entry.dev_dependencies.iter().map(|(name, edges)| (group(name), edges));
        let extras = entry.optional_dependencies.iter().map(|(name, edges)| (name.clone(), edges));
        let needs = groups.chain(extras).chain([(String::new(), &entry.dependencies)]);
        let needs = needs.map(|(name, edges)| Ok((name, lock.needs(edges)?)));
        let needs = needs.collect::<Result<BTreeMap<_, _>, String>>().map_err(|e| wrong(at, &e))?;
        if lock.manifest.members.contains(&entry.name) || entry.folder() == Some(".") {
            let extras = needs.keys().filter(|part| !lock.is_in_conflict(&entry.name, part));
            let extras = extras.cloned().collect();
            project.roots.push(Need { package: position, extras, markers: Vec::new() });
        }
        let backend = entry.folder().and_then(|folder| backend(repository, name, folder));
        project.backends.extend(backend.map(|backend| (entry.name.clone(), backend)));
        let (name, version, files) = (entry.name.clone(), entry.version.clone(), entry.files());
        project.packages.push(PinnedPackage { name, version, place: place(at), files, needs });
    }
    if project.roots.is_empty() {
        return Err(wrong(0, "the lock holds no project"));
    }
    Ok(project)
}

/// A group's key among the extras, which cannot hold a space.
fn group(name: &str) -> String {
    format!("group {name}")
}

impl Lock {
    fn needs<'a>(&self, edges: impl IntoIterator<Item = &'a Edge>) -> Result<Vec<Need>, String> {
        let mut needs = Vec::new();
        for edge in edges {
            let entries = self.package.iter().map(Spanned::get_ref).enumerate();
            let found = entries.filter(|(_, entry)| {
                entry.name == edge.name
                    && edge.version.as_ref().is_none_or(|version| *version == entry.version)
                    && edge.source.as_ref().is_none_or(|source| *source == entry.source)
            });
            let found: Vec<_> = found.collect();
            if found.is_empty() {
                return Err(format!("`{}` is needed, and is not in the lock", edge.name));
            }
            for &(package, entry) in &found {
                let forks = &entry.resolution_markers;
                let fork = (found.len() > 1 && !forks.is_empty())
                    .then(|| format!("({})", forks.join(") or (")));
                let markers: Vec<_> = edge.marker.iter().cloned().chain(fork).collect();
                markers.iter().try_for_each(|marker| syntax::marker(marker).map(drop))?;
                needs.push(Need { package, extras: edge.extra.clone(), markers });
            }
        }
        Ok(needs)
    }

    fn is_in_conflict(&self, package: &str, part: &str) -> bool {
        self.conflicts.iter().flatten().filter(|one| one.package == package).any(|one| {
            one.extra.clone().or_else(|| one.group.as_deref().map(group)).as_deref() == Some(part)
        })
    }
}

impl Entry {
    fn folder(&self) -> Option<&str> {
        let kinds = ["editable", "virtual", "directory"];
        kinds.iter().find_map(|kind| self.source.get(*kind)).map(String::as_str)
    }

    fn files(&self) -> Files {
        if self.folder().is_some() {
            return Files::Local;
        }
        if !self.source.contains_key("registry") {
            return Files::Refused(syntax::NOT_FROM_AN_INDEX.into());
        }
        let named = self.wheels.iter().map(|wheel| {
            let file = file_name(wheel.url.as_ref().or(wheel.path.as_ref())?);
            Some(Named { file, digest: Digest::try_from(wheel.hash.clone()?).ok()? })
        });
        let named = named.collect::<Option<_>>();
        named.map_or_else(|| Files::Refused("has a wheel with no SHA-256".into()), Files::Named)
    }
}

/// The names in `[build-system] requires`. It is for uv to refuse a pyproject.toml.
fn backend(repository: &RepositoryRoot, lock: &str, folder: &str) -> Option<Vec<String>> {
    let (_, text) = repository.read_beside(lock, &format!("{folder}/pyproject.toml")).ok()?;
    let table: toml::Table = text.parse().ok()?;
    let requires = table.get("build-system")?.get("requires")?.as_array()?.iter();
    requires.map(|text| Some(syntax::requirement(text.as_str()?).ok()?.name.to_string())).collect()
}
