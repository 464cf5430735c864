//! The state folder.
//!
//! ```text
//! v1/tasks/ID/task.json, log    kept until `envc rm`
//! v1/tasks/ID/export.json       how much of the log a collector has
//! v1/tasks/ID/lock              held by envc and the launcher while the task runs
//! v1/tasks/ID/work, git         the guest's clone, and envc's own git directory for it
//! v1/tasks/ID/upper             the guest's changes to the image; later only its `keep` paths
//! v1/tasks/ID/ignored           small ignored files that the agent wrote
//! v1/tasks/ID/control, terminal the sockets of a running task; see `control` and `session`
//! v1/spares/NAME                a scrubbed clone for the next task
//! v1/running/ID                 marks a task that someone must finish
//! v1/approvals/HEX              what has been approved for one repository
//! v1/assumed/HEX                definitions that `envc run AGENT` wrote, with their locks
//! v1/writable                   each path of the host that a guest could write
//! ```
//!
//! An ID is the task's name, with `.2`, `.3` and so on where another repository has that name too.

mod export;
mod names;
pub(crate) mod otlp;
pub(crate) mod owner;

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use envc_error::{Context, Error, Result};

use crate::record::{Record, State, VERSION};
use crate::workspace::spares::{self, Checkout, IN_TRANSIT};
use crate::{disk, finish};

pub use names::Scope;

const RECORD: &str = "task.json";
/// What the record is called once its task is being deleted.
const DISCARDED: &str = "discarded.json";
pub(crate) const LOCK: &str = "lock";
const FORMAT: &str = "v1";
const SPARES: &str = "spares";

#[derive(Clone)]
pub struct Tasks {
    root: PathBuf,
    destination: export::Destination,
}

pub struct Task {
    pub folder: PathBuf,
    pub record: Record,
    marker: PathBuf,
    /// `None` unless this process has just made the clone.
    pub(crate) checkout: Option<Box<Checkout>>,
}

/// A task whose record is damaged, or from a newer envc. Only `envc rm --force` touches it.
pub struct Unreadable {
    pub id: String,
    pub folder: PathBuf,
    cause: String,
}

pub type StoredTask = Result<Task, Unreadable>;

impl Tasks {
    pub fn open(folder: &Path) -> Result<Self> {
        let open = || {
            let root = std::path::absolute(folder)?.join(FORMAT);
            for name in ["tasks", "running", "approvals"] {
                fs::DirBuilder::new().recursive(true).mode(0o700).create(root.join(name))?;
            }
            root.canonicalize()
        };
        let root = open().could_not(format_args!("open the state folder {}", folder.display()));
        root.map(|root| Self { root, destination: Ok(None) })
            .map_err(|error| error.help("set ENVC_STATE to a folder that you can write"))
    }

    pub(crate) fn root(&self) -> &Path {
        &self.root
    }

    /// Those that cannot be read, and then the oldest first.
    pub fn all(&self) -> Result<Vec<StoredTask>> {
        let mut all = Vec::from_iter(self.ids("tasks")?.iter().filter_map(|id| self.read(id)));
        all.sort_by_key(|stored| stored.as_ref().ok().map(|task| task.record.started));
        Ok(all)
    }

    /// The task as it is now.
    pub fn again(&self, task: &Task) -> Result<Task> {
        let id = task.folder.file_name().unwrap_or_default().to_string_lossy();
        let gone = || {
            Error::input(format!("the task `{}` is gone", task.record.name))
                .help("it was removed, or it ended before its guest had started")
        };
        Ok(self.read(&id).ok_or_else(gone)??)
    }

    /// `None` if the folder is absent, or holds nothing of a task.
    fn read(&self, id: &str) -> Option<StoredTask> {
        let [folder, _] = self.places(id);
        let read = || {
            let Some(bytes) = disk::present(fs::read(folder.join(RECORD)))? else {
                let names = disk::names(&folder)?;
                let has = |name: &str| names.iter().any(|other| other == name);
                let is_orphan = !has(DISCARDED) && ["work", "log"].into_iter().any(has);
                return if is_orphan { Err(io::Error::other("it is missing")) } else { Ok(None) };
            };
            let record = serde_json::from_slice::<Record>(&bytes).ok();
            match record.filter(|record| record.version == VERSION) {
                None => Err(io::Error::other("it is damaged, or from a newer envc")),
                record => Ok(record),
            }
        };
        match read() {
            Ok(record) => record.map(|record| Ok(self.task(id, record))),
            Err(cause) => Some(Err(Unreadable { id: id.into(), folder, cause: cause.to_string() })),
        }
    }

    pub(crate) fn task(&self, id: &str, mut record: Record) -> Task {
        let [folder, marker] = self.places(id);
        if let Some(clone) = &mut record.plan.clone {
            clone.move_to(folder.join("work"), folder.join("git"));
        }
        Task { folder, marker, record, checkout: None }
    }

    fn places(&self, id: &str) -> [PathBuf; 2] {
        ["tasks", "running"].map(|kind| self.root.join(kind).join(id))
    }

    /// Holds the task for as long as the file is open. `None` if another process holds it.
    fn hold(&self, id: &str) -> Result<Option<File>> {
        let [folder, _] = self.places(id);
        let hold = || {
            fs::create_dir_all(&folder)?;
            let lock = File::create(folder.join(LOCK))?;
            match lock.try_lock() {
                Ok(()) => Ok(Some(lock)),
                Err(fs::TryLockError::WouldBlock) => Ok(None),
                Err(fs::TryLockError::Error(cause)) => Err(cause),
            }
        };
        hold().could_not(format_args!("lock {}", folder.display()))
    }

    /// Finishes each task whose envc was killed. Returns those, and why any could not be finished.
    pub fn salvage(&self) -> Result<Vec<Result<Task>>> {
        let salvage = |id: &String| {
            let Some(_held) = self.hold(id)? else { return Ok(None) };
            let [folder, marker] = self.places(id);
            let cleared = match self.read(id) {
                Some(Ok(mut task)) if task.record.state == State::Running => {
                    return finish::finish(&mut task, None, None, true).map(|()| Some(task));
                }
                Some(Ok(task)) => task.clear_up(),
                Some(Err(_)) => Ok(()),
                None => discard(&folder, &marker),
            };
            cleared.could_not(format_args!("clear up {}", folder.display())).map(|()| None)
        };
        Ok(self.ids("running")?.iter().filter_map(|id| salvage(id).transpose()).collect())
    }

    /// Deletes all of a task, its log too.
    pub fn remove(&self, name: &str, repository: &Path, force: bool) -> Result<()> {
        let id = id_of(&self.lookup(name, repository, Scope::Repository)?);
        let Some(_held) = self.hold(&id)? else {
            return Err(Error::input(format!("the task `{name}` is running"))
                .help(format!("`envc stop {name}` ends it")));
        };
        match self.read(&id).filter(|_| !force).transpose()? {
            Some(task) if task.record.state != State::Finished => Err(Error::input(format!(
                "the task `{name}` has work that is on no branch"
            ))
            .help(format!(
                "it is in {}; `envc rm --force {name}` deletes it",
                task.work().display()
            ))),
            _ => {
                let [folder, marker] = self.places(&id);
                if !force {
                    self.send_before_removal(name, &folder)?;
                }
                discard(&folder, &marker).could_not(format_args!("remove {}", folder.display()))
            }
        }
    }

    fn ids(&self, kind: &str) -> Result<Vec<String>> {
        let folder = self.root.join(kind);
        let names = disk::names(&folder).could_not(format_args!("read {}", folder.display()))?;
        Ok(names.into_iter().filter_map(|name| name.into_string().ok()).collect())
    }
}

/// Removes the spare clones of a state folder, unless `dry_run`. Returns how many it had.
pub fn free_spares(folder: &Path, dry_run: bool) -> Result<usize> {
    let folder = folder.join(FORMAT).join(SPARES);
    spares::free(&folder, dry_run).could_not(format_args!("empty {}", folder.display()))
}

fn id_of(stored: &StoredTask) -> String {
    let folder = stored.as_ref().map_or_else(|unreadable| &unreadable.folder, |task| &task.folder);
    folder.file_name().unwrap_or_default().to_string_lossy().into()
}

impl From<Unreadable> for Error {
    fn from(Unreadable { id, folder, cause }: Unreadable) -> Self {
        // The first of a name is addressed with a number too.
        let address = if id.contains('.') { id } else { format!("{id}.1") };
        Error::outside(format!("could not read {}: {cause}", folder.join(RECORD).display())).help(
            format!(
                "use the envc that wrote it, or copy any work out of {} and run `envc rm --force {address}`",
                folder.join("work").display()
            ),
        )
    }
}

impl Task {
    pub fn work(&self) -> PathBuf {
        self.folder.join("work")
    }

    /// Where its repository was when it started.
    pub fn repository(&self) -> PathBuf {
        self.record.owner().root
    }

    /// Whether the machine went down under its last guest.
    pub fn may_be_damaged(&self) -> bool {
        self.record.state == State::Kept && self.record.plan.boot_id.is_some()
    }

    /// Whether a process runs it, or is still finishing it.
    pub fn is_in_use(&self) -> Result<bool> {
        let path = self.folder.join(LOCK);
        let test = || match disk::present(File::open(&path))?.map(|lock| lock.try_lock_shared()) {
            None | Some(Ok(())) => Ok(false),
            Some(Err(fs::TryLockError::WouldBlock)) => Ok(true),
            Some(Err(fs::TryLockError::Error(cause))) => Err(cause),
        };
        test().could_not(format_args!("test {}", path.display()))
    }

    pub fn ignored_files(&self) -> PathBuf {
        self.folder.join("ignored")
    }

    /// Beside the tasks, since a clone moves there by a rename.
    pub(crate) fn spares(&self) -> PathBuf {
        self.folder.ancestors().nth(2).unwrap_or(&self.folder).join(SPARES)
    }

    /// The clone and what it takes of the disk, if that is known without a walk.
    pub(crate) fn measured_clone(&self) -> Option<(PathBuf, u64)> {
        Some((self.work(), self.checkout.as_ref()?.size?))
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
            ["work", "git", "work.bundle", IN_TRANSIT]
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
    disk::present(fs::rename(folder.join(RECORD), folder.join(DISCARDED)))?;
    disk::prune(folder, &[LOCK.into(), DISCARDED.into()])?;
    disk::remove(&folder.join(DISCARDED))?;
    disk::remove(marker)?;
    disk::remove(folder)
}
