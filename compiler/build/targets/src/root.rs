//! The unpacked tree that all tasks of one image share, read-only.
//!
//! The first task does not wait for the tree to reach the disk. Until it is known to have, a link
//! beside it names the boot that wrote it, and any other boot unpacks it again.

use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io, thread};

use envc_error::{Context, Result};
use envc_image::Layer;
use envc_sandbox::{Ids, present};
use envc_store::{Store, boot_id};
use serde::{Deserialize, Serialize};

use crate::Image;

/// By then the kernel has written the tree by itself, so a sync has little to wait for.
const WRITTEN_AFTER: Duration = Duration::from_secs(45);

#[derive(Serialize, Deserialize)]
pub struct RootJob {
    layers: Vec<Layer>,
    path: PathBuf,
    has_owners: bool,
}

/// With `has_owners` its files have their real owners; without, all are the user's. If it is not
/// in the store yet, `in_worker` must run [`unpack_root`].
pub fn shared_root(
    image: &Image,
    store: &Store,
    has_owners: bool,
    in_worker: impl Fn(RootJob) -> Result<()>,
) -> Result<PathBuf> {
    let folder = store.artifacts().join(format!("root-{}", image.tree_digest().hex()));
    let path = folder.join(if has_owners { "owned" } else { "flat" });
    let is_whole = || is_whole(&path).could_not("read the store");
    if !is_whole()? {
        // The tree has setuid programs, which other users of the host must not reach.
        let made = fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder);
        let lock = made.and_then(|()| fs::File::open(&folder));
        tracing::debug!("waiting for other tasks that unpack this image");
        let _held =
            lock.and_then(|lock| lock.lock().map(|()| lock)).could_not("write to the store")?;
        if !is_whole()? {
            tracing::info!("unpacking the image for its first task");
            in_worker(RootJob {
                layers: image.rootfs.layers.clone(),
                path: path.clone(),
                has_owners,
            })?;
        }
    }
    sync_later(unsynced(&path));
    Ok(path)
}

pub fn unpack_root(job: &RootJob, store: &Store, ids: Ids) -> Result<()> {
    let draft = store.scratch().join("root");
    let shown = if job.has_owners { ids } else { Ids::Single };
    envc_image::unpack_shared(&job.layers, &draft, store, ids, shown)?;
    let put_in_place = || {
        present(fs::rename(&job.path, store.scratch().join("doubtful-root")))?;
        present(fs::remove_file(unsynced(&job.path)))?;
        symlink(boot_id()?, unsynced(&job.path))?;
        fs::rename(draft, &job.path)
    };
    put_in_place().could_not("write to the store")
}

fn unsynced(root: &Path) -> PathBuf {
    root.with_extension("unsynced")
}

fn is_whole(root: &Path) -> io::Result<bool> {
    // The link is read first, since it changes only while there is no tree.
    let is_doubtful = match present(fs::read_link(unsynced(root)))? {
        Some(writer) => writer != Path::new(&boot_id()?),
        None => false,
    };
    Ok(!is_doubtful && root.is_dir())
}

/// If this fails, or envc ends first, the link stays for the next task.
fn sync_later(link: PathBuf) {
    let Ok(written) = fs::symlink_metadata(&link).and_then(|it| it.modified()) else { return };
    let pause = WRITTEN_AFTER.saturating_sub(written.elapsed().unwrap_or_default());
    let sync = move || {
        thread::sleep(pause);
        rustix::fs::syncfs(fs::File::open(link.with_file_name(""))?)?;
        fs::remove_file(link)
    };
    if pause.is_zero() {
        _ = sync();
    } else {
        _ = thread::Builder::new().spawn(sync);
    }
}
