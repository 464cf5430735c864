//! Starts runc or crun under the task's filter, so that the guest inherits it.

use std::fs::{self, File};
use std::io;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::fs::{CWD, FileType};
use rustix::stdio::{stderr, stdin, stdout};

use super::attach::attach;
use crate::{AUDIT_SOCKET, filter};

/// The first word of such a command. No program has this name: the launcher acts on it.
pub(crate) const NAME: &str = "envc-filtered";
const WITH_READS: &str = "reads";

/// The words that make a launcher start `runtime` so. Its configuration must have
/// [`crate::runtime_profile`].
pub fn filtered(runtime: &[String], watches_reads: bool) -> Vec<String> {
    let watched = if watches_reads { WITH_READS } else { "commands" };
    [&[NAME.into(), watched.into()], runtime].concat()
}

/// From the words after [`NAME`]. The caller must be in the run folder, with the launcher's rights.
pub(crate) fn command(words: &[String]) -> io::Result<Command> {
    let [watched, program, arguments @ ..] = words else {
        return Err(io::ErrorKind::InvalidInput.into());
    };
    let mut code = filter::for_runtime(watched == WITH_READS);
    let watcher = UnixStream::connect(AUDIT_SOCKET)?;
    let load = move || attach(&mut code, &watcher, NAME.as_bytes());
    let mut command = Command::new(program);
    replace_null_streams(&mut command)?;
    // SAFETY: `load` makes only system calls, and allocates nothing.
    unsafe { command.args(arguments).pre_exec(load) };
    Ok(command)
}

/// crun gives its standard streams to the guest's user, even the host's `/dev/null`. So each one
/// that is that device becomes a nameless copy of it.
fn replace_null_streams(command: &mut Command) -> io::Result<()> {
    let (null, kind) = (rustix::fs::makedev(1, 3), FileType::CharacterDevice);
    let copy_of = |stream| {
        let stat = rustix::fs::fstat(stream)?;
        if (FileType::from_raw_mode(stat.st_mode), stat.st_rdev) != (kind, null) {
            return Ok(None);
        }
        let name = format!("null-{}", std::process::id());
        match rustix::fs::mknodat(CWD, &name, kind, 0o666.into(), null) {
            // Only the host's root can make a device, or give one away.
            Err(rustix::io::Errno::PERM) => return Ok(None),
            made => made?,
        }
        let copy = File::options().read(true).write(true).open(&name)?;
        copy.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666))?;
        fs::remove_file(name).map(|()| Some(copy))
    };
    copy_of(stdin())?.map(|copy| command.stdin(copy));
    copy_of(stdout())?.map(|copy| command.stdout(copy));
    copy_of(stderr())?.map(|copy| command.stderr(copy));
    Ok(())
}
