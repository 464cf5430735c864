//! The `envc` command.

#[cfg(target_os = "linux")]
mod build;
mod check;
mod explain;
mod load;
mod lock;
mod pipeline;
mod terminal;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use terminal::Exit;

/// Compiler and policy linter for coding agents' environments.
#[derive(Parser)]
#[command(version, arg_required_else_help = true)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Find mistakes in definitions, and what they let an agent reach
    Check(check::Arguments),
    /// Pin every package of a definition in envc.lock
    Lock(lock::Arguments),
    /// Check a definition, and build it into reproducible artifacts
    #[cfg(target_os = "linux")]
    Build(build::Arguments),
    /// Explain a rule, or list them all
    Explain(explain::Arguments),
    /// Print the JSON Schema of definitions and policies
    Schema,
}

fn main() -> ExitCode {
    #[cfg(target_os = "linux")]
    pipeline::worker::become_helper_if_asked();
    let exit = match Cli::parse().command {
        Command::Check(arguments) => check::run(&arguments),
        Command::Lock(arguments) => lock::run(&arguments),
        #[cfg(target_os = "linux")]
        Command::Build(arguments) => build::run(&arguments),
        Command::Explain(arguments) => explain::run(&arguments),
        Command::Schema => terminal::print(&envc_schema::json_schema(), Exit::Success),
    };
    ExitCode::from(exit as u8)
}
