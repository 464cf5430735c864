//! Messages between envc and its helper processes.

use std::io::{self, BufRead, IoSlice, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use envc_error::{Context, Error, Result};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The most that the kernel passes in one message.
const MOST_DESCRIPTORS: usize = 253;

pub(crate) fn send_line(mut channel: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    channel.write_all(&line)
}

pub(crate) fn receive_line<T: DeserializeOwned>(channel: &mut impl BufRead) -> Option<T> {
    let mut line = String::new();
    channel.read_line(&mut line).ok()?;
    serde_json::from_str(&line).ok()
}

/// Sends the descriptors that a helper made, or the reason why its set-up failed.
pub(crate) fn send_outcome(
    channel: impl AsFd,
    outcome: Result<Vec<BorrowedFd>, &Error>,
) -> io::Result<()> {
    let text = serde_json::to_vec(&outcome.as_ref().map(|_| ()))?;
    send_descriptors(channel, &text, &outcome.unwrap_or_default())
}

pub(crate) fn send_descriptors(
    channel: impl AsFd,
    text: &[u8],
    descriptors: &[BorrowedFd],
) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_DESCRIPTORS))];
    let mut extra = SendAncillaryBuffer::new(&mut space);
    extra.push(SendAncillaryMessage::ScmRights(descriptors));
    rustix::net::sendmsg(channel, &[IoSlice::new(text)], &mut extra, SendFlags::empty())?;
    Ok(())
}

pub(crate) fn receive_outcome(channel: impl AsFd) -> Result<Vec<OwnedFd>> {
    let (text, descriptors) = receive_descriptors(channel).could_not("read from the sandbox")?;
    let died = |_| Err(Error::outside("the sandbox died while it was being set up"));
    serde_json::from_slice::<Result<()>>(&text).unwrap_or_else(died).map(|()| descriptors)
}

pub(crate) fn receive_descriptors(channel: impl AsFd) -> io::Result<(Vec<u8>, Vec<OwnedFd>)> {
    let mut text = vec![0; 16 << 10];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_DESCRIPTORS))];
    let mut extra = RecvAncillaryBuffer::new(&mut space);
    let message = rustix::io::retry_on_intr(|| {
        let parts = &mut [IoSliceMut::new(&mut text)];
        rustix::net::recvmsg(&channel, parts, &mut extra, RecvFlags::CMSG_CLOEXEC)
    })?;
    text.truncate(message.bytes);
    let passed = extra.drain().filter_map(|message| match message {
        RecvAncillaryMessage::ScmRights(descriptors) => Some(descriptors),
        _ => None,
    });
    Ok((text, passed.flatten().collect()))
}
