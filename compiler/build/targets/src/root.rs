//! The unpacked tree that all tasks of one image share, read-only.

use std::fs;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use envc_error::{Context, Result};
use envc_image::Layer;
use envc_sandbox::Ids;
use envc_store::Store;
use serde::{Deserialize, Serialize};

use crate::Image;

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
    if !path.is_dir() {
        // The tree has setuid programs, which other users of the host must not reach.
        let made = fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder);
        let lock = made.and_then(|()| fs::File::open(&folder));
        tracing::debug!("waiting for other tasks that unpack this image");
        let _held =
            lock.and_then(|lock| lock.lock().map(|()| lock)).could_not("write to the store")?;
        if !path.is_dir() {
            tracing::info!("unpacking the image for its first task");
            in_worker(RootJob {
                layers: image.rootfs.layers.clone(),
                path: path.clone(),
                has_owners,
            })?;
        }
    }
    Ok(path)
}

pub fn unpack_root(job: &RootJob, store: &Store, ids: Ids) -> Result<()> {
    let draft = store.scratch().join("root");
    let shown = if job.has_owners { ids } else { Ids::Single };
    envc_image::unpack_shared(&job.layers, &draft, store, ids, shown)?;
    fs::rename(draft, &job.path).could_not("write to the store")
}
