//! The artifacts that `build`, `push` and `pull` give.

use std::path::{Path, PathBuf};

use envc_error::{Context, Error, Result};
use envc_reporter::{Reporter, waiting_for};
use envc_store::Store;
use envc_targets::{Artifact, ContainerForm, Form, Machine, Output, StoredImage};
use serde::Serialize;

/// A form of the container image, or a machine that is made from it.
#[derive(Clone, Copy, PartialEq)]
pub enum ArtifactKind {
    Container(ContainerForm),
    Machine(Form),
}

#[derive(Serialize)]
pub struct ArtifactInfo {
    pub environment: String,
    pub target: &'static str,
    pub platforms: Vec<String>,
    pub digest: String,
    #[serde(flatten)]
    pub location: Location,
    /// Not known of what was pulled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hermetic: Option<bool>,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Location {
    Path(String),
    Reference(String),
}

impl ArtifactKind {
    pub const OCI: Self = Self::Container(ContainerForm::Oci);

    pub fn form(&self) -> Option<Form> {
        if let Self::Machine(form) = self { Some(*form) } else { None }
    }
}

/// One tag names one manifest, so each kind of machine has a tag beside the image's.
pub(crate) fn tag_of(form: Form, tag: &str) -> String {
    format!("{tag}-{}", form.extension())
}

/// Made first, so that a wrong one costs no time.
pub fn output_folder(path: &Path) -> Result<PathBuf> {
    if path.is_file() {
        let error = Error::input(format!("{} is a file", path.display()));
        return Err(error.help("give --out a folder"));
    }
    let made = std::fs::create_dir_all(path).and_then(|()| std::path::absolute(path));
    made.could_not(format_args!("make {}", path.display()))
}

pub struct Writer<'a> {
    pub store: &'a Store,
    pub folder: Option<&'a Path>,
    pub redo: bool,
    pub reporter: &'a dyn Reporter,
}

impl Writer<'_> {
    pub fn container(&self, target: ContainerForm, stored: &StoredImage) -> Result<ArtifactInfo> {
        self.write(&stored.name, target.name(), |output| target.write(stored, output))
    }

    pub fn machine(&self, machine: &Machine, name: &str) -> Result<ArtifactInfo> {
        self.write(name, machine.form.target(), |output| machine.write(name, output))
    }

    fn write(
        &self,
        name: &str,
        target: &'static str,
        write: impl Fn(&Output) -> Result<Artifact>,
    ) -> Result<ArtifactInfo> {
        let Self { store, folder, redo, reporter } = *self;
        let in_worker = |job| crate::worker::write_bundle(job, store);
        let artifact = waiting_for(&format!("the {target} of {name} to be written"), || {
            write(&Output { store, folder, redo, in_worker: &in_worker })
        })?;
        artifact.warning.iter().for_each(|text| reporter.warn(text));
        Ok(ArtifactInfo {
            environment: name.into(),
            target,
            platforms: artifact.platforms,
            digest: artifact.digest.to_string(),
            location: Location::Path(artifact.path.display().to_string()),
            hermetic: None,
        })
    }
}
