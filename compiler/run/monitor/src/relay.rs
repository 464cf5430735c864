//! Joins the streams of an `exec` to the guest init. Those of process 1 may end up in a log.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use crate::frame::pump;
use crate::{FAILED, detach};

pub const NAME: &str = "envc-relay";
/// It exists only until the relay has connected, and no command runs before that.
pub(crate) const SOCKET: &str = "/run/envc/line";
/// Nobody else's, so that no signal of the task's or for the task reaches it.
const IDS: (u32, u32) = (65533, 65533);

pub(crate) fn main() -> i32 {
    let Err(cause) = relay() else { return 0 };
    _ = writeln!(io::stderr(), "envc: {cause}");
    FAILED
}

fn relay() -> io::Result<()> {
    let mut tries = 0..3000;
    let init = loop {
        match UnixStream::connect(SOCKET) {
            Err(_) if tries.next().is_some() => std::thread::sleep(Duration::from_millis(20)),
            connected => break connected?,
        }
    };
    envc_sandbox::drop_all_privileges(Some(IDS))?;
    let (mut inward, mut output) =
        (init.try_clone()?, File::from(io::stdout().as_fd().try_clone_to_owned()?));
    detach(move || {
        _ = pump(io::stdin(), |bytes| inward.write_all(bytes));
        inward.shutdown(std::net::Shutdown::Both)
    });
    pump(&init, |bytes| output.write_all(bytes))
}
