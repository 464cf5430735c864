//! `envc build`.

use std::io;
use std::path::PathBuf;

use envc_image::Cache;
use envc_schema::Problem;
use envc_schema::model::Environment;
use envc_store::Store;
use envc_targets::Target;

use crate::artifacts::{self, Entry, Format, Targets, Wanted, Writer};
use crate::pipeline::flags::Flags;
use crate::pipeline::{Failure, Selection, Subject, machine};
use crate::terminal::{self, Exit};

/// The nodes that an image holds in full, or that ask nothing of a runtime.
const IN_THE_IMAGE: [&str; 8] =
    ["use", "description", "image", "isolation", "user", "env", "command", "waive"];

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    targets: Targets,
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

pub(crate) fn run(arguments: &Arguments) -> Exit {
    arguments.selection.run(|subject| {
        if !passes_check(subject) {
            return Ok(Exit::Findings);
        }
        let store = machine::open_store()?;
        let built = store.repairing(|| build(arguments, subject, &store))?;
        Ok(artifacts::print(&built, arguments.format))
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
        // `check` knows no target, so `emit` shows these itself.
        .filter(|finding| finding.rule.id != "target-cannot-enforce")
        .any(|finding| finding.severity >= envc_schema::model::Severity::Warning)
    {
        terminal::status(
            "Checked",
            "with findings that are no reason to stop; `envc check` shows them",
        );
    }
    stopping.is_empty()
}

fn build(arguments: &Arguments, subject: &Subject, store: &Store) -> Result<Vec<Entry>, Failure> {
    let wanted = arguments.targets.wanted()?;
    let folder = arguments.out.as_deref().map(artifacts::output_folder).transpose()?;
    let mut built = Vec::new();
    let cache = if arguments.no_cache { Cache::Replace } else { Cache::Use };
    let writer = Writer { store, folder: folder.as_deref(), redo: arguments.no_cache };
    for one in arguments.flags.build(subject, &wanted, store, cache)? {
        let (environment, mut stored) = (one.environment, one.images.stored(store)?);
        stored.resources = Some(environment.resources.clone());
        for target in &wanted {
            let entry = match target {
                Wanted::Container(target) => writer.container(*target, &stored),
                Wanted::Machine(form) => writer.machine(&one.machine(*form).0, &stored.name),
            };
            let entry = entry.map_err(|error| Failure::in_environment(error, environment))?;
            built.push(Entry { hermetic: Some(one.images.is_hermetic()), ..entry });
        }
        warn_of_unenforced(environment, &wanted, subject);
    }
    Ok(built)
}

/// Nobody should take an image for the limits that were written beside it.
fn warn_of_unenforced(environment: &Environment, wanted: &[Wanted], subject: &Subject) {
    let has_limits =
        wanted == [Wanted::Container(Target::Bundle)] && environment.resources.timeout.is_none();
    let has_run_credentials = environment.run_credentials().next().is_some();
    let outside = || {
        let nodes = environment
            .written
            .iter()
            .filter(|node| has_run_credentials || node.value != "credential")
            .filter(|node| !has_limits || node.value != "resources");
        nodes.filter(|node| !node.contains('.') && !IN_THE_IMAGE.contains(&node.as_str()))
    };
    let Some(first) = outside().next() else { return };
    let names: std::collections::BTreeSet<_> =
        outside().map(|node| format!("`{}`", node.value)).collect();
    let message = format!("no artifact applies or enforces {}", Vec::from_iter(names).join(", "));
    let help = "they hold under `envc run`; whatever else starts the image must set its own limits";
    terminal::warn(&Problem::at(first.span, message).help(help), subject.sources);
}
