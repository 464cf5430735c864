//! `envc diff`.

use std::io;

use clap::ValueEnum;
use envc::diff::{Comparison, diff};
use envc::{Failure, Machine};
use envc_lints::diff::Direction;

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
