//! The `envc` command.

use clap::Parser;

/// Compiler and policy linter for coding agents' environments.
#[derive(Parser)]
#[command(version, arg_required_else_help = true)]
struct Cli {}

fn main() {
    Cli::parse();
}
