//! Messages on a stream of bytes: a kind, a number, and a payload of bounded size.

use std::io::{self, Read, Write};

use serde::Serialize;
use serde::de::DeserializeOwned;

/// With its head, it fits the 32 KiB that the guest's serial port takes at once.
pub(crate) const CHUNK: usize = 31 << 10;
/// More than Linux lets a command have in arguments.
const LARGEST_MESSAGE: usize = 8 << 20;

pub(crate) struct Frame {
    pub kind: u8,
    pub number: u32,
    pub payload: Vec<u8>,
}

impl Frame {
    pub(crate) fn new(kind: u8, number: u32, payload: &[u8]) -> Self {
        Self { kind, number, payload: payload.into() }
    }

    pub(crate) fn write(&self, mut out: impl Write) -> io::Result<()> {
        let [number, length] = [self.number, self.payload.len() as u32].map(u32::to_le_bytes);
        out.write_all(&[&[self.kind][..], &number, &length, &self.payload].concat())
    }

    pub(crate) fn read(mut input: impl Read, largest: usize) -> io::Result<Self> {
        let mut head = [0; 9];
        input.read_exact(&mut head)?;
        let word = |at: usize| u32::from_le_bytes(std::array::from_fn(|byte| head[at + byte]));
        if word(5) as usize > largest {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "a message is too large"));
        }
        let mut payload = vec![0; word(5) as usize];
        input.read_exact(&mut payload).map(|()| Self { kind: head[0], number: word(1), payload })
    }
}

pub(crate) fn send(out: impl Write, message: &impl Serialize) -> io::Result<()> {
    Frame { kind: 0, number: 0, payload: serde_json::to_vec(message)? }.write(out)
}

pub(crate) fn receive<T: DeserializeOwned>(input: impl Read) -> io::Result<T> {
    Ok(serde_json::from_slice(&Frame::read(input, LARGEST_MESSAGE)?.payload)?)
}

/// Hands on all that `from` gives, a chunk at a time. `io::copy` would splice, and so hold a
/// socket against its reader while it waits for a pipe.
pub(crate) fn pump(
    mut from: impl Read,
    mut to: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let mut chunk = vec![0; CHUNK];
    loop {
        match from.read(&mut chunk) {
            Ok(0) => return Ok(()),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            read => to(&chunk[..read?])?,
        }
    }
}
