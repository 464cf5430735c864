use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::mpsc;

use envc_error::{Context, Error, Result};
use envc_fetch::HttpFailure;
use envc_store::{Blob, read_start};
use reqwest::blocking::{Body, RequestBuilder, Response};
use reqwest::{Method, StatusCode};
use url::Url;

use crate::session::{Session, failure, private_address, send, successful};
use crate::{Descriptor, Manifest, Repository, each, tree};

/// The most that some registries take in one request.
const CHUNK: u64 = 4 << 20;
/// For one chunk, or for the registry to hash a whole blob.
const STALLS_PER_CHUNK: u32 = 6;
/// How often one blob may go back to an earlier byte.
const MOST_SETBACKS: u32 = 3;

/// What a push had to send, not counting manifests.
#[derive(Clone, Copy, Default)]
pub struct Pushed {
    pub blobs: u64,
    pub bytes: u64,
}

impl Repository<'_> {
    /// Sends a manifest or an index from the store, with all that it refers to. It gets no tag.
    pub fn push(&self, root: &Descriptor) -> Result<Pushed> {
        let parts = tree(root, |blob| Manifest::read(self.store, blob))?;
        let (manifests, blobs): (Vec<_>, Vec<_>) = parts.iter().partition(|p| p.is_manifest());
        let (count, bytes, whole) = (AtomicU64::new(0), AtomicU64::new(0), AtomicBool::new(false));
        each(&blobs, |part| {
            if self.push_blob(part.blob(), &whole)? {
                count.fetch_add(1, Relaxed);
                bytes.fetch_add(part.size, Relaxed);
            }
            Ok(())
        })?;
        for manifest in manifests {
            self.tag(manifest, &manifest.digest.to_string())?;
        }
        Ok(Pushed { blobs: count.into_inner(), bytes: bytes.into_inner() })
    }

    /// Names a manifest whose parts have been pushed.
    pub fn tag(&self, manifest: &Descriptor, tag: &str) -> Result<()> {
        let bytes = manifest.read(self.store)?;
        let media_type = Manifest::parse(&bytes)?.media_type;
        self.writing(tag, |session| {
            let request = session.request(Method::PUT, &format!("manifests/{tag}"))?;
            let request = request.header("content-type", &media_type).body(bytes.clone());
            successful(send(request)?).map(drop)
        })
    }

    fn writing<T>(
        &self,
        what: &str,
        attempt: impl FnMut(&Session) -> Result<T, HttpFailure>,
    ) -> Result<T> {
        self.retrying(&format!("push {what} to"), attempt)?.ok_or_else(|| {
            Error::outside(format!("{} does not exist", self.name()))
                .help("check the name; some registries need a repository to be made first")
        })
    }

    /// Returns whether it had to be sent. `whole` is set once the registry has mishandled a chunk.
    fn push_blob(&self, blob: Blob, whole: &AtomicBool) -> Result<bool> {
        let what = blob.digest.to_string();
        let look = |session: &Session| session.blob(Method::HEAD, blob.digest, 0);
        if self.retrying(&format!("push {what} to"), look)?.is_some() {
            return Ok(false);
        }
        let file = self.store.open_needed(blob)?;
        let mut upload =
            Upload { blob, file, whole, location: None, sent: 0, fault: None, setbacks: 0 };
        // Each step has its own tries and its own login, so an upload outlives any token.
        while !self.writing(&what, |session| upload.step(session))? {}
        Ok(true)
    }
}

struct Upload<'a> {
    blob: Blob,
    file: File,
    whole: &'a AtomicBool,
    /// Where the next request goes, once the upload has begun.
    location: Option<Url>,
    /// How much the registry has confirmed.
    sent: u64,
    /// What broke the last request, of which the registry may have kept any part.
    fault: Option<String>,
    setbacks: u32,
}

impl Upload<'_> {
    /// Returns whether the blob is complete. After a failure it can be called again.
    fn step(&mut self, session: &Session) -> Result<bool, HttpFailure> {
        if let Some(fault) = self.fault.clone() {
            let confirmed = self.sent;
            if !self.catch_up(session)? {
                // The answer to the last request may be all that was lost.
                match session.blob(Method::HEAD, self.blob.digest, 0) {
                    Err(HttpFailure::NotFound) => (self.location, self.sent) = (None, 0),
                    found => return found.map(|_| true),
                }
            }
            self.fault = None;
            if self.location.is_none() || self.sent < confirmed {
                self.count_setback(&fault)?;
            }
        }
        if self.location.is_none() {
            let request = session.request(Method::POST, "blobs/uploads/")?;
            let answer = successful(send(request.header("content-length", 0))?)?;
            self.location = Some(location(&answer).ok_or_else(no_address)?);
            return Ok(false);
        }
        let is_whole = self.sent == 0 && self.whole.load(Relaxed);
        let outcome = if is_whole { self.all_at_once(session) } else { self.next_chunk(session) };
        let fault = match outcome {
            Err(HttpFailure::NotFound) => "it no longer knows the upload".into(),
            Err(HttpFailure::Temporary { cause, retry_after }) if retry_after.is_zero() => cause,
            outcome => return outcome,
        };
        Err(HttpFailure::temporary(self.fault.insert(fault).as_str()))
    }

    fn count_setback(&mut self, cause: &str) -> Result<(), HttpFailure> {
        self.setbacks += 1;
        if self.setbacks > MOST_SETBACKS {
            return Err(HttpFailure::Rejected(format!("{cause}, time after time")));
        }
        Ok(())
    }

    /// Moves to where the registry says that it is. Returns false if it does not say.
    fn catch_up(&mut self, session: &Session) -> Result<bool, HttpFailure> {
        let answer = send(self.request(session, Method::GET)?)?;
        if matches!(answer.status().as_u16(), 401 | 429 | 503) {
            return Err(failure(answer));
        }
        let range = answer.headers().get("range").and_then(|value| value.to_str().ok());
        let range = range.filter(|_| answer.status() == StatusCode::NO_CONTENT);
        let last = range.and_then(|it| it.trim_start_matches("bytes=").strip_prefix("0-"));
        // `0-0` stands for no bytes as well as for one.
        let last = last.and_then(|it| it.parse::<u64>().ok());
        let Some(last) = last.filter(|last| (1..self.blob.size).contains(last)) else {
            return Ok(false);
        };
        self.sent = last + 1;
        self.location = location(&answer).or(self.location.take());
        Ok(true)
    }

    /// Sends one chunk, or ends the upload after the last.
    fn next_chunk(&mut self, session: &Session) -> Result<bool, HttpFailure> {
        let (start, end) = (self.sent, (self.sent + CHUNK).min(self.blob.size));
        let is_last = start == self.blob.size;
        let answer = if is_last {
            send(self.last_request(session)?.header("content-length", 0))?
        } else {
            let chunk = read_start(self.file_at(start)?, CHUNK).could_not("read from the store")?;
            let range = format!("{start}-{}", end - 1);
            send(self.request(session, Method::PATCH)?.header("content-range", range).body(chunk))?
        };
        let status = answer.status().as_u16();
        if status == 416 && self.catch_up(session)? && self.sent != start {
            return self.count_setback("it lost its place in the upload").map(|()| false);
        }
        match status {
            201 if is_last => return Ok(true),
            202 if !is_last => {
                (self.location, self.sent) = (Some(location(&answer).ok_or_else(no_address)?), end);
            }
            // It wants larger chunks or none, or answers one in its own way.
            200..300 | 400 | 405 | 416 => {
                self.whole.store(true, Relaxed);
                (self.location, self.sent) = (None, 0);
            }
            _ => return Err(failure(answer)),
        }
        Ok(false)
    }

    /// The client's timeout is for a whole request, so this one's progress is watched from outside.
    fn all_at_once(&self, session: &Session) -> Result<bool, HttpFailure> {
        let (sender, events) = mpsc::channel();
        let file = self.file.try_clone().could_not("read from the store")?;
        let body = Body::sized(Watched { file, at: 0, events: sender.clone() }, self.blob.size);
        let chunks = u32::try_from(self.blob.size / CHUNK + 2).unwrap_or(u32::MAX);
        let timeout = session.http.stall_timeout * STALLS_PER_CHUNK;
        let request = self.last_request(session)?.timeout(timeout * chunks).body(body);
        std::thread::spawn(move || _ = sender.send(Some(send(request))));
        loop {
            let stalled = |_| HttpFailure::temporary("operation timed out");
            if let Some(answer) = events.recv_timeout(timeout).map_err(stalled)? {
                return successful(answer?).map(|_| true);
            }
        }
    }

    fn file_at(&self, start: u64) -> Result<&File> {
        (&self.file).seek(SeekFrom::Start(start)).could_not("read from the store")?;
        Ok(&self.file)
    }

    fn last_request(&self, session: &Session) -> Result<RequestBuilder, HttpFailure> {
        Ok(self.request(session, Method::PUT)?.query(&[("digest", self.blob.digest.to_string())]))
    }

    /// An upload may go on at another server, which does not get the login.
    fn request(&self, session: &Session, method: Method) -> Result<RequestBuilder, HttpFailure> {
        let url = self.location.as_ref().ok_or_else(no_address)?.as_str();
        let address = session.base.on_same_server(url).or_else(|| private_address(url));
        let request = session.http.request(method, &address.ok_or_else(no_address)?)?;
        let timeout = session.http.stall_timeout * STALLS_PER_CHUNK;
        Ok(request.header("content-type", "application/octet-stream").timeout(timeout))
    }
}

fn location(answer: &Response) -> Option<Url> {
    answer.url().join(answer.headers().get("location")?.to_str().ok()?).ok()
}

fn no_address() -> HttpFailure {
    HttpFailure::Rejected("it gave no address with TLS for the upload".into())
}

/// Sends `None` for each read.
struct Watched {
    file: File,
    /// Its own position, since an abandoned attempt may still be reading the same file.
    at: u64,
    events: mpsc::Sender<Option<Result<Response, HttpFailure>>>,
}

impl Read for Watched {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.events.send(None).map_err(|_| io::ErrorKind::TimedOut)?;
        let count = self.file.read_at(buffer, self.at)?;
        self.at += count as u64;
        Ok(count)
    }
}
