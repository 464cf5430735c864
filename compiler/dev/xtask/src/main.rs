//! `cargo xtask`: the full test run, the benchmarks, fuzzing, the guards and the packages.
#![allow(clippy::print_stdout, clippy::print_stderr, reason = "a developer's tool")]

mod bench;
mod dist;
mod fuzz;
mod guards;
mod portable;
mod programs;
mod promises;
mod test;

use std::path::Path;
use std::process::{Command, ExitCode};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const USAGE: &str = "usage: cargo xtask COMMAND

  test              install the programs that the tests use, and run all but the slowest
  machines [WORD…]  the same for the slowest, or those of them with a word in their names
  portable          type-check the small build for macOS and Windows
  bench [GROUP…]    time envc, or the one in ENVC_BENCH_PROGRAM, beside its peers
  fuzz [TARGET…]    run each fuzz target for five minutes, or for FUZZ_SECONDS
  guards [WORD…]    take each guard of the threat model out, and expect its test to fail
  promises          add a throw-away promise, and expect every runtime and emitter not to compile
  dist              make this system's packages in target/dist";

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let done = match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["test"] => test::run(),
        ["machines", ref words @ ..] => test::machines(words),
        ["portable"] => portable::run(),
        ["bench", ref groups @ ..] => bench::run(groups),
        ["fuzz", ref targets @ ..] => fuzz::run(targets),
        ["guards", ref words @ ..] => guards::run(words),
        ["promises"] => promises::run(),
        ["dist"] => dist::run(),
        _ => Err(USAGE.into()),
    };
    let Err(error) = done else { return ExitCode::SUCCESS };
    eprintln!("{error}");
    ExitCode::FAILURE
}

fn workspace() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../.."))
}

fn cargo(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO"));
    command.current_dir(workspace()).args(arguments.split(' '));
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
