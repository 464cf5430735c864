//! What a task's two pods say to each other: a line of JSON, and perhaps a transfer after it.

use std::fs;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::time::Duration;

use envc_monitor::transfer::{Destination, Received, Room};
use serde::Serialize;
use serde::de::DeserializeOwned;

const LONGEST_LINE: u64 = 16 << 20;
const DRAFTS: &str = "state/drafts";

pub(super) struct Wire(BufReader<TcpStream>);

impl Wire {
    /// A node that is lost closes no connection.
    pub(super) fn new(stream: TcpStream) -> io::Result<Self> {
        rustix::net::sockopt::set_socket_keepalive(&stream, true)?;
        rustix::net::sockopt::set_tcp_keepidle(&stream, Duration::from_secs(60))?;
        Ok(Self(BufReader::new(stream)))
    }

    pub(super) fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.write_all((serde_json::to_string(message)? + "\n").as_bytes())
    }

    pub(super) fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let mut line = Vec::new();
        (&mut self.0).take(LONGEST_LINE).read_until(b'\n', &mut line)?;
        if line.is_empty() {
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the other pod hung up"));
        }
        Ok(serde_json::from_slice(&line)?)
    }

    pub(super) fn receive_files(&mut self, folder: &Path, room: Room) -> io::Result<Received> {
        fs::create_dir_all(folder)?;
        Destination::with_own(folder, DRAFTS.as_ref(), room, |to| to.receive(self))
    }
}

impl Read for Wire {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.0.read(bytes)
    }
}

impl Write for Wire {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.get_mut().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.get_mut().flush()
    }
}
