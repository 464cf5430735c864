//! Carries what the guest init and the file server see to the log. Each call in the guest waits until it is recorded.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use envc_sandbox::{AUDIT_SOCKET, Seen};

use crate::frame;

/// Whose reports a connection carries. Its first byte says so, and the guest never writes that one.
#[derive(Clone, Copy)]
pub(crate) enum Observer {
    Guest,
    Host,
}

/// On the host, from the run folder.
pub(crate) fn connect(observer: Observer) -> io::Result<UnixStream> {
    let mut log = UnixStream::connect(AUDIT_SOCKET)?;
    log.write_all(&[observer as u8]).map(|()| log)
}

/// Returns whether envc has recorded it.
pub(crate) fn report(mut host: &UnixStream, seen: Seen) -> bool {
    let as_text = |path: PathBuf| path.to_string_lossy().as_ref().into();
    let seen = match seen {
        Seen::Exec { program, arguments } => Seen::Exec { program: as_text(program), arguments },
        Seen::Read(path) => Seen::Read(as_text(path)),
        other @ (Seen::Connect(_) | Seen::Refused(_)) => other,
    };
    let mut answer = [0];
    frame::send(host, &seen).and_then(|()| host.read_exact(&mut answer)).is_ok() && answer == [1]
}

/// In envc, until the other end hangs up or sends what is no report. `record` also gets the
/// observer's name.
pub fn hear(mut reporter: &UnixStream, record: &dyn Fn(Seen, &str) -> bool) -> io::Result<()> {
    let mut first = [0];
    reporter.read_exact(&mut first)?;
    let observer = if first == [Observer::Host as u8] { "host" } else { "guest" };
    loop {
        reporter.write_all(&[u8::from(record(frame::receive(reporter)?, observer))])?;
    }
}
