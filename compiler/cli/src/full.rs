//! The commands that lock, build and run, which the small build lacks.

mod allow;
mod approval;
mod artifacts;
mod build;
mod doctor;
mod emit;
mod gc;
mod list;
mod lock;
mod log;
mod logout;
mod progress;
mod publish;
mod run;
mod session;
mod sidecar;
mod tasks;
mod verify;
pub(crate) mod work;

use std::path::PathBuf;

use clap::{CommandFactory, Subcommand};
use envc::{Failure, Machine};
use envc_error::Context;

use crate::terminal::{self, Exit};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Pin every package of a definition in envc.lock
    Lock(lock::Arguments),
    /// Check a definition, and build it into reproducible artifacts
    Build(build::Arguments),
    /// Rebuild an image, and name the files that differ
    Verify(verify::Arguments),
    /// Print an image's bill of materials, for a vulnerability scanner
    Sbom(build::SbomArguments),
    /// Send an image to a registry, with its SBOM, provenance and signature
    Push(build::PushArguments),
    /// Write the files that another runtime starts an environment from
    Emit(emit::Arguments),
    /// Run one task in a disposable environment, and hand its work back as a branch
    Run(run::Arguments),
    /// List tasks
    Ls(list::Arguments),
    /// Go back to a task's terminal
    Attach(session::Attach),
    /// End a task, and wait for its work to be handed back
    Stop(session::Stop),
    /// Run a command in a task that is running
    Exec(tasks::Exec),
    /// Put a running task's work so far on its branch
    Handoff(work::Arguments),
    /// Bring your new commits into a running task
    Sync(work::Arguments),
    /// Delete tasks, with their logs
    Rm(tasks::Remove),
    /// Show what a task read, ran and reached
    Log(log::Arguments),
    /// Turn a task's denials and unused grants into a patch
    Suggest(tasks::Suggest),
    /// Let a running task reach a host, or list what it was refused
    Allow(allow::Arguments),
    /// Delete a login that tasks share
    Logout(logout::Arguments),
    /// Say what this machine supports, and how to fix the rest
    Doctor(doctor::Arguments),
    /// Free the store of what no definition needs any more
    Gc(gc::Arguments),
    /// Fetch an image, a VM or a disk from a registry
    Pull(artifacts::PullArguments),
    /// Add a signature to an image in a registry, with no rebuild
    Sign(publish::SignArguments),
    /// Release a folder of templates and policy, for repositories to import
    Publish(publish::Arguments),
    /// Write the manual pages into a folder, for packagers
    #[command(hide = true)]
    ManPages { folder: PathBuf },
    #[command(subcommand, hide = true)]
    Sidecar(sidecar::Job),
}

impl Command {
    pub(crate) fn run(self, machine: &Machine) -> Result<Exit, Failure> {
        match self {
            Self::Lock(arguments) => lock::run(&arguments, machine),
            Self::Build(arguments) => build::run(&arguments, machine),
            Self::Verify(arguments) => verify::run(&arguments, machine),
            Self::Sbom(arguments) => build::sbom(&arguments, machine),
            Self::Push(arguments) => build::push(&arguments, machine),
            Self::Emit(arguments) => emit::run(&arguments, machine),
            Self::Run(arguments) => Ok(task_exit(run::run(&arguments, machine))),
            Self::Ls(arguments) => Ok(list::run(&arguments, machine)?),
            Self::Attach(arguments) => Ok(task_exit(session::attach(&arguments, machine))),
            Self::Stop(arguments) => Ok(session::stop(&arguments, machine)?),
            Self::Exec(arguments) => Ok(task_exit(tasks::exec(&arguments, machine))),
            Self::Handoff(arguments) => Ok(work::hand_off(&arguments, machine)?),
            Self::Sync(arguments) => Ok(work::sync(&arguments, machine)?),
            Self::Rm(arguments) => Ok(tasks::remove(&arguments, machine)?),
            Self::Log(arguments) => Ok(log::run(&arguments, machine)?),
            Self::Allow(arguments) => Ok(allow::run(arguments, machine)?),
            Self::Suggest(arguments) => Ok(tasks::suggest(&arguments, machine)?),
            Self::Logout(arguments) => Ok(logout::run(&arguments, machine)?),
            Self::Doctor(arguments) => doctor::run(&arguments, machine),
            Self::Gc(arguments) => Ok(gc::run(&arguments, machine)?),
            Self::Pull(arguments) => artifacts::pull(&arguments, machine),
            Self::Sign(arguments) => publish::sign(&arguments, machine),
            Self::Publish(arguments) => publish::run(&arguments, machine),
            Self::ManPages { folder } => {
                clap_mangen::generate_to(crate::Cli::command(), &folder)
                    .could_not(format_args!("write in {}", folder.display()))?;
                Ok(Exit::Success)
            }
            Self::Sidecar(job) => Ok(task_exit(sidecar::run(&job))),
        }
    }
}

/// Every other code could be the command's own, so each failure of envc's is 125.
fn task_exit(code: Result<i32, Failure>) -> Exit {
    Exit::Task(code.map_err(|failure| terminal::fail(&failure)).unwrap_or(envc_runner::FAILED))
}

/// A build's worker is this program again, and shows its own progress.
pub(crate) fn become_helper_if_asked() {
    envc::progress::show_with(progress::bar);
    envc_reporter::tell_pauses(progress::pause);
    envc::become_helper_if_asked(terminal::trace);
    progress::name_long_waits();
}
