//! `envc emit`.

mod containers;
mod images;

use std::path::{Path, PathBuf};

use clap::ValueEnum;
use envc_error::Error;
use envc_image::Cache;
use envc_lints::Target;
use envc_schema::model::Resources;
use envc_store::Store;
use envc_targets::Form;

use crate::artifacts::{self, Wanted};
use crate::build::passes_check;
use crate::pipeline::flags::Flags;
use crate::pipeline::{Failure, Selection, Subject, machine};
use crate::terminal::{self, Exit};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    selection: Selection,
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
    #[arg(long, value_name = "NAME", value_parser = containers::label)]
    task: Option<String>,
    /// The Kubernetes RuntimeClass of the agent's pod, such as one for gVisor or Kata
    #[arg(long, value_name = "NAME", value_parser = containers::label)]
    runtime_class: Option<String>,
    #[command(flatten)]
    flags: Flags,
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

pub(crate) fn run(arguments: &Arguments) -> Exit {
    let target = match arguments.runtime {
        Runtime::Compose => Target::Compose,
        Runtime::Devcontainer => Target::Devcontainer,
        Runtime::Kubernetes => Target::Kubernetes,
        Runtime::Firecracker => Target::Firecracker,
    };
    arguments.selection.run_for(Some(target), |subject| {
        arguments.refuse_unused()?;
        let environment = subject.only_environment()?;
        Failure::unless_taken_by(target, environment)?;
        if !passes_check(subject) {
            return Ok(Exit::Findings);
        }
        let (store, folder) = (machine::open_store()?, artifacts::output_folder(&arguments.out)?);
        let paths = match arguments.runtime {
            Runtime::Firecracker => vec![firecracker(subject, &arguments.flags, &folder, &store)?],
            _ => containers::emit(arguments, subject, &folder, &store)?,
        };
        tell_what_is_left_out(subject, &environment.name);
        let line =
            |path: &PathBuf| format!("{}\n", envc_report::printable(&path.to_string_lossy()));
        Ok(terminal::print(&String::from_iter(paths.iter().map(line)), Exit::Success))
    })
}

impl Arguments {
    fn refuse_unused(&self) -> Result<(), Error> {
        let is_vm = self.runtime == Runtime::Firecracker;
        let unused = [
            ("--push", self.push.is_some() && is_vm),
            ("--task", self.task.is_some() && is_vm),
            (
                "--runtime-class",
                self.runtime_class.is_some() && self.runtime != Runtime::Kubernetes,
            ),
            (
                "a command",
                !self.command.is_empty() && (is_vm || self.runtime == Runtime::Devcontainer),
            ),
        ];
        let Some((name, _)) = unused.iter().find(|(_, is_unused)| *is_unused) else {
            return Ok(());
        };
        Err(Error::input(format!("this runtime has no use for {name}")).help("leave it out"))
    }
}

fn firecracker(
    subject: &Subject,
    flags: &Flags,
    folder: &Path,
    store: &Store,
) -> Result<PathBuf, Failure> {
    let built = flags.build(subject, &[Wanted::Machine(Form::Vm)], store, Cache::Use)?;
    let (vm, environment) = (&built[0].machine(Form::Vm).0, built[0].environment);
    let Resources { cpus, memory, .. } = &environment.resources;
    let (cpus, memory) = (cpus.as_deref().copied(), memory.as_deref().copied());
    envc_targets::emit_firecracker(vm, cpus, memory, folder, store)
        .map_err(|error| Failure::in_environment(error, environment))
}

fn tell_what_is_left_out(subject: &Subject, environment: &String) {
    let own = subject.findings.iter().filter(|finding| finding.environments.contains(environment));
    let all = own.flat_map(envc_lints::Finding::with_related);
    let lacks = all.filter(|finding| finding.rule.id == "target-cannot-enforce");
    for finding in lacks {
        let problem = envc_schema::Problem::at(finding.span, &finding.message);
        let problem = envc_schema::Problem { help: finding.help.clone(), ..problem };
        terminal::warn(&problem, subject.sources);
    }
}
