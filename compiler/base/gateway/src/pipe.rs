//! Moves bytes from one socket to another inside the kernel, with splice(2).

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use rustix::io::Errno;
use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::coop::consume_budget;

/// Each takes two descriptors, and a part of the pipe memory that all of a user's programs share.
pub(crate) const MOST_PIPES: usize = 8;
/// Less than this is copied. A spliced body costs a new connection to its server.
pub(crate) const WORTH_SPLICING: u64 = 16 << 20;
/// The most that Linux gives a user by default. Smaller ones cost more processor time.
const SIZE: usize = 1 << 20;

pub(crate) struct Pipe {
    reader: OwnedFd,
    writer: OwnedFd,
    _permit: OwnedSemaphorePermit,
}

impl Pipe {
    /// `None` if the gateway or the host has none to spare. The caller then copies.
    pub(crate) fn open(permits: &Arc<Semaphore>) -> Option<Self> {
        let permit = permits.clone().try_acquire_owned().ok()?;
        let (reader, writer) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).ok()?;
        fcntl_setpipe_size(&writer, SIZE).ok()?;
        Some(Self { reader, writer, _permit: permit })
    }

    /// Moves `most` bytes, or fewer if `from` ends, and says how many.
    pub(crate) async fn carry(
        self,
        from: &TcpStream,
        to: &TcpStream,
        most: u64,
    ) -> io::Result<u64> {
        let mut moved = 0;
        while moved < most {
            let wanted = (most - moved).min(SIZE as u64) as usize;
            let mut held = from.async_io(Interest::READABLE, || self.fill(from, wanted)).await?;
            if held == 0 {
                break;
            }
            moved += held as u64;
            while held > 0 {
                let send = || shift(&self.reader, to, held).map_err(io::Error::from);
                let sent = to.async_io(Interest::WRITABLE, send).await?;
                if sent == 0 {
                    return Err(io::ErrorKind::WriteZero.into());
                }
                held -= sent;
            }
            consume_budget().await;
        }
        Ok(moved)
    }

    /// The pipe is empty, so only the socket can block.
    fn fill(&self, from: &TcpStream, wanted: usize) -> io::Result<usize> {
        match shift(from, &self.writer, wanted) {
            // splice also stops at TCP's urgent mark, which only a read can pass.
            Ok(0) | Err(Errno::AGAIN) => {
                let mut byte = [0_u8; 1];
                let length = rustix::io::read(from, &mut byte[..])?;
                Ok(rustix::io::write(&self.writer, &byte[..length])?)
            }
            filled => Ok(filled?),
        }
    }
}

fn shift(from: impl AsFd, to: impl AsFd, length: usize) -> Result<usize, Errno> {
    splice(from, None, to, None, length, SpliceFlags::NONBLOCK)
}
