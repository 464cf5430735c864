//! Crates from git. Each repository is exported whole, since a crate may read files above its own.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use envc_error::{Context, Error, Result, WRONG_FILE};
use envc_image::{Component, Entry, Kind, Tree};
use envc_packages::git::{self, GitSource};
use envc_store::Digest;
use serde::{Deserialize, Serialize};
use toml::{Spanned, Table, Value};

use crate::PURL_TYPE;
use crate::project::{MANIFEST, parse, within};
use crate::settings::{Settings, folder_of};
use crate::vendor::CHECKSUMS;

const EXPORTS: &str = "/opt/cargo/git";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct GitCrate {
    pub name: String,
    pub version: String,
    /// As Cargo.lock has it between `git+` and `#`: with the branch, tag or rev, and no password.
    pub source: String,
    pub commit: String,
}

type Manifests = BTreeMap<PathBuf, Table>;

impl GitCrate {
    pub(crate) fn repository(&self) -> GitSource {
        let url = self.source.split('?').next().unwrap_or_default();
        GitSource { url: url.into(), commit: self.commit.clone() }
    }

    pub(crate) fn redirect(&self, settings: &mut Settings) {
        let query = self.source.split_once('?').unwrap_or_default().1;
        let reference = url::form_urlencoded::parse(query.as_bytes()).filter_map(|(key, value)| {
            // The oldest lock files have `ref` for `branch`.
            let key = if key == "ref" { "branch" } else { &*key };
            ["branch", "tag", "rev"].contains(&key).then(|| (key.to_owned(), value.to_string()))
        });
        let keys = [("git".to_owned(), self.repository().url)].into_iter().chain(reference.last());
        settings.replace(&self.source, &Vec::from_iter(keys));
    }

    /// Its folder, and that of its workspace if it has one.
    fn find<'a>(&self, manifests: &'a Manifests) -> Option<(&'a Path, Option<PathBuf>)> {
        let candidates = manifests.iter().filter_map(|(folder, manifest)| {
            let package = manifest.get("package").or(manifest.get("project"))?;
            let root = match package.get("workspace").and_then(Value::as_str) {
                Some(link) => within(&folder.join(link)),
                None => {
                    let is_root = |above: &&Path| {
                        manifests.get(*above).is_some_and(|it| it.contains_key("workspace"))
                    };
                    folder.ancestors().find(is_root).map(Path::to_owned)
                }
            };
            let version = match package.get("version") {
                None => "0.0.0",
                Some(Value::String(version)) => version.as_str(),
                Some(_) => {
                    let workspace = manifests.get(root.as_ref()?)?.get("workspace")?;
                    workspace.get("package")?.get("version")?.as_str()?
                }
            };
            let is_it = package.get("name")?.as_str()? == self.name && version == self.version;
            is_it.then_some((folder.as_path(), root))
        });
        candidates.min_by_key(|(folder, _)| folder.components().count())
    }

    /// Links its folder into the folder that replaces its source.
    fn link(&self, export: &Path, manifests: &Manifests, tree: &Tree) -> Result<()> {
        let Self { name, version, commit, .. } = self;
        let (folder, root) = self.find(manifests).ok_or_else(|| {
            Error::input(format!("{:?} has no package `{name}` {version}", self.repository()))
                .help(format!("run `cargo update {name}`, and commit the result"))
        })?;
        let real = export.join(folder);
        let link = PathBuf::from(format!("{}/{name}-{version}", folder_of(&self.source)));
        let read = |path: PathBuf| {
            tree.file(path)
                .map(std::io::read_to_string)
                .transpose()
                .could_not("read the built tree")
        };
        let checksums = format!(r#"{{"files":{{}},"package":null,"commit":"{commit}"}}"#);
        if read(link.join(CHECKSUMS))?.is_some_and(|found| found != checksums) {
            return Err(Error::input(format!("`{name}` {version} is locked at two commits"))
                .help(format!("run `cargo update {name}` beside each lock file")));
        }
        // Cargo looks for the workspace above the link, and not above the folder that it leads to.
        if let Some(root) = root.filter(|root| root != folder) {
            let text = read(real.join(MANIFEST))?.unwrap_or_default();
            tree.write(real.join(MANIFEST), with_workspace(&text, &export.join(root)))?;
        }
        tree.write(real.join(CHECKSUMS), checksums)?;
        let target = Kind::Symlink(real.as_os_str().as_encoded_bytes().into());
        tree.place(name, &Entry::new(link, target), std::io::empty())
    }
}

/// `hashes` has what `envc.lock` says of each commit, if the crates come from there.
pub(crate) fn add(
    crates: &[GitCrate],
    hashes: &BTreeMap<String, String>,
    tree: &mut Tree,
) -> Result<()> {
    let mut known: BTreeMap<&str, (Digest, Manifests)> = BTreeMap::new();
    for each in crates {
        let (source, export) = (each.repository(), format!("{EXPORTS}/{}", each.commit));
        if !known.contains_key(each.commit.as_str()) {
            let digest = git::fetch(&source, tree.fetcher())?.digest;
            if hashes.get(&each.commit).is_some_and(|hash| *hash != digest.hex()) {
                let message = format!("{source:?} does not have the hash that envc.lock gives it");
                return Err(Error::outside(message).help(WRONG_FILE));
            }
            if tree.names(&export)?.is_empty() {
                git::export(&source, tree, &export)?;
            }
            // Like cargo, this passes over broken manifests, which are templates and tests' data.
            let files = git::files_named(&source, MANIFEST, tree.fetcher())?.into_iter();
            let manifests =
                files.filter_map(|(path, bytes)| Some((path.parent()?.to_owned(), parse(&bytes)?)));
            known.insert(&each.commit, (digest, manifests.collect()));
        }
        let (digest, manifests) = &known[each.commit.as_str()];
        each.link(Path::new(&export), manifests, tree)?;
        tree.list(Component::new(PURL_TYPE, &each.name, &each.version, *digest));
    }
    Ok(())
}

/// The manifest, with `package.workspace` set to `root`.
fn with_workspace(text: &str, root: &Path) -> String {
    #[derive(Deserialize)]
    struct Manifest {
        package: Package,
    }
    #[derive(Deserialize)]
    struct Package {
        workspace: Option<Spanned<String>>,
    }
    let old = |text: &str| toml::from_str::<Manifest>(text).ok()?.package.workspace;
    let text = text.trim_start_matches('\u{feff}');
    let quoted = serde_json::json!(root.to_string_lossy());
    if let Some(span) = old(text).map(|link| link.span()) {
        return format!("{}{quoted}{}", &text[..span.start], &text[span.end..]);
    }
    // The parser says which of the likely places is the table's start.
    let headers = text.match_indices("package").filter_map(|(at, _)| {
        let (before, after) = text.split_at(at + text[at..].find('\n')? + 1);
        text[..at]
            .trim_end()
            .ends_with('[')
            .then(|| format!("{before}workspace = {quoted}\n{after}"))
    });
    let mut all = headers.take(20).chain([format!("package.workspace = {quoted}\n{text}")]);
    all.find(|text| old(text).is_some()).unwrap_or_else(|| text.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_manifest_is_pointed_at_its_workspace_however_it_is_written() {
        for text in [
            "# [package]\n[package.metadata]\n[ package ] # c\r\nname = 'a'\n",
            "package.name = 'a'\n[dependencies]\n",
            "\u{feff}[package]\nworkspace = '../..'\nname = 'a'",
        ] {
            let manifest: Table = with_workspace(text, Path::new("/w")).parse().unwrap();
            assert_eq!(manifest["package"]["workspace"].as_str(), Some("/w"), "{text}");
            assert_eq!(manifest["package"]["name"].as_str(), Some("a"));
        }
    }

    #[test]
    fn a_crate_is_found_by_its_name_and_its_own_or_inherited_version() {
        let manifests = Manifests::from_iter(
            [
                ("data", "package = { name = 'a', version = '0.1.0' }"),
                ("rust", "workspace.package.version = '2.0.0'"),
                ("rust/crates/a", "package = { name = 'a', version.workspace = true }"),
            ]
            .map(|(folder, text)| (PathBuf::from(folder), text.parse::<Table>().unwrap())),
        );
        let find = |version: &str| {
            let (source, commit) = Default::default();
            GitCrate { name: "a".into(), version: version.into(), source, commit }.find(&manifests)
        };
        assert_eq!(find("2.0.0"), Some((Path::new("rust/crates/a"), Some("rust".into()))));
        assert_eq!(find("0.1.0"), Some((Path::new("data"), None)));
        assert_eq!(find("3.0.0"), None);
    }
}
