//! Sends a large body that nothing needs to see from the server's socket straight to the guest's.
//!
//! hyper first passes on what it has read ahead. The rest is spliced, and hyper then gets as many
//! stand-in bytes, which the socket discards. So it keeps count, and parses the guest's next request
//! as usual. The server's connection is not used again.

use std::io;
use std::sync::Arc;

use futures_util::stream::try_unfold;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Bytes, Frame};
use hyper::header::CONTENT_LENGTH;
use tokio::task::coop::consume_budget;

use crate::link::{Link, Tasks};
use crate::message::{Body, Response};
use crate::pipe::{Pipe, WORTH_SPLICING};
use crate::server::Session;
use crate::socket::Socket;

static STAND_IN: [u8; 64 << 10] = [0; 64 << 10];

pub(crate) struct Bypass {
    guest: Arc<Socket>,
    server: Arc<Socket>,
    pipe: Pipe,
    left: u64,
    /// The server's connection counts against the limits for as long as it is open.
    _tasks: Tasks,
}

enum Stage {
    ReadAhead(Bypass, Body),
    StandIns(u64),
}

impl Bypass {
    /// For a body of `length` bytes, which hyper will send to the guest as it is, in plain HTTP/1.
    pub(crate) fn new(session: &Session, link: &Link, tasks: Tasks, length: u64) -> Option<Self> {
        if length < WORTH_SPLICING || link.is_http2() {
            return None;
        }
        let guest = session.guest.upgrade()?;
        let server = link.socket.upgrade()?;
        let pipe = Pipe::open(&session.shared.pipes)?;
        Some(Self { guest, server, pipe, left: length, _tasks: tasks })
    }

    pub(crate) fn apply(self, mut response: Response) -> Response {
        self.server.keep_open();
        self.server.take_reads();
        // With no length, hyper would frame the stand-ins as chunks.
        response.headers_mut().insert(CONTENT_LENGTH, self.left.into());
        response.map(|body| {
            StreamBody::new(try_unfold(Stage::ReadAhead(self, body), Stage::next)).boxed_unsync()
        })
    }

    /// Says how many bytes went round hyper.
    async fn splice(self) -> io::Result<u64> {
        self.guest.flushed().await;
        if self.pipe.carry(&self.server.tcp, &self.guest.tcp, self.left).await? < self.left {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        self.guest.skip_writes(self.left);
        Ok(self.left)
    }
}

impl Stage {
    async fn next(self) -> io::Result<Option<(Frame<Bytes>, Self)>> {
        let owed = match self {
            Self::ReadAhead(mut bypass, mut body) => {
                let frame = body.frame().await;
                match frame {
                    Some(Ok(frame)) => {
                        bypass.left -= frame.data_ref().map_or(0, |data| data.len() as u64);
                        return Ok(Some((frame, Self::ReadAhead(bypass, body))));
                    }
                    Some(Err(_)) if bypass.server.is_drained() => bypass.splice().await?,
                    Some(Err(cause)) => return Err(cause),
                    None => return Ok(None),
                }
            }
            Self::StandIns(owed) => owed,
        };
        consume_budget().await;
        let piece = &STAND_IN[..owed.min(STAND_IN.len() as u64) as usize];
        let rest = Self::StandIns(owed - piece.len() as u64);
        Ok((owed > 0).then_some((Frame::data(Bytes::from_static(piece)), rest)))
    }
}
