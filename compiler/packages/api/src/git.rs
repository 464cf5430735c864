//! Dependencies that come from git, for every ecosystem.
//!
//! The host's git fetches a commit, and its objects become one blob of the store. All that goes
//! into an image is made from those objects, so it does not depend on git or on the server.

mod channel;
mod checkout;
mod client;
mod mirror;
mod remote;
mod snapshot;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use envc_error::Result;
use envc_fetch::Fetcher;
use envc_host::HostEnvironment;
use envc_image::{Entry, Kind, Tree};
use envc_store::Blob;
use serde::{Deserialize, Serialize};

pub use channel::{CHANNEL, fetch_through, serve};
use checkout::Checkout;
use client::Client;
pub use mirror::mirror;
use remote::Remote;
use snapshot::{FileKind, Snapshot};

/// One commit of a repository.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct GitSource {
    /// `https://…`, `ssh://…` or `user@host:path`. A password or token in it is never used.
    pub url: String,
    /// All 40 hexadecimal digits.
    pub commit: String,
}

impl fmt::Debug for GitSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let url = Remote::parse(&self.url).map(|remote| remote.to_string());
        write!(f, "{}#{}", url.as_deref().unwrap_or("?"), self.commit)
    }
}

/// The commit that `reference` names: a branch, a tag, `HEAD`, or a commit's id or its start.
pub fn resolve(url: &str, reference: &str, fetcher: &Fetcher) -> Result<String> {
    let remote = Remote::of(url)?;
    if is_commit(reference) {
        return Ok(reference.to_ascii_lowercase());
    }
    Client::new(&HostEnvironment::current(), fetcher, remote)?.resolve(reference)
}

/// The commit's objects in the store. The hash is the same on every machine.
pub fn fetch(source: &GitSource, fetcher: &Fetcher) -> Result<Blob> {
    Ok(Snapshot::open(Remote::of(&source.url)?, &source.commit, fetcher)?.blob)
}

/// The content of each file called `name` in the commit and its submodules, by its path.
pub fn files_named(
    source: &GitSource,
    name: &str,
    fetcher: &Fetcher,
) -> Result<BTreeMap<PathBuf, Vec<u8>>> {
    let mut found = BTreeMap::new();
    for Checkout { folder, snapshot, files } in checkout::with_submodules(source, fetcher)? {
        for file in files.iter().filter(|file| file.path.ends_with(name)) {
            if matches!(file.kind, FileKind::Plain | FileKind::Program) {
                found.insert(folder.join(&file.path), snapshot.read_small(&file.id)?);
            }
        }
    }
    Ok(found)
}

/// The content of each wanted file directly in `folder` of the commit, by its name. No submodule is
/// fetched.
pub fn files_in(
    source: &GitSource,
    folder: &Path,
    is_wanted: impl Fn(&str) -> bool,
    fetcher: &Fetcher,
) -> Result<BTreeMap<String, Vec<u8>>> {
    const MOST_FILES: usize = 64;
    let snapshot = Snapshot::open(Remote::of(&source.url)?, &source.commit, fetcher)?;
    let mut found = BTreeMap::new();
    for file in snapshot.files()?.iter().filter(|file| file.path.parent() == Some(folder)) {
        let name = file.path.file_name().unwrap_or_default().to_string_lossy();
        if !is_wanted(&name) {
            continue;
        }
        if !matches!(file.kind, FileKind::Plain | FileKind::Program) || found.len() == MOST_FILES {
            return Err(snapshot.refuse("the files to import are too many, or not plain files"));
        }
        found.insert(name.into_owned(), snapshot.read_small(&file.id)?);
    }
    Ok(found)
}

/// Puts the files of the commit and its submodules at the absolute path `to`, as they were
/// committed: no attribute or filter applies.
pub fn export(source: &GitSource, tree: &mut Tree, to: &str) -> Result<()> {
    tree.place("", &Entry::new(to, Kind::Folder), std::io::empty())?;
    for Checkout { folder, snapshot, files } in checkout::with_submodules(source, tree.fetcher())? {
        let package = snapshot.remote.to_string();
        for file in files {
            let (kind, content) = match file.kind {
                FileKind::Folder | FileKind::Submodule => (Kind::Folder, Vec::new()),
                FileKind::Symlink => (Kind::Symlink(snapshot.read_small(&file.id)?), Vec::new()),
                FileKind::Plain | FileKind::Program => {
                    let content = snapshot.read(&file.id)?;
                    (Kind::File { size: content.len() as u64 }, content)
                }
            };
            let mut entry = Entry::new(Path::new(to).join(&folder).join(&file.path), kind);
            if file.kind == FileKind::Program {
                entry.mode = 0o755;
            }
            tree.place(&package, &entry, &content[..])?;
        }
    }
    Ok(())
}

fn is_commit(text: &str) -> bool {
    text.len() == 40 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}
