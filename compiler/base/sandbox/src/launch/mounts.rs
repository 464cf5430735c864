//! The guest's root: an overlay on the image, and what is mounted in it.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown};
use std::path::Path;
use std::process::Stdio;

use envc_error::{Context, Result};
use rustix::fs::{AtFlags, CWD, FileType, Gid, Mode, OFlags, ResolveFlags, Uid};
use rustix::io::Errno;
use rustix::mount::{MountFlags, MoveMountFlags, OpenTreeFlags, mount};

use super::{CgroupView, GUEST_ROOT, Launch, Mount, Mounted, Root, helper, sysfs};
use crate::diagnose::{During, SetupStep};

/// Leaves the working directory at the bundle, which is in memory.
pub(super) fn mount_guest(launch: &Launch) -> Result<()> {
    let make_bundle = || {
        crate::jail::make_mounts_private()?;
        let run = launch.folder.join("run");
        fs::create_dir_all(&run)?;
        mount("tmpfs", &run, "tmpfs", MountFlags::NOSUID, c"mode=700")?;
        std::env::set_current_dir(run)?;
        fs::create_dir(GUEST_ROOT)
    };
    make_bundle().during(SetupStep::Mounts)?;
    match &launch.root {
        // Some file systems, such as a container's own overlay, cannot take an overlay's changes.
        Root::Overlay { image, keeps_changes } => overlay(launch, image, &launch.folder)
            .or_else(|error| {
                if *keeps_changes { Err(error) } else { overlay(launch, image, Path::new(".")) }
            })
            .during(SetupStep::Overlay)?,
        Root::Shared => mount("tmpfs", GUEST_ROOT, "tmpfs", MountFlags::NOSUID, c"mode=755")
            .during(SetupStep::Mounts)?,
    }

    let root = File::open(GUEST_ROOT).during(SetupStep::Overlay)?;
    let guest = GuestRoot { root: &root, owner: launch.owner };
    // The user's own mask could keep the guest out of what is made here.
    let mask = rustix::process::umask(0o022.into());
    // A definition that mounts something there has chosen what the guest sees.
    let has_own_sys = launch.mounts.iter().any(|mount| mount.at.starts_with("/sys"));
    if let Some(view) = launch.cgroup_view.as_ref().filter(|_| !has_own_sys) {
        guest.mount_sys(view).could_not("mount /sys in the guest")?;
    }
    for (number, mount) in launch.mounts.iter().enumerate() {
        guest
            .mount(mount, number)
            .could_not(format_args!("mount {} in the guest", mount.at.display()))?;
    }
    rustix::process::umask(mask);
    if matches!(launch.root, Root::Shared) {
        let sealed = MountFlags::BIND | MountFlags::NOSUID | MountFlags::RDONLY;
        rustix::mount::mount_remount(GUEST_ROOT, sealed, "").during(SetupStep::Mounts)?;
    }
    Ok(())
}

/// The runtime needs a `/proc` for its own processes. It must not make cgroups: those would
/// take the guest out of the task's, and outlive a killed envc.
pub(super) fn mount_for_runtime() -> Result<()> {
    let inert = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    mount("proc", "/proc", "proc", inert, None).during(SetupStep::Proc)?;
    let cgroups = Path::new("/sys/fs/cgroup");
    if cgroups.is_dir() {
        // The kernel refuses to mount a file system straight on top of itself.
        mount("tmpfs", cgroups, "tmpfs", inert, None).during(SetupStep::Mounts)?;
        mount("cgroup2", cgroups, "cgroup2", inert, None).during(SetupStep::Mounts)?;
        rustix::mount::mount_remount(cgroups, inert | MountFlags::BIND | MountFlags::RDONLY, "")
            .during(SetupStep::Mounts)?;
    }
    Ok(())
}

fn overlay(launch: &Launch, image: &Path, folder: &Path) -> io::Result<()> {
    let [upper, work] = ["upper", "overlay"].map(|name| folder.join(name));
    for each in [&upper, &work] {
        fs::create_dir_all(each)?;
        fs::set_permissions(each, PermissionsExt::from_mode(0o755))?;
    }
    // By descriptor, since the options have no safe way to spell every path.
    let folders = [File::open(image)?, File::open(upper)?, File::open(work)?];
    let [lower, upper, work] =
        folders.each_ref().map(|each| format!("/proc/self/fd/{}", each.as_raw_fd()));
    let attributes = if launch.owner.is_none() { ",userxattr" } else { ",index=off,metacopy=off" };
    // Without `volatile`, unmounting would wait for all of the disk's pending writes.
    let options = format!("lowerdir={lower},upperdir={upper},workdir={work},volatile{attributes}");
    let options = std::ffi::CString::new(options)?;
    Ok(mount("overlay", GUEST_ROOT, "overlay", MountFlags::NOSUID, &*options)?)
}

struct GuestRoot<'a> {
    root: &'a File,
    owner: Option<(u32, u32)>,
}

impl GuestRoot<'_> {
    fn mount(&self, Mount { at, what, writable }: &Mount, number: usize) -> io::Result<()> {
        let scratch = format!("mount-{number}");
        let tree = match what {
            Mounted::Host(path) => self.mapped_clone(path, false)?,
            Mounted::Own(path) => self.mapped_clone(path, true)?,
            Mounted::Given(path) => {
                self.owner.map_or(Ok(()), |owner| give(path, owner))?;
                clone(CWD, path)?
            }
            Mounted::Itself => clone(open(self.root, at)?.as_fd(), Path::new(""))?,
            Mounted::Nothing if open(self.root, at).is_ok_and(|there| !is_folder(&there)) => {
                self.file(&scratch, b"", 0o644)?
            }
            Mounted::Nothing => {
                fs::create_dir(&scratch)?;
                fs::set_permissions(&scratch, PermissionsExt::from_mode(0o555))?;
                clone(CWD, scratch.as_ref())?
            }
            Mounted::Bytes(bytes) => self.file(&scratch, bytes, 0o644)?,
            Mounted::Secret(bytes) => self.file(&scratch, bytes, 0o600)?,
        };
        let read_only = if *writable { 0 } else { libc::MOUNT_ATTR_RDONLY };
        set_attributes(&tree, libc::MOUNT_ATTR_NOSUID | libc::MOUNT_ATTR_NODEV | read_only, None)?;
        self.attach(tree, at)
    }

    fn mount_sys(&self, view: &CgroupView) -> io::Result<()> {
        let tree = sysfs::assemble(view)?;
        let inert = libc::MOUNT_ATTR_NOSUID | libc::MOUNT_ATTR_NODEV | libc::MOUNT_ATTR_NOEXEC;
        set_attributes(&tree, inert | libc::MOUNT_ATTR_RDONLY, None)?;
        self.attach(tree, Path::new("/sys"))
    }

    fn attach(&self, tree: OwnedFd, at: &Path) -> io::Result<()> {
        let target = mount_point(self.root, at, is_folder(&tree), self.owner)?;
        let flags =
            MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
        Ok(rustix::mount::move_mount(tree, "", target, "", flags)?)
    }

    fn file(&self, name: &str, bytes: &[u8], mode: u32) -> io::Result<OwnedFd> {
        fs::write(name, bytes)?;
        fs::set_permissions(name, PermissionsExt::from_mode(mode))?;
        self.owner.map_or(Ok(()), |(uid, gid)| lchown(name, Some(uid), Some(gid)))?;
        clone(CWD, name.as_ref())
    }

    /// A mount of `path` in which its owner is the guest's user.
    fn mapped_clone(&self, path: &Path, is_own: bool) -> io::Result<OwnedFd> {
        let tree = clone(CWD, path)?;
        let Some(owner) = self.owner else { return Ok(tree) };
        let found = fs::metadata(path)?;
        let mapped = id_mapping((found.uid(), found.gid()), owner).and_then(|mapping| {
            set_attributes(&tree, libc::MOUNT_ATTR_IDMAP, Some(mapping.as_fd()))
        });
        // Where the file system cannot map ids, the guest has only its own uid's rights.
        if mapped.is_err() && is_own {
            give(path, owner)?;
        }
        Ok(tree)
    }
}

/// Symlinks are resolved within `root`.
fn open(root: impl AsFd, path: &Path) -> Result<OwnedFd, Errno> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    loop {
        match rustix::fs::openat2(&root, path, flags, Mode::empty(), ResolveFlags::IN_ROOT) {
            Err(Errno::AGAIN) => {}
            result => return result,
        }
    }
}

/// Opens `path` below `root`. What is missing of it is made, and given to `owner`. That includes
/// what a dangling symlink names.
pub fn mount_point(
    root: &File,
    path: &Path,
    is_folder: bool,
    owner: Option<(u32, u32)>,
) -> io::Result<OwnedFd> {
    let (Err(Errno::NOENT), Some(above), Some(name)) =
        (open(root, path), path.parent(), path.file_name())
    else {
        return Ok(open(root, path)?);
    };
    let parent = mount_point(root, above, true, owner)?;
    // This ends, since the kernel has followed the same links and found no loop.
    if let Ok(link) = rustix::fs::readlinkat(&parent, name, Vec::new()) {
        let named = above.join(OsStr::from_bytes(link.as_bytes()));
        return mount_point(root, &named, is_folder, owner);
    }
    let make = || match is_folder {
        true => rustix::fs::mkdirat(&parent, name, 0o755.into()),
        false => rustix::fs::mknodat(&parent, name, FileType::RegularFile, 0o644.into(), 0),
    };
    match (make(), owner) {
        // A mount that shows its owner as the guest has no id for root.
        (Err(Errno::OVERFLOW), Some(owner)) => as_owner_of_files(owner, make)?,
        (Ok(()), Some((uid, gid))) => {
            let (uid, gid) = (Some(Uid::from_raw(uid)), Some(Gid::from_raw(gid)));
            rustix::fs::chownat(&parent, name, uid, gid, AtFlags::SYMLINK_NOFOLLOW)?
        }
        (made, _) => made?,
    }
    Ok(open(root, path)?)
}

fn as_owner_of_files<T>(ids: (u32, u32), work: impl FnOnce() -> T) -> T {
    // SAFETY: both take only a number, act on this thread, and return the number that it had.
    let switch = |(uid, gid)| unsafe { (libc::setfsuid(uid) as u32, libc::setfsgid(gid) as u32) };
    let own = switch(ids);
    let outcome = work();
    switch(own);
    outcome
}

fn is_folder(handle: &OwnedFd) -> bool {
    rustix::fs::fstat(handle).is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode).is_dir())
}

fn clone(base: BorrowedFd, path: &Path) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    let flags = flags | OpenTreeFlags::AT_RECURSIVE | OpenTreeFlags::AT_EMPTY_PATH;
    Ok(rustix::mount::open_tree(base, path, flags)?)
}

/// On the whole tree of mounts, so that none below a read-only one stays writable.
fn set_attributes(tree: &OwnedFd, attributes: u64, mapping: Option<BorrowedFd>) -> io::Result<()> {
    let userns_fd = mapping.map_or(0, |mapping| mapping.as_raw_fd() as u64);
    let change = libc::mount_attr { attr_set: attributes, attr_clr: 0, propagation: 0, userns_fd };
    let flags = libc::AT_EMPTY_PATH | libc::AT_RECURSIVE;
    let (tree, size) = (tree.as_raw_fd(), size_of_val(&change));
    // SAFETY: the kernel reads one `mount_attr` of the given size.
    let result =
        unsafe { libc::syscall(libc::SYS_mount_setattr, tree, c"".as_ptr(), flags, &change, size) };
    crate::checked(result).map(drop)
}

/// A user namespace that shows the ids `from` as `to`. Only a process can make one.
fn id_mapping(from: (u32, u32), to: (u32, u32)) -> io::Result<File> {
    let mut command = helper(crate::worker::NAME);
    let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
    let mut child = command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).spawn()?;
    drop(command);
    let map = || {
        crate::channel::receive_line::<Result<()>>(&mut io::BufReader::new(&ours));
        fs::write(format!("/proc/{}/uid_map", child.id()), format!("{} {} 1", from.0, to.0))?;
        fs::write(format!("/proc/{}/gid_map", child.id()), format!("{} {} 1", from.1, to.1))?;
        File::open(format!("/proc/{}/ns/user", child.id()))
    };
    let mapping = map();
    drop(ours);
    child.wait()?;
    mapping
}

/// Changes the owner of `path` and everything in it.
pub fn give(path: &Path, (uid, gid): (u32, u32)) -> io::Result<()> {
    let found = fs::symlink_metadata(path)?;
    // Even a change to the same owner would make the file look touched.
    if (found.uid(), found.gid()) != (uid, gid) {
        lchown(path, Some(uid), Some(gid))?;
    }
    if found.is_dir() {
        fs::read_dir(path)?.try_for_each(|entry| give(&entry?.path(), (uid, gid)))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_dangling_symlink_is_followed_within_the_root_and_a_loop_is_an_error() {
        let folder = tempfile::tempdir().unwrap();
        let (top, root) = (folder.path(), File::open(folder.path()).unwrap());
        fs::create_dir(top.join("etc")).unwrap();
        for (link, to) in
            [("etc/a", "../../run/b"), ("run", "/var/run"), ("c", "none/../c"), ("d", "d")]
        {
            symlink(to, top.join(link)).unwrap();
        }
        let open = |path: &str| mount_point(&root, Path::new(path), false, None);
        assert!(open("/etc/a").is_ok() && top.join("var/run/b").is_file());
        assert!(open("/c").is_err() && open("/d").is_err());
    }
}
