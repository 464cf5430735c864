use envc_error::Result;
use envc_fetch::{HttpFailure, receive};
use envc_store::{Blob, BlobWriter};
use reqwest::{Method, StatusCode};

use crate::manifest::check_small;
use crate::session::Session;
use crate::{Descriptor, Repository, each, tree};

/// A broken download that got this much further does not count as a failed attempt.
const HEADWAY: u64 = 1 << 20;

impl Repository<'_> {
    /// Brings a manifest or an index into the store, with all that it refers to.
    pub fn pull(&self, root: &Descriptor) -> Result<()> {
        let parts = tree(root, |blob| self.manifest(blob))?;
        self.pull_blobs(parts.iter().map(Descriptor::blob))
    }

    /// Reads a configuration or a signature, after fetching it if the store lacks it.
    pub fn small_blob(&self, descriptor: &Descriptor) -> Result<Vec<u8>> {
        check_small(descriptor.blob())?;
        self.pull_blobs([descriptor.blob()])?;
        descriptor.read(self.store)
    }

    pub(crate) fn pull_blobs(&self, blobs: impl IntoIterator<Item = Blob>) -> Result<()> {
        let mut missing: Vec<_> = blobs.into_iter().filter(|blob| !self.store.has(*blob)).collect();
        missing.sort_by_key(|blob| (std::cmp::Reverse(blob.size), blob.digest));
        missing.dedup();
        each(&missing, |blob| self.pull_blob(*blob)).map(drop)
    }

    fn pull_blob(&self, blob: Blob) -> Result<()> {
        let mut writer = self.store.writer()?;
        let mut furthest = 0;
        while writer.so_far().size < blob.size {
            let attempt = |session: &Session| match self.resume(session, blob, &mut writer) {
                Err(HttpFailure::Temporary { .. })
                    if writer.so_far().size >= furthest + HEADWAY =>
                {
                    furthest = writer.so_far().size;
                    Ok(())
                }
                outcome => outcome,
            };
            let action = format!("fetch {} from", blob.digest);
            self.retrying(&action, attempt)?.ok_or_else(|| self.lacks(blob.digest))?;
        }
        if writer.so_far() != blob {
            return Err(self.wrong_digest(blob.digest, writer.so_far().digest));
        }
        writer.commit().map(drop)
    }

    /// Goes on from what `writer` has, until it has at least the blob's size.
    fn resume<'s>(
        &'s self,
        session: &Session,
        blob: Blob,
        writer: &mut BlobWriter<'s>,
    ) -> Result<(), HttpFailure> {
        let received = writer.so_far().size;
        let response = session.blob(Method::GET, blob.digest, received)?;
        if response.status() == StatusCode::OK && received > 0 {
            *writer = self.store.writer()?;
        }
        receive(response, writer, blob.size, &|_| {})
    }
}
