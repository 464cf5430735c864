//! Masks secrets in the messages of a WebSocket's server, and leaves its frames as they are.

use std::collections::VecDeque;
use std::io;

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::upstream;
use crate::withheld::{MaskingStream, Withheld};

const FINAL: u8 = 0x80;
const COMPRESSED: u8 = 0x40;
const LONGEST_CONTROL_PAYLOAD: u64 = 125;
/// Empty frames and pings could otherwise pile up behind the start of a secret.
const MOST_WAITING_FRAMES: usize = 8192;

pub(crate) async fn relay(
    guest: impl upstream::Stream,
    server: impl upstream::Stream,
    withheld: &Withheld,
) -> io::Result<()> {
    let (mut from_guest, mut to_guest) = tokio::io::split(guest);
    let (mut from_server, mut to_server) = tokio::io::split(server);
    let up = async {
        tokio::io::copy(&mut from_guest, &mut to_server).await?;
        to_server.shutdown().await
    };
    let down = async {
        let (mut frames, mut buffer) = (Frames::new(withheld), vec![0; 32 << 10]);
        loop {
            let read = frames.payload.unless_paused(from_server.read(&mut buffer)).await;
            let masked = match read.transpose()? {
                Some(0) => break,
                Some(length) => frames.push(&buffer[..length])?,
                None => frames.take(MaskingStream::take_safe),
            };
            to_guest.write_all(&masked).await?;
            to_guest.flush().await?;
        }
        to_guest.write_all(&frames.take(MaskingStream::take_safe)).await?;
        to_guest.shutdown().await
    };
    tokio::try_join!(up, down).map(drop)
}

/// A message's fragments are masked as one text, and their heads are then put back.
#[derive(Default)]
pub(crate) struct Frames {
    withheld: Withheld,
    payload: MaskingStream,
    /// How many bytes have gone into `payload`, and how many have come out.
    counts: (u64, u64),
    /// Heads and control frames, each with the count of the bytes that come before it.
    between: VecDeque<(u64, Vec<u8>)>,
    /// The head of the frame under way.
    head: Vec<u8>,
    /// What is still to come of its payload. `None` until the head is whole.
    left: Option<u64>,
    /// Its payload, if it is a control frame, which may come between a message's fragments.
    control: Option<MaskingStream>,
}

impl Frames {
    pub(crate) fn new(withheld: &Withheld) -> Self {
        Self { withheld: withheld.clone(), payload: withheld.stream(false), ..Self::default() }
    }

    /// Gives what the guest can have now.
    pub(crate) fn push(&mut self, mut bytes: &[u8]) -> io::Result<Vec<u8>> {
        let mut masked = Vec::new();
        while !bytes.is_empty() {
            let piece;
            (piece, bytes) =
                bytes.split_at(self.left.unwrap_or(1).min(bytes.len() as u64) as usize);
            match (self.left, &mut self.control) {
                (None, _) => self.extend_head(piece)?,
                (Some(left), control) => {
                    self.left = Some(left - piece.len() as u64);
                    self.counts.0 += if control.is_none() { piece.len() as u64 } else { 0 };
                    control.as_mut().unwrap_or(&mut self.payload).push(piece);
                }
            }
            if self.left == Some(0) {
                masked.extend(self.end_frame());
            }
        }
        masked.extend(self.take(MaskingStream::take_lines));
        if self.between.len() > MOST_WAITING_FRAMES {
            return Err(io::Error::other("a message has too many empty frames"));
        }
        Ok(masked)
    }

    fn extend_head(&mut self, byte: &[u8]) -> io::Result<()> {
        self.head.extend(byte);
        self.left = payload_length(&self.head);
        let Some(length) = self.left else { return Ok(()) };
        let is_control = (FINAL | 8..=FINAL | 10).contains(&self.head[0]);
        let is_compressed = [COMPRESSED | 1, COMPRESSED | 2].contains(&(self.head[0] & !FINAL));
        if is_compressed || (is_control && length > LONGEST_CONTROL_PAYLOAD) {
            return Err(io::Error::other("a frame could not be searched for secrets"));
        }
        match is_control {
            true => self.control = Some(self.withheld.stream(false)),
            false => self.between.push_back((self.counts.0, self.head.clone())),
        }
        Ok(())
    }

    fn end_frame(&mut self) -> Vec<u8> {
        let head = std::mem::take(&mut self.head);
        self.left = None;
        match self.control.take() {
            Some(mut text) => {
                self.between.push_back((self.counts.0, [head, text.take_all()].concat()))
            }
            None if head[0] & FINAL != 0 => return self.take(MaskingStream::take_all),
            None => {}
        }
        Vec::new()
    }

    fn take(&mut self, take: fn(&mut MaskingStream) -> Vec<u8>) -> Vec<u8> {
        let payload = take(&mut self.payload);
        let (start, mut copied, mut framed) = (self.counts.1, 0, Vec::new());
        self.counts.1 += payload.len() as u64;
        while let Some((at, bytes)) = self.between.pop_front_if(|(at, _)| *at <= self.counts.1) {
            let at = (at - start) as usize;
            framed.extend(&payload[copied..at]);
            framed.extend(bytes);
            copied = at;
        }
        framed.extend(&payload[copied..]);
        framed
    }
}

/// `None` if the head is not whole. RFC 6455, section 5.2.
fn payload_length(head: &[u8]) -> Option<u64> {
    let second = *head.get(1)?;
    let (short, key) = (second & 0x7f, if second & 0x80 == 0 { 0 } else { 4 });
    let width = match short {
        126 => 2,
        127 => 8,
        _ => 0,
    };
    let long = head.get(2..2 + width + key)?[..width].iter().map(|byte| u64::from(*byte));
    Some(long.reduce(|all, byte| all << 8 | byte).unwrap_or(short.into()))
}
