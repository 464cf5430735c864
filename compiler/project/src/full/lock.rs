//! Locking and pulling, which need no sandbox.

use std::path::Path;

use envc_fetch::Fetcher;
use envc_oci::{PublicKey, Reference};
use envc_pipeline::{Locker, Mode, Writer, output_folder};

use crate::{ArtifactInfo, ArtifactKind, Failure, Machine, Project, Reporter};

impl Project<'_> {
    /// Pins what the lock lacks, or with `update` everything afresh. With `boots`, that includes
    /// what a VM needs. Says whether anything had to be resolved.
    pub fn lock(&self, update: bool, boots: bool) -> Result<bool, Failure> {
        self.with_sources(|| {
            let store = self.machine.open_store()?;
            let locker = Locker {
                mode: if update { Mode::Update } else { Mode::Complete },
                fetcher: Fetcher::new(&store, &self.machine.fetch_settings()?),
                reporter: self.reporter,
            };
            Ok(locker.lock(&self.selection, boots)?.iter().any(|each| each.was_solved))
        })
    }
}

/// Fetches from a registry, and writes in `out` or else in the store. With the file of a public
/// `key`, it refuses what that key did not sign.
pub fn pull(
    reference: &str,
    key: Option<&Path>,
    wanted: &[ArtifactKind],
    out: Option<&Path>,
    machine: &Machine,
    reporter: &dyn Reporter,
) -> Result<Vec<ArtifactInfo>, Failure> {
    let (reference, key) = (Reference::parse(reference)?, key.map(PublicKey::read).transpose()?);
    let (folder, store) = (out.map(output_folder).transpose()?, machine.open_store()?);
    let writer = Writer { store: &store, folder: folder.as_deref(), redo: false, reporter };
    Ok(envc_pipeline::pull(&reference, key.as_ref(), wanted, &machine.fetch_settings()?, &writer)?)
}
