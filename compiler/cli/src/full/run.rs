//! `envc run`.

use clap::builder::{PossibleValue, PossibleValuesParser};
use envc::task::StartOptions;
use envc::{Failure, Machine};
use envc_runner::RUNTIMES;

use super::approval::ApprovalFlags;
use super::lock::ProjectArguments;

pub(super) fn runtime_names() -> PossibleValuesParser {
    PossibleValuesParser::new(RUNTIMES.iter().map(|runtime| {
        let help = runtime.boots_a_kernel().then_some("A virtual machine");
        help.into_iter().fold(PossibleValue::new(runtime.name()), PossibleValue::help)
    }))
}

#[derive(clap::Args)]
#[command(after_help = "A command goes after `--`, as in: envc run -- make test")]
pub(crate) struct Arguments {
    #[command(flatten)]
    project: ProjectArguments,
    /// What starts the guest [default: qemu with `isolation vm`, else runc or crun]
    #[arg(long, value_parser = runtime_names())]
    runtime: Option<String>,
    /// The task's name, which is also in its branch's [default: from the time]
    #[arg(long, value_name = "NAME")]
    task: Option<String>,
    /// Start with the uncommitted changes too, and new files that are not ignored
    #[arg(long, conflicts_with = "resume")]
    dirty: bool,
    /// Go on with the named task, or the latest: its work and its `keep` paths
    #[arg(long)]
    resume: bool,
    #[command(flatten)]
    approval: ApprovalFlags,
    /// What to run [default: the definition's `command`, or a shell]
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<String>,
}

pub(super) fn run(arguments: &Arguments, machine: &Machine) -> Result<i32, Failure> {
    arguments.project.open(machine)?.start(&StartOptions {
        runtime: arguments.runtime.as_deref(),
        name: arguments.task.as_deref(),
        dirty: arguments.dirty,
        resume: arguments.resume,
        command: &arguments.command,
        approval: arguments.approval.approval(),
    })
}

