//! Masks secrets in the responses of a server that receives one, or refuses those that cannot be
//! searched.

use std::io;
use std::ops::Range;

use futures_util::stream::try_unfold;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Body as _, Bytes, Frame, Incoming};
use hyper::ext::ReasonPhrase;
use hyper::header::{
    ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE, HeaderName,
    HeaderValue, RANGE, SEC_WEBSOCKET_EXTENSIONS, TRANSFER_ENCODING,
};
use hyper::{HeaderMap, StatusCode};

use crate::coding::Decoder;
use crate::event::Refusal;
use crate::message::{Body, Response};
use crate::range::{ByteRange, Part};
use crate::withheld::MaskingStream;
use crate::{Masker, headers};

/// Some servers call the compression of such a file a coding, though the client wants the file.
pub(crate) const COMPRESSED_FILES: [&str; 3] = [".gz", ".tgz", ".zst"];
/// gRPC compresses each message by itself.
const GRPC_ENCODING: &str = "grpc-encoding";
const GRPC_ACCEPT_ENCODING: &str = "grpc-accept-encoding";

pub(crate) struct ResponseFilter {
    masker: Masker,
    /// The guest's range, and the margin around it.
    range: Option<(ByteRange, u64)>,
    wants_stored_file: bool,
}

impl ResponseFilter {
    /// Changes a request to ask only for what can be searched. `download` is its path at a package
    /// source.
    pub(crate) fn new(fields: &mut HeaderMap, download: Option<&str>, masker: &Masker) -> Self {
        fields.remove(SEC_WEBSOCKET_EXTENSIONS);
        let (asked, margin) = (headers::words(fields, &RANGE).join(","), masker.withheld.longest());
        let range = ByteRange::parse(&asked);
        // Without the header the server sends it all. Other units are pages of an API.
        if asked.starts_with("bytes") {
            fields.remove(RANGE);
        }
        let widened = range.and_then(|range| range.widened(margin).parse().ok());
        fields.extend(widened.map(|value| (RANGE, value)));
        // The other codings take megabytes for each connection, and a part of one cannot be read.
        let accepted = headers::words(fields, &ACCEPT_ENCODING);
        let takes_gzip = range.is_none() && accepted.iter().any(|word| word.starts_with("gzip"));
        let coding = HeaderValue::from_static(if takes_gzip { "gzip" } else { "identity" });
        fields.insert(ACCEPT_ENCODING, coding);
        if fields.contains_key(GRPC_ACCEPT_ENCODING) {
            fields.insert(GRPC_ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        }
        let is_file = |path: &str| COMPRESSED_FILES.iter().any(|end| path.ends_with(end));
        Self {
            masker: masker.clone(),
            range: range.map(|range| (range, margin)),
            wants_stored_file: !takes_gzip && download.is_some_and(is_file),
        }
    }

    pub(crate) fn apply(&self, response: hyper::Response<Incoming>) -> Result<Response, Refusal> {
        let (mut head, body) = response.into_parts();
        let (status, fields) = (head.status, &mut head.headers);
        if status == StatusCode::SWITCHING_PROTOCOLS
            && fields.contains_key(SEC_WEBSOCKET_EXTENSIONS)
        {
            return Err(unsearchable("uses a WebSocket extension"));
        }
        let of_messages = headers::words(fields, &HeaderName::from_static(GRPC_ENCODING));
        if of_messages.iter().any(|coding| coding != "identity") && !body.is_end_stream() {
            return Err(unsearchable("has compressed gRPC messages"));
        }
        let is_stored_file = self.wants_stored_file
            && status.is_success()
            && headers::words(fields, &TRANSFER_ENCODING).iter().all(|word| word == "chunked");
        let mut is_empty = body.is_end_stream();
        let decoder = match is_empty || is_stored_file {
            true => Decoder::default(),
            false => Decoder::new(fields).map_err(|why| unsearchable(&why))?,
        };
        if decoder.changes_body() || fields.contains_key(TRANSFER_ENCODING) {
            fields.remove(CONTENT_LENGTH);
        }
        if decoder.changes_body() {
            fields.remove(CONTENT_ENCODING);
        }
        let mut wanted = 0..u64::MAX;
        if status == StatusCode::PARTIAL_CONTENT
            && let Some(part) = self.part(fields, &decoder)?
        {
            let described;
            (wanted, described) = match part {
                Part::Within(range, described) => (range, described),
                Part::Outside(described) => {
                    (head.status, is_empty) = (StatusCode::RANGE_NOT_SATISFIABLE, true);
                    (0..0, described)
                }
            };
            fields.insert(CONTENT_RANGE, described.parse().map_err(Refusal::new)?);
            fields.insert(CONTENT_LENGTH, (wanted.end - wanted.start).into());
        }
        headers::drop_secrets(fields, &self.masker);
        head.extensions.remove::<ReasonPhrase>();
        let stream = self.masker.withheld.stream(!status.is_success());
        let masker = self.masker.clone();
        let masked = Masked { body, decoder, stream, masker, wanted, has_ended: false };
        Ok(Response::from_parts(head, if is_empty { Body::default() } else { masked.into_body() }))
    }

    /// `None` if the part is not one of bytes.
    fn part(&self, fields: &HeaderMap, decoder: &Decoder) -> Result<Option<Part>, Refusal> {
        let sent = headers::words(fields, &CONTENT_RANGE).join(",");
        let kind = headers::words(fields, &CONTENT_TYPE).join(",");
        if !sent.starts_with("bytes") && !kind.contains("byteranges") {
            return Ok(None);
        }
        let range = self.range.filter(|_| !decoder.changes_body());
        let part = range.and_then(|(wanted, margin)| wanted.part_of(&sent, margin));
        part.map(Some).ok_or_else(|| unsearchable("is not the range that was asked for"))
    }
}

fn unsearchable(why: &str) -> Refusal {
    Refusal::new(format!("the response {why}, so it could not be searched for secrets"))
}

struct Masked {
    body: Incoming,
    decoder: Decoder,
    stream: MaskingStream,
    masker: Masker,
    /// Counted from the next byte that `stream` gives.
    wanted: Range<u64>,
    has_ended: bool,
}

impl Masked {
    fn into_body(self) -> Body {
        let pieces = try_unfold(self, |mut masked| async {
            let frame = masked.next().await?.map(Frame::data).or_else(|| masked.trailers());
            Ok(frame.map(|frame| (frame, masked)))
        });
        StreamBody::new(pieces).boxed_unsync()
    }

    fn trailers(&mut self) -> Option<Frame<Bytes>> {
        let mut trailers = self.decoder.trailers.take()?;
        headers::drop_secrets(&mut trailers, &self.masker);
        Some(Frame::trailers(trailers))
    }

    async fn next(&mut self) -> io::Result<Option<Bytes>> {
        while !self.has_ended {
            let arrived = self.stream.unless_paused(self.decoder.next(&mut self.body)).await;
            let masked = match arrived.transpose()? {
                Some(Some(piece)) => {
                    self.stream.push(&piece);
                    self.stream.take_lines()
                }
                Some(None) => {
                    self.has_ended = true;
                    self.stream.take_all()
                }
                None => self.stream.take_safe(),
            };
            let piece = self.cut(masked.into());
            if !piece.is_empty() {
                return Ok(Some(piece));
            }
        }
        Ok(None)
    }

    fn cut(&mut self, piece: Bytes) -> Bytes {
        let (length, Range { start, end }) = (piece.len() as u64, self.wanted.clone());
        self.wanted = start.saturating_sub(length)..end.saturating_sub(length);
        piece.slice(start.min(length) as usize..end.min(length) as usize)
    }
}
