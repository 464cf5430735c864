use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

pub(crate) struct Scratch {
    path: PathBuf,
    _lock: NamedTempFile,
}

impl Scratch {
    pub(crate) fn create(parent: &Path) -> io::Result<Self> {
        fs::create_dir_all(parent)?;
        // The folder is made after its lock is held, so a sweep never takes a live one.
        let lock = tempfile::Builder::new().prefix("").suffix(".lock").tempfile_in(parent)?;
        lock.as_file().lock()?;
        let path = lock.path().with_extension("");
        let mut folder = fs::DirBuilder::new();
        // Trees under construction hold setuid programs, which other users must not reach.
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut folder, 0o700);
        folder.create(&path)?;
        Ok(Self { path, _lock: lock })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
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
    for folder in entries.map(|entry| entry.path()).filter(|path| path.is_dir()) {
        let lock_path = folder.with_extension("lock");
        let abandoned = match File::options().write(true).open(&lock_path) {
            Ok(lock) => lock.try_lock().is_ok(),
            Err(error) => error.kind() == io::ErrorKind::NotFound,
        };
        if abandoned && fs::remove_dir_all(&folder).is_ok() {
            let _ = fs::remove_file(lock_path);
        } else if abandoned {
            is_clear = false;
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

        sweep(parent.path());
        assert!(live.path().is_dir());
        drop(live);
        assert_eq!(fs::read_dir(parent.path()).unwrap().count(), 0);
    }
}
