//! A project with no Cargo.lock. The image's cargo resolves it, and `envc.lock` keeps the result.

use std::collections::BTreeMap;
use std::path::Path;

use envc_error::{Error, Result};
use envc_fetch::Fetcher;
use envc_packages::{OUTPUT_VARIABLE, Recipe, git, parse_source};
use envc_schema::lock::LockedPackage;
use envc_schema::model::{GitAccess, Host, HostAccess, Port, RepositoryFile};
use serde_json::json;
use tame_index::CRATES_IO_INDEX;
use url::Url;

use crate::lock::Crate;
use crate::project::{MANIFEST, Project};
use crate::settings::REMOVE_REPLACEMENTS;
use crate::user::{UserSettings, is_same_index};
use crate::vendor::fetch_all;

/// The values of `archive`. Another registry goes by its name, since a lock holds no source's address.
const DEFAULT: &str = "default";
const GIT: &str = "git";
const REGISTRY: &str = "registry:";
const COMMIT_A_LOCK: &str = "run `cargo generate-lockfile`, commit Cargo.lock, and name that in \
    `dependencies`; envc then fetches with your own git and its logins";

pub(crate) fn is_manifest(file: &RepositoryFile) -> bool {
    Path::new(&file.path).ends_with(MANIFEST)
}

/// From the repository's root.
pub(crate) fn folder(file: &RepositoryFile) -> &Path {
    Path::new(&file.path).parent().unwrap_or(Path::new(""))
}

pub(crate) fn recipe(
    file: &RepositoryFile,
    repository: &Path,
    user: &UserSettings,
) -> Result<Recipe> {
    if !file.absolute.is_file() {
        return Err(Error::input(format!("`{}` is not a file", file.path))
            .help("the path is relative to this file"));
    }
    let project = Project::read(repository, folder(file))?;
    let mut allow = Vec::new();
    for text in &project.git_urls {
        let url =
            Url::parse(text).ok().filter(|it| it.username().is_empty() && it.password().is_none());
        let access = url.and_then(|url| access_to(&url)).ok_or_else(|| {
            Error::input(format!(
                "{} has no lock, and a git dependency that is not public",
                file.path
            ))
            .help(COMMIT_A_LOCK)
        })?;
        let access = HostAccess { git: Some(GitAccess::Fetch), ..access };
        if !allow.contains(&access) {
            allow.push(access);
        }
    }
    // A registry that the user names is among the recipe's sources, with its token.
    for url in project.indexes(user)?.values().filter_map(|index| parse_source(index)) {
        if user.names_of(&url)?.is_empty() {
            let access = access_to(&url).ok_or_else(|| crate::sources::not_trusted(&url))?;
            allow.push(HostAccess { methods: vec!["GET".into()], ..access });
        }
    }
    let script = format!(
        "command -v cargo >/dev/null || {{ echo 'add `conda rust` to the image' >&2; exit 1; }}
{REMOVE_REPLACEMENTS}
rm -f Cargo.lock
if command -v git >/dev/null; then export CARGO_NET_GIT_FETCH_WITH_CLI=true; fi
CARGO_RESOLVER_INCOMPATIBLE_RUST_VERSIONS=fallback cargo generate-lockfile
test -f Cargo.lock || {{ echo 'name the Cargo.toml of the whole workspace' >&2; exit 1; }}
cat Cargo.lock >\"${OUTPUT_VARIABLE}\""
    );
    Ok(Recipe {
        equip: Vec::new(),
        inputs: Vec::from_iter(project.inputs),
        // Cargo refuses a package whose source files it cannot find.
        needs_all_files: true,
        folder: folder(file).to_string_lossy().into(),
        run: vec![script],
        allow,
    })
}

fn access_to(url: &Url) -> Option<HostAccess> {
    let host = Host::parse(url.domain().filter(|_| url.scheme() == "https")?).ok()?;
    Some(HostAccess {
        host: Some(host).filter(Host::is_exact)?,
        port: Port::Number(url.port_or_known_default()?),
        methods: Vec::new(),
        path: None,
        git: None,
        branches: Vec::new(),
        address: None,
        tls: None,
    })
}

/// The lines for the Cargo.lock that the recipe made. `indexes` are the project's registries.
pub(crate) fn pin(
    lock: &[u8],
    indexes: &BTreeMap<String, String>,
    fetcher: &Fetcher,
) -> Result<Vec<LockedPackage>> {
    let locked = crate::read("the Cargo.lock that cargo made", lock)?;
    let blobs = fetch_all(&Vec::from_iter(&locked.crates), fetcher)?;
    let mut lines = Vec::new();
    for (each, blob) in locked.crates.iter().zip(blobs) {
        lines.push(LockedPackage {
            name: each.name.clone(),
            version: each.version.clone(),
            archive: archive_of(each, indexes)?,
            path: format!("{}.crate", each.folder()),
            size: blob.size,
            sha256: blob.digest.hex(),
        });
    }
    for each in locked.from_git {
        let blob = git::fetch(&each.repository(), fetcher)?;
        lines.push(LockedPackage {
            path: format!("{}#{}", each.source, each.commit),
            name: each.name,
            version: each.version,
            archive: GIT.into(),
            size: blob.size,
            sha256: blob.digest.hex(),
        });
    }
    Ok(lines)
}

fn archive_of(each: &Crate, indexes: &BTreeMap<String, String>) -> Result<String> {
    let Some(index) = &each.registry else { return Ok(DEFAULT.into()) };
    let is_it = |other: &str| {
        parse_source(index).zip(parse_source(other)).is_some_and(|(a, b)| is_same_index(&a, &b))
    };
    let name = indexes.iter().find(|(_, other)| is_it(other)).map(|(name, _)| name);
    name.map(|name| format!("{REGISTRY}{name}")).ok_or_else(|| {
        Error::input(format!("`{}` comes from a registry that no manifest names", each.name))
            .help(COMMIT_A_LOCK)
    })
}

/// A Cargo.lock that has the versions of `lines`. Cargo adds which package needs which.
pub(crate) fn lock_text(
    lines: &[LockedPackage],
    indexes: &BTreeMap<String, String>,
) -> Result<String> {
    let mut text = "version = 3\n".to_owned();
    for LockedPackage { name, version, archive, path, sha256, .. } in lines {
        let source = match archive.as_str() {
            DEFAULT => Some(format!("registry+{CRATES_IO_INDEX}")),
            GIT => Some(format!("git+{path}")),
            other => other.strip_prefix(REGISTRY).and_then(|name| indexes.get(name)).cloned(),
        };
        let source = source.ok_or_else(|| {
            Error::input(format!("envc.lock has `{name}` from a registry that no manifest names"))
                .help("run `envc lock --update`")
        })?;
        let [name, version, source] = [name, version, &source].map(|text| json!(text));
        text += &format!("\n[[package]]\nname = {name}\nversion = {version}\nsource = {source}\n");
        if archive != GIT {
            text += &format!("checksum = {}\n", json!(sha256));
        }
    }
    Ok(text)
}

/// The hash that `lines` give each commit.
pub(crate) fn commit_hashes(lines: &[LockedPackage]) -> BTreeMap<String, String> {
    let from_git = lines.iter().filter(|line| line.archive == GIT);
    from_git
        .filter_map(|it| Some((it.path.rsplit_once('#')?.1.into(), it.sha256.clone())))
        .collect()
}

#[cfg(test)]
mod tests {
    use envc_fixtures::FakeHost;
    use envc_packages::HostEnvironment;

    use super::*;

    #[test]
    fn a_recipe_may_only_read_from_the_https_hosts_that_the_project_names() {
        let fake = FakeHost::default();
        let host = HostEnvironment { variables: fake.variables() };
        let absolute = fake.home().join("repo/Cargo.toml");
        let file = RepositoryFile { path: "Cargo.toml".into(), absolute };
        let recipe_for = |dependency: &str| {
            fake.write("repo/Cargo.toml", format!("dependencies.a = {{ {dependency} }}"));
            recipe(&file, &fake.home().join("repo"), &UserSettings(&host))
        };
        let allow = recipe_for("git = 'https://git.example/a'").unwrap().allow;
        assert_eq!(allow[0].host, Host::Name("git.example".into()));
        assert_eq!((allow.len(), allow[0].git), (1, Some(GitAccess::Fetch)));
        for url in
            ["ssh://git@git.example/a", "https://secret@git.example/a", "https://*.example/a"]
        {
            let error = recipe_for(&format!("git = '{url}'")).err().unwrap();
            assert!(!format!("{error:?}").contains("secret") && error.help.is_some());
        }
        let config = "registries.corp.index = 'sparse+https://r.example/'";
        fake.write("repo/.cargo/config.toml", config);
        assert_eq!(recipe_for("registry = 'corp'").unwrap().allow[0].methods, ["GET"]);
        fake.write(".cargo/config.toml", config);
        assert!(recipe_for("registry = 'corp'").unwrap().allow.is_empty());
    }
}
