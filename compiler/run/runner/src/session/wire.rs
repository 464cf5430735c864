//! What a client and a holder say to each other: a kind, a length, and bytes or JSON.

use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use rustix::termios::{self, Winsize};
use serde::{Deserialize, Serialize};

use super::Status;

const BYTES: u8 = 0;
const JSON: u8 = 1;
/// More than the largest screen with its history.
const LARGEST: u32 = 256 << 20;

#[derive(Serialize, Deserialize)]
pub(super) enum Message {
    /// What was typed, or what is to be shown.
    Bytes(Vec<u8>),

    /// The first from the client that has started the holder.
    Start(Start),
    /// The first from a later client.
    Attach(Size),
    AskStatus,
    Resize(Size),
    Signal(i32),

    /// The guest of the task with this name has started.
    Started(String),
    Ended(i32),
    /// Another client has attached.
    Replaced,
    Status(Status),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Start {
    /// Whether the client leaves once the guest has started.
    pub detaches: bool,
    /// Whether someone is there to answer a question.
    pub is_attended: bool,
    /// Whether standard error is the same terminal, and not a stream to pass on as it is.
    pub shows_errors: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Size {
    pub rows: u16,
    pub columns: u16,
    pub pixels: [u16; 2],
}

impl Size {
    pub(super) const USUAL: Self = Self { rows: 24, columns: 80, pixels: [0, 0] };

    /// The usual one if `terminal` is none, or does not know its size.
    pub(super) fn of(terminal: impl AsFd) -> Self {
        match termios::tcgetwinsize(terminal) {
            Ok(Winsize { ws_row: rows @ 1.., ws_col: columns @ 1.., ws_xpixel, ws_ypixel }) => {
                Self { rows, columns, pixels: [ws_xpixel, ws_ypixel] }
            }
            _ => Self::USUAL,
        }
    }

    pub(super) fn give_to(self, terminal: impl AsFd) -> io::Result<()> {
        let Self { rows: ws_row, columns: ws_col, pixels: [ws_xpixel, ws_ypixel] } = self;
        Ok(termios::tcsetwinsize(terminal, Winsize { ws_row, ws_col, ws_xpixel, ws_ypixel })?)
    }
}

impl Message {
    pub(super) fn send(self, mut stream: &UnixStream) -> io::Result<()> {
        let (kind, body) = match self {
            Self::Bytes(bytes) => (BYTES, bytes),
            other => (JSON, serde_json::to_vec(&other)?),
        };
        let length = u32::try_from(body.len()).map_err(io::Error::other)?;
        stream.write_all(&[&[kind][..], &length.to_le_bytes()[..], &body[..]].concat())
    }

    pub(super) fn receive(mut stream: &UnixStream) -> io::Result<Self> {
        let mut head = [0; 5];
        stream.read_exact(&mut head)?;
        let [kind, length @ ..] = head;
        let length = u32::from_le_bytes(length);
        if length > LARGEST {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let mut body = vec![0; length as usize];
        stream.read_exact(&mut body)?;
        Ok(if kind == BYTES { Self::Bytes(body) } else { serde_json::from_slice(&body)? })
    }
}
