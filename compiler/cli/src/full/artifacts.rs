//! The arguments and the output that `build`, `push` and `pull` share.

use std::path::PathBuf;

use clap::ValueEnum;
use envc::targets::{ContainerForm, Form};
use envc::{ArtifactInfo, ArtifactKind, Failure, Location, Machine};
use envc_error::{Error, Result};
use serde::Serialize;

use crate::terminal::{self, Exit, Terminal};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum TargetName {
    /// An OCI image layout
    Oci,
    /// A tar for `docker load` and `podman load`
    Archive,
    /// A runtime bundle for `runc run` on this machine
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

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Format {
    Human,
    Json,
}

#[derive(Serialize)]
struct Report<'a> {
    version: u32,
    artifacts: &'a [ArtifactInfo],
}

#[derive(clap::Args)]
pub(crate) struct PullArguments {
    /// The image, such as registry.example/team/name:tag
    #[arg(value_name = "REF")]
    reference: String,
    #[command(flatten)]
    targets: Targets,
    /// Write the artifacts here [default: in the store]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Refuse an image that no public key in this file signed; repeat it for several files
    #[arg(long, value_name = "FILE")]
    key: Vec<PathBuf>,
    /// How to print the artifacts
    #[arg(long, value_enum, default_value_t = Format::Human)]
    format: Format,
}

impl Targets {
    /// Each once, in the order given. Empty if none was.
    pub(crate) fn named(&self) -> Result<Vec<ArtifactKind>> {
        let names = &self.target;
        if self.disk_format.is_some() && !names.contains(&TargetName::Disk) {
            return Err(Error::input("--disk-format is for a disk").help("add --target disk"));
        }
        let firsts = names.iter().enumerate().filter(|(at, name)| !names[..*at].contains(name));
        let wanted = firsts.map(|(_, name)| match (name, self.disk_format) {
            (TargetName::Oci, _) => ArtifactKind::OCI,
            (TargetName::Archive, _) => ArtifactKind::Container(ContainerForm::Archive),
            (TargetName::Bundle, _) => ArtifactKind::Container(ContainerForm::Bundle),
            (TargetName::Vm, _) => ArtifactKind::Machine(Form::Vm),
            (TargetName::Disk, Some(DiskFormat::Qcow2)) => ArtifactKind::Machine(Form::Qcow2Disk),
            (TargetName::Disk, _) => ArtifactKind::Machine(Form::RawDisk),
        });
        Ok(wanted.collect())
    }

    pub(crate) fn wanted(&self) -> Result<Vec<ArtifactKind>> {
        let named = self.named()?;
        Ok(if named.is_empty() { vec![ArtifactKind::OCI] } else { named })
    }
}

pub(crate) fn pull(arguments: &PullArguments, machine: &Machine) -> Result<Exit, Failure> {
    let PullArguments { reference, targets, out, key, format } = arguments;
    let wanted = targets.wanted()?;
    let pulled = envc::pull(reference, key, &wanted, out.as_deref(), machine, &Terminal)?;
    Ok(print(&pulled, *format))
}

pub(crate) fn print(artifacts: &[ArtifactInfo], format: Format) -> Exit {
    let describe = |ArtifactInfo { environment, target, digest, location, .. }: &ArtifactInfo| {
        let (Location::Path(place) | Location::Reference(place)) = location;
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
