//! Puts a package's files in the prefix, and records them.

use std::collections::BTreeSet;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use envc_error::Result;
use envc_image::{Entry, Kind, Tree};
use serde_json::{Value, json};

use super::relocate::relocate;
use super::{CondaPackage, PREFIX};

/// Such a file is held in memory.
const LARGEST_RELOCATED: u64 = 4 << 30;

pub(super) fn unpack(package: &CondaPackage, tree: &Tree) -> Result<()> {
    let CondaPackage { archive, files, locked, .. } = package;
    let (prefix, mut missing) = (Path::new(PREFIX), BTreeSet::new());
    for (path, listed) in files {
        if listed.is_folder {
            let folder = Entry::new(prefix.join(&listed.target), Kind::Folder);
            tree.place(&locked.name, &folder, io::empty())?;
        } else {
            missing.insert(path);
        }
    }
    archive.read("pkg-", |mut entry, content| {
        let Some(path) = missing.take(&entry.path) else { return Ok(()) };
        let refuse = |why: &str| archive.refuse(format_args!("`{}` {why}", path.display()));
        let listed = &files[path];
        entry.path = prefix.join(&listed.target);
        match (&entry.kind, &listed.placeholder) {
            (Kind::HardLink(first), _) => {
                let first = files.get(first).filter(|_| first != path && !missing.contains(first));
                let first = first.ok_or_else(|| refuse("is a link to a file that it lacks"))?;
                entry.kind = Kind::HardLink(prefix.join(&first.target));
            }
            (Kind::File { size: LARGEST_RELOCATED.. }, Some(_)) => {
                return Err(refuse("is too large to relocate"));
            }
            (Kind::File { .. }, Some((placeholder, mode))) => {
                let mut bytes = Vec::new();
                content.read_to_end(&mut bytes).map_err(|why| archive.refuse(why))?;
                let bytes = relocate(bytes, placeholder, *mode).ok_or_else(|| {
                    refuse(&format!("was built in a folder that cannot be changed to {PREFIX}"))
                })?;
                entry.kind = Kind::File { size: bytes.len() as u64 };
                return tree.place(&locked.name, &entry, &bytes[..]);
            }
            _ => {}
        }
        tree.place(&locked.name, &entry, content.take(entry.size()))
    })?;
    match missing.first() {
        Some(path) => {
            Err(archive.refuse(format_args!("it lists `{}`, but lacks it", path.display())))
        }
        None => Ok(()),
    }
}

/// What conda, and scanners, read to learn what is installed. It names no channel.
pub(super) fn write_record(package: &CondaPackage, tree: &Tree) -> Result<()> {
    let CondaPackage { locked, index, entry_points, .. } = package;
    let commands = entry_points.iter().map(|point| Path::new("bin").join(&point.command));
    let files: BTreeSet<PathBuf> =
        package.files.values().map(|file| file.target.clone()).chain(commands).collect();
    let mut record = Value::Object(package.fields.clone());
    record["files"] = json!(files);
    record["fn"] = json!(locked.path.rsplit('/').next());
    record["sha256"] = json!(locked.sha256);
    record["size"] = json!(locked.size);
    record["subdir"] = json!(locked.archive);
    record["channel"] = json!("<unknown>");
    record.sort_all_objects();
    let path = format!("conda-meta/{}-{}-{}.json", locked.name, index.version, index.build);
    write(package, &path, 0o644, &format!("{record:#}\n"), tree)
}

pub(super) fn write(
    package: &CondaPackage,
    path: &str,
    mode: u32,
    text: &str,
    tree: &Tree,
) -> Result<()> {
    let entry = Entry::new(Path::new(PREFIX).join(path), Kind::File { size: text.len() as u64 });
    tree.place(&package.locked.name, &Entry { mode, ..entry }, text.as_bytes())
}
