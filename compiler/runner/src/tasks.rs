//! The state folder.
//!
//! ```text
//! v1/tasks/NAME/task.json, log    kept until `envc rm`
//! v1/tasks/NAME/lock              held by envc and the launcher while the task runs
//! v1/tasks/NAME/work, git         the guest's clone, and envc's own git directory for it
//! v1/tasks/NAME/upper             the guest's changes to the image; later only its `keep` paths
//! v1/running/NAME                 marks a task that someone must finish
//! v1/approvals/HEX                what has been approved for one repository
//! ```

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use envc_error::{Context, Error, Result};

use crate::record::{Record, State, VERSION};
use crate::{disk, finish};

const RECORD: &str = "task.json";
const LOCK: &str = "lock";

#[derive(Clone)]
pub struct Tasks {
    root: PathBuf,
}

pub struct Task {
    pub folder: PathBuf,
    pub record: Record,
    marker: PathBuf,
}

impl Tasks {
    pub fn open(folder: &Path) -> Result<Self> {
        let open = || {
            let root = std::path::absolute(folder)?.join("v1");
            for name in ["tasks", "running", "approvals"] {
                fs::DirBuilder::new().recursive(true).mode(0o700).create(root.join(name))?;
            }
            root.canonicalize()
        };
        let root = open().could_not(format_args!("open the state folder {}", folder.display()));
        root.map(|root| Self { root })
            .map_err(|error| error.help("set ENVC_STATE to a folder that you can write"))
    }

    pub(crate) fn root(&self) -> &Path {
        &self.root
    }

    /// Oldest first.
    pub fn all(&self) -> Vec<Task> {
        let mut all: Vec<_> = self.names("tasks").filter_map(|name| self.get(&name).ok()).collect();
        all.sort_by_key(|task| task.record.started);
        all
    }

    pub fn get(&self, name: &str) -> Result<Task> {
        let folder = self.folder(name)?;
        let Ok(bytes) = fs::read(folder.join(RECORD)) else {
            return Err(
                Error::input(format!("there is no task `{name}`")).help("`envc ls` lists them")
            );
        };
        let record = serde_json::from_slice::<Record>(&bytes)
            .ok()
            .filter(|record| record.version == VERSION);
        let unreadable = || {
            Error::outside(format!(
                "{}/task.json is damaged, or from a newer envc",
                folder.display()
            ))
        };
        Ok(self.task(record.ok_or_else(unreadable)?))
    }

    pub(crate) fn task(&self, record: Record) -> Task {
        let [folder, marker] = self.places(&record.name);
        Task { folder, marker, record }
    }

    fn places(&self, name: &str) -> [PathBuf; 2] {
        ["tasks", "running"].map(|kind| self.root.join(kind).join(name))
    }

    /// Holds the task for as long as the file is open. `None` if another process holds it.
    pub(crate) fn hold(&self, name: &str) -> Result<Option<File>> {
        let folder = self.folder(name)?;
        let open = || fs::create_dir_all(&folder).and_then(|()| File::create(folder.join(LOCK)));
        let lock = open().could_not(format_args!("make {}", folder.display()))?;
        Ok(lock.try_lock().is_ok().then_some(lock))
    }

    /// Finishes each task whose envc was killed, and returns those.
    pub fn salvage(&self) -> Vec<Task> {
        let salvage = |name: String| {
            let _held = self.hold(&name).ok()??;
            let [folder, marker] = self.places(&name);
            match self.get(&name) {
                Ok(mut task) if task.record.state == State::Running => {
                    finish::finish(&mut task, None, None, true).ok().map(|()| task)
                }
                Ok(task) => task.clear_up().ok().and(None),
                // One that a newer envc wrote is not ours to touch.
                Err(_) if folder.join(RECORD).try_exists().unwrap_or(true) => None,
                Err(_) => discard(&folder, &marker).ok().and(None),
            }
        };
        self.names("running").filter_map(salvage).collect()
    }

    /// Deletes all of a task, its log too.
    pub fn remove(&self, name: &str, force: bool) -> Result<()> {
        let task = self.get(name)?;
        let Some(_held) = self.hold(name)? else {
            return Err(Error::input(format!("the task `{name}` is running"))
                .help("stop its `envc run` first"));
        };
        if task.record.state != State::Finished && !force {
            return Err(Error::input(format!("the task `{name}` has work that is on no branch"))
                .help(format!(
                    "it is in {}; `envc rm --force {name}` deletes it",
                    task.work().display()
                )));
        }
        task.discard()
    }

    fn names(&self, kind: &str) -> impl Iterator<Item = String> + use<> {
        let entries = fs::read_dir(self.root.join(kind)).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().into_string().ok())
    }

    /// A name is part of a path and of a branch.
    fn folder(&self, name: &str) -> Result<PathBuf> {
        let is_word =
            |word: &str| !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_alphanumeric());
        if name.len() > 64 || !name.split(['-', '_']).all(is_word) {
            return Err(Error::input(format!("`{name}` cannot be a task's name"))
                .help("use up to 64 letters and digits, with `-` or `_` between words"));
        }
        Ok(self.root.join("tasks").join(name))
    }
}

impl Task {
    pub fn work(&self) -> PathBuf {
        self.folder.join("work")
    }

    pub(crate) fn log_path(&self) -> PathBuf {
        self.folder.join("log")
    }

    pub(crate) fn save(&self) -> Result<()> {
        let save = || {
            File::create(&self.marker)?;
            let record = serde_json::to_vec_pretty(&self.record)?;
            envc_store::replace(&self.folder.join(RECORD), &record)
        };
        save().could_not(format_args!("write {}", self.folder.join(RECORD).display()))
    }

    /// The last step for a task that has ended and been saved.
    pub(crate) fn clear_up(&self) -> io::Result<()> {
        if self.record.state == State::Finished {
            ["work", "git"]
                .into_iter()
                .try_for_each(|name| disk::remove(&self.folder.join(name)))?;
        }
        disk::remove(&self.marker)
    }

    pub(crate) fn discard(&self) -> Result<()> {
        discard(&self.folder, &self.marker)
            .could_not(format_args!("remove {}", self.folder.display()))
    }
}

/// In an order that lets the next command finish it, if this one is killed.
fn discard(folder: &Path, marker: &Path) -> io::Result<()> {
    // On a full disk this fails, and removing is what helps.
    _ = File::create(marker);
    disk::remove(&folder.join(RECORD))?;
    disk::prune(folder, &[LOCK.into()])?;
    disk::remove(marker)?;
    disk::remove(folder)
}
