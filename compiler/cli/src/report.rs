//! `envc report`.

use std::path::PathBuf;

use clap::ValueEnum;
use envc::{Failure, Machine, Reporter};
use envc_error::Context;
use envc_schema::model::{Date, parse_date};

use crate::terminal::{self, Exit, Terminal};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A repository, or a folder of repositories
    #[arg(value_name = "DIR", required = true)]
    folders: Vec<PathBuf>,
    /// The form of the report [default: json if FILE ends with .json, else html]
    #[arg(long, value_enum)]
    format: Option<Format>,
    /// Write to this file, and not to standard output
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Judge waivers and images as on this day, written YYYY-MM-DD
    #[arg(long, value_name = "DATE", value_parser = parse_date)]
    as_of: Option<Date>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    /// One page that loads nothing
    Html,
    /// One document, for programs
    Json,
}

pub(crate) fn run(arguments: &Arguments, machine: &Machine) -> Result<Exit, Failure> {
    let Arguments { folders, format, out, as_of } = arguments;
    let fleet = envc::fleet::survey(folders, &|| {
        let mut options = machine.check_options();
        options.as_of = *as_of;
        options
    })?;
    for name in fleet.unreadable() {
        Terminal.status("Unreadable", &format!("{name}; the report says why"));
    }
    let is_json = out.as_ref().and_then(|file| file.extension()).is_some_and(|end| end == "json");
    let text = match format.unwrap_or(if is_json { Format::Json } else { Format::Html }) {
        Format::Html => fleet.html(),
        Format::Json => fleet.json(),
    };
    let Some(file) = out else { return Ok(terminal::print(&text, Exit::Success)) };
    std::fs::write(file, text).could_not(format_args!("write {}", file.display()))?;
    Terminal.status("Wrote", &file.display());
    Ok(Exit::Success)
}
