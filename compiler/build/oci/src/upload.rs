use std::fs::File;
use std::io::{self, Read};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::mpsc;
use std::time::Duration;

use envc_error::{Context, Error, Result};
use envc_fetch::HttpFailure;
use envc_store::{Blob, read_start};
use reqwest::Method;
use reqwest::blocking::{Body, RequestBuilder, Response};

use crate::session::{Session, failure, private_address, send, successful};
use crate::{Descriptor, Manifest, Repository, each, tree};

/// The most that some registries take in one request.
const CHUNK: u64 = 4 << 20;
/// For one chunk, or for the registry to hash a whole blob.
const STALLS_PER_CHUNK: u32 = 6;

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
            let attempt = |session: &Session| self.push_blob(session, part.blob(), &whole);
            if self.writing(&part.digest.to_string(), attempt)? {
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
        attempt: impl Fn(&Session) -> Result<T, HttpFailure>,
    ) -> Result<T> {
        self.retrying(&format!("push {what} to"), attempt)?.ok_or_else(|| {
            Error::outside(format!("{} does not exist", self.name()))
                .help("check the name; some registries need a repository to be made first")
        })
    }

    /// Returns whether it had to be sent. `whole` is set once the registry has mishandled a chunk.
    fn push_blob(
        &self,
        session: &Session,
        blob: Blob,
        whole: &AtomicBool,
    ) -> Result<bool, HttpFailure> {
        match session.blob(Method::HEAD, blob.digest, 0) {
            Err(HttpFailure::NotFound) => {}
            found => return found.map(|_| false),
        }
        let open = || self.store.open_needed(blob);
        if whole.load(Relaxed) || !Upload::begin(session, blob)?.in_chunks(open()?)? {
            whole.store(true, Relaxed);
            Upload::begin(session, blob)?.whole(open()?)?;
        }
        Ok(true)
    }
}

struct Upload<'a> {
    session: &'a Session,
    blob: Blob,
    /// The last answer, which says where the next request goes.
    answer: Response,
    timeout: Duration,
}

impl<'a> Upload<'a> {
    fn begin(session: &'a Session, blob: Blob) -> Result<Self, HttpFailure> {
        let request = session.request(Method::POST, "blobs/uploads/")?;
        let answer = successful(send(request.header("content-length", 0))?)?;
        Ok(Self { session, blob, answer, timeout: session.http.stall_timeout * STALLS_PER_CHUNK })
    }

    /// Returns false if the registry wants larger chunks or none, or answers one in its own way.
    fn in_chunks(mut self, file: File) -> Result<bool, HttpFailure> {
        for start in (0..self.blob.size).step_by(CHUNK as usize) {
            let chunk = read_start(&file, CHUNK).could_not("read from the store")?;
            let range = format!("{start}-{}", (start + CHUNK).min(self.blob.size) - 1);
            let request = self.request(Method::PATCH)?.header("content-range", range);
            self.answer = send(request.body(chunk))?;
            match self.answer.status().as_u16() {
                202 => {}
                200..300 | 400 | 405 | 416 => return Ok(false),
                _ => return Err(failure(self.answer)),
            }
        }
        let answer = send(self.last_request()?.header("content-length", 0))?;
        match answer.status().as_u16() {
            201 => Ok(true),
            200..300 | 400 | 405 | 416 => Ok(false),
            _ => Err(failure(answer)),
        }
    }

    /// The client's timeout is for a whole request, so this one's progress is watched from outside.
    fn whole(self, file: File) -> Result<(), HttpFailure> {
        let (sender, events) = mpsc::channel();
        let body = Body::sized(Watched { file, events: sender.clone() }, self.blob.size);
        let chunks = u32::try_from(self.blob.size / CHUNK + 2).unwrap_or(u32::MAX);
        let request = self.last_request()?.timeout(self.timeout * chunks).body(body);
        std::thread::spawn(move || _ = sender.send(Some(send(request))));
        loop {
            let stalled = |_| HttpFailure::temporary("operation timed out");
            if let Some(answer) = events.recv_timeout(self.timeout).map_err(stalled)? {
                return successful(answer?).map(drop);
            }
        }
    }

    fn last_request(&self) -> Result<RequestBuilder, HttpFailure> {
        Ok(self.request(Method::PUT)?.query(&[("digest", self.blob.digest.to_string())]))
    }

    /// An upload may go on at another server, which does not get the login.
    fn request(&self, method: Method) -> Result<RequestBuilder, HttpFailure> {
        let address = || {
            let location = self.answer.headers().get("location")?.to_str().ok()?;
            let url = self.answer.url().join(location).ok()?;
            self.session.base.on_same_server(url.as_str()).or_else(|| private_address(url.as_str()))
        };
        let missing = HttpFailure::Rejected("it gave no address with TLS for the upload".into());
        let request = self.session.http.request(method, &address().ok_or(missing)?)?;
        Ok(request.header("content-type", "application/octet-stream").timeout(self.timeout))
    }
}

/// Sends `None` for each read.
struct Watched {
    file: File,
    events: mpsc::Sender<Option<Result<Response, HttpFailure>>>,
}

impl Read for Watched {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.events.send(None).map_err(|_| io::ErrorKind::TimedOut)?;
        self.file.read(buffer)
    }
}
