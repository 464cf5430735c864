//! Reads the start of a connection, until it shows which protocol the guest speaks.

use std::io::{self, Cursor};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, sleep_until};

use crate::server::LARGEST_HEAD;
use crate::sniff::{self, Protocol};
use crate::upstream::{HANDSHAKE_LIMIT, Stream};

/// Why no protocol showed.
pub(crate) enum Unopened {
    /// The guest hung up before it had sent anything.
    HungUp,
    /// The guest sent nothing in time, or the server hung up.
    Unused,
    Incomplete,
    ServerFailed(io::Error),
}

/// Holds the guest's bytes back, and passes on the server's. The returned stream starts with what
/// was held back. `is_inside` says that both are the inside of TLS.
pub(crate) async fn read(
    mut guest: Box<dyn Stream>,
    mut server: Option<&mut Box<dyn Stream>>,
    is_inside: bool,
) -> Result<(Protocol, Box<dyn Stream>), Unopened> {
    let classify: fn(&[u8]) -> Option<Protocol> =
        if is_inside { sniff::text } else { sniff::protocol };
    let (mut first, mut from_guest, mut from_server) = (Vec::new(), vec![0; 4096], vec![0; 4096]);
    let mut deadline = Instant::now() + HANDSHAKE_LIMIT;
    while first.len() < LARGEST_HEAD {
        // A client's pool may open a connection long before it has anything to send.
        let may_idle = server.is_some() && first.is_empty();
        let greeting = async {
            match &mut server {
                Some(server) => server.read(&mut from_server).await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            read = guest.read(&mut from_guest) => match read {
                Ok(length @ 1..) => first.extend_from_slice(&from_guest[..length]),
                // A guest that has only stopped sending still waits for the server's answer.
                Ok(0) if may_idle && !is_inside => return Ok((Protocol::Other, guest)),
                Ok(0) if classify(&[&first[..], b"\n"].concat()) == Some(Protocol::Other) => {
                    return Ok((Protocol::Other, starting_with(first, guest)));
                }
                _ if first.is_empty() => return Err(Unopened::HungUp),
                _ => break,
            },
            read = greeting => {
                let length = read.map_err(Unopened::ServerFailed)?;
                // The gateway will send the guest settings of its own.
                if let Some(server) = server.take_if(|_| is_http2_settings(&from_server[..length])) {
                    let rest = std::mem::replace(server, Box::new(tokio::io::empty()));
                    *server = starting_with(from_server[..length].into(), rest);
                    continue;
                }
                let sent = guest.write_all(&from_server[..length]).await;
                if length == 0 || sent.is_err() || guest.flush().await.is_err() {
                    break;
                }
            }
            () = sleep_until(deadline), if !may_idle => break,
        }
        if may_idle {
            deadline = Instant::now() + HANDSHAKE_LIMIT;
        }
        if let Some(protocol) = classify(&first) {
            return Ok((protocol, starting_with(first, guest)));
        }
    }
    Err(if first.is_empty() { Unopened::Unused } else { Unopened::Incomplete })
}

fn starting_with(first: Vec<u8>, stream: Box<dyn Stream>) -> Box<dyn Stream> {
    let (rest, back) = tokio::io::split(stream);
    Box::new(tokio::io::join(Cursor::new(first).chain(rest), back))
}

/// The head of the frame that a server of HTTP/2 starts with.
fn is_http2_settings(bytes: &[u8]) -> bool {
    matches!(bytes, [0, 0, length, 4, 0, 0, 0, 0, 0, ..] if length % 6 == 0)
}
