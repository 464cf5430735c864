//! Carries what the agent sees to the log. Each call in the guest waits until it is recorded.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use envc_sandbox::Seen;

use crate::frame;

/// In the guest. Returns whether the host has recorded it.
pub(super) fn report(mut host: &UnixStream, seen: Seen) -> bool {
    let as_text = |path: PathBuf| path.to_string_lossy().as_ref().into();
    let seen = match seen {
        Seen::Exec { program, arguments } => Seen::Exec { program: as_text(program), arguments },
        Seen::Read(path) => Seen::Read(as_text(path)),
    };
    let mut answer = [0];
    frame::send(host, &seen).and_then(|()| host.read_exact(&mut answer)).is_ok() && answer == [1]
}

/// On the host, until the guest hangs up or sends what is no report.
pub fn hear(mut guest: &UnixStream, record: &dyn Fn(Seen) -> bool) -> io::Result<()> {
    loop {
        guest.write_all(&[u8::from(record(frame::receive(guest)?))])?;
    }
}
