//! What a task's two pods say to each other: a line of JSON, and perhaps a file after it.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use serde::Serialize;
use serde::de::DeserializeOwned;

const LONGEST_LINE: u64 = 16 << 20;

pub(super) struct Wire(BufReader<TcpStream>);

impl Wire {
    /// It is silent for hours, and the network must not forget it.
    pub(super) fn new(stream: TcpStream) -> io::Result<Self> {
        rustix::net::sockopt::set_socket_keepalive(&stream, true)?;
        rustix::net::sockopt::set_tcp_keepidle(&stream, std::time::Duration::from_secs(60))?;
        Ok(Self(BufReader::new(stream)))
    }

    pub(super) fn send(&mut self, message: &impl Serialize, file: Option<&str>) -> io::Result<()> {
        let file = file.map(File::open).transpose()?;
        let size = file.as_ref().map_or(Ok(0), |file| file.metadata().map(|found| found.len()))?;
        let stream = self.0.get_mut();
        writeln!(stream, "{}", serde_json::to_string(&(size, message))?)?;
        file.map_or(Ok(()), |mut file| io::copy(&mut file, stream).map(drop))
    }

    /// The file that follows, of at most `most` bytes, goes to `path`.
    pub(super) fn receive<T: DeserializeOwned>(&mut self, path: &str, most: u64) -> io::Result<T> {
        let mut line = Vec::new();
        (&mut self.0).take(LONGEST_LINE).read_until(b'\n', &mut line)?;
        let (size, message): (u64, T) = serde_json::from_slice(&line)?;
        if size > 0
            && io::copy(&mut (&mut self.0).take(size.min(most)), &mut File::create(path)?)? != size
        {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(message)
    }
}
