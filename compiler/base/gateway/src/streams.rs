//! Bounds the memory of HTTP/2, where one connection of the guest carries many requests.

use std::sync::Arc;

use http_body_util::BodyExt;
use hyper::body::Bytes;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::message::Body;

/// On one connection. Its window is this many times a stream's, so that a stream which nobody reads
/// never stalls the others.
pub(crate) const MOST_STREAMS: u32 = 100;
pub(crate) const MOST_STREAMS_IN_ALL: usize = 1024;
/// How much of one stream a guest or a server may send before the other side has taken any.
pub(crate) const GUEST_WINDOW: u32 = 256 << 10;
pub(crate) const SERVER_WINDOW: u32 = 1 << 20;
pub(crate) const LARGEST_SEND_BUFFER: usize = 128 << 10;

/// Counts one stream against [`MOST_STREAMS_IN_ALL`], until every copy is dropped. The default
/// counts nothing, and is for HTTP/1.
#[derive(Clone, Default)]
pub(crate) struct StreamPermit(Option<Arc<OwnedSemaphorePermit>>);

/// A piece may wait in a send buffer long after its body has ended.
struct Piece {
    bytes: Bytes,
    _permit: Arc<OwnedSemaphorePermit>,
}

impl StreamPermit {
    pub(crate) fn take(from: &Arc<Semaphore>) -> Option<Self> {
        from.clone().try_acquire_owned().ok().map(|permit| Self(Some(Arc::new(permit))))
    }

    /// Counts the stream until all of `body` has been sent.
    pub(crate) fn attach(self, body: Body) -> Body {
        let Some(permit) = self.0 else { return body };
        let own = move |bytes| Bytes::from_owner(Piece { bytes, _permit: permit.clone() });
        body.map_frame(move |frame| frame.map_data(&own)).boxed_unsync()
    }
}

impl AsRef<[u8]> for Piece {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
