//! The changes that outlast the guest. They go to and from the host's `upper` folder, where runc's
//! would be, so that any runtime can resume a task.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown, symlink};
use std::path::{Component, Path, PathBuf};

use envc_sandbox::present;

use crate::plan::{KEPT_FOLDER, SHARE};
use crate::transfer::remove;

pub(super) struct Kept {
    on_host: File,
    changes: File,
    /// In a container, the guest init's root is the host's, so copies are made as the guest.
    ids: Option<(u32, u32)>,
    mounts: Vec<PathBuf>,
}

impl Kept {
    pub(super) fn restore_in_place(ids: (u32, u32), mounts: &[PathBuf]) -> io::Result<Self> {
        let (on_host, changes) = (File::open(KEPT_FOLDER)?, File::open("/")?);
        let kept = Self { on_host, changes, ids: Some(ids), mounts: mounts.into() };
        let is_mounted = |_: &Path, to: &Path| mounts.iter().any(|at| at == to);
        kept.as_guest(|| copy(KEPT_FOLDER.as_ref(), "/".as_ref(), &is_mounted, &|_| Ok(())))?;
        Ok(kept)
    }

    /// Before the overlay is mounted.
    pub(super) fn restore_to_overlay(ids: (u32, u32)) -> io::Result<Self> {
        let (on_host, changes) = (format!("{SHARE}{KEPT_FOLDER}"), Path::new("/changes/upper"));
        let give = |copy: &Path| {
            // A folder of the image keeps its owner and its mode.
            let original = Path::new("/image").join(copy.strip_prefix(changes).unwrap_or(copy));
            match present(fs::symlink_metadata(original))?
                .filter(|found| found.is_dir() && !copy.is_symlink())
            {
                Some(found) => {
                    lchown(copy, Some(found.uid()), Some(found.gid()))?;
                    fs::set_permissions(copy, found.permissions())
                }
                None => lchown(copy, Some(ids.0), Some(ids.1)),
            }
        };
        copy(on_host.as_ref(), changes, &|_, _| false, &give)?;
        let (on_host, changes) = (File::open(on_host)?, File::open(changes)?);
        Ok(Self { on_host, changes, ids: None, mounts: Vec::new() })
    }

    /// `path` is from the root. The host's old copy stays until the new one is whole.
    pub(super) fn save(&self, path: &Path) -> io::Result<()> {
        let folder = |file: &File| PathBuf::from(format!("/proc/self/fd/{}", file.as_raw_fd()));
        let (from, to) = (folder(&self.changes).join(path), folder(&self.on_host).join(path));
        if path.as_os_str().is_empty()
            || !path.components().all(|part| matches!(part, Component::Normal(_)))
        {
            return Ok(());
        }
        let draft = folder(&self.on_host).join(".envc-draft");
        let is_mounted = |from: &Path, _: &Path| {
            let inside = from.strip_prefix(folder(&self.changes)).unwrap_or(from);
            self.mounts.iter().any(|at| Path::new("/").join(inside).starts_with(at))
        };
        self.as_guest(|| {
            // A copy that failed may have left one.
            remove(&draft)?;
            copy(&from, &draft, &is_mounted, &|_| Ok(()))?;
            remove(&to)?;
            if present(fs::symlink_metadata(&draft))?.is_some() {
                fs::create_dir_all(to.parent().unwrap_or(&to))?;
                fs::rename(&draft, &to)?;
            }
            Ok(())
        })
    }

    fn as_guest(&self, work: impl FnOnce() -> io::Result<()> + Send) -> io::Result<()> {
        match self.ids {
            Some(ids) => as_user(ids, work),
            None => work(),
        }
    }
}

/// On a thread that has only the rights of `ids`.
pub(super) fn as_user(
    ids: (u32, u32),
    work: impl FnOnce() -> io::Result<()> + Send,
) -> io::Result<()> {
    let work = || envc_sandbox::drop_all_privileges(Some(ids)).and_then(|()| work());
    std::thread::scope(|threads| {
        let thread = std::thread::Builder::new().spawn_scoped(threads, work)?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// Copies folders, files and symlinks, and calls `made` on each copy.
fn copy(
    from: &Path,
    to: &Path,
    is_left_out: &dyn Fn(&Path, &Path) -> bool,
    made: &dyn Fn(&Path) -> io::Result<()>,
) -> io::Result<()> {
    if is_left_out(from, to) {
        return Ok(());
    }
    let Some(found) = present(fs::symlink_metadata(from))? else { return Ok(()) };
    if !found.is_dir() && to.is_symlink() {
        fs::remove_file(to)?;
    }
    if found.is_dir() {
        fs::create_dir_all(to)?;
        for entry in fs::read_dir(from)? {
            let name = entry?.file_name();
            copy(&from.join(&name), &to.join(name), is_left_out, made)?;
        }
        // Its owner must be able to move it and to empty it. One of the image's is not the guest's.
        _ = fs::set_permissions(to, PermissionsExt::from_mode(found.mode() | 0o700));
    } else if found.is_file() {
        let mut file = File::create(to)?;
        io::copy(&mut File::open(from)?, &mut file)?;
        file.set_modified(found.modified()?)?;
        file.set_permissions(PermissionsExt::from_mode(found.mode() & 0o777 | 0o400))?;
    } else if found.is_symlink() {
        symlink(fs::read_link(from)?, to)?;
    } else {
        return Ok(());
    }
    made(to)
}
