//! One file of a tree, and how it is read from a tar archive.

use std::ffi::{OsStr, OsString};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use envc_sandbox::Owner;
use serde::{Deserialize, Serialize};
use tar::EntryType;

pub(crate) const CAPABILITY: &str = "security.capability";
const WHITEOUT_PREFIX: &str = ".wh.";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    /// From the root, with only ordinary components.
    pub path: PathBuf,
    pub kind: Kind,
    pub mode: u32,
    pub owner: Owner,
    pub mtime: u64,
    /// The one extended attribute that an image keeps.
    pub capability: Option<Vec<u8>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    Folder,
    File {
        size: u64,
    },
    /// The target, exactly as written.
    Symlink(Vec<u8>),
    HardLink(PathBuf),
    Fifo,
}

impl Entry {
    /// Owned by root, with the usual mode.
    pub fn new(path: impl Into<PathBuf>, kind: Kind) -> Self {
        let mode = match kind {
            Kind::Folder => 0o755,
            Kind::Symlink(_) => 0o777,
            _ => 0o644,
        };
        Self { path: path.into(), kind, mode, owner: Owner::ROOT, mtime: 0, capability: None }
    }

    pub(crate) fn whiteout(hidden: &Path) -> Self {
        let mut name = OsString::from(WHITEOUT_PREFIX);
        name.push(hidden.file_name().unwrap_or_default());
        Self::new(hidden.with_file_name(name), Kind::File { size: 0 })
    }

    /// As a later name of the file at `first`.
    pub(crate) fn linked_to(&self, first: &Path) -> Self {
        Self { kind: Kind::HardLink(first.into()), ..self.clone() }
    }

    /// `None` for the root itself and for archive-wide headers.
    pub(crate) fn from_tar(tar: &mut tar::Entry<'_, impl Read>) -> io::Result<Option<Self>> {
        if tar.header().entry_type().is_pax_global_extensions() {
            return Ok(None);
        }
        let path = inside_root(&tar.path_bytes())?;
        if path.as_os_str().is_empty() {
            return Ok(None);
        }
        let target = tar.link_name_bytes().unwrap_or_default().into_owned();
        let kind = match tar.header().entry_type() {
            EntryType::Directory => Kind::Folder,
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                Kind::File { size: tar.size() }
            }
            EntryType::Symlink => Kind::Symlink(target),
            EntryType::Link => Kind::HardLink(inside_root(&target)?),
            EntryType::Fifo => Kind::Fifo,
            _ => {
                let path = path.display();
                return Err(invalid(format!("`{path}` is a device, which an image cannot hold")));
            }
        };
        let mut entry = Self::new(path, kind);
        let header = tar.header();
        let id = |id: io::Result<u64>| {
            // Some archivers leave these fields blank.
            let id = u32::try_from(id.unwrap_or(0)).ok().filter(|id| *id != u32::MAX);
            id.ok_or_else(|| invalid("an owner's id is too large".into()))
        };
        entry.owner = Owner { uid: id(header.uid())?, gid: id(header.gid())? };
        entry.mtime = header.mtime().unwrap_or(0).min(u32::MAX.into());
        if !matches!(entry.kind, Kind::Symlink(_)) {
            entry.mode = header.mode()? & 0o7777;
        }
        for extension in tar.pax_extensions()?.into_iter().flatten().flatten() {
            if extension.key_bytes().strip_prefix(b"SCHILY.xattr.") == Some(CAPABILITY.as_bytes()) {
                entry.capability = Some(extension.value_bytes().to_vec());
            }
        }
        Ok(Some(entry))
    }

    pub fn size(&self) -> u64 {
        if let Kind::File { size } = self.kind { size } else { 0 }
    }
}

/// What a whiteout at `path` hides.
pub(crate) fn whited_out(path: &Path) -> Option<&OsStr> {
    path.file_name()?.as_bytes().strip_prefix(WHITEOUT_PREFIX.as_bytes()).map(OsStr::from_bytes)
}

pub(crate) fn inside_root(name: &[u8]) -> io::Result<PathBuf> {
    let path = Path::new(OsStr::from_bytes(name));
    if path.components().any(|part| part == Component::ParentDir) {
        return Err(invalid(format!("the entry `{}` leaves the root", path.display())));
    }
    Ok(path.components().filter(|part| matches!(part, Component::Normal(_))).collect())
}

pub(crate) fn invalid(message: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, message)
}
