//! Reads a secret's file without following any symlink that a guest could have made.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use envc_host::command::SIZE_LIMIT;
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use rustix::io::Errno;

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
    let link_target = |at: &Path| {
        if !at.symlink_metadata().map_err(unreadable)?.is_symlink() {
            return Ok(None);
        }
        if writable.iter().any(|path| at.starts_with(path)) {
            return Err(format!("leads through {}, a link that a guest can make", at.display()));
        }
        at.read_link().map(Some).map_err(unreadable)
    };
    let path = std::path::absolute(path).map_err(unreadable)?;
    envc_schema::follow_links(&path, link_target)?.ok_or_else(|| unreadable(Errno::LOOP))
}

fn unreadable(cause: impl Into<io::Error>) -> String {
    format!("cannot be read: {}", cause.into())
}
