//! `envc show`.

use std::path::PathBuf;

use clap::ValueEnum;
use envc::Failure;

use crate::terminal::{self, Exit};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A definition in any format that `check` reads, or a folder with an envc.kdl or only one
    #[arg(value_name = "FILE", default_value = ".")]
    file: PathBuf,
    /// How to print it
    #[arg(long, value_enum, default_value_t = Format::Human)]
    format: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    /// Each grant and promise with its place
    Human,
    /// One document with the whole model, for programs
    Json,
}

pub(crate) fn run(arguments: &Arguments) -> Result<Exit, Failure> {
    let (definition, sources) = envc::show::resolve(&arguments.file)?;
    let text = match arguments.format {
        Format::Human => envc_report::show_human(&definition, &sources),
        Format::Json => envc_report::show_json(&definition, &sources),
    };
    Ok(terminal::print(&text, Exit::Success))
}
