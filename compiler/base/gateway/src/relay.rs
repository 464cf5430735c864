//! Passes bytes both ways between the guest and a server, unread.

use std::io;
use std::sync::Arc;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::Semaphore;

use crate::pipe::{Pipe, WORTH_SPLICING};
use crate::server::Session;
use crate::socket::Socket;
use crate::upstream::{Stream, Wire};

/// The sockets below two streams that change no byte.
#[derive(Clone, Copy)]
struct Ends<'a> {
    from: &'a Socket,
    to: &'a Socket,
    pipes: &'a Arc<Semaphore>,
}

pub(crate) async fn relay(guest: impl Stream, server: impl Stream) -> io::Result<()> {
    both_ways(guest, server, None).await
}

/// For a guest whose TLS, if any, does not end here. A direction that carries much is spliced.
pub(crate) async fn relay_tcp(
    session: &Session,
    guest: impl Stream,
    server: Wire,
) -> io::Result<()> {
    let (sockets, pipes) =
        (session.guest.upgrade().zip(server.socket.upgrade()), &session.shared.pipes);
    let up = sockets.as_ref().map(|(from, to)| Ends { from, to, pipes });
    both_ways(guest, server.stream, up).await
}

/// Large reads from the server, since downloads are what is large.
async fn both_ways(
    guest: impl Stream,
    server: impl Stream,
    up: Option<Ends<'_>>,
) -> io::Result<()> {
    let (from_guest, to_guest) = tokio::io::split(guest);
    let (from_server, to_server) = tokio::io::split(server);
    let down = up.map(|up| Ends { from: up.to, to: up.from, ..up });
    let (up, down) =
        (pump(from_guest, to_server, 16 << 10, up), pump(from_server, to_guest, 128 << 10, down));
    tokio::try_join!(up, down).map(drop)
}

/// Each piece is flushed before the next read, which fails if TLS ends with no notice.
async fn pump(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    size: usize,
    ends: Option<Ends<'_>>,
) -> io::Result<()> {
    let (mut buffer, mut copied, mut pipe) = (vec![0; size], 0, None);
    loop {
        let length = from.read(&mut buffer).await?;
        if length == 0 {
            break;
        }
        to.write_all(&buffer[..length]).await?;
        to.flush().await?;
        copied += length as u64;
        if let Some(ends) = ends.filter(|_| copied >= WORTH_SPLICING && pipe.is_none()) {
            copied = 0;
            pipe = Pipe::open(ends.pipes).inspect(|_| ends.from.take_reads());
        }
    }
    if let (Some(pipe), Some(ends)) = (pipe, ends) {
        pipe.carry(&ends.from.tcp, &ends.to.tcp, u64::MAX).await?;
    }
    to.shutdown().await
}
