//! The image on disk, as a stage sees it. Every path is from the image's root, and none leaves it.

mod cut;
pub(crate) mod snapshot;
pub(crate) mod spare;

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use envc_error::{Context, Error, Result};
use envc_fetch::Fetcher;
use envc_sandbox::{Ids, Outcome, Owner, Owners, Sandbox, Start};
use envc_store::Store;
use rustix::fs::FileType;

use crate::disk::Disk;
use crate::entry::{Entry, Kind, inside_root};
use crate::{Account, Blueprint, Cache, Component, Layer, Rootfs, layer};
use snapshot::{Reading, Snapshot};
use spare::Spare;

/// Exists only while a stage runs.
pub(crate) const BUILD_FOLDER: &str = "envc-build";

/// Without these, common programs write what differs from run to run.
const DETERMINISTIC_ENV: [(&str, &str); 7] = [
    ("LANG", "C.UTF-8"),
    ("TZ", "UTC"),
    ("DEBIAN_FRONTEND", "noninteractive"),
    ("PYTHONHASHSEED", "0"),
    ("PYTHONDONTWRITEBYTECODE", "1"),
    ("PERL_HASH_SEED", "0"),
    ("PERL_PERTURB_KEYS", "0"),
];

pub struct Tree<'a> {
    pub(crate) disk: Disk<'a>,
    pub(crate) rootfs: Rootfs,
    pub(crate) snapshot: Snapshot,
    pub(crate) sandbox: Sandbox<'a>,
    /// What no layer may hold, each with its description.
    pub(crate) secrets: Vec<(String, Vec<u8>)>,
    spare: Spare<'a>,
    blueprint: &'a Blueprint,
    fetcher: &'a Fetcher<'a>,
    /// By the path with symlinks resolved.
    origins: Mutex<HashMap<PathBuf, Origin>>,
}

struct Origin {
    package: String,
    /// The time that the package gave it. Any other time came from the clock.
    mtime: Option<u64>,
}

/// A program of the image. It runs as root, with the image's variables and no network.
#[derive(Default)]
pub struct Command<'a> {
    pub arguments: &'a [&'a str],
    pub variables: &'a [(&'a str, &'a str)],
    pub folder: &'a str,
}

impl<'a> Tree<'a> {
    pub(crate) fn open(
        rootfs: Rootfs,
        blueprint: &'a Blueprint,
        fetcher: &'a Fetcher,
        owners: &'a Owners,
        cache: Cache,
    ) -> Result<Self> {
        let spare =
            Spare::new(fetcher.store(), owners, cache).could_not("make the build folder")?;
        let root = spare.root();
        let (disk, snapshot) = match spare.take(&rootfs.layers, Reading::Content) {
            Some(taken) => taken,
            None => {
                let disk = Disk::create(&root, owners).could_not("make the build folder")?;
                layer::apply::onto(&disk, &rootfs.layers, fetcher.store())?;
                let snapshot = Snapshot::default().follow(&disk, Reading::Content);
                (disk, snapshot.could_not("read the built tree")?)
            }
        };
        spare.note(&rootfs.layers, &snapshot);
        for mount_point in ["dev", "proc"] {
            if disk.type_of(mount_point) != Some(FileType::Directory) {
                disk.place_empty(&Entry::new(mount_point, Kind::Folder))
                    .could_not("make the build folder")?;
            }
        }
        let sandbox = Sandbox::new(&root, owners, &blueprint.architecture)?;
        let (secrets, origins) = Default::default();
        Ok(Self { disk, rootfs, snapshot, sandbox, secrets, spare, blueprint, fetcher, origins })
    }

    pub fn fetcher(&self) -> &'a Fetcher<'a> {
        self.fetcher
    }

    /// `amd64` or `arm64`.
    pub fn architecture(&self) -> &str {
        &self.blueprint.architecture
    }

    pub fn account(&self) -> &Account {
        &self.rootfs.account
    }

    /// A folder of the image for a command's inputs, which is gone before the layers are cut.
    pub fn temporary_folder(&self) -> &'static Path {
        Path::new(BUILD_FOLDER)
    }

    /// Makes `entry` and its missing parents. A folder of an earlier stage stays as it is.
    ///
    /// The files of one `package` go into one layer, so that other packages' layers stay the same.
    pub fn place(&self, package: &str, entry: &Entry, mut content: impl Read) -> Result<()> {
        let mut place = || {
            let path = inside_root(entry.path.as_os_str().as_encoded_bytes())?;
            let is_folder = entry.kind == Kind::Folder;
            if path.as_os_str().is_empty() && is_folder {
                return Ok(());
            }
            let path = self.with_real_parent(&path)?;
            match (self.disk.type_of(&path), is_folder) {
                (Some(FileType::Directory), false) => {
                    return Err(io::ErrorKind::IsADirectory.into());
                }
                (Some(FileType::Directory), true) if self.snapshot.has(&path) => return Ok(()),
                (Some(FileType::Symlink), true) if self.disk.leads_to_folder(&path) => {
                    return Ok(());
                }
                _ => {}
            }
            self.disk.place(&Entry { path: path.clone(), ..entry.clone() }, &mut content)?;
            if !is_folder {
                let mtime = Some(entry.mtime).filter(|time| *time != 0);
                self.origins().insert(path, Origin { package: package.into(), mtime });
            }
            io::Result::Ok(())
        };
        let path = Path::new("/").join(&entry.path);
        place().could_not(format_args!("make {} in the image", path.display()))
    }

    /// Writes a file that root owns and anyone can read.
    pub fn write(&self, path: impl Into<PathBuf>, bytes: impl AsRef<[u8]>) -> Result<()> {
        let bytes = bytes.as_ref();
        self.place("", &Entry::new(path, Kind::File { size: bytes.len() as u64 }), bytes)
    }

    /// Counts a file or folder that a command made as `package`'s, as [`Tree::place`] would.
    pub fn assign(&self, package: &str, path: &Path) {
        let real = path.parent().and_then(|parent| self.disk.real_folder(parent).ok());
        if let Some((parent, name)) = real.zip(path.file_name()) {
            self.origins()
                .insert(parent.join(name), Origin { package: package.into(), mtime: None });
        }
    }

    /// The user owns what is in their home, and root all else.
    pub fn usual_owner(&self, path: &Path) -> Owner {
        let Account { uid, gid, home } = self.account();
        let is_at_home = home != "/" && Path::new("/").join(path).starts_with(home);
        if is_at_home { Owner { uid: *uid, gid: *gid } } else { Owner::ROOT }
    }

    /// Follows symlinks.
    pub fn file(&self, path: impl AsRef<Path>) -> Option<File> {
        self.disk.file(path).ok().filter(|file| file.metadata().is_ok_and(|found| found.is_file()))
    }

    /// The names in a folder, sorted. Anything else has none.
    pub fn names(&self, folder: impl AsRef<Path>) -> Result<Vec<OsString>> {
        self.disk.names(folder.as_ref()).could_not("read the built tree")
    }

    /// Removes a file or a whole folder, if it is there.
    pub fn remove(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        self.disk.remove(path).could_not(format_args!("remove {} from the image", path.display()))
    }

    pub fn variable(&self, name: &str) -> Option<&str> {
        self.rootfs.variables.get(name).map(String::as_str)
    }

    pub fn set_variable(&mut self, name: &str, value: impl Into<String>) {
        self.rootfs.variables.insert(name.into(), value.into());
    }

    pub fn unset_variable(&mut self, name: &str) {
        self.rootfs.variables.remove(name);
    }

    pub fn prepend_path(&mut self, folder: &str) {
        let others = self.variable("PATH").unwrap_or_default().split(':');
        let all = [folder].into_iter().chain(others.filter(|other| *other != folder));
        self.set_variable("PATH", Vec::from_iter(all).join(":"));
    }

    /// Adds a component to the SBOM.
    pub fn list(&mut self, component: Component) {
        self.rootfs.contents.insert(component);
    }

    pub fn warn(&mut self, warning: String) {
        self.rootfs.warnings.push(warning);
    }

    pub fn run(&self, Command { arguments, variables, folder }: Command) -> Result<Outcome> {
        let own = self.rootfs.environment("/root", &Default::default());
        let own = own.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let variables = own.chain(variables.iter().copied());
        self.start(Start { folder, ..Start::default() }, arguments, variables, &mut |_| {})
    }

    pub(crate) fn start<'v>(
        &self,
        start: Start,
        arguments: &[&str],
        variables: impl Iterator<Item = (&'v str, &'v str)>,
        on_line: &mut dyn FnMut(&str),
    ) -> Result<Outcome> {
        let epoch = self.blueprint.epoch.to_string();
        let mut all = [&DETERMINISTIC_ENV[..], &[("SOURCE_DATE_EPOCH", &epoch)]].concat();
        variables.for_each(|variable| all.push(variable));
        self.sandbox.run_with(Start { has_loopback: true, ..start }, arguments, &all, on_line)
    }

    /// Makes layers of what has changed since the last call.
    pub(crate) fn commit(&mut self, maker: &str) -> Result<()> {
        self.remove(BUILD_FOLDER)?;
        let origins = std::mem::take(&mut *self.origins());
        let given_time = |path: &Path| origins.get(path)?.mtime;
        let changes =
            self.snapshot.advance(&self.disk, given_time).could_not("read the built tree")?;
        for (what, secret) in std::mem::take(&mut self.secrets) {
            if let Some(path) =
                changes.holding(&secret, &self.disk).could_not("read the built tree")?
            {
                return Err(Error::input(format!("{maker} left {what} in /{}", path.display()))
                    .help("nothing was kept; remove the file in the step, or `discard` it"));
            }
        }
        let package_of = |path: &Path| {
            path.ancestors().find_map(|path| origins.get(path)).map_or("", |from| &from.package)
        };
        let groups = cut::cut(changes, package_of, self.rootfs.layers.len());
        let layers =
            cut::write(&groups, &self.snapshot, &self.disk, self.blueprint, self.fetcher.store())?;
        self.rootfs.layers.extend(layers.into_iter().map(|it| Layer { maker: maker.into(), ..it }));
        self.spare.note(&self.rootfs.layers, &self.snapshot);
        Ok(())
    }

    /// Leaves it for a later build. `is_committed` says that nothing has changed since the last
    /// layer.
    pub(crate) fn close(self, is_committed: bool) -> Rootfs {
        self.spare.leave(&self.disk, &self.rootfs.layers, !is_committed);
        self.rootfs
    }

    fn with_real_parent(&self, path: &Path) -> io::Result<PathBuf> {
        let (parent, name) =
            path.parent().zip(path.file_name()).ok_or(io::ErrorKind::IsADirectory)?;
        let real = match self.disk.real_folder(parent) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                let folder = Entry::new(self.with_real_parent(parent)?, Kind::Folder);
                let owner = self.usual_owner(&folder.path);
                self.disk.place_empty(&Entry { owner, ..folder.clone() })?;
                folder.path
            }
            real => real?,
        };
        Ok(real.join(name))
    }

    fn origins(&self) -> MutexGuard<'_, HashMap<PathBuf, Origin>> {
        self.origins.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Makes the new folder `root`, as [`crate::extract`] does, but from a spare tree if there is one.
/// `ids` are the worker's, and `shown` those that the folder's files may have.
pub fn unpack_shared(
    layers: &[Layer],
    root: &Path,
    store: &Store,
    ids: Ids,
    shown: Ids,
) -> Result<()> {
    let (owners, shown_owners) = (Owners::new(ids), Owners::new(shown));
    let spare = Spare::new(store, &owners, Cache::Use).could_not("write to the store")?;
    let Some((disk, snapshot)) = spare.take(layers, Reading::Stamps) else {
        return crate::extract(layers, root, store, shown);
    };
    let copied = Disk::create(root, &shown_owners).and_then(|copy| snapshot.copy(&disk, &copy));
    spare.note(layers, &snapshot);
    spare.leave(&disk, layers, false);
    copied.could_not(format_args!("make {}", root.display()))
}
