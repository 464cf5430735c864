//! Reads a secret's file without following any symlink that a guest could have made.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

use envc_host::command::SIZE_LIMIT;
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use rustix::io::Errno;

/// As in the kernel.
const MOST_LINKS: usize = 40;

/// The error completes "the file …".
pub(crate) fn read(path: &Path, writable: &[PathBuf]) -> Result<Vec<u8>, String> {
    let real = resolve(path, writable)?;
    // Opening a pipe could wait for ever.
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
    // A guest that is running could have made a link meanwhile.
    let opened = openat2(CWD, &real, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS);
    let file = File::from(opened.map_err(unreadable)?);
    if !file.metadata().map_err(unreadable)?.is_file() {
        return Err("is not a regular file".into());
    }
    let (mut file, mut bytes) = (file.take(SIZE_LIMIT), Vec::new());
    file.read_to_end(&mut bytes).map_err(unreadable)?;
    if file.limit() == 0 { Err("is too large".into()) } else { Ok(bytes) }
}

/// Follows one link at a time, since any on the way may be the guest's.
fn resolve(path: &Path, writable: &[PathBuf]) -> Result<PathBuf, String> {
    let mut rest = std::path::absolute(path).map_err(unreadable)?;
    let (mut real, mut links) = (PathBuf::new(), 0);
    loop {
        let mut parts = rest.components();
        match parts.next() {
            None => return Ok(real),
            Some(Component::ParentDir) => _ = real.pop(),
            Some(part) => real.push(part),
        }
        rest = parts.as_path().into();
        if !real.symlink_metadata().map_err(unreadable)?.is_symlink() {
            continue;
        }
        if writable.iter().any(|path| real.starts_with(path)) {
            return Err(format!("leads through {}, a link that a guest can make", real.display()));
        }
        links += 1;
        if links > MOST_LINKS {
            return Err(unreadable(Errno::LOOP));
        }
        rest = real.read_link().map_err(unreadable)?.join(rest);
        real.pop();
    }
}

fn unreadable(cause: impl Into<io::Error>) -> String {
    format!("cannot be read: {}", cause.into())
}
