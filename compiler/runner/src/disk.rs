//! Folders that a guest has written. These run only once the guest is gone, and follow no link.

use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// Visits everything below `root`, each folder before its content if `visit` says so. Whatever
/// its owner cannot read is made readable first.
pub(crate) fn walk(
    root: &Path,
    mut visit: impl FnMut(&Path, &Metadata) -> io::Result<bool>,
) -> io::Result<()> {
    let Some(top) = fs::symlink_metadata(root).ok().filter(Metadata::is_dir) else { return Ok(()) };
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

fn unlock(path: &Path, found: &Metadata) -> io::Result<()> {
    let (mode, needed) = (found.permissions().mode(), if found.is_dir() { 0o700 } else { 0o400 });
    if (found.is_dir() || found.is_file()) && mode & needed != needed {
        fs::set_permissions(path, PermissionsExt::from_mode(mode | needed))?;
    }
    Ok(())
}

pub(crate) fn remove(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Err(_) => Ok(()),
        Ok(found) if !found.is_dir() => fs::remove_file(path),
        Ok(_) => fs::remove_dir_all(path)
            .or_else(|_| walk(path, |_, _| Ok(true)).and_then(|()| fs::remove_dir_all(path))),
    }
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

/// A regular file of at most 16 MiB.
pub(crate) fn text(root: &Path, relative: impl AsRef<Path>) -> Option<String> {
    let (path, _) =
        unlinked(root, relative).filter(|(_, found)| found.is_file() && found.len() <= 16 << 20)?;
    Some(String::from_utf8_lossy(&fs::read(path).ok()?).into())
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
