//! Locking and pulling.

use std::path::{Path, PathBuf};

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

/// Fetches from a registry, and writes in `out` or else in the store. With files of public
/// `keys`, it refuses what none of them signed.
pub fn pull(
    reference: &str,
    keys: &[PathBuf],
    wanted: &[ArtifactKind],
    out: Option<&Path>,
    machine: &Machine,
    reporter: &dyn Reporter,
) -> Result<Vec<ArtifactInfo>, Failure> {
    let (reference, keys) = (Reference::parse(reference)?, PublicKey::read_all(keys)?);
    let (folder, store) = (out.map(output_folder).transpose()?, machine.open_store()?);
    let writer = Writer { store: &store, folder: folder.as_deref(), redo: false, reporter };
    Ok(envc_pipeline::pull(&reference, &keys, wanted, &machine.fetch_settings()?, &writer)?)
}
