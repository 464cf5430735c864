//! Someone will look into a clone that is kept, and git would run what its settings name. So those
//! are set aside in envc's git directory, and put back for the next guest.

use std::fs::{self, Metadata};
use std::io;
use std::path::{Component, Path, PathBuf};

use envc_store::Digest;

use crate::disk;
use crate::git::as_path;
use crate::workspace::PrivateClone;

/// The folder for them. Each is named by the hash of its path, and `HASH.path` holds that path.
const ASIDE: &str = "aside";
const SETTINGS: [&str; 4] = ["config", "config.worktree", "commondir", "hooks"];

pub(crate) fn disarm(clone: &PrivateClone) -> io::Result<()> {
    rearm(clone)?;
    let (work, aside) = (&clone.work, clone.directory.join(ASIDE));
    let mut dangers = Vec::new();
    disk::walk(work, |path, found| {
        let path = path.strip_prefix(work).unwrap_or(path);
        let is_danger = is_danger(work, path, found)?;
        dangers.extend(is_danger.then(|| path.to_owned()));
        Ok(!is_danger)
    })?;
    fs::create_dir_all(&aside)?;
    for path in dangers {
        let (name, original) = (path.as_os_str().as_encoded_bytes(), work.join(&path));
        let place = aside.join(Digest::of(name).hex());
        fs::write(place.with_extension("path"), name)?;
        fs::rename(&original, place)?;
        if path.ends_with("config") && original.with_file_name("HEAD").exists() {
            fs::write(original, clone.origin.config())?;
        }
    }
    Ok(())
}

pub(crate) fn rearm(clone: &PrivateClone) -> io::Result<()> {
    let aside = clone.directory.join(ASIDE);
    for name in disk::names(&aside)?.iter().map(Path::new).filter(|it| it.extension().is_none()) {
        let path = fs::read(aside.join(name).with_extension("path"))?;
        let path = as_path(&path);
        // The user may have removed its folder.
        let folder = path.parent().and_then(|folder| disk::unlinked(&clone.work, folder));
        if folder.is_some_and(|(_, found)| found.is_dir()) {
            disk::remove(&clone.work.join(path))?;
            fs::rename(aside.join(name), clone.work.join(path))?;
        }
    }
    disk::remove(&aside)
}

fn is_danger(work: &Path, path: &Path, found: &Metadata) -> io::Result<bool> {
    if path.ends_with(".git") {
        return Ok(!found.is_dir() && !leads_to_submodule(work, path)?);
    }
    let is_at_top = path.parent().is_some_and(|folder| folder.ends_with(".git"));
    let is_setting = SETTINGS.iter().any(|name| path.ends_with(name));
    Ok((is_at_top || is_in_modules(path)) && (is_setting || found.is_symlink()))
}

fn is_in_modules(path: &Path) -> bool {
    path.ancestors().any(|above| above.ends_with(".git/modules"))
}

/// Whether a `.git` file names a directory that is disarmed too, so that it can stay.
fn leads_to_submodule(work: &Path, file: &Path) -> io::Result<bool> {
    let text = disk::text(work, file)?;
    let Some(pointer) = text.strip_prefix("gitdir: ") else { return Ok(false) };
    let pointer = pointer.trim_end_matches('\n');
    let (mut target, mut has_descended) = (PathBuf::from(file.parent().unwrap_or(file)), false);
    for part in Path::new(pointer).components() {
        match part {
            // After a name, which may be a link, `..` could lead anywhere.
            Component::ParentDir if !has_descended && target.pop() => {}
            Component::Normal(name) => {
                target.push(name);
                has_descended = true;
            }
            _ => return Ok(false),
        }
    }
    Ok(!pointer.contains(char::is_control)
        && is_in_modules(&target)
        && disk::unlinked(work, target).is_some())
}
