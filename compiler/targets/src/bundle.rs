//! An OCI runtime bundle for this machine and this user.

use std::fs;
use std::path::{Path, PathBuf};

use envc_error::{Context, Error, Result};
use envc_sandbox::{IdMap, IdRange, Ids};
use envc_store::Store;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Image, Output};

/// Marks a bundle as envc's, and so as safe to replace.
const TREE_ANNOTATION: &str = "envc.tree";

#[derive(Serialize, Deserialize)]
pub struct BundleJob {
    image: Image,
    path: PathBuf,
    redo: bool,
}

impl BundleJob {
    pub(crate) fn new(image: &Image, path: &Path, output: &Output) -> Self {
        Self { image: image.clone(), path: path.into(), redo: output.redo }
    }
}

/// Runs in a worker. Returns a warning if the bundle falls short of the image.
pub fn write_bundle(job: &BundleJob, store: &Store, map: &IdMap) -> Result<Option<String>> {
    let BundleJob { image, path, redo } = job;
    let action = format!("write {}", path.display());
    let warning = check_user(image, map)?;
    let folder = path.parent().unwrap_or(path);
    let lock = fs::File::open(folder).could_not(&action)?;
    lock.lock().could_not(&action)?;

    let config = format!("{:#}\n", runtime_config(image, map));
    let old = fs::read_to_string(path.join("config.json")).unwrap_or_default();
    if !redo && old == config && path.join("rootfs").is_dir() {
        return Ok(warning);
    }
    if fs::read_dir(path).is_ok_and(|mut entries| entries.next().is_some())
        && !old.contains(TREE_ANNOTATION)
    {
        return Err(Error::input(format!(
            "{} exists and is not a bundle of envc's",
            path.display()
        ))
        .help("move it away, or choose another --out"));
    }

    // These names are fixed, so the next run clears what a killed one left.
    let [draft, replaced] = ["new", "old"].map(|age| folder.join(format!(".envc-{age}-bundle")));
    let clear = || [&draft, &replaced].map(fs::remove_dir_all);
    let _ = clear();
    let make = || {
        // The tree has setuid programs, which other users of the host must not reach.
        std::os::unix::fs::DirBuilderExt::mode(&mut fs::DirBuilder::new(), 0o700)
            .create(&draft)
            .could_not(&action)?;
        envc_image::extract(&image.rootfs.layers, &draft.join("rootfs"), store, map.kind)?;
        fs::write(draft.join("config.json"), config).could_not(&action)?;
        if path.is_dir() {
            fs::rename(path, &replaced).could_not(&action)?;
        }
        fs::rename(&draft, path).could_not(&action)
    };
    let made = make();
    let _ = clear();
    made.map(|()| warning)
}

fn check_user(image: &Image, map: &IdMap) -> Result<Option<String>> {
    let uid = image.rootfs.account.uid;
    if map.kind != Ids::Single || uid == 0 {
        return Ok(None);
    }
    let fact = "target-cannot-enforce: with one mapped id, a bundle can run only as its own root";
    let mend = "give your user ranges in /etc/subuid and /etc/subgid, and install `newuidmap`";
    match image.settings.names_user {
        true => Err(Error::outside(format!("{fact}, not as uid {uid}")).help(mend)),
        false => Ok(Some(format!("{fact}, without capabilities; to run as uid {uid}, {mend}"))),
    }
}

fn runtime_config(image: &Image, map: &IdMap) -> Value {
    let Image { settings, rootfs, .. } = image;
    let (account, (variables, command)) = (&rootfs.account, image.process());
    let (uid, gid) = if map.kind == Ids::Single { (0, 0) } else { (account.uid, account.gid) };
    let mount = |at: &str, kind: &str, options: &str| json!({ "destination": at, "type": kind, "source": kind, "options": Vec::from_iter(options.split(',')) });
    let rootless = map.kind != Ids::Host;
    let namespaces = ["pid", "network", "ipc", "uts", "mount", "cgroup"]
        .into_iter()
        .chain(rootless.then_some("user"));
    let mut config = json!({
        "ociVersion": "1.0.2",
        "annotations": { TREE_ANNOTATION: image.tree_digest() },
        "hostname": "envc",
        "root": { "path": "rootfs", "readonly": true },
        "process": {
            "terminal": false,
            "user": { "uid": uid, "gid": gid },
            "args": command,
            "env": variables,
            "cwd": settings.working_folder,
            "capabilities": { "bounding": [], "effective": [], "permitted": [] },
            "noNewPrivileges": true,
        },
        "mounts": [
            mount("/proc", "proc", "nosuid,noexec,nodev"),
            mount("/dev", "tmpfs", "nosuid,mode=755,size=64m"),
            mount("/dev/pts", "devpts", "nosuid,noexec,newinstance,ptmxmode=0666,mode=0620"),
            mount("/dev/shm", "tmpfs", "nosuid,noexec,nodev,mode=1777,size=64m"),
            mount("/tmp", "tmpfs", "nosuid,nodev,mode=1777"),
        ],
        "linux": {
            "namespaces": Vec::from_iter(namespaces.map(|kind| json!({ "type": kind }))),
            "maskedPaths": ["/proc/acpi", "/proc/kcore", "/proc/keys", "/proc/scsi", "/proc/timer_list"],
            "readonlyPaths": ["/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"],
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
    config
}
