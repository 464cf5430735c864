//! `collect`: files that come back beside the branch.

use std::fs;
use std::path::{Path, PathBuf};

use envc_error::{Context, Result};

use crate::disk;

const LARGEST_COLLECTION: u64 = 1 << 30;

/// Copies regular files only, and none as a program. Returns the copies of `paths` that exist.
pub(crate) fn collect(work: &Path, paths: &[String], to: &Path) -> Result<Vec<PathBuf>> {
    let (mut collected, mut room) = (Vec::new(), LARGEST_COLLECTION);
    let mut copy = |file: &Path, found: &fs::Metadata| {
        // With a `.git`, the copy would be a repository with the guest's settings.
        let is_git = file.file_name().is_some_and(|name| name.eq_ignore_ascii_case(".git"));
        if found.is_file() && !is_git {
            room = room
                .checked_sub(found.len())
                .ok_or_else(|| std::io::Error::other("there is more than 1 GiB"))?;
            let copy = to.join(file.strip_prefix(work).unwrap_or(file));
            fs::create_dir_all(copy.parent().unwrap_or(to))?;
            std::io::copy(&mut fs::File::open(file)?, &mut fs::File::create(copy)?)?;
        }
        Ok(!is_git)
    };
    for name in paths {
        let Some((path, found)) = disk::unlinked(work, name) else { continue };
        copy(&path, &found)
            .and_then(|_| disk::walk(&path, &mut copy))
            .could_not(format_args!("collect {name}"))?;
        collected.push(to.join(name));
    }
    Ok(collected)
}
