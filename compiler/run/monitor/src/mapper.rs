//! Does the job of `unshare --map-user` in an image that lacks util-linux's, such as Alpine.

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::Command;

use envc_error::Result;
use envc_sandbox::{FAILED, Mount};

use crate::{OWN_FOLDER, Program};

pub(crate) const NAME: &str = "envc-map-user";

/// The mounts that it needs, and the words that come before a command to run it with `ids`.
pub fn user_mapper((uid, gid): (u32, u32)) -> Result<(Vec<Mount>, Vec<String>)> {
    let program = Program::current()?;
    let mut words = program.command(OWN_FOLDER);
    words.extend([NAME.into(), uid.to_string(), gid.to_string()]);
    Ok((program.mounts(), words))
}

pub(crate) fn main() -> i32 {
    let mut words = std::env::args_os().skip(2);
    let mut id = || words.next()?.to_str()?.parse().ok();
    let (Some(ids), Some(program)) = (id().zip(id()), words.next()) else { return FAILED };
    if let Err(cause) = envc_sandbox::appear_as(ids) {
        _ = writeln!(io::stderr(), "envc: could not become the guest's user: {cause}");
        return FAILED;
    }
    let cause = Command::new(&program).args(words).exec();
    _ = writeln!(io::stderr(), "envc: could not run {}: {cause}", program.display());
    // As a shell does.
    if cause.kind() == io::ErrorKind::NotFound { 127 } else { 126 }
}
