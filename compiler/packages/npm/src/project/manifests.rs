//! The package.json files of a project that has no lock file.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use envc_error::{Error, Result};
use envc_schema::model::{GitAccess, Host, HostAccess, Port};
use envc_schema::{Data, matches_glob};
use url::Url;

use super::Folder;
use crate::origin::{self, Refusal};

/// Its own and its workspaces', from its folder. One too many only makes the lock stale sooner.
pub(super) fn of_workspace(folder: &Folder) -> BTreeSet<String> {
    let own = Data::json(&folder.text("package.json")).unwrap_or_default();
    let pnpm = Data::yaml(&folder.text("pnpm-workspace.yaml")).unwrap_or_default();
    let lists = own.iter().map(|root| root.get("workspaces")).chain(pnpm);
    let mut found = BTreeSet::from(["package.json".to_owned()]);
    for pattern in lists.flat_map(|list| [list.texts(), list.get("packages").texts()].concat()) {
        let parts = pattern.split('/').filter(|part| !matches!(*part, "" | "."));
        let places = parts.fold(BTreeSet::from([String::new()]), |places, part| {
            places.iter().flat_map(|place| below(folder, place, part)).collect()
        });
        let manifests = places.iter().map(|place| format!("{place}package.json"));
        found.extend(manifests.filter(|name| folder.has(name)));
    }
    found
}

/// The folders that one part of a pattern leads to. It follows no symlink.
fn below(folder: &Folder, place: &str, part: &str) -> Vec<String> {
    let entries = fs::read_dir(folder.absolute.join(place)).into_iter().flatten().flatten();
    let inner = entries
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        .filter_map(|entry| entry.file_name().into_string().ok())
        .filter(|name| name == part || !(name.starts_with('.') || name == "node_modules"))
        .filter(|name| matches_glob(part, name))
        .map(|name| format!("{place}{name}/"));
    match part {
        "**" => inner.flat_map(|it| below(folder, &it, part)).chain([place.to_owned()]).collect(),
        _ => inner.collect(),
    }
}

/// Where their dependencies from git and from addresses are.
pub(super) fn hosts(folder: &Folder, manifests: &BTreeSet<String>) -> Result<Vec<HostAccess>> {
    let mut all = BTreeMap::new();
    for path in manifests {
        let roots = Data::json(&folder.text(path)).unwrap_or_default();
        let lists = ["dependencies", "devDependencies", "optionalDependencies"];
        let lists = roots.iter().flat_map(|root| lists.map(|list| root.get(list)));
        for (name, wanted) in lists.flat_map(|list| list.leaves()) {
            let needed = access(&wanted).map_err(|(why, help)| {
                Error::input(format!("{}{path}: `{name}` {why}", folder.path)).help(help)
            })?;
            all.extend(needed.into_iter().map(|it| (format!("{it:?}"), it)));
        }
    }
    Ok(all.into_values().collect())
}

fn access(wanted: &str) -> Result<Vec<HostAccess>, Refusal> {
    let is_path = wanted.starts_with(['.', '/', '~']) || wanted.ends_with(".tgz");
    let is_short = wanted.contains('/') && !wanted.contains(':') && !is_path;
    let wanted = if is_short { format!("github:{wanted}") } else { wanted.into() };
    let at = |address: &str| {
        let url = Url::parse(address).ok().filter(|_| origin::is_web(address))?;
        let port = Port::Number(url.port_or_known_default()?);
        Some(HostAccess::plain(Host::parse(url.host_str()?).ok()?, port))
    };
    let reading = |address: &str| {
        at(address).map(|plain| HostAccess { methods: vec!["GET".into(), "HEAD".into()], ..plain })
    };
    if origin::is_git(&wanted) {
        // The task resolves package.json again, and the image's repository has only `HEAD`.
        if wanted.contains('#') {
            origin::git_source(&wanted)?;
        }
        let url = origin::repository(&wanted)?;
        let git = at(&url).map(|plain| HostAccess { git: Some(GitAccess::Fetch), ..plain });
        let archives = reading("https://codeload.github.com/");
        let archives = archives.filter(|_| url.starts_with("https://github.com/"));
        Ok(git.into_iter().chain(archives).collect())
    } else if origin::is_web(&wanted) {
        Ok(Vec::from_iter(reading(origin::download(&wanted)?.as_str())))
    } else {
        Ok(Vec::new())
    }
}
