use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use envc_error::{Error, Result};
use envc_store::Blob;
use oci_client::errors::OciDistributionError;
use reqwest::header::HeaderValue;

use crate::failure::Failure;
use crate::session::Session;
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
        let media_type = HeaderValue::from_str(&Manifest::parse(&bytes)?.media_type);
        let media_type = media_type.map_err(Error::outside)?;
        self.writing(tag, |session| {
            let (registry, path) = (session.name.registry(), session.name.repository());
            let name = oci_client::Reference::with_tag(registry.into(), path.into(), tag.into());
            session.wait(session.oci.push_manifest_raw(
                &name,
                bytes.clone(),
                media_type.clone(),
            ))??;
            Ok(())
        })
    }

    fn writing<T>(
        &self,
        what: &str,
        attempt: impl Fn(&Session) -> Result<T, Failure>,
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
    ) -> Result<bool, Failure> {
        let digest = blob.digest.to_string();
        match session.blob(reqwest::Method::HEAD, blob.digest, 0) {
            Err(Failure::Absent) => {}
            found => return found.map(|_| false),
        }
        let send = |client: &oci_client::Client| {
            let file = self.store.open_needed(blob)?;
            let has_moved = Arc::new(AtomicBool::new(false));
            let moved = has_moved.clone();
            let chunks = futures_util::stream::iter(std::iter::from_fn(move || {
                moved.store(true, Relaxed);
                let mut chunk = Vec::new();
                match (&file).take(CHUNK).read_to_end(&mut chunk) {
                    Ok(0) => None,
                    Ok(_) => Some(Ok(chunk.into())),
                    Err(error) => Some(Err(error.into())),
                }
            }));
            let work = client.push_blob_stream(&session.name, chunks, &digest, Some(blob.size));
            session.wait_while(
                envc_fetch::stall_limit()? * STALLS_PER_CHUNK,
                || has_moved.swap(false, Relaxed),
                work,
            )
        };
        if !whole.load(Relaxed) {
            match send(&session.oci)? {
                // Such as 201 for a chunk, which `oci-client` cannot go on from.
                Err(OciDistributionError::SpecViolationError(_)) => whole.store(true, Relaxed),
                // It wants larger chunks, or none.
                Err(OciDistributionError::ServerError { code: 400 | 405 | 416, .. }) => {
                    whole.store(true, Relaxed);
                }
                outcome => return Ok(outcome.map(|_| true)?),
            }
        }
        Ok(send(&session.without_chunks()?)?.map(|_| true)?)
    }
}
