//! `envc diff`.

use std::io;

use clap::ValueEnum;
use envc::diff::{Comparison, diff};
use envc::{Failure, Machine};
use envc_lints::diff::Direction;

#[cfg(all(feature = "full", target_os = "linux"))]
use crate::full::work::diff as of_task;
use crate::terminal::{self, Exit};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A file, or else a git revision; `A...B` compares B with where it left A
    #[arg(default_value = "HEAD")]
    old: String,
    /// The same [default: the working tree]
    new: Option<String>,
    /// Exit with 1 if any change is of this kind
    #[arg(long, value_enum, value_name = "KIND")]
    fail_on: Option<FailOn>,
    /// How to print the changes
    #[arg(long, value_enum, default_value_t = Format::Human)]
    format: Format,
    /// Print a task's changes as a patch instead, committed or not [default: this repository's latest]
    #[arg(long, value_name = "TASK", conflicts_with_all = ["old", "new", "fail_on", "format"])]
    task: Option<Option<String>>,
    /// With --task, list only the files and how much each changed
    #[arg(long, requires = "task", conflicts_with_all = ["old", "new", "fail_on", "format"])]
    stat: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum FailOn {
    Widen,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Human,
    Json,
    /// A pull request comment, with a picture of the reach
    Markdown,
}

pub(crate) fn run(arguments: &Arguments, machine: &Machine) -> Result<Exit, Failure> {
    if let Some(task) = &arguments.task {
        return Ok(of_task(task.as_deref(), arguments.stat, machine)?);
    }
    let Comparison { diff, policies, sources } =
        &diff(&arguments.old, arguments.new.as_deref(), &machine.check_options())?;
    let report = match arguments.format {
        Format::Human => terminal::human(&io::stdout(), sources).changes(&diff.changes, policies),
        Format::Json => envc_report::diff_json(&diff.changes, policies, sources),
        Format::Markdown => envc_report::diff_markdown(diff, policies, sources),
    };
    let widens = diff.changes.iter().any(|change| change.direction == Direction::Widens);
    let fails = widens && arguments.fail_on.is_some();
    Ok(terminal::print(&report, if fails { Exit::Findings } else { Exit::Success }))
}

#[cfg(not(all(feature = "full", target_os = "linux")))]
fn of_task(_: Option<&str>, _: bool, _: &Machine) -> envc_error::Result<Exit> {
    Err(crate::not_in_this_build("diff --task"))
}
