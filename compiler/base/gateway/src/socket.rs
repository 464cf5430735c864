//! A TCP connection that can be reached below whatever layers have come to own its stream.

use std::io::{self, IoSlice};
use std::os::fd::{AsFd, BorrowedFd};
use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};

use rustix::io::Errno;
use rustix::net::{Shutdown, shutdown};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio::task::yield_now;

pub(crate) struct Socket {
    pub tcp: TcpStream,
    reads_are_taken: AtomicBool,
    is_drained: AtomicBool,
    stays_open: AtomicBool,
    to_skip: AtomicU64,
    flushed: Notify,
}

/// What the layers above read and write. Until its [`Socket`] is told otherwise, it is plain TCP.
pub(crate) struct SocketStream(Arc<Socket>);

impl Socket {
    /// The stream seems to end here, so its layers give up all that they have read ahead.
    pub(crate) fn take_reads(&self) {
        self.reads_are_taken.store(true, Relaxed);
    }

    /// Whether the layers have come to that end, and not to a real one or a failure.
    pub(crate) fn is_drained(&self) -> bool {
        self.is_drained.load(Relaxed)
    }

    /// Ignores the stream's shutdown, which a server may take for a cancelled request.
    pub(crate) fn keep_open(&self) {
        self.stays_open.store(true, Relaxed);
    }

    /// Waits until hyper has written all that it holds. Only a body that it is sending may ask.
    pub(crate) async fn flushed(&self) {
        let flushed = self.flushed.notified();
        // hyper flushes each time that it is woken.
        yield_now().await;
        flushed.await;
    }

    /// Discards the stream's next `length` bytes, which stand for those that went round it.
    pub(crate) fn skip_writes(&self, length: u64) {
        self.to_skip.store(length, Relaxed);
    }
}

impl SocketStream {
    pub(crate) fn new(tcp: TcpStream) -> Self {
        Self(Arc::new(Socket {
            tcp,
            reads_are_taken: false.into(),
            is_drained: false.into(),
            stays_open: false.into(),
            to_skip: AtomicU64::new(0),
            flushed: Notify::new(),
        }))
    }

    /// Weak, so that dropping the stream closes the connection.
    pub(crate) fn socket(&self) -> Weak<Socket> {
        Arc::downgrade(&self.0)
    }
}

impl AsFd for SocketStream {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.tcp.as_fd()
    }
}

impl AsyncRead for SocketStream {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.0.reads_are_taken.load(Relaxed) {
            self.0.is_drained.store(true, Relaxed);
            return Poll::Ready(Ok(()));
        }
        loop {
            ready!(self.0.tcp.poll_read_ready(context))?;
            match self.0.tcp.try_read_buf(&mut *buffer) {
                Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {}
                read => return Poll::Ready(read.map(drop)),
            }
        }
    }
}

impl AsyncWrite for SocketStream {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        pieces: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let to_skip = self.0.to_skip.load(Relaxed);
        if to_skip > 0 {
            let skipped = to_skip.min(pieces.iter().map(|piece| piece.len() as u64).sum());
            self.0.to_skip.store(to_skip - skipped, Relaxed);
            return Poll::Ready(Ok(skipped as usize));
        }
        loop {
            ready!(self.0.tcp.poll_write_ready(context))?;
            // Unlike `writev`, a single `send` raises no SIGPIPE.
            let written = match pieces {
                [piece] => self.0.tcp.try_write(piece),
                _ => self.0.tcp.try_write_vectored(pieces),
            };
            match written {
                Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {}
                written => return Poll::Ready(written),
            }
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.flushed.notify_waiters();
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.0.stays_open.load(Relaxed) {
            return Poll::Ready(Ok(()));
        }
        Poll::Ready(match shutdown(&self.0.tcp, Shutdown::Write) {
            Ok(()) | Err(Errno::NOTCONN) => Ok(()),
            Err(cause) => Err(cause.into()),
        })
    }
}
