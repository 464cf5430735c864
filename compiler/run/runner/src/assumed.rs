//! Definitions that envc wrote for `envc run AGENT`, which are kept outside their repository.
//!
//! ```text
//! v1/assumed/HEX/LABEL/envc.kdl, envc.lock
//! v1/assumed/HEX/LABEL/place    the path in the repository that it is read as
//! v1/assumed/HEX/LABEL/base     the hash of the file at that path, or nothing if there was none
//! v1/assumed/HEX/LABEL/seed     the hash of the repository's lock, which envc.lock started from
//! ```

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::{fs, io};

use envc_error::{Context, Result};
use envc_schema::lock::{FILE_NAME, LARGEST_LOCK};
use envc_schema::{Disk, Files};
use envc_store::{Digest, replace};

use crate::{Task, Tasks};

const FOLDER: &str = "assumed";
const PLACE: &str = "place";
const BASE: &str = "base";

/// Saves `text`, to be read as the file at `place`, and gives its real path. The lock beside it
/// stays from one task to the next, unless the repository's own has changed.
pub fn save(
    tasks: &Tasks,
    place: &Path,
    environment: &str,
    label: &str,
    text: &str,
) -> Result<PathBuf> {
    let named = place.as_os_str().as_bytes();
    let key = Digest::of([named, environment.as_bytes()].join(&0)).hex();
    let folder = tasks.root().join(FOLDER).join(&key[..16]).join(label);
    let theirs = place.with_file_name(FILE_NAME);
    let pins = present(Disk.read_whole(&theirs, LARGEST_LOCK))
        .could_not(format_args!("read {}", theirs.display()))?;
    let file = folder.join(place.file_name().unwrap_or_default());
    let write = || -> io::Result<()> {
        fs::create_dir_all(&folder)?;
        // Locking holds the folder too.
        let held = fs::File::open(&folder)?;
        held.lock()?;
        let (seed, hash) = (folder.join("seed"), pins.as_ref().map(|it| Digest::of(it).hex()));
        if let Some((pins, hash)) = pins.as_ref().zip(hash)
            && present(fs::read_to_string(&seed))?.as_ref() != Some(&hash)
        {
            replace(&folder.join(FILE_NAME), pins)?;
            replace(&seed, hash.as_bytes())?;
        }
        replace(&folder.join(PLACE), named)?;
        replace(&folder.join(BASE), hash_of(place)?.unwrap_or_default().as_bytes())?;
        replace(&file, text.as_bytes())
    };
    write().could_not(format_args!("write {}", file.display()))?;
    Ok(file)
}

fn hash_of(place: &Path) -> io::Result<Option<String>> {
    Ok(present(Disk.read_whole(place, LARGEST_LOCK))?.map(|text| Digest::of(text).hex()))
}

/// Whether the user has written or changed the file at `place` since `definition` was assumed.
pub fn is_superseded(definition: &Path, place: &Path) -> Result<bool> {
    let base = definition.with_file_name(BASE);
    let then =
        present(fs::read_to_string(&base)).could_not(format_args!("read {}", base.display()))?;
    let now = hash_of(place).could_not(format_args!("read {}", place.display()))?;
    Ok(now.is_some() && now != then)
}

fn present<T>(read: io::Result<T>) -> io::Result<Option<T>> {
    match read {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read.map(Some),
    }
}

/// Whether the absolute `definition` may be an assumed one. It needs no state folder.
pub fn may_be(definition: &Path) -> bool {
    definition.ancestors().nth(3).is_some_and(|folder| folder.ends_with(FOLDER))
}

/// Only the state folder is believed, or one repository could borrow another's approvals.
fn place(root: &Path, definition: &Path) -> Option<PathBuf> {
    definition.strip_prefix(root.join(FOLDER)).ok()?;
    Some(OsString::from_vec(fs::read(definition.with_file_name(PLACE)).ok()?).into())
}

impl Tasks {
    /// The path that `definition` is read as, if it is an assumed one. Its links must be resolved.
    pub fn assumed_place(&self, definition: &Path) -> Option<PathBuf> {
        place(self.root(), definition)
    }
}

impl Task {
    /// The path that its definition is read as, if that is an assumed one.
    pub fn assumed_place(&self) -> Option<PathBuf> {
        place(self.folder.ancestors().nth(2)?, &self.record.definition)
    }

    /// The label that its definition was saved with, if that is an assumed one.
    pub fn assumed_label(&self) -> Option<&str> {
        self.assumed_place()?;
        self.record.definition.parent()?.file_name()?.to_str()
    }
}

/// A patch that makes the file at `place`, which need not exist, hold `text`. `name` is its path
/// from the repository's root.
pub(crate) fn patch(place: &Path, name: &str, text: &str) -> Result<String> {
    let saved = present(fs::read(place)).could_not(format_args!("read {name}"))?;
    let from = if saved.is_some() { format!("a/{name}") } else { "/dev/null".into() };
    let old = String::from_utf8_lossy(saved.as_deref().unwrap_or_default()).into_owned();
    let new = if old.ends_with("\r\n") { text.replace('\n', "\r\n") } else { text.into() };
    let diff = similar::TextDiff::from_lines(&old, &new);
    Ok(diff.unified_diff().header(&from, &format!("b/{name}")).to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_is_written_or_changed_later_supersedes_what_was_assumed() {
        let folder = tempfile::tempdir().unwrap();
        let tasks = Tasks::open(&folder.path().join("state")).unwrap();
        let place = folder.path().join("envc.kdl");
        for own in ["written", "changed"] {
            let file = save(&tasks, &place, "agent", "claude", "text").unwrap();
            assert!(!is_superseded(&file, &place).unwrap());
            fs::write(&place, own).unwrap();
            assert!(is_superseded(&file, &place).unwrap());
        }
    }

    #[test]
    fn the_lock_stays_until_the_repository_changes_its_own() {
        let folder = tempfile::tempdir().unwrap();
        let tasks = Tasks::open(&folder.path().join("state")).unwrap();
        let (place, theirs) = (folder.path().join("envc.kdl"), folder.path().join(FILE_NAME));
        let save = || save(&tasks, &place, "agent", "claude", "text").unwrap();
        let lock = save().with_file_name(FILE_NAME);
        for pins in ["first", "second"] {
            fs::write(&theirs, pins).unwrap();
            save();
            assert_eq!(fs::read_to_string(&lock).unwrap(), pins);
            fs::write(&lock, "completed").unwrap();
            save();
            assert_eq!(fs::read_to_string(&lock).unwrap(), "completed");
        }
        assert!(may_be(&save()) && !place.exists());
        assert_eq!(tasks.assumed_place(&save()), Some(place.clone()));

        let elsewhere = Tasks::open(&folder.path().join("other")).unwrap();
        assert_eq!(elsewhere.assumed_place(&save()), None);
    }
}
