//! `envc build`.

use std::io;
use std::path::{Path, PathBuf};

use clap::ValueEnum;
use envc_error::{Context, Error};
use envc_image::Cache;
use envc_schema::Problem;
use envc_schema::model::{Environment, Phase};
use envc_targets::{Output, Target};
use serde::Serialize;

use crate::pipeline::building::Flags;
use crate::pipeline::{Failure, Selection, Subject, machine, warn, worker};
use crate::terminal::{self, Exit};

/// The nodes that an image holds in full, or that ask nothing of a runtime.
const IN_THE_IMAGE: [&str; 7] = ["use", "description", "image", "user", "env", "command", "waive"];

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    selection: Selection,
    /// What to make; separate several with commas
    #[arg(long, value_enum, value_delimiter = ',', default_value = "oci")]
    target: Vec<TargetName>,
    /// Write the artifacts here [default: in the store]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    flags: Flags,
    /// Keep the downloads, and redo everything else
    #[arg(long)]
    no_cache: bool,
    /// How to print the artifacts
    #[arg(long, value_enum, default_value_t = Format::Human)]
    format: Format,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum TargetName {
    /// An OCI image layout
    Oci,
    /// A tar for `docker load` and `podman load`
    Archive,
    /// A runtime bundle for `runc run` on this machine
    Bundle,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Human,
    Json,
}

#[derive(Serialize)]
struct Report {
    version: u32,
    artifacts: Vec<Built>,
}

#[derive(Serialize)]
struct Built {
    environment: String,
    target: &'static str,
    platforms: Vec<String>,
    digest: String,
    path: String,
    hermetic: bool,
}

pub(crate) fn run(arguments: &Arguments) -> Exit {
    arguments.selection.run(|subject| {
        if !passes_check(subject) {
            return Ok(Exit::Findings);
        }
        let artifacts = build(arguments, subject)?;
        let text = match arguments.format {
            Format::Json => {
                serde_json::to_string_pretty(&Report { version: 1, artifacts }).unwrap_or_default()
                    + "\n"
            }
            Format::Human => artifacts.iter().map(describe).collect(),
        };
        Ok(terminal::print(&text, Exit::Success))
    })
}

pub(crate) fn passes_check(subject: &Subject) -> bool {
    let stops = |finding: &&envc_lints::Finding| {
        subject.chosen.iter().any(|each| finding.stops_build(&each.name))
    };
    let stopping: Vec<_> = subject.findings.iter().filter(stops).cloned().collect();
    if !stopping.is_empty() {
        terminal::tell(&terminal::human(&io::stderr(), subject.sources).findings(&stopping));
        terminal::tell("Stopped. Mend each error, or `waive` it with a reason.\n");
    } else if subject
        .findings
        .iter()
        .any(|finding| finding.severity >= envc_schema::model::Severity::Warning)
    {
        terminal::status(
            "Checked",
            "with findings that are no reason to stop; `envc check` shows them",
        );
    }
    stopping.is_empty()
}

fn build(arguments: &Arguments, subject: &Subject) -> Result<Vec<Built>, Failure> {
    let store = machine::open_store()?;
    let folder = arguments.out.as_deref().map(output_folder).transpose()?;
    let in_worker = |job| worker::write_bundle(job, &store);
    let output = Output {
        store: &store,
        folder: folder.as_deref(),
        redo: arguments.no_cache,
        in_worker: &in_worker,
    };

    let mut artifacts = Vec::new();
    let cache = if arguments.no_cache { Cache::Replace } else { Cache::Use };
    for (environment, images) in arguments.flags.build(subject, &store, cache)? {
        for target in targets(&arguments.target) {
            let artifact = (target.write(&images, &output))
                .map_err(|error| Failure::in_environment(error, environment))?;
            artifact.warning.iter().for_each(warn);
            artifacts.push(Built {
                environment: environment.name.value.clone(),
                target: target.name(),
                platforms: artifact.platforms,
                digest: artifact.digest.to_string(),
                path: artifact.path.display().to_string(),
                hermetic: images.is_hermetic(),
            });
        }
        warn_of_unenforced(environment, subject);
    }
    Ok(artifacts)
}

/// Made before the build, so that a wrong one costs no time.
fn output_folder(path: &Path) -> envc_error::Result<PathBuf> {
    if path.is_file() {
        return Err(
            Error::input(format!("{} is a file", path.display())).help("give --out a folder")
        );
    }
    let made = std::fs::create_dir_all(path).and_then(|()| std::path::absolute(path));
    made.could_not(format_args!("make {}", path.display()))
}

/// Each once, in the order given.
fn targets(names: &[TargetName]) -> impl Iterator<Item = Target> {
    let firsts = names.iter().enumerate().filter(|(at, name)| !names[..*at].contains(name));
    firsts.map(|(_, name)| match name {
        TargetName::Oci => Target::Oci,
        TargetName::Archive => Target::Archive,
        TargetName::Bundle => Target::Bundle,
    })
}

/// Nobody should take an image for the limits that were written beside it.
fn warn_of_unenforced(environment: &Environment, subject: &Subject) {
    let has_run_credentials = environment.credentials.iter().any(|each| each.during == Phase::Run);
    let outside = || {
        let nodes = environment
            .written
            .iter()
            .filter(|node| has_run_credentials || node.value != "credential");
        nodes.filter(|node| !node.contains('.') && !IN_THE_IMAGE.contains(&node.as_str()))
    };
    let Some(first) = outside().next() else { return };
    let names: std::collections::BTreeSet<_> =
        outside().map(|node| format!("`{}`", node.value)).collect();
    let message = format!("no artifact applies or enforces {}", Vec::from_iter(names).join(", "));
    let help = "they hold under `envc run`; whatever else starts the image must set its own limits";
    terminal::warn(&Problem::at(first.span, message).help(help), subject.sources);
}

fn describe(Built { environment, target, digest, path, .. }: &Built) -> String {
    format!("{environment} {target} {digest}\n  {}\n", envc_report::printable(path))
}
