//! `cargo xtask`: the full test run and the benchmarks.
#![allow(clippy::print_stdout, clippy::print_stderr, reason = "a developer's tool")]

mod bench;
mod programs;
mod test;

use std::path::Path;
use std::process::{Command, ExitCode};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const USAGE: &str = "usage: cargo xtask test | bench [GROUP…]

  test   install the programs that the tests use, and run every suite
  bench  time envc beside its peers";

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let done = match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["test"] => test::run(),
        ["bench", ref groups @ ..] => bench::run(groups),
        _ => Err(USAGE.into()),
    };
    done.map_or_else(
        |error| {
            eprintln!("{error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn workspace() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))
}

fn cargo(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO"));
    command.current_dir(workspace()).args(arguments);
    // What `cargo run` set for this program would make build scripts run again.
    for (name, _) in std::env::vars_os() {
        let name = name.to_string_lossy();
        if name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_") {
            command.env_remove(&*name);
        }
    }
    command
}

fn succeed(command: &mut Command) -> Result {
    let name = command.get_program().display().to_string();
    match command.status().map_err(|error| format!("could not run {name}: {error}"))? {
        status if status.success() => Ok(()),
        status => Err(format!("{name} failed ({status})").into()),
    }
}
