//! The arguments and the output that `build`, `push` and `pull` share.

use std::path::{Path, PathBuf};

use clap::ValueEnum;
use envc_error::{Context, Error, Result};
use envc_store::Store;
use envc_targets::{Output, Stored, Target};
use serde::Serialize;

use crate::pipeline::warn;
use crate::terminal::{self, Exit};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum TargetName {
    /// An OCI image layout
    Oci,
    /// A tar for `docker load` and `podman load`
    Archive,
    /// A runtime bundle for `runc run` on this machine
    #[cfg(target_os = "linux")]
    Bundle,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Format {
    Human,
    Json,
}

#[derive(Serialize)]
struct Report<'a> {
    version: u32,
    artifacts: &'a [Entry],
}

#[derive(Serialize)]
pub(crate) struct Entry {
    pub(crate) environment: String,
    pub(crate) target: &'static str,
    pub(crate) platforms: Vec<String>,
    pub(crate) digest: String,
    #[serde(flatten)]
    pub(crate) place: Place,
    /// Not known of what was pulled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) hermetic: Option<bool>,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Place {
    Path(String),
    #[cfg_attr(not(target_os = "linux"), expect(dead_code))]
    Reference(String),
}

/// Each once, in the order given.
pub(crate) fn targets(names: &[TargetName]) -> impl Iterator<Item = Target> {
    let firsts = names.iter().enumerate().filter(|(at, name)| !names[..*at].contains(name));
    firsts.map(|(_, name)| match name {
        TargetName::Oci => Target::Oci,
        TargetName::Archive => Target::Archive,
        #[cfg(target_os = "linux")]
        TargetName::Bundle => Target::Bundle,
    })
}

/// Made first, so that a wrong one costs no time.
pub(crate) fn output_folder(path: &Path) -> Result<PathBuf> {
    if path.is_file() {
        return Err(
            Error::input(format!("{} is a file", path.display())).help("give --out a folder")
        );
    }
    let made = std::fs::create_dir_all(path).and_then(|()| std::path::absolute(path));
    made.could_not(format_args!("make {}", path.display()))
}

pub(crate) fn write(
    target: Target,
    stored: &Stored,
    store: &Store,
    folder: Option<&Path>,
    redo: bool,
) -> Result<Entry> {
    let output = Output {
        store,
        folder,
        redo,
        #[cfg(target_os = "linux")]
        in_worker: &|job| crate::pipeline::worker::write_bundle(job, store),
    };
    let artifact = target.write(stored, &output)?;
    artifact.warning.iter().for_each(warn);
    Ok(Entry {
        environment: stored.name.clone(),
        target: target.name(),
        platforms: artifact.platforms,
        digest: artifact.digest.to_string(),
        place: Place::Path(artifact.path.display().to_string()),
        hermetic: None,
    })
}

pub(crate) fn print(artifacts: &[Entry], format: Format) -> Exit {
    let describe = |Entry { environment, target, digest, place, .. }: &Entry| {
        let (Place::Path(place) | Place::Reference(place)) = place;
        format!("{environment} {target} {digest}\n  {}\n", envc_report::printable(place))
    };
    let text = match format {
        Format::Json => {
            serde_json::to_string_pretty(&Report { version: 1, artifacts }).unwrap_or_default()
                + "\n"
        }
        Format::Human => artifacts.iter().map(describe).collect(),
    };
    terminal::print(&text, Exit::Success)
}
