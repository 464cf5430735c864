//! Bodies on their way into the store, and out of it.

use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;

use envc_store::{Blob, read_start};
use futures_util::stream::try_unfold;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Body as _, Bytes, Frame};
use hyper::header::{self, HeaderValue};
use hyper::{HeaderMap, Method};
use tempfile::NamedTempFile;
use tokio::task::spawn_blocking;

use super::{Call, Tape};
use crate::coding::Decoder;
use crate::event::Stop;
use crate::message::{Body, Request, Response, failed};
use crate::response_filter::COMPRESSED_FILES;

const PIECE: u64 = 128 << 10;
const LARGEST_FILE: u64 = 16 << 30;
pub(super) const ANY_FILE: &str = "application/octet-stream";

/// A GET or a HEAD with nothing more to it.
pub(super) fn only_reads(request: &Request) -> bool {
    [Method::GET, Method::HEAD].contains(request.method())
        && request.body().is_end_stream()
        && !request.headers().contains_key(header::UPGRADE)
}

pub(super) fn is_page(media_types: &str) -> bool {
    media_types.contains("json") || media_types.contains("html")
}

pub(super) fn media_type(fields: &HeaderMap) -> String {
    let named = fields.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
    named.unwrap_or(ANY_FILE).into()
}

/// Makes a request ask for all of the file, whatever the client has already.
pub(super) fn ask_for_whole(call: &Call, fields: &mut HeaderMap) {
    for name in [header::RANGE, header::IF_RANGE, header::IF_NONE_MATCH, header::IF_MODIFIED_SINCE]
    {
        fields.remove(name);
    }
    let coding = if is_page(&call.accept) && !is_compressed(call) { "gzip" } else { "identity" };
    fields.insert(header::ACCEPT_ENCODING, HeaderValue::from_static(coding));
}

fn is_compressed(call: &Call) -> bool {
    COMPRESSED_FILES.iter().any(|end| call.url.path().ends_with(end))
}

/// A response's body, which is decoded and written to the store as it is read.
pub(super) struct Download {
    tape: Arc<Tape>,
    body: Body,
    decoder: Decoder,
    draft: NamedTempFile,
    size: u64,
}

impl Download {
    /// Takes the body, and leaves a head that describes it as it will be stored.
    pub(super) fn take(call: &Call, response: &mut Response) -> Result<Self, Stop> {
        let decoder = match is_compressed(call) {
            true => Decoder::default(),
            false => Decoder::new(response.headers())
                .map_err(|why| failed(format!("the response {why}")))?,
        };
        response.headers_mut().remove(header::CONTENT_ENCODING);
        if decoder.changes_body() {
            response.headers_mut().remove(header::CONTENT_LENGTH);
        }
        let (tape, body) = (call.tape.clone(), std::mem::take(response.body_mut()));
        let draft = tape.store.draft().map_err(failed)?;
        Ok(Self { tape, body, decoder, draft, size: 0 })
    }

    pub(super) async fn next(&mut self) -> io::Result<Option<Bytes>> {
        while let Some(piece) = self.decoder.next(&mut self.body).await? {
            self.size += piece.len() as u64;
            if self.size > LARGEST_FILE {
                return Err(io::Error::other("the file is larger than 16 GiB"));
            }
            if !piece.is_empty() {
                let written = self.draft.write_all(&piece);
                written
                    .inspect_err(|cause| self.tape.note(format!("the store failed: {cause}")))?;
                return Ok(Some(piece));
            }
        }
        Ok(None)
    }

    /// Call it once [`Download::next`] has given all.
    pub(super) async fn commit(self) -> io::Result<Blob> {
        let Self { tape, draft, .. } = self;
        let adopt = move || {
            let adopted = tape.store.adopt(draft);
            adopted.inspect_err(|error| tape.note(error.message.clone())).map_err(io::Error::other)
        };
        spawn_blocking(adopt).await?
    }

    pub(super) async fn finish(mut self) -> io::Result<Blob> {
        while self.next().await?.is_some() {}
        self.commit().await
    }
}

/// `None` if the store lacks it, or its copy is damaged.
pub(super) async fn open(tape: &Arc<Tape>, blob: Blob) -> Option<File> {
    let tape = tape.clone();
    spawn_blocking(move || tape.store.open_verified(blob)).await.ok().flatten()
}

pub(super) fn of_file(file: File, size: u64, media_type: &str) -> Result<Response, Stop> {
    let pieces = try_unfold(file, |mut file| async move {
        let piece = Bytes::from(read_start(&mut file, PIECE)?);
        io::Result::Ok((!piece.is_empty()).then_some((Frame::data(piece), file)))
    });
    respond(StreamBody::new(pieces).boxed_unsync(), size, media_type)
}

pub(super) fn of_bytes(bytes: Vec<u8>, media_type: &str) -> Result<Response, Stop> {
    let size = bytes.len() as u64;
    let body = Full::new(Bytes::from(bytes)).map_err(|never| match never {}).boxed_unsync();
    respond(body, size, media_type)
}

fn respond(body: Body, size: u64, media_type: &str) -> Result<Response, Stop> {
    let response = hyper::Response::builder().header(header::CONTENT_TYPE, media_type);
    response.header(header::CONTENT_LENGTH, size).body(body).map_err(failed)
}
