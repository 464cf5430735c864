//! An OCI runtime bundle for this machine and this user.

mod limits;

use std::path::{Path, PathBuf};

use envc_error::{Error, Result};
use envc_oci::PulledImage;
use envc_sandbox::{IdMap, IdRange, Ids};
use envc_store::Store;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::oci::{layers_of, tree_digest};
use crate::{Artifact, Output, Stored};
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

pub(crate) fn write(stored: &Stored, path: PathBuf, output: &Output) -> Result<Artifact> {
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
        limits: stored.resources.as_ref().map(Limits::of).unwrap_or_default(),
        path: path.clone(),
        redo: output.redo,
    };
    Ok(Artifact { digest, path, platforms, warning: (output.in_worker)(job)? })
}

impl Stored {
    /// Needed before a bundle is made of an image that was not built here.
    pub fn check_layers(&self, store: &Store) -> Result<()> {
        crate::check_layers(&layers_of(&self.native(store)?), store)
    }
}

/// Runs in a worker. Returns a warning if the bundle falls short of the image.
pub fn write_bundle(job: &BundleJob, store: &Store, map: &IdMap) -> Result<Option<String>> {
    let BundleJob { image, path, redo, limits, .. } = job;
    let warnings = check_user(job, map)?.into_iter().chain(limits.warning(map.kind != Ids::Host));
    let warning = warnings.reduce(|first, second| format!("{first}; {second}"));
    let config = format!("{:#}\n", runtime_config(job, map));
    let extract = |root: &Path| envc_image::extract(&layers_of(image), root, store, map.kind);
    crate::bundle_folder::write(path, &config, *redo, store, extract).map(|()| warning)
}

fn check_user(job: &BundleJob, map: &IdMap) -> Result<Option<String>> {
    let uid = job.owner.0;
    if map.kind != Ids::Single || uid == 0 {
        return Ok(None);
    }
    let fact = "target-cannot-enforce: with one mapped id, a bundle can run only as its own root";
    let mend = "give your user ranges in /etc/subuid and /etc/subgid, and install `newuidmap`";
    match job.names_user {
        true => Err(Error::outside(format!("{fact}, not as uid {uid}")).help(mend)),
        false => Ok(Some(format!("{fact}, without capabilities; to run as uid {uid}, {mend}"))),
    }
}

fn runtime_config(BundleJob { image, owner, limits, .. }: &BundleJob, map: &IdMap) -> Value {
    let (uid, gid) = if map.kind == Ids::Single { (0, 0) } else { *owner };
    let mount = |at: &str, kind: &str, options: &str| json!({ "destination": at, "type": kind, "source": kind, "options": Vec::from_iter(options.split(',')) });
    let rootless = map.kind != Ids::Host;
    let namespaces = ["pid", "network", "ipc", "uts", "mount", "cgroup"]
        .into_iter()
        .chain(rootless.then_some("user"));
    let mut config = json!({
        "ociVersion": "1.0.2",
        "annotations": { TREE_ANNOTATION: tree_digest(&layers_of(image)) },
        "hostname": "envc",
        "root": { "path": "rootfs", "readonly": true },
        "process": {
            "terminal": false,
            "user": { "uid": uid, "gid": gid },
            "args": image.command,
            "env": image.env,
            "cwd": Path::new("/").join(&image.working_folder),
            "capabilities": { "bounding": [], "effective": [], "permitted": [] },
            "noNewPrivileges": true,
        },
        "mounts": [
            mount("/proc", "proc", "nosuid,noexec,nodev"),
            mount("/dev", "tmpfs", "nosuid,mode=755,size=64m"),
            mount("/dev/pts", "devpts", "nosuid,noexec,newinstance,ptmxmode=0666,mode=0620"),
            mount("/dev/shm", "tmpfs", &format!("nosuid,noexec,nodev,mode=1777,size={}", limits.shared_memory())),
            mount("/tmp", "tmpfs", &format!("nosuid,nodev,mode=1777,size={}", limits.size_of_tmp())),
        ],
        "linux": {
            "namespaces": Vec::from_iter(namespaces.map(|kind| json!({ "type": kind }))),
            "maskedPaths": ["/proc/acpi", "/proc/kcore", "/proc/keys", "/proc/scsi", "/proc/timer_list"],
            "readonlyPaths": ["/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"],
            "seccomp": envc_sandbox::bundle_profile(),
        },
    });
    let mappings = |ranges: &[IdRange]| {
        ranges
            .iter()
            .map(|r| json!({ "containerID": r.inside, "hostID": r.outside, "size": r.count }))
            .collect()
    };
    if rootless {
        config["linux"]["uidMappings"] = mappings(&map.users);
        config["linux"]["gidMappings"] = mappings(&map.groups);
    } else {
        config["linux"]["resources"] = json!({ "devices": [{ "allow": false, "access": "rwm" }] });
    }
    limits.add_to(&mut config, rootless);
    config
}
