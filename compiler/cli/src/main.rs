//! The `envc` command.

mod check;
mod explain;
mod load;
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
    /// Explain a rule, or list them all
    Explain(explain::Arguments),
    /// Print the JSON Schema of definitions and policies
    Schema,
}

fn main() -> ExitCode {
    let exit = match Cli::parse().command {
        Command::Check(arguments) => check::run(&arguments),
        Command::Explain(arguments) => explain::run(&arguments),
        Command::Schema => terminal::print(&envc_schema::json_schema(), Exit::Success),
    };
    ExitCode::from(exit as u8)
}
