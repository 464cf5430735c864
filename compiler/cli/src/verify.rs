//! `envc verify`.

use std::path::Path;

use envc_error::{Error, Result};
use envc_image::Cache;
use envc_oci::{Access, Client, Descriptor, Reference};
use envc_report::printable;
use envc_store::{Digest, Store};
use envc_targets::{Difference, Form, Machine, Target};
use serde::Serialize;

use crate::artifacts::{Format, Targets, Wanted};
use crate::build::passes_check;
use crate::pipeline::flags::Flags;
use crate::pipeline::{Failure, Selection, Subject, machine};
use crate::pull;
use crate::terminal::{self, Exit};

const MOST_LINES: usize = 100;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    targets: Targets,
    /// An artifact on disk or in a registry [default: what `envc build` gives]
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
    target: &'static str,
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
    Arguments { against, targets, flags, .. }: &Arguments,
    subject: &Subject,
) -> Result<Vec<Verdict>, Failure> {
    let (store, mut wanted) = (machine::open_store()?, targets.named()?);
    if against.is_some() && (subject.chosen.len() > 1 || wanted.len() > 1) {
        return Err(Error::input("--against names one artifact")
            .help("choose one environment with --environment, and one --target")
            .into());
    }
    let fetch = |against| fetch(against, wanted.first(), subject, flags.offline, &store);
    let given = against.as_deref().map(fetch).transpose()?;
    let is_vm_only = subject.chosen.iter().any(|each| each.vm_only().is_some());
    let usual =
        |form: Option<Form>| vec![form.map_or(Wanted::Container(Target::Oci), Wanted::Machine)];
    match &given {
        Some(Other::Image(_)) => wanted = usual(None),
        Some(Other::Machine(machine)) => wanted = usual(Some(machine.form)),
        Some(Other::Files(form, _)) => wanted = usual(Some(*form)),
        None if wanted.is_empty() => wanted = usual(is_vm_only.then_some(Form::Vm)),
        None => {}
    }
    let stored = given.is_none().then(|| flags.build(subject, &wanted, &store, Cache::Use));
    let stored = stored.transpose()?.unwrap_or_default();
    let mut results = Vec::new();
    for (at, rebuilt) in flags.build(subject, &wanted, &store, Cache::Leave)?.iter().enumerate() {
        let top = rebuilt.images.stored(&store)?.top;
        let other_top = match &given {
            Some(Other::Image(top)) => Some(top.clone()),
            _ => stored.get(at).map(|each| each.images.stored(&store)).transpose()?.map(|s| s.top),
        };
        let in_image = || match &other_top {
            Some(other) => envc_targets::compare(other, &top, flags.platform.is_some(), &store),
            None => Ok(Vec::new()),
        };
        for each in &wanted {
            let (target, against, digest, differences) = match *each {
                Wanted::Container(target) => {
                    let against = other_top.as_ref().unwrap_or(&top).digest;
                    (target.name(), against, top.digest, in_image()?)
                }
                Wanted::Machine(form) => {
                    let machine = &rebuilt.machine(form).0;
                    let other = match &given {
                        Some(Other::Machine(other)) => other.clone(),
                        Some(Other::Files(_, path)) => {
                            Machine::import(form, path, &machine.platform, &store)?
                        }
                        _ => stored[at].machine(form).0.clone(),
                    };
                    let mut differences = machine.differences(&other);
                    differences.extend(in_image()?);
                    (form.target(), other.digest(), machine.digest(), differences)
                }
            };
            let environment = rebuilt.environment.name.value.clone();
            results.push(Verdict { environment, target, against, rebuilt: digest, differences });
        }
    }
    Ok(results)
}

/// What `--against` names.
enum Other<'a> {
    Image(Descriptor),
    /// Only its manifest is fetched.
    Machine(Machine),
    Files(Form, &'a Path),
}

/// Only what names its registry is a reference, so that a mistyped path is not sent to Docker Hub.
fn fetch<'a>(
    against: &'a str,
    wanted: Option<&Wanted>,
    subject: &Subject,
    offline: bool,
    store: &Store,
) -> Result<Other<'a>> {
    let path = Path::new(against);
    if path.exists() {
        return match wanted.map_or_else(|| Form::at(path), Wanted::form) {
            Some(form) => Ok(Other::Files(form, path)),
            None => envc_targets::import(path, &subject.chosen[0].name, store).map(Other::Image),
        };
    }
    let names_registry = |found: &Reference| {
        against.to_ascii_lowercase().starts_with(&format!("{}/", found.registry))
    };
    let reference = Reference::parse(against)
        .ok()
        .filter(|found| names_registry(found) && !against.starts_with('.'));
    let reference = reference.ok_or_else(|| {
        Error::input("--against names neither a file nor an image in a registry").help(
            "give what `envc build` wrote, or a reference like registry.example/team/name:tag",
        )
    })?;
    let repository = Client::new(store, offline).repository(&reference, Access::Pull);
    let top = match wanted {
        Some(wanted) => pull::find(&repository, &reference, wanted.form())?,
        None => repository.named(&reference)?,
    };
    match Form::of(&repository.manifest(top.blob())?) {
        Some(_) => Machine::read(top.blob(), store).map(Other::Machine),
        None => repository.pull(&top).map(|()| Other::Image(top)),
    }
}

fn describe(Verdict { environment, target, against, rebuilt, differences }: &Verdict) -> String {
    let is_machine = matches!(*target, "vm" | "disk");
    let environment =
        if is_machine { &format!("the {target} of {environment}") } else { environment };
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
