//! What a project's manifests and cargo settings name beside the default registry.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind::{NotADirectory, NotFound};
use std::path::{Component, Path, PathBuf};

use envc_error::{Error, Result};
use envc_packages::parse_source;
use envc_schema::{Disk, Files, matches_glob};
use toml::{Table, Value};

use crate::user::{UserSettings, registry_setting, variable};

pub(crate) const MANIFEST: &str = "Cargo.toml";
const LARGEST_FILE: usize = 16 << 20;
const MOST_FILES: usize = 20_000;

#[derive(Default)]
pub(crate) struct Project {
    /// The files that were read or looked for, from the repository's root.
    pub inputs: BTreeSet<String>,
    pub git_urls: BTreeSet<String>,
    registries: BTreeSet<String>,
    /// Its `.cargo/config.toml` files, the nearest first.
    configs: Vec<Table>,
}

impl Project {
    /// Follows workspace members and `path` dependencies from `folder`, within the repository.
    pub(crate) fn read(repository: &Path, folder: &Path) -> Result<Self> {
        let (mut project, mut pending) = (Self::default(), vec![folder.to_owned()]);
        for above in folder.ancestors() {
            for name in [".cargo/config", ".cargo/config.toml"] {
                let config = project.table(repository, &above.join(name))?;
                config.iter().for_each(|config| project.note(config, above, &mut pending));
                // An input is copied to the recipe even if git ignores it, as it should this one.
                if config.as_ref().is_some_and(holds_token) {
                    project.inputs.remove(&*above.join(name).to_string_lossy());
                }
                project.configs.extend(config);
            }
        }
        while let Some(folder) = pending.pop() {
            let Some(manifest) = project.table(repository, &folder.join(MANIFEST))? else {
                continue;
            };
            project.note(&manifest, &folder, &mut pending);
            let members = manifest.get("workspace").and_then(|it| it.get("members")?.as_array());
            for pattern in members.into_iter().flatten().filter_map(Value::as_str) {
                pending.extend(expand(repository, &folder, pattern));
            }
        }
        Ok(project)
    }

    /// The index of each registry that a dependency names, as `sparse+ADDRESS`.
    pub(crate) fn indexes(&self, user: &UserSettings) -> Result<BTreeMap<String, String>> {
        let mut indexes = BTreeMap::new();
        for name in &self.registries {
            let variable = variable(name, "index");
            let own =
                self.configs.iter().find_map(|config| registry_setting(config, name, "index"));
            let index = match own.filter(|_| user.0.variable(&variable).is_none()) {
                Some(index) => Some(index),
                None => user.index(name)?,
            };
            let refuse = |why: &str| {
                Error::input(format!("the cargo registry `{name}` {why}")).help(format!(
                    "set `registries.{name}.index` in .cargo/config.toml, or {variable}, to \
                     `sparse+https://…/`"
                ))
            };
            let index = index.ok_or_else(|| refuse("has no address"))?;
            if !is_plain_sparse(&index) {
                return Err(refuse("is not a sparse index, or has a login in its address"));
            }
            indexes.insert(name.clone(), index);
        }
        Ok(indexes)
    }

    /// `None` if there is no such file, or it has been read already.
    fn table(&mut self, repository: &Path, path: &Path) -> Result<Option<Table>> {
        if !self.inputs.insert(path.to_string_lossy().into()) {
            return Ok(None);
        }
        let refuse = |why: String| {
            Error::input(format!("{} {why}", path.display()))
                .help("`cargo metadata` must work there")
        };
        if self.inputs.len() > MOST_FILES {
            return Err(refuse(format!("is one of more than {MOST_FILES} manifests")));
        }
        let bytes = match Disk.read_whole(&repository.join(path), LARGEST_FILE) {
            Err(cause) if [NotFound, NotADirectory].contains(&cause.kind()) => return Ok(None),
            bytes => bytes.map_err(|cause| refuse(format!("cannot be read: {cause}")))?,
        };
        parse(&bytes).map(Some).ok_or_else(|| refuse("is not valid TOML".into()))
    }

    fn note(&mut self, file: &Table, folder: &Path, pending: &mut Vec<PathBuf>) {
        let below = |key: &str| file.get(key).and_then(Value::as_table);
        let each_below = |key: &str| {
            let all = below(key).into_iter().flat_map(Table::values);
            Vec::from_iter(all.filter_map(Value::as_table))
        };
        let holders = [file].into_iter().chain(below("workspace")).chain(each_below("target"));
        let lists = holders.flatten().filter(|(key, _)| key.ends_with("dependencies"));
        let lists = lists.filter_map(|(_, list)| list.as_table());
        for list in lists.chain(each_below("patch")).chain(below("replace")) {
            for dependency in list.values() {
                let text = |key: &str| dependency.get(key).and_then(Value::as_str);
                pending.extend(text("path").and_then(|path| within(&folder.join(path))));
                self.git_urls.extend(text("git").map(String::from));
                let registry = text("registry").filter(|name| *name != "crates-io");
                self.registries.extend(registry.map(String::from));
            }
        }
    }
}

fn holds_token(config: &Table) -> bool {
    let named = config.get("registries").and_then(Value::as_table);
    let mut all = named.into_iter().flat_map(Table::values).chain(config.get("registry"));
    all.any(|registry| registry.get("token").is_some())
}

pub(crate) fn parse(bytes: &[u8]) -> Option<Table> {
    envc_schema::decode(bytes).ok()?.parse().ok()
}

/// Such an address may go into the image.
pub(crate) fn is_plain_sparse(index: &str) -> bool {
    let url = parse_source(index).filter(|_| index.starts_with("sparse+"));
    url.is_some_and(|url| url.username().is_empty() && url.password().is_none())
}

/// The folders that a pattern of `members` may match. Other wildcards than `*` match any name.
fn expand(repository: &Path, folder: &Path, pattern: &str) -> Vec<PathBuf> {
    let mut found = vec![folder.to_owned()];
    for part in pattern.split('/') {
        let inside = |folder: &PathBuf| {
            if !part.contains(['*', '?', '[']) {
                return Vec::from_iter(within(&folder.join(part)));
            }
            let names = Disk.list(&repository.join(folder)).into_iter().flatten();
            let names = names.map(|(name, _)| name).filter(|name| {
                part.contains(['?', '[']) || matches_glob(part, &name.to_string_lossy())
            });
            Vec::from_iter(names.map(|name| folder.join(name)))
        };
        found = found.iter().flat_map(inside).take(MOST_FILES).collect();
    }
    found.retain(|folder| repository.join(folder).join(MANIFEST).is_file());
    found
}

/// With `.` and `..` folded. `None` if it leaves the folder that it starts in.
pub(crate) fn within(path: &Path) -> Option<PathBuf> {
    let mut folded = PathBuf::new();
    for part in path.components() {
        match part {
            Component::Normal(name) => folded.push(name),
            Component::CurDir => {}
            Component::ParentDir if folded.pop() => {}
            _ => return None,
        }
    }
    Some(folded)
}

#[cfg(test)]
mod tests {
    use envc_fixtures::FakeHost;
    use envc_packages::HostEnvironment;

    use super::*;

    #[test]
    fn members_and_path_dependencies_are_followed_and_nothing_else() {
        let fake = FakeHost::default();
        for (name, text) in [
            (
                "repo/rust/Cargo.toml",
                "workspace.members = ['crates/*']\npatch.crates-io.p.git = 'p'",
            ),
            ("repo/rust/crates/a/Cargo.toml", "target.unix.dev-dependencies.b.path = '../../../b'"),
            ("repo/rust/crates/notes.txt", ""),
            ("repo/rust/fuzz/Cargo.toml", "dependencies.f.git = 'f'"),
            (
                "repo/b/Cargo.toml",
                "[dependencies]\nc.registry = 'corp'\nd.path = '../../d'\nb.path = '.'",
            ),
            ("d/Cargo.toml", "dependencies.d.git = 'd'"),
        ] {
            fake.write(name, text);
        }
        let host = HostEnvironment { variables: fake.variables() };
        let read = || Project::read(&fake.home().join("repo"), Path::new("rust")).unwrap();
        let indexes = || read().indexes(&UserSettings(&host));
        let manifests =
            Vec::from_iter(read().inputs.into_iter().filter(|it| it.ends_with(MANIFEST)));
        assert_eq!(manifests, ["b/Cargo.toml", "rust/Cargo.toml", "rust/crates/a/Cargo.toml"]);
        assert_eq!(Vec::from_iter(read().git_urls), ["p"]);

        assert!(indexes().unwrap_err().message.contains("`corp` has no address"));
        fake.write(".cargo/config.toml", "registries.corp.index = 'sparse+https://user.example/'");
        assert_eq!(indexes().unwrap()["corp"], "sparse+https://user.example/");
        fake.write(
            "repo/.cargo/config.toml",
            "registries.corp.index = 'sparse+https://own.example/'",
        );
        assert_eq!(indexes().unwrap()["corp"], "sparse+https://own.example/");
    }

    #[test]
    fn settings_with_a_token_are_no_input() {
        let host = envc_fixtures::FakeHost::default();
        for (key, is_input) in [("token", false), ("index", true)] {
            host.write(".cargo/config.toml", format!("registries.corp.{key} = 'a'"));
            let project = Project::read(&host.home().join("."), Path::new("")).unwrap();
            assert_eq!(project.inputs.contains(".cargo/config.toml"), is_input);
        }
    }
}
