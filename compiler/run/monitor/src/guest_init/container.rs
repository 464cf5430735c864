//! A container that an engine has started: it is checked, and given what the engine must not see.

use std::fs;
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};

use envc_image::keystore;
use envc_sandbox::network::{RESOLVER_FILE, resolver_settings};
use envc_sandbox::present;

use super::kept::Kept;
use super::{GuestRoot, about};
use crate::plan::KEPT_FOLDER;
use crate::{ContainerPlan, Content, GuestPlan, PlacedFile};

/// The engine mounts a file system in memory here.
const MEMORY: &str = "/run/envc";

pub(super) fn enter(guest: &GuestPlan, container: &ContainerPlan) -> io::Result<GuestRoot> {
    if fs::metadata(KEPT_FOLDER)?.uid() != guest.ids.0 {
        return Err(io::Error::other(
            "the engine maps ids, as rootless Docker does; use Podman or runc",
        ));
    }
    check_limits(guest, container)?;
    // The first line is a heading.
    if fs::read_to_string("/proc/net/route")?.lines().count() > 1 {
        return Err(unenforced("give the guest an empty network".into()));
    }
    check_rights(&container.rights, &fs::read_to_string("/proc/self/mountinfo")?)?;
    if guest.ids != container.image_ids {
        renumber(guest, container)?;
    }
    for (number, file) in container.files.iter().enumerate() {
        about(&file.at, place(file, &format!("{MEMORY}/file-{number}"), guest.ids))?;
    }
    give_folders_above_mounts(guest, &container.home)?;
    // An engine's own mount there cannot be removed, and is written to.
    _ = fs::remove_file(RESOLVER_FILE);
    about(RESOLVER_FILE, fs::write(RESOLVER_FILE, resolver_settings()))?;
    // Last, so that no link of the guest's is followed by root.
    let kept = Kept::restore_in_place(guest.ids, &guest.mounts)?;
    Ok(GuestRoot { kept, cgroup: None, refusals: super::limits::in_container(), caches: None })
}

fn unenforced(what: String) -> io::Error {
    io::Error::other(format!("target-cannot-enforce: the engine did not {what}"))
}

/// An engine that cannot apply a limit only warns.
fn check_limits(guest: &GuestPlan, container: &ContainerPlan) -> io::Result<()> {
    let number = |files: [&str; 2]| {
        let text =
            files.iter().find_map(|name| fs::read_to_string(format!("/sys/fs/cgroup/{name}")).ok());
        text?.split_whitespace().next()?.parse::<u64>().ok()
    };
    let quota = container.cpus.map(|count| (count * 100_000.0).ceil() as u64);
    for (name, wanted, files) in [
        ("memory", guest.memory, ["memory.max", "memory/memory.limit_in_bytes"]),
        ("processes", guest.processes.map(u64::from), ["pids.max", "pids/pids.max"]),
        ("cpus", quota, ["cpu.max", "cpu/cpu.cfs_quota_us"]),
    ] {
        if wanted.is_some_and(|most| number(files).is_none_or(|found| found > most)) {
            return Err(unenforced(format!("limit `{name}`")));
        }
    }
    Ok(())
}

/// Older engines leave writable what is mounted below a read-only folder.
fn check_rights(rights: &[(PathBuf, bool)], mount_table: &str) -> io::Result<()> {
    for line in mount_table.lines() {
        let [_, _, _, _, at, options, ..] = Vec::from_iter(line.split(' '))[..] else {
            return Err(io::Error::other(format!("cannot tell what this mount is: {line}")));
        };
        let escapes = [("\\040", " "), ("\\011", "\t"), ("\\012", "\n"), ("\\134", "\\")];
        let at = escapes.iter().fold(at.to_owned(), |text, (from, to)| text.replace(from, to));
        let nearest = rights.iter().rfind(|(place, _)| Path::new(&at).starts_with(place));
        if nearest.is_some_and(|(_, writable)| !writable) && !options.starts_with("ro") {
            return Err(unenforced(format!("make {at} read-only")));
        }
    }
    Ok(())
}

/// Gives the image's user the ids that it runs with.
fn renumber(guest: &GuestPlan, container: &ContainerPlan) -> io::Result<()> {
    let ((old_uid, old_gid), (uid, gid)) = (container.image_ids, guest.ids);
    for (path, old, new) in [
        ("/etc/passwd", format!(":{old_uid}:{old_gid}:"), format!(":{uid}:{gid}:")),
        ("/etc/group", format!(":{old_gid}:"), format!(":{gid}:")),
    ] {
        let text = about(path, fs::read_to_string(path))?;
        about(path, fs::write(path, text.replace(&old, &new)))?;
    }
    let mut pending = vec![container.home.clone()];
    while let Some(path) = pending.pop() {
        let is_image = |_: &_| !guest.mounts.iter().any(|at| path.starts_with(at));
        let Some(found) = present(fs::symlink_metadata(&path))?.filter(is_image) else {
            continue;
        };
        about(&path, lchown(&path, Some(uid), Some(gid)))?;
        if found.is_dir() {
            for entry in fs::read_dir(path)? {
                pending.push(entry?.path());
            }
        }
    }
    Ok(())
}

/// An engine makes them as root, which would close a folder such as `~/.local` to the user.
fn give_folders_above_mounts(guest: &GuestPlan, home: &Path) -> io::Result<()> {
    let above = guest.mounts.iter().flat_map(|at| at.ancestors().skip(1));
    let in_home = above.filter(|folder| folder.starts_with(home) && *folder != home);
    // A link on the way could lead into a folder of the host.
    for folder in in_home.filter(|folder| folder.canonicalize().is_ok_and(|real| real == *folder)) {
        about(folder, lchown(folder, Some(guest.ids.0), Some(guest.ids.1)))?;
    }
    Ok(())
}

/// As a link to `held`, so that a secret is on no disk.
fn place(
    PlacedFile { at, content }: &PlacedFile,
    held: &str,
    (uid, gid): (u32, u32),
) -> io::Result<()> {
    let bytes = match content {
        Content::Public(bytes) | Content::Secret(bytes) => bytes.clone(),
        Content::BeforeImages(bytes) => {
            [bytes.clone(), present(fs::read(at))?.unwrap_or_default()].concat()
        }
        Content::JavaStoreOf(path) => {
            keystore::trusting(&String::from_utf8_lossy(&fs::read(path)?))
        }
    };
    fs::write(held, bytes)?;
    let mode = if matches!(content, Content::Secret(_)) { 0o400 } else { 0o444 };
    fs::set_permissions(held, PermissionsExt::from_mode(mode))?;
    lchown(held, Some(uid), Some(gid))?;
    let folder = at.parent().unwrap_or(at);
    envc_sandbox::mount_point(&fs::File::open("/")?, folder, true, Some((uid, gid)))?;
    _ = fs::remove_file(at);
    symlink(held, at)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_writable_mount_below_a_read_only_one_is_refused() {
        let rights = [("/my data".into(), false), ("/my data/out".into(), true)];
        let check = |at: &str, options: &str| {
            check_rights(&rights, &format!("9 1 8:1 / {at} {options},relatime - ext4 /dev/a rw"))
                .is_ok()
        };
        assert!(
            check("/my\\040data", "ro") && check("/my\\040data/out", "rw") && check("/tmp", "rw")
        );
        assert!(!check("/my\\040data/disk", "rw"));
    }
}
