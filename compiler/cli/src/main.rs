//! The `envc` command.

mod artifacts;
#[cfg(target_os = "linux")]
mod build;
mod check;
mod diff;
#[cfg(target_os = "linux")]
mod emit;
mod explain;
mod fix;
mod fmt;
#[cfg(target_os = "linux")]
mod gc;
mod init;
mod load;
mod lock;
mod lsp;
mod pipeline;
mod policies;
mod pull;
#[cfg(target_os = "linux")]
mod push;
mod rewrite;
#[cfg(target_os = "linux")]
mod sbom;
#[cfg(target_os = "linux")]
mod task;
mod terminal;
#[cfg(target_os = "linux")]
mod verify;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;
use envc_error::Context;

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
    /// Write a definition for this repository, or convert a devcontainer or Compose file
    Init(init::Arguments),
    /// Find mistakes in definitions, and what they let an agent reach
    Check(check::Arguments),
    /// Show what a change newly permits or withdraws
    Diff(diff::Arguments),
    /// Lay out definitions and policies in one style
    Fmt(fmt::Arguments),
    /// Pin every package of a definition in envc.lock
    Lock(lock::Arguments),
    #[cfg(target_os = "linux")]
    #[command(flatten)]
    Linux(LinuxCommand),
    /// Fetch an image, a VM or a disk from a registry
    Pull(pull::Arguments),
    /// Explain a rule, or list them all
    Explain(explain::Arguments),
    /// Print the JSON Schema of definitions and policies
    Schema,
    /// Print a script that completes envc's commands in a shell
    Completions {
        /// The shell to complete in
        shell: Shell,
    },
    /// Serve an editor: findings, fixes, completion and hover
    Lsp(lsp::Arguments),
    /// Write the manual pages into a folder, for packagers
    #[command(hide = true)]
    ManPages { folder: PathBuf },
}

#[cfg(target_os = "linux")]
#[derive(Subcommand)]
enum LinuxCommand {
    /// Check a definition, and build it into reproducible artifacts
    Build(build::Arguments),
    /// Rebuild an image, and name the files that differ
    Verify(verify::Arguments),
    /// Print an image's bill of materials, for a vulnerability scanner
    Sbom(sbom::Arguments),
    /// Send an image to a registry, with its SBOM, provenance and signature
    Push(push::Arguments),
    /// Write the files that another runtime starts an environment from
    Emit(emit::Arguments),
    /// Run one task in a disposable environment, and hand its work back as a branch
    Run(task::run::Arguments),
    /// List tasks
    Ls,
    /// Run a command in a task that is running
    Exec(task::manage::Exec),
    /// Delete tasks, with their logs
    Rm(task::manage::Remove),
    /// Show what a task read, ran and reached
    Log(task::log::Arguments),
    /// Turn a task's denials and unused grants into a patch
    Suggest(task::manage::Suggest),
    /// Say what this machine supports, and how to mend the rest
    Doctor(task::doctor::Arguments),
    /// Free the store of what no definition needs any more
    Gc(gc::Arguments),
    #[command(subcommand, hide = true)]
    Sidecar(task::sidecar::Job),
}

#[cfg(target_os = "linux")]
impl LinuxCommand {
    fn run(self) -> i32 {
        let outcome = match self {
            Self::Run(arguments) => return task::run::run(&arguments),
            Self::Exec(arguments) => return task::manage::exec(&arguments),
            Self::Sidecar(job) => return task::sidecar::run(&job),
            Self::Build(arguments) => Ok(build::run(&arguments)),
            Self::Verify(arguments) => Ok(verify::run(&arguments)),
            Self::Sbom(arguments) => Ok(sbom::run(&arguments)),
            Self::Push(arguments) => Ok(push::run(&arguments)),
            Self::Emit(arguments) => Ok(emit::run(&arguments)),
            Self::Ls => task::manage::list(),
            Self::Rm(arguments) => task::manage::remove(&arguments),
            Self::Log(arguments) => task::log::run(&arguments),
            Self::Suggest(arguments) => task::manage::suggest(&arguments),
            Self::Gc(arguments) => gc::run(&arguments),
            Self::Doctor(arguments) => Ok(task::doctor::run(&arguments)),
        };
        outcome.unwrap_or_else(pipeline::report) as i32
    }
}

fn main() -> ExitCode {
    #[cfg(target_os = "linux")]
    pipeline::worker::become_helper_if_asked();
    let exit = match Cli::parse().command {
        Command::Init(arguments) => init::run(&arguments),
        Command::Check(arguments) => check::run(&arguments),
        Command::Diff(arguments) => diff::run(&arguments),
        Command::Fmt(arguments) => fmt::run(&arguments),
        Command::Lock(arguments) => lock::run(&arguments),
        #[cfg(target_os = "linux")]
        Command::Linux(command) => return ExitCode::from(command.run() as u8),
        Command::Pull(arguments) => pull::run(&arguments).unwrap_or_else(pipeline::report),
        Command::Explain(arguments) => explain::run(&arguments),
        Command::Schema => terminal::print(&envc_schema::json_schema(), Exit::Success),
        Command::Completions { shell } => terminal::print(&completions(shell), Exit::Success),
        Command::Lsp(_) => lsp::run(),
        Command::ManPages { folder } => clap_mangen::generate_to(Cli::command(), &folder)
            .could_not(format_args!("write in {}", folder.display()))
            .map_or_else(pipeline::report, |()| Exit::Success),
    };
    ExitCode::from(exit as u8)
}

fn completions(shell: Shell) -> String {
    // Written straight to a closed pipe, the generator would panic.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "envc", &mut script);
    String::from_utf8_lossy(&script).into()
}
