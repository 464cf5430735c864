//! A request's body that a rule must read. The server gets it as it was read, not compressed.

use std::io;
use std::time::Duration;

use futures_util::stream::try_unfold;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Bytes, Frame, Incoming};
use hyper::header::{CONTENT_ENCODING, CONTENT_LENGTH, HeaderValue, TRANSFER_ENCODING};
use tokio::time::{Instant, timeout_at};

use crate::coding::Decoder;
use crate::destination::Destination;
use crate::event::{Log, Refusal};
use crate::form::Form;
use crate::message::{Body, Request};
use crate::push::{ParseError, Push};

/// How much is read before the server is dialled, and for how long.
const LONGEST_START: usize = 1 << 20;
const START_LIMIT: Duration = Duration::from_secs(60);
pub(crate) const METHOD_IN_FORM: &str = "`_method` in a form could change the method";

pub(crate) struct Upload {
    decoder: Decoder,
    start: Vec<u8>,
    deadline: Instant,
    /// What goes on reading the rest.
    pub form: Option<Form>,
}

impl Upload {
    pub(crate) fn new(request: &Request) -> Result<Self, Refusal> {
        let decoder = Decoder::new(request.headers());
        let decoder = decoder.map_err(|why| Refusal::new(format!("its body {why}")))?;
        Ok(Self { decoder, start: Vec::new(), deadline: Instant::now() + START_LIMIT, form: None })
    }

    pub(crate) async fn read_push(&mut self, body: &mut Incoming) -> Result<Push, Refusal> {
        loop {
            // Twice as much each time, or many small pieces would each have it all read again.
            let is_whole = self.read_past(body, 2 * self.start.len()).await?;
            match Push::parse(&self.start, is_whole) {
                Err(ParseError::Short) if !is_whole && self.start.len() <= LONGEST_START => {}
                parsed => return Ok(parsed?),
            }
        }
    }

    /// Whether the start of a form has a `_method`.
    pub(crate) async fn read_form(&mut self, body: &mut Incoming) -> Result<bool, Refusal> {
        self.read_past(body, LONGEST_START).await?;
        Ok(self.form.as_mut().is_some_and(|form| form.finds_method(&self.start)))
    }

    /// Whether the body has ended.
    async fn read_past(&mut self, body: &mut Incoming, length: usize) -> Result<bool, Refusal> {
        while self.start.len() <= length.min(LONGEST_START) {
            let piece = timeout_at(self.deadline, self.decoder.next(body)).await;
            match piece.map_err(io::Error::from).flatten() {
                Ok(Some(piece)) => self.start.extend(&*piece),
                Ok(None) => return Ok(true),
                Err(cause) => return Err(Refusal::new(format!("its body is unreadable: {cause}"))),
            }
        }
        Ok(false)
    }

    /// Puts what was read back before the rest.
    pub(crate) fn restore(
        self,
        mut request: Request,
        destination: &Destination,
        log: &Log,
    ) -> hyper::Request<Body> {
        if self.decoder.changes_body() {
            let fields = request.headers_mut();
            fields.remove(CONTENT_ENCODING);
            fields.remove(CONTENT_LENGTH);
            fields.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
        }
        request.map(|body| {
            let state = (self, body, destination.clone(), log.clone());
            let pieces = try_unfold(state, |(mut upload, mut body, destination, log)| async {
                let piece = upload.next(&mut body, &destination, &log).await?;
                Ok(piece.map(|piece| (Frame::data(piece), (upload, body, destination, log))))
            });
            StreamBody::new(pieces).boxed_unsync()
        })
    }

    /// An error breaks the request off, so the server never has all of it.
    async fn next(
        &mut self,
        body: &mut Incoming,
        destination: &Destination,
        log: &Log,
    ) -> io::Result<Option<Bytes>> {
        if !self.start.is_empty() {
            return Ok(Some(std::mem::take(&mut self.start).into()));
        }
        let piece = self.decoder.next(body).await?;
        if self.form.as_mut().zip(piece.as_ref()).is_some_and(|(form, it)| form.finds_method(it)) {
            log.refused(destination, Refusal::new(METHOD_IN_FORM));
            return Err(io::Error::other(METHOD_IN_FORM));
        }
        Ok(piece)
    }
}
