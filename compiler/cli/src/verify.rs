//! `envc verify`.

use std::path::Path;

use envc_error::{Error, Result};
use envc_image::Cache;
use envc_registry::{Access, Client, Descriptor, Reference};
use envc_report::printable;
use envc_store::{Digest, Store};
use envc_targets::Difference;
use serde::Serialize;

use crate::artifacts::Format;
use crate::build::passes_check;
use crate::pipeline::flags::Flags;
use crate::pipeline::{Failure, Selection, Subject, machine};
use crate::terminal::{self, Exit};

const MOST_LINES: usize = 100;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    selection: Selection,
    /// A layout, an archive or an image in a registry [default: what `envc build` gives]
    #[arg(long, value_name = "PATH|REF")]
    against: Option<String>,
    #[command(flatten)]
    flags: Flags,
    /// How to print the differences
    #[arg(long, value_enum, default_value_t = Format::Human)]
    format: Format,
}

#[derive(Serialize)]
struct Report<'a> {
    version: u32,
    results: &'a [Verdict],
}

#[derive(Serialize)]
struct Verdict {
    environment: String,
    against: Digest,
    rebuilt: Digest,
    differences: Vec<Difference>,
}

pub(crate) fn run(arguments: &Arguments) -> Exit {
    arguments.selection.run(|subject| {
        if !passes_check(subject) {
            return Ok(Exit::Findings);
        }
        let results = verify(arguments, subject)?;
        let text = match arguments.format {
            Format::Json => {
                serde_json::to_string_pretty(&Report { version: 1, results: &results })
                    .unwrap_or_default()
                    + "\n"
            }
            Format::Human => results.iter().map(describe).collect(),
        };
        let is_same = results.iter().all(|verdict| verdict.differences.is_empty());
        Ok(terminal::print(&text, if is_same { Exit::Success } else { Exit::Findings }))
    })
}

fn verify(
    Arguments { against, flags, .. }: &Arguments,
    subject: &Subject,
) -> Result<Vec<Verdict>, Failure> {
    let store = machine::open_store()?;
    let build = |cache| -> Result<Vec<_>, Failure> {
        let built = flags.build(subject, &store, cache)?;
        Ok(built.iter().map(|(_, images)| Ok(images.stored(&store)?.top)).collect::<Result<_>>()?)
    };
    let others = match against {
        None => build(Cache::Use)?,
        Some(_) if subject.chosen.len() > 1 => {
            return Err(Error::input(
                "--against names one image, and this file has several environments",
            )
            .help("choose one with --environment")
            .into());
        }
        Some(against) => vec![fetch(against, &subject.chosen[0].name, flags.offline, &store)?],
    };
    let mut results = Vec::new();
    for ((environment, other), rebuilt) in
        subject.chosen.iter().zip(others).zip(build(Cache::Leave)?)
    {
        results.push(Verdict {
            environment: environment.name.value.clone(),
            against: other.digest,
            rebuilt: rebuilt.digest,
            differences: envc_targets::compare(&other, &rebuilt, flags.platform.is_some(), &store)?,
        });
    }
    Ok(results)
}

/// Only what names its registry is a reference, so that a mistyped path is not sent to Docker Hub.
fn fetch(against: &str, name: &str, offline: bool, store: &Store) -> Result<Descriptor> {
    if Path::new(against).exists() {
        return envc_targets::import(Path::new(against), name, store);
    }
    let names_registry = |found: &Reference| {
        against.to_ascii_lowercase().starts_with(&format!("{}/", found.registry))
    };
    let reference = Reference::parse(against)
        .ok()
        .filter(|found| names_registry(found) && !against.starts_with('.'));
    let reference = reference.ok_or_else(|| {
        Error::input("--against names neither a file nor an image in a registry")
            .help("give a layout, an archive, or a reference like registry.example/team/name:tag")
    })?;
    let repository = Client::new(store, offline).repository(&reference, Access::Pull);
    let top = repository.named(&reference)?;
    repository.pull(&top).map(|()| top)
}

fn describe(Verdict { environment, against, rebuilt, differences }: &Verdict) -> String {
    if differences.is_empty() {
        return format!("{environment} rebuilds to the same bytes, {rebuilt}\n");
    }
    let mut text = format!("{environment} differs\n  against {against}\n  rebuilt {rebuilt}\n");
    let has_several = differences.iter().any(|each| each.platform != differences[0].platform);
    for Difference { platform, kind, name, change, maker } in differences.iter().take(MOST_LINES) {
        let platform = if has_several { format!("{platform}: ") } else { String::new() };
        let maker = maker.as_ref().map(|maker| format!("; made by {maker}")).unwrap_or_default();
        let line = format!("{platform}{kind} {name} {change}{maker}").replace('\n', "\\n");
        text += &format!("  {}\n", printable(&line));
    }
    if differences.len() > MOST_LINES {
        text +=
            &format!("  and {} more, which --format json lists\n", differences.len() - MOST_LINES);
    }
    text
}
