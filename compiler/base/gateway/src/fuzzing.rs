//! The gateway's decisions without its sockets, for the fuzz targets.

use envc_schema::model::Network;

use crate::destination::Destination;
use crate::policy::NetworkPolicy;
use crate::push::Push;
use crate::rule::RequestSummary;
use crate::websocket::Frames;
use crate::withheld::Withheld;
use crate::{Masker, path, sniff};

pub fn destination(authority: &str) -> Option<String> {
    Destination::parse(authority, Some(443)).ok().map(|found| found.to_string())
}

pub fn normalise(path: &str) -> Option<String> {
    path::normalise(path)
}

pub fn first_bytes(bytes: &[u8]) {
    sniff::protocol(bytes);
    _ = Push::parse(bytes, true);
    _ = Frames::new(&Withheld::default()).push(bytes);
}

/// What the guest gets of `text`, if the server pauses after each piece of `size` bytes.
pub fn masked(secret: &str, text: &[u8], size: usize) -> Vec<u8> {
    let withheld = Withheld::default();
    withheld.add(secret, secret);
    let (mut stream, mut all) = (withheld.stream(true), Vec::new());
    for piece in text.chunks(size) {
        stream.push(piece);
        all.extend(stream.take_safe());
    }
    [all, stream.take_all()].concat()
}

/// On a GET over TLS. A refusal may hold the line that would allow it.
pub fn verdict(network: Network, authority: &str, path: &str) -> Result<(), Option<String>> {
    let policy = NetworkPolicy::new(network, &[], &Masker::default()).map_err(|_| None)?;
    let (method, path) = ("GET".into(), path::normalise(path));
    let asked = RequestSummary { method, path, is_tls: true, ..RequestSummary::default() };
    Destination::parse(authority, Some(443))
        .and_then(|destination| policy.rules_admitting(&destination, &asked).map(drop))
        .map_err(|refusal| refusal.suggestion)
}
