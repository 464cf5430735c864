//! `envc build`, `sbom` and `push`, and the flags of every command that builds.

use std::path::PathBuf;

use envc::{BuildOptions, Failure, Machine};
use envc_error::Error;
use envc_schema::model::Platform;

use super::approval::ApprovalFlags;
use super::artifacts::{self, Format, Targets};
use super::lock::ProjectArguments;
use crate::terminal::{self, Exit};

#[derive(clap::Args)]
pub(crate) struct BuildFlags {
    /// Build only this one of the definition's platforms
    #[arg(long, value_name = "PLATFORM", value_parser = platform)]
    platform: Option<Platform>,
    /// Refuse a missing or stale lock
    #[arg(long)]
    locked: bool,
    /// Use no network
    #[arg(long)]
    offline: bool,
    #[command(flatten)]
    approval: ApprovalFlags,
}

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    project: ProjectArguments,
    #[command(flatten)]
    targets: Targets,
    /// Write the artifacts here [default: in the store]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    flags: BuildFlags,
    /// Keep the downloads, and redo everything else
    #[arg(long)]
    no_cache: bool,
    /// How to print the artifacts
    #[arg(long, value_enum, default_value_t = Format::Human)]
    format: Format,
}

#[derive(clap::Args)]
pub(crate) struct SbomArguments {
    #[command(flatten)]
    project: ProjectArguments,
    #[command(flatten)]
    targets: Targets,
    #[command(flatten)]
    flags: BuildFlags,
}

#[derive(clap::Args)]
pub(crate) struct PushArguments {
    /// Where to, such as registry.example/team/name:tag
    #[arg(value_name = "REF")]
    reference: String,
    #[command(flatten)]
    project: ProjectArguments,
    #[command(flatten)]
    targets: Targets,
    /// Sign with this private key; repeat it for several. COSIGN_PASSWORD opens an encrypted one
    #[arg(long, value_name = "FILE")]
    key: Vec<PathBuf>,
    #[command(flatten)]
    flags: BuildFlags,
    /// How to print what was pushed
    #[arg(long, value_enum, default_value_t = Format::Human)]
    format: Format,
}

fn platform(text: &str) -> Result<Platform, &'static str> {
    let known =
        [Platform::Amd64, Platform::Arm64].into_iter().find(|each| each.to_string() == text);
    known.ok_or("write linux/amd64 or linux/arm64")
}

impl BuildFlags {
    pub(super) fn options(&self) -> BuildOptions<'_> {
        let Self { platform, locked, offline, ref approval } = *self;
        BuildOptions { platform, locked, offline, no_cache: false, approval: approval.approval() }
    }
}

pub(super) fn run(arguments: &Arguments, machine: &Machine) -> Result<Exit, Failure> {
    let Arguments { project, targets, out, flags, no_cache, format } = arguments;
    let options = BuildOptions { no_cache: *no_cache, ..flags.options() };
    let built = project.open(machine)?.build(&targets.wanted()?, out.as_deref(), options)?;
    Ok(artifacts::print(&built, *format))
}

pub(super) fn sbom(arguments: &SbomArguments, machine: &Machine) -> Result<Exit, Failure> {
    let named = arguments.targets.named()?;
    if named.len() > 1 {
        let error = Error::input("a bill of materials is about one artifact");
        return Err(error.help("name one --target").into());
    }
    let bill =
        arguments.project.open(machine)?.sbom(named.first().copied(), arguments.flags.options())?;
    Ok(terminal::print(&format!("{bill:#}\n"), Exit::Success))
}

pub(super) fn push(arguments: &PushArguments, machine: &Machine) -> Result<Exit, Failure> {
    let PushArguments { reference, project, targets, key, flags, format } = arguments;
    let project = project.open(machine)?;
    let pushed = project.push(reference, key, &targets.wanted()?, flags.options())?;
    Ok(artifacts::print(&pushed, *format))
}
