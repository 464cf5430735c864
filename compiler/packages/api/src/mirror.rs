//! For ecosystems whose clients read a folder that is laid out like their package source.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Read};
use std::path::Path;
use std::sync::OnceLock;

use envc_error::{Error, Result};
use envc_fetch::FetchSettings;
use envc_image::{Component, Entry, Kind, Tree};
use envc_schema::lock::{LARGEST_LOCK, LockedPackage};
use envc_schema::model::{Registry, RepositoryFile};
use envc_schema::{Disk, Files};
use envc_store::{Blob, Digest};
use url::Url;

use crate::{HostEnvironment, InstalledPackage, InventoryReader, Recording, addresses};

/// Below a mirror's folder. It has one list of packages for each `dependencies` line.
const LISTS: &str = ".envc";

/// One ecosystem's folder in the image.
pub struct Mirror {
    pub registry: Registry,
    pub purl_type: &'static str,
    /// Absolute.
    pub folder: &'static str,
    /// What a path below a source holds. `None` for what can change, such as an index.
    pub identify: fn(&str) -> Option<PackageFile>,
    /// The kinds of file that only describe a package, and so do not put it in the SBOM.
    pub descriptions: &'static [&'static str],
    pub sources: fn(&HostEnvironment, &FetchSettings) -> Result<Vec<Url>>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct PackageFile {
    pub name: String,
    pub version: String,
    /// Which of that version's files it is, such as `jar`. It is the lock's `archive`.
    pub kind: String,
}

impl Mirror {
    /// One line for each package's file that came from a source, in the order of the paths.
    pub fn pin(&self, recording: &Recording) -> Vec<LockedPackage> {
        let mut lines = BTreeMap::new();
        for download in &recording.downloads {
            let Some((_, path)) = &download.within_source else { continue };
            let Some(PackageFile { name, version, kind }) = self.file_at(path) else { continue };
            let (size, sha256) = (download.size, download.sha256.hex());
            let line =
                LockedPackage { name, version, archive: kind, path: path.clone(), size, sha256 };
            lines.entry(path).or_insert(line);
        }
        lines.into_values().collect()
    }

    /// Fetches each file into the folder, and lists the packages.
    pub fn place(&self, files: &[LockedPackage], tree: &mut Tree) -> Result<()> {
        let (shared, sources) = (&*tree, OnceLock::<Result<Vec<Url>>>::new());
        let hashes = envc_fetch::each(files, |file| {
            let (blob, fetcher) = (self.blob_of(file)?, shared.fetcher());
            let mut content = fetcher.blob(blob, &[], &|_| {})?;
            if content.is_none() {
                let find = || (self.sources)(&HostEnvironment::current(), fetcher.settings());
                let sources = addresses(&sources.get_or_init(find).clone()?);
                let places = Vec::from_iter(sources.iter().map(|source| source.join(&file.path)));
                content = fetcher.blob(blob, &places, &|_| {})?;
            }
            let entry = Entry::new(self.path_of(file), Kind::File { size: blob.size });
            shared.place(&file.name, &entry, content.ok_or_else(|| self.missing(file))?)?;
            Ok(blob.digest)
        })?;

        tree.place("", &Entry::new(self.folder, Kind::Folder), io::empty())?;
        let mut packages = Vec::new();
        for (LockedPackage { name, version, archive, .. }, hash) in files.iter().zip(hashes) {
            if !self.descriptions.contains(&archive.as_str()) {
                tree.list(Component::new(self.purl_type, name, version, hash));
                packages.push(InstalledPackage::new(self.purl_type, name, version, []));
            }
        }
        let list = serde_json::json!(packages).to_string();
        tree.write(format!("{}/{LISTS}/{}", self.folder, Digest::of(&list).hex()), list)
    }

    pub fn path_of(&self, file: &LockedPackage) -> String {
        format!("{}/{}", self.folder, file.path)
    }

    /// For `Ecosystem::inventory_reader`.
    pub fn inventory_reader(&self, folder: &str) -> Option<InventoryReader> {
        let above = folder.strip_suffix(LISTS)?.strip_suffix('/')?;
        (self.folder.strip_prefix('/') == Some(above))
            .then_some(|bytes| serde_json::from_slice(bytes).ok())
    }

    fn file_at(&self, path: &str) -> Option<PackageFile> {
        let is_plain = |part: &str| !part.is_empty() && !part.starts_with('.');
        let is_usual = |it: char| it.is_ascii_alphanumeric() || "/.-_~+!@".contains(it);
        (path.split('/').all(is_plain) && path.chars().all(is_usual))
            .then(|| (self.identify)(path))?
    }

    /// The name and version that a reviewer reads must be those of the file that is installed.
    fn blob_of(&self, file: &LockedPackage) -> Result<Blob> {
        let LockedPackage { name, version, archive, path, size, sha256 } = file.clone();
        let agrees = self.file_at(&path) == Some(PackageFile { name, version, kind: archive });
        let digest = Digest::from_hex(&sha256).filter(|_| agrees).ok_or_else(|| {
            Error::input(format!("the lock's line for `{}` {} is damaged", file.name, file.version))
                .help("restore envc.lock from version control, or run `envc lock --update`")
        })?;
        Ok(Blob { digest, size })
    }

    fn missing(&self, file: &LockedPackage) -> Error {
        let (registry, variable) = (self.registry, self.registry.source_variable());
        Error::outside(format!("no {registry} source of this machine has `{}`", file.path))
            .help(format!("name another in {variable}, or run `envc lock --update`"))
    }
}

/// The folder and the name of the file that `dependencies` names, which must exist.
pub fn folder_and_name(file: &RepositoryFile) -> Result<(&str, &str)> {
    if !file.absolute.is_file() {
        let error = Error::input(format!("there is no file `{}` in the repository", file.path));
        return Err(error.help("the path is relative to the file that names it"));
    }
    Ok(file.path.rsplit_once('/').unwrap_or(("", &file.path)))
}

/// Where `path` leads from `folder`. `None` if that is outside the repository.
pub fn within(folder: &str, path: &str) -> Option<String> {
    let mut parts = Vec::new();
    for part in folder.split('/').chain(path.split('/')) {
        match part {
            "" | "." => {}
            ".." => _ = parts.pop()?,
            _ => parts.push(part),
        }
    }
    (!path.starts_with('/')).then(|| parts.join("/"))
}

/// The path of `name` in `folder`, which is empty for the repository's root.
pub fn below(folder: &str, name: &str) -> String {
    if folder.is_empty() { name.into() } else { format!("{folder}/{name}") }
}

/// Empty if there is no such file.
pub fn text_of(path: &Path) -> Result<String> {
    match Disk.read_whole(path, LARGEST_LOCK) {
        Ok(bytes) => Ok(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').into()),
        Err(cause) if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(String::new())
        }
        Err(cause) => Err(Error::input(format!("{} cannot be read: {cause}", path.display()))
            .help("make it an ordinary file that you can read")),
    }
}

/// As one word of a shell command.
pub fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// Places an entry that belongs to the user if it is in their home.
pub fn place_owned(tree: &Tree, path: &str, kind: Kind, content: impl Read) -> Result<()> {
    let entry = Entry { owner: tree.usual_owner(Path::new(path)), ..Entry::new(path, kind) };
    tree.place("", &entry, content)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::RecordedDownload;

    const MIRROR: Mirror = Mirror {
        registry: Registry::Gem,
        purl_type: "gem",
        folder: "/opt/mirror",
        identify: |path| {
            let name = path.strip_suffix(".zip")?.into();
            Some(PackageFile { name, version: "1".into(), kind: "zip".into() })
        },
        descriptions: &[],
        sources: |_, _| Ok(Vec::new()),
    };

    #[test]
    fn only_a_packages_files_are_pinned_and_an_edited_line_is_refused() {
        let download = |path: &str| RecordedDownload {
            address: Url::parse("https://source.example/").unwrap(),
            within_source: Some((0, path.into())),
            sha256: Digest::of(path),
            size: 1,
        };
        let paths = ["b.zip", "index", "../c.zip", "a.zip", "b.zip", "/d.zip", "<e.zip"];
        let downloads = paths.map(download).into();
        let lines = MIRROR.pin(&Recording { downloads, ..Recording::default() });
        assert_eq!(Vec::from_iter(lines.iter().map(|line| &*line.path)), ["a.zip", "b.zip"]);
        assert_eq!(MIRROR.blob_of(&lines[0]).unwrap().digest, Digest::of("a.zip"));
        assert!(MIRROR.blob_of(&LockedPackage { name: "b".into(), ..lines[0].clone() }).is_err());
    }

    #[test]
    fn a_path_stays_in_the_repository() {
        assert_eq!(within("a/b", "./../c/").as_deref(), Some("a/c"));
        assert_eq!([within("a", "../.."), within("a", "/b")], [None, None]);
    }
}
