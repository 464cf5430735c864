//! `envc verify`.

use envc::targets::Difference;
use envc::{Failure, Machine, Verification};
use envc_report::printable;
use serde::Serialize;

use super::artifacts::{Format, Targets};
use super::build::BuildFlags;
use super::lock::ProjectArguments;
use crate::terminal::{self, Exit};

const MOST_LINES: usize = 100;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    project: ProjectArguments,
    #[command(flatten)]
    targets: Targets,
    /// An artifact on disk or in a registry [default: what `envc build` gives]
    #[arg(long, value_name = "PATH|REF")]
    against: Option<String>,
    #[command(flatten)]
    flags: BuildFlags,
    /// How to print the differences
    #[arg(long, value_enum, default_value_t = Format::Human)]
    format: Format,
}

#[derive(Serialize)]
struct Report<'a> {
    version: u32,
    results: &'a [Verification],
}

pub(super) fn run(arguments: &Arguments, machine: &Machine) -> Result<Exit, Failure> {
    let Arguments { project, targets, against, flags, format } = arguments;
    let results =
        &project.open(machine)?.verify(against.as_deref(), &targets.named()?, flags.options())?;
    let text = match format {
        Format::Json => {
            serde_json::to_string_pretty(&Report { version: 1, results }).unwrap_or_default() + "\n"
        }
        Format::Human => results.iter().map(describe).collect(),
    };
    let is_same = results.iter().all(|each| each.differences.is_empty());
    Ok(terminal::print(&text, if is_same { Exit::Success } else { Exit::Findings }))
}

fn describe(
    Verification { environment, target, against, rebuilt, differences }: &Verification,
) -> String {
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
