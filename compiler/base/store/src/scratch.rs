use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::draft::{abandoned, claim};

pub(crate) struct Scratch {
    pub(crate) path: PathBuf,
    _lock: NamedTempFile,
}

impl Scratch {
    pub(crate) fn create(parent: &Path) -> io::Result<Self> {
        fs::create_dir_all(parent)?;
        // The folder is made after its lock is held, so a sweep never takes a live one.
        let lock = claim(tempfile::Builder::new().prefix("").suffix(".lock"), parent)?;
        let path = lock.path().with_extension("");
        let folder = &mut fs::DirBuilder::new();
        // Trees under construction hold setuid programs, which other users must not reach.
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(folder, 0o700);
        folder.create(&path)?;
        Ok(Self { path, _lock: lock })
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // What cannot be removed now is left to a later sweep.
        let _ = fs::remove_dir_all(&self.path);
    }
}

pub(crate) fn sweep(parent: &Path) -> bool {
    let mut is_clear = true;
    let entries = fs::read_dir(parent).into_iter().flatten().flatten();
    for folder in entries.map(|entry| entry.path().with_extension("")) {
        let lock = folder.with_extension("lock");
        let held = abandoned(&lock);
        if held.is_some() || lock.try_exists().is_ok_and(|exists| !exists) {
            _ = fs::remove_dir_all(&folder);
            match folder.exists() {
                true => is_clear = false,
                false => _ = fs::remove_file(lock),
            }
        }
    }
    is_clear
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sweeping_takes_only_abandoned_folders() {
        let parent = tempfile::tempdir().unwrap();
        let live = Scratch::create(parent.path()).unwrap();
        fs::create_dir_all(parent.path().join("dead/tree")).unwrap();
        fs::write(parent.path().join("dead.lock"), "").unwrap();
        fs::write(parent.path().join("no-folder.lock"), "").unwrap();

        sweep(parent.path());
        assert!(live.path.is_dir());
        drop(live);
        assert_eq!(fs::read_dir(parent.path()).unwrap().count(), 0);
    }
}
