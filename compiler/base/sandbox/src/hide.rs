//! Starts a trusted program of the host with some of the host's paths emptied, for it alone.

use std::ffi::{CStr, CString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::fs::{Mode, OFlags};
use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_bind, mount_change};
use rustix::process::{chdir, getegid, geteuid};
use rustix::thread::UnshareFlags;

/// Makes `command` start in `folder`, where each of `hidden` is an empty folder or file. None of
/// them may be below another. If this machine cannot do that, the command does not start.
pub fn hide_paths(command: &mut Command, hidden: &[PathBuf], folder: &Path) -> io::Result<()> {
    let text = |path: &Path| CString::new(path.as_os_str().as_bytes());
    let cover = |path: &PathBuf| Ok((text(path)?, path.metadata()?.is_dir()));
    let covers = hidden.iter().map(cover).collect::<io::Result<Vec<_>>>()?;
    let folder = folder.canonicalize()?;
    let folder = text(hidden.iter().find(|path| folder.starts_with(path)).unwrap_or(&folder))?;
    let maps = [geteuid().as_raw(), getegid().as_raw()].map(|id| format!("{id} {id} 1"));
    let enter = move || {
        own_mounts(&maps)?;
        for (path, is_folder) in &covers {
            match is_folder {
                true => mount(c"tmpfs", path, c"tmpfs", MountFlags::empty(), c"mode=700")?,
                false => mount_bind(c"/dev/null", path)?,
            }
        }
        // A working folder that was entered before the mounts would lead under them.
        Ok(chdir(&folder)?)
    };
    // SAFETY: `enter` only makes system calls, with texts that were made before the fork.
    unsafe { command.pre_exec(enter) };
    Ok(())
}

/// A user namespace only where it is needed, since set-uid programs do not work in one.
fn own_mounts([users, groups]: &[String; 2]) -> io::Result<()> {
    if crate::unshare(UnshareFlags::NEWNS).is_err() {
        crate::unshare(UnshareFlags::NEWUSER | UnshareFlags::NEWNS)?;
        write(c"/proc/self/setgroups", "deny")?;
        write(c"/proc/self/uid_map", users)?;
        write(c"/proc/self/gid_map", groups)?;
    }
    Ok(mount_change(c"/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?)
}

fn write(path: &CStr, text: &str) -> io::Result<()> {
    let file = rustix::fs::open(path, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?;
    Ok(rustix::io::write(file, text.as_bytes()).map(drop)?)
}
