//! The arguments and the output that `build`, `push` and `pull` share.

use std::path::{Path, PathBuf};

use clap::ValueEnum;
use envc_error::{Context, Error, Result};
use envc_store::Store;
use envc_targets::{Artifact, Form, Machine, Output, Stored, Target};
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
    /// A kernel, an initramfs and a root file system, for direct boot
    Vm,
    /// A disk that boots under UEFI
    Disk,
}

#[derive(Clone, Copy, ValueEnum)]
enum DiskFormat {
    Raw,
    Qcow2,
}

#[derive(clap::Args)]
pub(crate) struct Targets {
    /// Which artifacts; separate several with commas [default: oci]
    #[arg(long, value_enum, value_delimiter = ',')]
    target: Vec<TargetName>,
    /// The format of `--target disk` [default: raw]
    #[arg(long, value_enum, value_name = "FORMAT")]
    disk_format: Option<DiskFormat>,
}

/// A form of the container image, or a machine that is made from it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Wanted {
    Container(Target),
    Machine(Form),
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

impl Targets {
    /// Each once, in the order given. Empty if none was.
    pub(crate) fn named(&self) -> Result<Vec<Wanted>> {
        let names = &self.target;
        if self.disk_format.is_some() && !names.contains(&TargetName::Disk) {
            return Err(Error::input("--disk-format is for a disk").help("add --target disk"));
        }
        let firsts = names.iter().enumerate().filter(|(at, name)| !names[..*at].contains(name));
        let wanted = firsts.map(|(_, name)| match (name, self.disk_format) {
            (TargetName::Oci, _) => Wanted::Container(Target::Oci),
            (TargetName::Archive, _) => Wanted::Container(Target::Archive),
            #[cfg(target_os = "linux")]
            (TargetName::Bundle, _) => Wanted::Container(Target::Bundle),
            (TargetName::Vm, _) => Wanted::Machine(Form::Vm),
            (TargetName::Disk, Some(DiskFormat::Qcow2)) => Wanted::Machine(Form::Qcow2Disk),
            (TargetName::Disk, _) => Wanted::Machine(Form::RawDisk),
        });
        Ok(wanted.collect())
    }

    pub(crate) fn wanted(&self) -> Result<Vec<Wanted>> {
        let named = self.named()?;
        Ok(if named.is_empty() { vec![Wanted::Container(Target::Oci)] } else { named })
    }
}

impl Wanted {
    pub(crate) fn form(&self) -> Option<Form> {
        if let Self::Machine(form) = self { Some(*form) } else { None }
    }
}

/// One tag names one manifest, so each kind of machine has a tag beside the image's.
pub(crate) fn tag_of(form: Form, tag: &str) -> String {
    format!("{tag}-{}", form.extension())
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

pub(crate) struct Writer<'a> {
    pub(crate) store: &'a Store,
    pub(crate) folder: Option<&'a Path>,
    pub(crate) redo: bool,
}

impl Writer<'_> {
    pub(crate) fn container(&self, target: Target, stored: &Stored) -> Result<Entry> {
        self.write(&stored.name, target.name(), |output| target.write(stored, output))
    }

    pub(crate) fn machine(&self, machine: &Machine, name: &str) -> Result<Entry> {
        self.write(name, machine.form.target(), |output| machine.write(name, output))
    }

    fn write(
        &self,
        name: &str,
        target: &'static str,
        write: impl Fn(&Output) -> Result<Artifact>,
    ) -> Result<Entry> {
        let Self { store, folder, redo } = *self;
        let artifact = write(&Output {
            store,
            folder,
            redo,
            #[cfg(target_os = "linux")]
            in_worker: &|job| crate::pipeline::worker::write_bundle(job, store),
        })?;
        artifact.warning.iter().for_each(warn);
        Ok(Entry {
            environment: name.into(),
            target,
            platforms: artifact.platforms,
            digest: artifact.digest.to_string(),
            place: Place::Path(artifact.path.display().to_string()),
            hermetic: None,
        })
    }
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
