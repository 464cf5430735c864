//! `envc emit`.

use std::path::PathBuf;

use clap::ValueEnum;
use envc::{EmitOptions, Emitter, Failure, Machine};

use super::build::BuildFlags;
use super::lock::ProjectArguments;
use crate::terminal::{self, Exit};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    project: ProjectArguments,
    /// The runtime that the files are for
    #[arg(long = "for", value_enum, value_name = "RUNTIME")]
    runtime: Runtime,
    /// Write the files here
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Push the image and the sidecar's to this repository, and name them there by digest
    #[arg(long, value_name = "REPOSITORY", conflicts_with = "offline")]
    push: Option<String>,
    /// The task's name, which is also in its branch's [default: the repository's and the environment's]
    #[arg(long, value_name = "NAME", value_parser = envc::label)]
    task: Option<String>,
    /// The Kubernetes RuntimeClass of the agent's pod, such as one for gVisor or Kata
    #[arg(long, value_name = "NAME", value_parser = envc::label)]
    runtime_class: Option<String>,
    #[command(flatten)]
    flags: BuildFlags,
    /// What to run [default: the definition's `command`, or a shell]
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Runtime {
    /// A compose.yaml, with the gateway as a sidecar
    Compose,
    /// The same, and a devcontainer.json
    Devcontainer,
    /// Jobs and network policies for one task
    Kubernetes,
    /// A machine configuration, with its kernel, initramfs and root file system
    Firecracker,
}

pub(super) fn run(arguments: &Arguments, machine: &Machine) -> Result<Exit, Failure> {
    let paths = arguments.project.open(machine)?.emit(&EmitOptions {
        runtime: match arguments.runtime {
            Runtime::Compose => Emitter::Compose,
            Runtime::Devcontainer => Emitter::Devcontainer,
            Runtime::Kubernetes => Emitter::Kubernetes,
            Runtime::Firecracker => Emitter::Firecracker,
        },
        out: &arguments.out,
        push: arguments.push.as_deref(),
        task: arguments.task.as_deref(),
        runtime_class: arguments.runtime_class.as_deref(),
        command: &arguments.command,
        build: arguments.flags.options(),
    })?;
    let line = |path: &PathBuf| format!("{}\n", envc_report::printable(&path.to_string_lossy()));
    Ok(terminal::print(&String::from_iter(paths.iter().map(line)), Exit::Success))
}
