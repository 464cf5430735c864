//! `envc.lock` on disk, from one definition's point of view.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use envc_error::{Context, Error, Result};
use envc_reporter::waiting_for;
use envc_schema::lock::{FILE_NAME, FORMAT, LARGEST_LOCK, Lock, LockedEnvironment, LockedImport};
use envc_schema::{Disk, Files};

pub(crate) struct LockFile {
    pub(crate) path: PathBuf,
    /// The definition's file name.
    pub(crate) definition: String,
    saved: Lock,
    lock: Lock,
    /// Holds the folder, so that two commands do not lose each other's entries.
    _folder: Option<File>,
}

impl LockFile {
    /// With `may_replace`, a damaged lock reads as an empty one.
    pub(crate) fn open(definition: &Path, may_replace: bool) -> Result<Self> {
        let path = definition.with_file_name(FILE_NAME);
        tracing::debug!("waiting for exclusive use of {}", path.display());
        let folder = path.parent().filter(|folder| *folder != Path::new(""));
        let folder = File::open(folder.unwrap_or(Path::new(".")));
        let folder = folder.ok().filter(|folder| {
            waiting_for("another envc that is locking in this folder", || folder.lock()).is_ok()
        });
        let bytes = match Disk.read_whole(&path, LARGEST_LOCK) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Err(error) if error.kind() == io::ErrorKind::FileTooLarge => {
                return Err(Error::input(format!("{}: {error}", path.display()))
                    .help("delete it, and run `envc lock`"));
            }
            read => Some(read.could_not(format_args!("read {}", path.display()))?),
        };
        let parse = |bytes: Vec<u8>| Lock::parse(&envc_schema::decode(&bytes).unwrap_or_default());
        let lock = match bytes.map(parse) {
            Some(Ok(lock)) => lock,
            Some(Err(error)) if !(may_replace && error.is_damage()) => {
                let message = format!("{}:{}: {}", path.display(), error.line, error.message);
                return Err(Error::input(message).help(error.help));
            }
            _ => Lock::default(),
        };
        let definition = definition.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Self { path, definition, saved: lock.clone(), lock, _folder: folder })
    }

    /// The environment's entry. If its `inputs` differ, rather one that has them and whose
    /// environment is gone, so that a change of name changes no package.
    pub(crate) fn nearest(
        &self,
        name: &str,
        platform: &str,
        inputs: &str,
        names: &[&str],
    ) -> Option<&LockedEnvironment> {
        let own = self.lock.environments.iter().find(|entry| {
            entry.file == self.definition && entry.name == name && entry.platform == platform
        });
        let renamed = self.saved.environments.iter().filter(|entry| self.is_orphan(entry, names));
        own.into_iter().chain(renamed).find(|entry| entry.inputs == inputs).or(own)
    }

    pub(crate) fn format(&self) -> u64 {
        self.lock.format
    }

    /// Moves to the newest format, unless that would change the digest of an environment that is not
    /// one of `updated`. `names` are the definition's environments.
    pub(crate) fn renew_format(&mut self, updated: &[&str], names: &[&str]) {
        let may_change = |entry: &LockedEnvironment| {
            self.is_orphan(entry, names)
                || entry.file == self.definition && updated.contains(&entry.name.as_str())
        };
        if self.lock.environments.iter().all(may_change) {
            self.lock.format = FORMAT;
        }
    }

    pub(crate) fn imports(&mut self) -> &mut Vec<LockedImport> {
        &mut self.lock.imports
    }

    pub(crate) fn put(&mut self, new: LockedEnvironment) {
        let key = |entry: &LockedEnvironment| {
            [entry.file.clone(), entry.name.clone(), entry.platform.clone()]
        };
        self.lock.environments.retain(|entry| key(entry) != key(&new));
        self.lock.environments.push(new);
        self.lock.environments.sort_by_key(key);
    }

    /// Writes the lock if it has changed. `names` are the definition's environments.
    pub(crate) fn save(mut self, names: &[&str]) -> Result<()> {
        if self.lock.to_string() == self.saved.to_string() {
            return Ok(());
        }
        let mut entries = std::mem::take(&mut self.lock.environments);
        entries.retain(|entry| !self.is_orphan(entry, names));
        let lock = Lock { environments: entries, ..self.lock };
        envc_store::replace(&self.path, lock.to_string().as_bytes())
            .could_not(format_args!("write {}", self.path.display()))
    }

    fn is_orphan(&self, entry: &LockedEnvironment, names: &[&str]) -> bool {
        match entry.file == self.definition {
            true => !names.contains(&entry.name.as_str()),
            false => fs::symlink_metadata(self.path.with_file_name(&entry.file))
                .is_err_and(|error| error.kind() == io::ErrorKind::NotFound),
        }
    }
}
