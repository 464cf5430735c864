//! An OCI runtime bundle for this machine and this user.

mod limits;

use std::path::{Path, PathBuf};

use envc_error::{Error, Result};
use envc_oci::PulledImage;
use envc_sandbox::{IdMap, Ids, bundle_profile, oci};
use envc_store::Store;
use oci_spec::runtime::LinuxNamespaceType;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::oci::{layers_of, tree_digest};
use crate::{Artifact, Output, StoredImage};
use limits::Limits;

/// Marks a bundle as envc's, and so as safe to replace.
const TREE_ANNOTATION: &str = "envc.tree";

#[derive(Serialize, Deserialize)]
pub struct BundleJob {
    image: PulledImage,
    owner: (u32, u32),
    names_user: bool,
    limits: Limits,
    path: PathBuf,
    redo: bool,
}

pub(crate) fn write(stored: &StoredImage, path: PathBuf, output: &Output) -> Result<Artifact> {
    let image = stored.native(output.store)?;
    let numbers = |(uid, gid): (&str, &str)| uid.parse().ok().zip(gid.parse().ok());
    let owner = match &*image.user {
        "" | "0" | "root" => Some((0, 0)),
        user => user.split_once(':').and_then(numbers),
    };
    let Some(owner) = owner.filter(|_| !image.command.is_empty()) else {
        return Err(Error::input("a bundle needs an image with a command, and a user as UID:GID")
            .help("use it as the `from` of a definition, and build that"));
    };
    let (digest, platforms) =
        (tree_digest(&layers_of(&image)), vec![format!("linux/{}", image.architecture)]);
    let job = BundleJob {
        image,
        owner,
        names_user: stored.names_user,
        limits: Limits::of(&stored.promises),
        path: path.clone(),
        redo: output.redo,
    };
    Ok(Artifact { digest, path, platforms, warning: (output.in_worker)(job)? })
}

/// Runs in a worker. Returns a warning if the bundle falls short of the image.
pub fn write_bundle(job: &BundleJob, store: &Store, map: &IdMap) -> Result<Option<String>> {
    let BundleJob { image, path, redo, limits, .. } = job;
    let warnings = check_user(job, map)?.into_iter().chain(limits.warning(map.kind != Ids::Host));
    let warning = warnings.reduce(|first, second| format!("{first}; {second}"));
    let config = format!("{:#}\n", runtime_config(job, map).map_err(Error::outside)?);
    let extract = |root: &Path| envc_image::extract(&layers_of(image), root, store, map.kind);
    crate::bundle_folder::write(path, &config, *redo, store, extract).map(|()| warning)
}

fn check_user(job: &BundleJob, map: &IdMap) -> Result<Option<String>> {
    let uid = job.owner.0;
    if map.kind != Ids::Single || uid == 0 {
        return Ok(None);
    }
    let fact = "target-cannot-enforce: with one mapped id, a bundle can run only as its own root";
    let fix = "give your user ranges in /etc/subuid and /etc/subgid, and install `newuidmap`";
    match job.names_user {
        true => Err(Error::outside(format!("{fact}, not as uid {uid}")).help(fix)),
        false => Ok(Some(format!("{fact}, without capabilities; to run as uid {uid}, {fix}"))),
    }
}

fn runtime_config(job: &BundleJob, map: &IdMap) -> oci_spec::Result<Value> {
    use LinuxNamespaceType::{Cgroup, Ipc, Mount, Network, Pid, Uts};
    let BundleJob { image, owner, limits, .. } = job;
    let ids = if map.kind == Ids::Single { (0, 0) } else { *owner };
    let folder = Path::new("/").join(&image.working_folder);
    let mut process = oci::process(ids, [&image.command, &image.env], folder, None)?;
    let is_rootless = map.kind != Ids::Host;
    let ranges = is_rootless.then_some([&map.users[..], &map.groups]);
    let mut linux = oci::linux(&[Pid, Network, Ipc, Uts, Mount, Cgroup], ranges, bundle_profile())?;
    linux.set_resources(limits.cgroups(is_rootless)?);
    if is_rootless {
        process.set_rlimits(Some(vec![limits.process_rlimit()?]));
    }
    let mut spec = oci::spec(process, linux, "64m", &limits.in_memory())?;
    let tree = tree_digest(&layers_of(image)).to_string();
    spec.set_annotations(Some([(TREE_ANNOTATION.into(), tree)].into()));
    // A `Value` sorts its keys.
    Ok(serde_json::to_value(spec)?)
}
