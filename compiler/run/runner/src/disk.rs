//! Folders that a guest has written. These run only once the guest is gone, and follow no link.

use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

pub(crate) use envc_sandbox::present;

const LARGEST_READ: u64 = 256 << 20;
/// Syncing more files one by one takes longer than syncing their whole file system.
const MOST_SYNCS: usize = 256;

/// The names in a folder, which need not exist.
pub(crate) fn names(folder: &Path) -> io::Result<Vec<OsString>> {
    let entries = present(fs::read_dir(folder))?.into_iter().flatten();
    entries.map(|entry| Ok(entry?.file_name())).collect()
}

/// Visits everything below `root`, each folder before its content if `visit` says so. Whatever
/// its owner cannot read is made readable first.
pub(crate) fn walk(
    root: &Path,
    mut visit: impl FnMut(&Path, &Metadata) -> io::Result<bool>,
) -> io::Result<()> {
    let Some(top) = present(fs::symlink_metadata(root))?.filter(Metadata::is_dir) else {
        return Ok(());
    };
    unlock(root, &top)?;
    let mut pending = vec![root.to_owned()];
    while let Some(folder) = pending.pop() {
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let (path, found) = (entry.path(), entry.metadata()?);
            unlock(&path, &found)?;
            if visit(&path, &found)? && found.is_dir() {
                pending.push(path);
            }
        }
    }
    Ok(())
}

pub(crate) fn unlock(path: &Path, found: &Metadata) -> io::Result<()> {
    let (mode, needed) = (found.permissions().mode(), if found.is_dir() { 0o700 } else { 0o400 });
    if (found.is_dir() || found.is_file()) && mode & needed != needed {
        fs::set_permissions(path, PermissionsExt::from_mode(mode | needed))?;
    }
    Ok(())
}

pub(crate) fn remove(path: &Path) -> io::Result<()> {
    match present(fs::symlink_metadata(path))? {
        None => Ok(()),
        Some(found) if !found.is_dir() => fs::remove_file(path),
        Some(_) => fs::remove_dir_all(path)
            .or_else(|_| walk(path, |_, _| Ok(true)).and_then(|()| fs::remove_dir_all(path))),
    }
}

/// Waits until the content of each file below `root` is on the disk.
pub(crate) fn sync(root: &Path) -> io::Result<()> {
    let mut files = Vec::new();
    walk(root, |path, found| {
        files.extend(found.is_file().then(|| path.to_owned()));
        Ok(files.len() <= MOST_SYNCS)
    })?;
    match files.len() > MOST_SYNCS {
        true => sync_file_system(root),
        false => files.iter().try_for_each(|file| fs::File::open(file)?.sync_data()),
    }
}

pub(crate) fn sync_file_system(folder: &Path) -> io::Result<()> {
    Ok(rustix::fs::syncfs(fs::File::open(folder)?)?)
}

/// `root/relative`, if no link is on the way there.
pub(crate) fn unlinked(root: &Path, relative: impl AsRef<Path>) -> Option<(PathBuf, Metadata)> {
    let mut found = (root.to_owned(), fs::symlink_metadata(root).ok()?);
    for name in relative.as_ref().iter().filter(|name| *name != ".") {
        if name == ".." || name == "/" || !found.1.is_dir() {
            return None;
        }
        found.0.push(name);
        found.1 = fs::symlink_metadata(&found.0).ok()?;
    }
    (!found.1.is_symlink()).then_some(found)
}

/// The bytes of a regular file, or `None` if there is none.
pub(crate) fn read(root: &Path, relative: impl AsRef<Path>) -> io::Result<Option<Vec<u8>>> {
    match unlinked(root, &relative).filter(|(_, found)| found.is_file()) {
        Some((_, found)) if found.len() > LARGEST_READ => {
            Err(io::Error::other(format!("{} is larger than 256 MiB", relative.as_ref().display())))
        }
        file => file.map(|(path, _)| fs::read(path)).transpose(),
    }
}

/// The same as text, which is empty if there is no such file.
pub(crate) fn text(root: &Path, relative: impl AsRef<Path>) -> io::Result<String> {
    Ok(String::from_utf8_lossy(&read(root, relative)?.unwrap_or_default()).into())
}

/// Copies a regular file to the same place below `to`, with the folders that lead there.
pub(crate) fn copy(from: &Path, relative: &Path, to: &Path) -> io::Result<()> {
    copy_to(&from.join(relative), to, relative)
}

/// The same to any place below `to`.
pub(crate) fn copy_to(file: &Path, to: &Path, relative: &Path) -> io::Result<()> {
    let mut folder = to.to_owned();
    fs::create_dir_all(to)?;
    for name in relative.parent().into_iter().flatten() {
        folder.push(name);
        if !present(fs::symlink_metadata(&folder))?.is_some_and(|found| found.is_dir()) {
            remove(&folder).and_then(|()| fs::create_dir(&folder))?;
        }
    }
    let (mut original, copy) = (fs::File::open(file)?, to.join(relative));
    remove(&copy)?;
    let mut copy = fs::File::create_new(copy)?;
    io::copy(&mut original, &mut copy)?;
    copy.set_permissions(PermissionsExt::from_mode(original.metadata()?.mode() & 0o755))
}

/// Removes all below `root` but the `kept` paths and the folders that lead to them.
pub(crate) fn prune(root: &Path, kept: &[PathBuf]) -> io::Result<()> {
    if kept.is_empty() {
        return remove(root);
    }
    walk(root, |path, found| {
        let relative = path.strip_prefix(root).unwrap_or(path);
        if kept.iter().any(|kept| kept == relative) {
            return Ok(false);
        }
        let leads_there = found.is_dir() && kept.iter().any(|kept| kept.starts_with(relative));
        if leads_there { Ok(true) } else { remove(path).map(|()| false) }
    })
}
