//! Reads a body piece by piece and undoes its compression, in bounded memory.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read};
use std::sync::{Arc, Mutex};

use brotli_decompressor::{BrotliDecoderParameter, Decompressor};
use envc_sandbox::locked;
use flate2::read::{MultiGzDecoder, ZlibDecoder};
use http_body_util::BodyExt;
use hyper::HeaderMap;
use hyper::body::{Body, Bytes};
use hyper::header::{CONTENT_ENCODING, TRANSFER_ENCODING};

use crate::headers;

const PIECE: usize = 64 << 10;
const MOST_CODINGS: usize = 2;
/// 8 MiB, the most that RFC 9659 lets a sender use.
const ZSTD_WINDOW_LOG: u32 = 23;

#[derive(Default)]
pub(crate) struct Decoder {
    /// Absent if the body is not compressed.
    output: Option<Box<dyn Read + Send>>,
    input: Input,
    /// Those that followed the body.
    pub trailers: Option<HeaderMap>,
}

/// What has arrived. Reading past it would block.
#[derive(Clone, Default)]
struct Input(Arc<Mutex<Arrived>>);

#[derive(Default)]
struct Arrived {
    bytes: VecDeque<u8>,
    has_begun: bool,
    has_ended: bool,
}

impl Decoder {
    /// The error completes "the body …".
    pub(crate) fn new(fields: &HeaderMap) -> Result<Self, String> {
        let mut codings = headers::words(fields, &TRANSFER_ENCODING);
        // hyper has undone that one.
        codings.pop_if(|last| last == "chunked");
        codings.splice(..0, headers::words(fields, &CONTENT_ENCODING));
        codings.retain(|coding| !["", "identity"].contains(&coding.as_str()));
        if codings.len() > MOST_CODINGS {
            return Err("is compressed too many times".into());
        }
        let mut decoder = Self::default();
        for coding in codings.iter().rev() {
            let inner = decoder.output.take().unwrap_or_else(|| Box::new(decoder.input.clone()));
            let unknown = |_| format!("has the encoding `{coding}`, which envc cannot decode");
            decoder.output = Some(undo(coding, inner).map_err(unknown)?);
        }
        Ok(decoder)
    }

    pub(crate) fn changes_body(&self) -> bool {
        self.output.is_some()
    }

    /// Nothing is lost if the call is cancelled.
    pub(crate) async fn next<B>(&mut self, body: &mut B) -> io::Result<Option<Bytes>>
    where
        B: Body<Data = Bytes> + Unpin,
        B::Error: std::error::Error + Send + Sync + 'static,
    {
        let Some(output) = &mut self.output else {
            return next_piece(body, &mut self.trailers).await;
        };
        loop {
            if locked(&self.input.0).has_begun {
                let mut piece = vec![0; PIECE];
                match output.read(&mut piece) {
                    Ok(0) => return Ok(None),
                    Ok(length) => return Ok(Some(Bytes::from(piece).slice(..length))),
                    Err(cause) if cause.kind() == ErrorKind::WouldBlock => {}
                    Err(cause) => return Err(cause),
                }
            }
            let piece = next_piece(body, &mut self.trailers).await?;
            let mut arrived = locked(&self.input.0);
            match piece {
                Some(piece) => {
                    arrived.bytes.extend(&*piece);
                    arrived.has_begun = true;
                }
                None if arrived.has_begun => arrived.has_ended = true,
                None => return Ok(None),
            }
        }
    }
}

fn undo(coding: &str, inner: Box<dyn Read + Send>) -> io::Result<Box<dyn Read + Send>> {
    Ok(match coding {
        "gzip" | "x-gzip" => Box::new(MultiGzDecoder::new(inner)),
        "deflate" => Box::new(ZlibDecoder::new(inner)),
        "br" => {
            let mut decoder = Decompressor::new(inner, PIECE);
            decoder.set_parameter(BrotliDecoderParameter::BROTLI_DECODER_PARAM_LARGE_WINDOW, 0);
            Box::new(decoder)
        }
        "zstd" => {
            let mut decoder = zstd::Decoder::new(inner)?;
            decoder.window_log_max(ZSTD_WINDOW_LOG)?;
            Box::new(decoder)
        }
        _ => return Err(ErrorKind::Unsupported.into()),
    })
}

async fn next_piece<B>(body: &mut B, trailers: &mut Option<HeaderMap>) -> io::Result<Option<Bytes>>
where
    B: Body<Data = Bytes> + Unpin,
    B::Error: std::error::Error + Send + Sync + 'static,
{
    while let Some(frame) = body.frame().await {
        match frame.map_err(io::Error::other)?.into_data() {
            Ok(piece) => return Ok(Some(piece)),
            Err(frame) => *trailers = frame.into_trailers().ok(),
        }
    }
    Ok(None)
}

impl Read for Input {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut arrived = locked(&self.0);
        if arrived.bytes.is_empty() && !arrived.has_ended {
            return Err(ErrorKind::WouldBlock.into());
        }
        arrived.bytes.read(buffer)
    }
}
