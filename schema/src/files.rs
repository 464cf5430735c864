//! Read access to files, which may be on disk, in a git revision or in a test's memory.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::ffi::OsString;
use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::model::{Anchor, HostPath};

/// As in Linux.
const MOST_LINKS: usize = 40;

/// What a path is. Links are not followed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FileKind {
    File,
    Directory,
    Link,
    /// A socket, pipe or device.
    Special,
    /// The lookup failed, for example for lack of permission. The path may exist.
    Unknown,
}

impl FileKind {
    /// `None` if the error means that the path does not exist, and otherwise `Unknown`.
    pub fn after(error: &io::Error) -> Option<Self> {
        use io::ErrorKind::{InvalidFilename, InvalidInput, NotADirectory, NotFound};
        let is_absent =
            matches!(error.kind(), NotFound | NotADirectory | InvalidFilename | InvalidInput);
        (!is_absent).then_some(Self::Unknown)
    }
}

/// Read access by absolute path.
pub trait Files {
    /// The first `limit` bytes of a regular file. A pipe or device is an error, so this never
    /// blocks.
    fn read(&self, path: &Path, limit: usize) -> io::Result<Vec<u8>>;
    /// The whole file, or `FileTooLarge`. `limit` is a whole number of MiB.
    fn read_whole(&self, path: &Path, limit: usize) -> io::Result<Vec<u8>> {
        let why = format!("it is larger than {} MiB", limit >> 20);
        let bytes = Some(self.read(path, limit + 1)?).filter(|bytes| bytes.len() <= limit);
        bytes.ok_or_else(|| io::Error::new(io::ErrorKind::FileTooLarge, why))
    }
    /// `None` only if nothing is there.
    fn kind(&self, path: &Path) -> Option<FileKind>;
    fn link_target(&self, path: &Path) -> Option<PathBuf>;
    /// A directory's entries, sorted by name.
    fn list(&self, directory: &Path) -> io::Result<Vec<(OsString, FileKind)>>;
}

/// `path` with every link followed and `..` folded, whether or not it exists.
/// `None` if the links form a loop.
pub fn resolve_links(files: &dyn Files, path: &Path) -> Option<PathBuf> {
    let Ok(resolved) = follow_links(path, |at| Ok::<_, Infallible>(files.link_target(at)));
    resolved
}

/// Like [`resolve_links`], for any kind of tree. `link_target` is asked about each path on the way,
/// and may fail.
pub fn follow_links<E>(
    path: &Path,
    mut link_target: impl FnMut(&Path) -> Result<Option<PathBuf>, E>,
) -> Result<Option<PathBuf>, E> {
    let mut pending = Vec::from_iter(path.iter().rev().map(|part| Cow::Borrowed(Path::new(part))));
    let (mut resolved, mut links) = (PathBuf::with_capacity(path.as_os_str().len()), 0);
    while let Some(part) = pending.pop() {
        if part.as_os_str() == ".." {
            resolved.pop();
        } else if part.as_os_str() != "." {
            resolved.push(part);
            let Some(target) = link_target(&resolved)? else { continue };
            links += 1;
            if links > MOST_LINKS {
                return Ok(None);
            }
            resolved.pop();
            pending.extend(target.iter().rev().map(|part| Cow::Owned(PathBuf::from(part))));
        }
    }
    Ok(Some(resolved))
}

/// The checkout that a definition belongs to.
#[derive(Clone)]
pub struct Repository<'a> {
    pub files: &'a dyn Files,
    /// Absolute, with links resolved.
    pub root: PathBuf,
}

impl<'a> Repository<'a> {
    /// The nearest folder at or above the absolute `directory` that has a `.git`. Without one,
    /// it is the folder that holds the `.devcontainer` around `directory`, else `directory`.
    pub fn around(files: &'a dyn Files, directory: &Path) -> Self {
        let directory = resolve_links(files, directory).unwrap_or_else(|| directory.to_owned());
        let root = directory.ancestors().find(|folder| files.kind(&folder.join(".git")).is_some());
        let root = root.or_else(|| {
            directory.ancestors().find(|folder| folder.ends_with(".devcontainer"))?.parent()
        });
        Self { files, root: root.unwrap_or(&directory).to_owned() }
    }

    /// `path` from the root with `/` separators, if it is inside. The root itself is empty.
    pub fn relative(&self, path: &Path) -> Option<String> {
        let parts = path.strip_prefix(&self.root).ok()?.iter().map(|part| part.to_string_lossy());
        Some(parts.collect::<Vec<_>>().join("/"))
    }

    /// Where the links of the absolute `path` lead, if that is inside.
    pub fn resolve_inside(&self, path: &Path) -> Option<PathBuf> {
        resolve_links(self.files, path).filter(|real| real.starts_with(&self.root))
    }

    /// The absolute `path` as the model has it: from the root, if it is inside.
    pub(crate) fn host_path(&self, path: &Path) -> HostPath {
        let inside = self.relative(path).map(|rest| HostPath::new(Anchor::Repository).join(&rest));
        inside.unwrap_or_else(|| HostPath::from_absolute(path))
    }
}

/// This machine's file system.
pub struct Disk;

impl Files for Disk {
    fn read(&self, path: &Path, limit: usize) -> io::Result<Vec<u8>> {
        // Opening a pipe would block.
        let found = fs::metadata(path)?;
        if !found.is_file() {
            return Err(io::Error::other("not a regular file"));
        }
        // An empty buffer is filled in many small reads.
        let mut bytes = Vec::with_capacity(found.len().min(limit.min(1 << 20) as u64) as usize);
        fs::File::open(path)?.take(limit as u64).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    fn kind(&self, path: &Path) -> Option<FileKind> {
        match fs::symlink_metadata(path) {
            Ok(found) => Some(kind_of(found.file_type())),
            Err(error) => FileKind::after(&error),
        }
    }

    fn link_target(&self, path: &Path) -> Option<PathBuf> {
        fs::read_link(path).ok()
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<(OsString, FileKind)>> {
        let mut entries = Vec::new();
        for entry in fs::read_dir(directory)? {
            let entry = entry?;
            entries.push((entry.file_name(), kind_of(entry.file_type()?)));
        }
        entries.sort();
        Ok(entries)
    }
}

fn kind_of(kind: fs::FileType) -> FileKind {
    match (kind.is_file(), kind.is_dir(), kind.is_symlink()) {
        (true, ..) => FileKind::File,
        (_, true, _) => FileKind::Directory,
        (.., true) => FileKind::Link,
        _ => FileKind::Special,
    }
}

/// A file tree in memory. Directories exist wherever something is inside them.
#[derive(Default)]
pub struct MemoryFiles {
    files: BTreeMap<PathBuf, Vec<u8>>,
    links: BTreeMap<PathBuf, PathBuf>,
}

impl MemoryFiles {
    pub fn write(&mut self, path: impl Into<PathBuf>, content: impl Into<Vec<u8>>) {
        self.files.insert(path.into(), content.into());
    }

    pub fn link(&mut self, path: impl Into<PathBuf>, target: impl Into<PathBuf>) {
        self.links.insert(path.into(), target.into());
    }

    fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.files.keys().chain(self.links.keys())
    }
}

impl Files for MemoryFiles {
    fn read(&self, path: &Path, limit: usize) -> io::Result<Vec<u8>> {
        let bytes = resolve_links(self, path).and_then(|path| self.files.get(&path));
        Ok(bytes.ok_or(io::ErrorKind::NotFound)?.iter().copied().take(limit).collect())
    }

    fn kind(&self, path: &Path) -> Option<FileKind> {
        if self.files.contains_key(path) {
            Some(FileKind::File)
        } else if self.links.contains_key(path) {
            Some(FileKind::Link)
        } else {
            self.paths().any(|inner| inner.starts_with(path)).then_some(FileKind::Directory)
        }
    }

    fn link_target(&self, path: &Path) -> Option<PathBuf> {
        self.links.get(path).cloned()
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<(OsString, FileKind)>> {
        let names =
            self.paths().filter_map(|path| path.strip_prefix(directory).ok()?.iter().next());
        let entry = |name: &std::ffi::OsStr| Some((name.into(), self.kind(&directory.join(name))?));
        Ok(names.collect::<BTreeSet<_>>().into_iter().filter_map(entry).collect())
    }
}
