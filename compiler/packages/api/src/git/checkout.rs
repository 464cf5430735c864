//! A commit together with its submodules.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use envc_error::Result;
use envc_fetch::Fetcher;

use super::GitSource;
use super::remote::Remote;
use super::snapshot::{CommittedFile, FileKind, Snapshot};

const MOST_REPOSITORIES: usize = 500;

pub(super) struct Checkout {
    /// Where its files go, from the outermost repository's root.
    pub folder: PathBuf,
    pub snapshot: Snapshot,
    pub files: Vec<CommittedFile>,
}

/// Each repository comes before its submodules.
pub(super) fn with_submodules(source: &GitSource, fetcher: &Fetcher) -> Result<Vec<Checkout>> {
    let mut pending = vec![(PathBuf::new(), Remote::of(&source.url)?, source.commit.clone())];
    let mut all = Vec::new();
    while let Some((folder, remote, commit)) = pending.pop() {
        let snapshot = Snapshot::open(remote, &commit, fetcher)?;
        let files = snapshot.files()?;
        let is_list = |file: &&CommittedFile| {
            file.path == Path::new(".gitmodules") && file.kind != FileKind::Submodule
        };
        let list = files.iter().find(is_list).map(|file| snapshot.read_small(&file.id));
        let urls = submodule_urls(&String::from_utf8_lossy(&list.transpose()?.unwrap_or_default()));
        for file in files.iter().filter(|file| file.kind == FileKind::Submodule) {
            let Some(url) = urls.get(&file.path) else { continue };
            pending.push((folder.join(&file.path), snapshot.remote.join(url)?, file.id.clone()));
        }
        if all.len() + pending.len() > MOST_REPOSITORIES {
            return Err(snapshot.refuse("it has too many submodules"));
        }
        all.push(Checkout { folder, snapshot, files });
    }
    Ok(all)
}

/// By path, from the text of `.gitmodules`. As with git, those with `update = none` are left out.
fn submodule_urls(text: &str) -> BTreeMap<PathBuf, String> {
    let mut sections: Vec<BTreeMap<String, &str>> = Vec::new();
    for line in text.trim_start_matches('\u{feff}').lines().map(str::trim) {
        if line.starts_with('[') {
            sections.push(BTreeMap::new());
        } else if let Some((section, (key, value))) = sections.last_mut().zip(line.split_once('='))
        {
            let value = match value.trim().strip_prefix('"') {
                Some(quoted) => quoted.split('"').next(),
                None => value.split(['#', ';']).next().map(str::trim),
            };
            section.insert(key.trim().to_ascii_lowercase(), value.unwrap_or_default());
        }
    }
    let wanted = sections.iter().filter(|section| section.get("update") != Some(&"none"));
    wanted
        .filter_map(|it| Some((PathBuf::from(it.get("path")?), (*it.get("url")?).into())))
        .collect()
}
