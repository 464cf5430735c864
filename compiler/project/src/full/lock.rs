//! Locking and pulling.

use std::path::Path;

use envc_oci::{PublicKey, Reference};
use envc_pipeline::{Builder, Mode, Writer, output_folder};

use crate::{
    Approval, ArtifactInfo, ArtifactKind, BuildOptions, Failure, Machine, Project, Reporter,
};

impl Project<'_> {
    /// Pins what the lock lacks, or with `update` everything afresh. With `boots`, that includes
    /// what a VM needs. Says whether anything had to be resolved. `approval` is for the commands
    /// that it runs to record their downloads.
    pub fn lock(&self, update: bool, boots: bool, approval: Approval) -> Result<bool, Failure> {
        self.with_sources(|| {
            let store = self.machine.open_store()?;
            let options = BuildOptions { approval, ..BuildOptions::default() };
            let mode = if update { Mode::Update } else { Mode::Complete };
            let builder = Builder { mode, ..self.builder(&store, options)? };
            builder.lock(boots)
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
