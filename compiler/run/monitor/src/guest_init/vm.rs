//! A VM's root: an overlay on the image, the task's mounts, and its limits. The initramfs has
//! loaded the modules and mounted the shared folder.

use std::ffi::CString;
use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use envc_sandbox::oci::READ_ONLY;
use rustix::fs::{CWD, FileType, Mode};
use rustix::mount::{MountFlags, MoveMountFlags, OpenTreeFlags};

use super::kept::Kept;
use super::{GuestRoot, about};
use crate::GuestPlan;
use crate::plan::SHARE;

const NEW_ROOT: &str = "/root";
/// Container engines cannot keep their own overlays on an overlay.
const ON_SCRATCH_DISK: [&str; 3] =
    ["/var/lib/containerd", "/var/lib/containers", "/var/lib/docker"];
const DEVICES: [(&str, u32, u32); 7] = [
    ("null", 1, 3),
    ("zero", 1, 5),
    ("full", 1, 7),
    ("random", 1, 8),
    ("urandom", 1, 9),
    ("tty", 5, 0),
    ("ptmx", 5, 2),
];

pub(super) fn enter(guest: &GuestPlan) -> io::Result<GuestRoot> {
    let flags = if guest.is_confined { MountFlags::NOSUID } else { MountFlags::empty() };
    mount("/dev/vda", "/image", "ext4", MountFlags::RDONLY, "noload,no_prefetch_block_bitmaps")?;
    let options = "noload,discard,no_prefetch_block_bitmaps";
    mount("/dev/vdb", "/changes", "ext4", MountFlags::NOATIME, options)?;
    ["/changes/upper", "/changes/work"].iter().try_for_each(fs::create_dir)?;
    let kept = Kept::restore_to_overlay(guest.ids)?;
    let layers = "lowerdir=/image,upperdir=/changes/upper,workdir=/changes/work,volatile";
    mount("overlay", NEW_ROOT, "overlay", flags, layers)?;
    let cgroup = limit(guest)?;
    let refusals = super::limits::in_vm(guest);
    let caches = File::options().write(true).open("/proc/sys/vm/drop_caches")?;
    // The guest has no capability, and its network is its own.
    fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0")?;
    envc_sandbox::network::raise_loopback()?;
    rustix::system::sethostname(envc_sandbox::network::GUEST_NAME.as_bytes())?;

    let mut binds = Vec::new();
    if !guest.is_confined {
        for (number, at) in ON_SCRATCH_DISK.iter().enumerate() {
            let folder = PathBuf::from(format!("/changes/{number}"));
            fs::create_dir(&folder)?;
            binds.push((folder, PathBuf::from(at), (0, 0)));
        }
        binds.push(("/bin/busybox".into(), "/run/envc/modprobe".into(), (0, 0)));
        fs::write("/proc/sys/kernel/modprobe", "/run/envc/modprobe")?;
    }
    let shared =
        |at: &PathBuf| (PathBuf::from(format!("{SHARE}{}", at.display())), at.clone(), guest.ids);
    binds.extend(guest.mounts.iter().map(shared));
    let root = File::open(NEW_ROOT)?;
    binds.iter().try_for_each(|(source, at, ids)| about(at, bind(source, &root, at, *ids)))?;

    let own_cgroup = cgroup.is_some().then(|| clone(Path::new("/limits/task"))).transpose()?;
    std::env::set_current_dir(NEW_ROOT)?;
    rustix::mount::mount_move(".", "/")?;
    rustix::process::chroot(".")?;
    mount_kernel_views(guest, own_cgroup)?;
    Ok(GuestRoot { kept, cgroup, refusals, caches: Some(caches) })
}

fn mount(source: &str, at: &str, kind: &str, flags: MountFlags, options: &str) -> io::Result<()> {
    about(at, fs::create_dir_all(at))?;
    about(at, rustix::mount::mount(source, at, kind, flags, &*CString::new(options)?))
}

fn limit(GuestPlan { memory, processes, .. }: &GuestPlan) -> io::Result<Option<File>> {
    let limits = [("memory", *memory), ("pids", processes.map(u64::from))];
    if limits.iter().all(|(_, most)| most.is_none()) {
        return Ok(None);
    }
    mount("cgroup2", "/limits", "cgroup2", MountFlags::empty(), "")?;
    // The JVM reads no limit from a cgroup that lacks `cpu`.
    fs::write("/limits/cgroup.subtree_control", "+cpu +memory +pids")?;
    fs::create_dir("/limits/task")?;
    for (controller, most) in limits {
        let path = format!("/limits/task/{controller}.max");
        most.iter().try_for_each(|most| about(&path, fs::write(&path, most.to_string())))?;
    }
    File::options().write(true).open("/limits/task/cgroup.procs").map(Some)
}

fn bind(source: &Path, root: &File, at: &Path, ids: (u32, u32)) -> io::Result<()> {
    attach(clone(source)?, envc_sandbox::mount_point(root, at, source.is_dir(), Some(ids))?)
}

fn clone(source: &Path) -> io::Result<OwnedFd> {
    let detached = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    Ok(rustix::mount::open_tree(CWD, source, detached)?)
}

fn attach(tree: OwnedFd, target: OwnedFd) -> io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(rustix::mount::move_mount(tree, "", target, "", flags)?)
}

/// A confined guest can change as little of its kernel as a container can.
fn mount_kernel_views(guest: &GuestPlan, own_cgroup: Option<OwnedFd>) -> io::Result<()> {
    let inert = MountFlags::NOSUID | MountFlags::NODEV;
    mount("proc", "/proc", "proc", inert, "")?;
    if guest.is_confined {
        let read_only = inert | MountFlags::BIND | MountFlags::RDONLY;
        for path in READ_ONLY.into_iter().filter(|path| Path::new(path).exists()) {
            rustix::mount::mount_bind(path, path)?;
            rustix::mount::mount_remount(path, read_only, "")?;
        }
        // It describes the VM, and not the host.
        mount("sysfs", "/sys", "sysfs", inert | MountFlags::RDONLY, "")?;
        mount("tmpfs", "/sys/firmware", "tmpfs", inert | MountFlags::RDONLY, "mode=555")?;
        if let Some(tree) = own_cgroup {
            attach(tree, File::open("/sys/fs/cgroup")?.into())?;
            rustix::mount::mount_remount("/sys/fs/cgroup", read_only, "")?;
        }
        mount("tmpfs", "/dev", "tmpfs", MountFlags::NOSUID, "mode=755,size=1m")?;
        for (name, major, minor) in DEVICES {
            let (path, number) = (format!("/dev/{name}"), rustix::fs::makedev(major, minor));
            rustix::fs::mknodat(CWD, &path, FileType::CharacterDevice, Mode::empty(), number)?;
            fs::set_permissions(path, PermissionsExt::from_mode(0o666))?;
        }
    } else {
        mount("devtmpfs", "/dev", "devtmpfs", MountFlags::NOSUID, "")?;
        mount("sysfs", "/sys", "sysfs", inert, "")?;
        mount("cgroup2", "/sys/fs/cgroup", "cgroup2", inert, "")?;
    }
    mount("devpts", "/dev/pts", "devpts", MountFlags::NOSUID, "mode=0620")?;
    mount("tmpfs", "/dev/shm", "tmpfs", inert, &format!("mode=1777,size={}", guest.shared_memory))?;
    let links = [("fd", ""), ("stdin", "/0"), ("stdout", "/1"), ("stderr", "/2")];
    links.iter().try_for_each(|(name, number)| {
        symlink(format!("/proc/self/fd{number}"), format!("/dev/{name}"))
    })
}
