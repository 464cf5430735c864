//! Sees from outside what a guest runs and reads. Each call waits until it has been recorded.
//!
//! The path is read before the kernel reads it, so a guest that races itself on purpose can have
//! one name recorded and another opened. It gains no access by that.

use std::ffi::OsStr;
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::{Component, Path, PathBuf};

use rustix::io::Errno;

use crate::channel::receive_descriptors;
use crate::emulate::guest::{Answer, Listener, Request};
use crate::emulate::restart_after_signal;

const MOST_SYMLINKS: usize = 40;
const MOST_ARGUMENTS: usize = 1024;
const LONGEST_ARGUMENTS: usize = 64 << 10;

/// Paths are the guest's, with symlinks resolved.
#[derive(serde::Serialize, serde::Deserialize)]
pub enum Seen {
    Exec { program: PathBuf, arguments: Vec<String> },
    Read(PathBuf),
}

/// Serves the seccomp listener that a runtime sends over `connection`, until its last process is
/// gone. A call that `record` refuses fails. Only reads below `watched` are recorded.
pub fn watch(
    connection: &UnixStream,
    watched: &[PathBuf],
    record: &dyn Fn(Seen) -> bool,
) -> io::Result<()> {
    let (_, mut descriptors) = receive_descriptors(connection)?;
    let listener = Listener::new(descriptors.pop().ok_or(io::ErrorKind::UnexpectedEof)?)?;
    let mut has_unshared = false;
    while let Some(request) = listener.next()? {
        let seen = match request.call() {
            libc::SYS_execve => exec(&request, None, 0),
            libc::SYS_execveat => exec(&request, Some(0), 1),
            libc::SYS_openat => read(&request, Some(0), 1, watched),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_open => read(&request, None, 0, watched),
            libc::SYS_rt_sigaction => {
                restart_after_signal(&request);
                Ok(None)
            }
            // Without root, the first program makes the one namespace that gives the user an id.
            libc::SYS_unshare => {
                let is_first = !std::mem::replace(&mut has_unshared, true);
                if is_first && request.argument(0) == libc::CLONE_NEWUSER as u64 {
                    Ok(None)
                } else {
                    Err(Errno::PERM)
                }
            }
            _ => Ok(None),
        };
        let answer = match seen.map(|seen| seen.is_none_or(record)) {
            Ok(true) => Answer::Proceed,
            Ok(false) => Answer::Fail(Errno::IO),
            Err(errno) => Answer::Fail(errno),
        };
        request.reply(answer);
    }
    Ok(())
}

fn exec(request: &Request, base: Option<usize>, path: usize) -> Result<Option<Seen>, Errno> {
    let program = locate(request, base, path)?;
    // A search of PATH tries many names. One that is given by descriptor may have none.
    if base.is_none()
        && !is_file(request, &program)
        && !program.to_string_lossy().ends_with(" (deleted)")
    {
        return Ok(None);
    }
    let (mut arguments, mut length, mut slot) = (Vec::new(), 0, request.argument(path + 1));
    while slot != 0 {
        let mut pointer = [0; 8];
        request.read(slot, &mut pointer)?;
        if pointer == [0; 8] {
            break;
        }
        if arguments.len() == MOST_ARGUMENTS || length >= LONGEST_ARGUMENTS {
            arguments.push("…".into());
            break;
        }
        let argument = request.text(u64::from_ne_bytes(pointer), LONGEST_ARGUMENTS)?;
        length += argument.len();
        arguments.push(String::from_utf8_lossy(&argument).into());
        slot = slot.wrapping_add(8);
    }
    Ok(Some(Seen::Exec { program, arguments }))
}

fn read(
    request: &Request,
    base: Option<usize>,
    path: usize,
    watched: &[PathBuf],
) -> Result<Option<Seen>, Errno> {
    let file = locate(request, base, path)?;
    Ok((watched.iter().any(|folder| file.starts_with(folder)) && is_file(request, &file))
        .then_some(Seen::Read(file)))
}

fn is_file(request: &Request, path: &Path) -> bool {
    fs::symlink_metadata(from_outside(request, path)).is_ok_and(|found| found.is_file())
}

/// Where a call's path leads. It is followed link by link, as the kernel would for the guest.
fn locate(request: &Request, base: Option<usize>, path: usize) -> Result<PathBuf, Errno> {
    let written = request.text(request.argument(path), libc::PATH_MAX as usize)?;
    let start = match base.map_or(libc::AT_FDCWD, |position| request.argument(position) as i32) {
        _ if written.starts_with(b"/") => "/".into(),
        libc::AT_FDCWD => {
            fs::read_link(format!("/proc/{}/cwd", request.thread())).map_err(|_| Errno::NOENT)?
        }
        number => fs::read_link(format!("/proc/{}/fd/{number}", request.thread()))
            .map_err(|_| Errno::BADF)?,
    };
    let (mut resolved, mut rest, mut links) =
        (start, PathBuf::from(OsStr::from_bytes(&written)), 0);
    loop {
        let mut components = rest.components();
        let Some(next) = components.next() else { return Ok(resolved) };
        let mut after = components.as_path().to_owned();
        match next {
            Component::RootDir => resolved = "/".into(),
            Component::ParentDir => _ = resolved.pop(),
            Component::Normal(name) => {
                resolved.push(name);
                if links < MOST_SYMLINKS
                    && let Ok(target) = fs::read_link(from_outside(request, &resolved))
                {
                    (after, links) = (target.join(after), links + 1);
                    resolved.pop();
                }
            }
            _ => {}
        }
        rest = after;
    }
}

fn from_outside(request: &Request, path: &Path) -> PathBuf {
    let process = PathBuf::from(format!("/proc/{}", request.thread()));
    match path.strip_prefix("/proc/self").or_else(|_| path.strip_prefix("/proc/thread-self")) {
        Ok(rest) => process.join(rest),
        Err(_) => process.join("root").join(path.strip_prefix("/").unwrap_or(path)),
    }
}
