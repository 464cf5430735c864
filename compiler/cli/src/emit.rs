//! `envc emit`.

use std::path::PathBuf;

use clap::ValueEnum;
use envc_image::Cache;
use envc_schema::model::Resources;
use envc_targets::Form;

use crate::artifacts::{self, Wanted};
use crate::build::{passes_check, warn_of_unenforced};
use crate::pipeline::flags::Flags;
use crate::pipeline::{Failure, Selection, machine};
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
    #[command(flatten)]
    flags: Flags,
}

#[derive(Clone, Copy, ValueEnum)]
enum Runtime {
    /// A machine configuration, with its kernel, initramfs and root file system
    Firecracker,
}

pub(crate) fn run(arguments: &Arguments) -> Exit {
    let Arguments { selection, runtime: Runtime::Firecracker, out, flags } = arguments;
    selection.run(|subject| {
        let environment = subject.only_environment()?;
        if !passes_check(subject) {
            return Ok(Exit::Findings);
        }
        let (store, folder) = (machine::open_store()?, artifacts::output_folder(out)?);
        let built = flags.build(subject, &[Wanted::Machine(Form::Vm)], &store, Cache::Use)?;
        let Resources { cpus, memory, processes, shm, timeout } = &environment.resources;
        let (vm, cpus, memory) =
            (&built[0].machine(Form::Vm).0, cpus.as_deref().copied(), memory.as_deref().copied());
        let path = envc_targets::emit_firecracker(vm, cpus, memory, &folder, &store)
            .map_err(|error| Failure::in_environment(error, environment))?;
        let holds_all = processes.is_none() && shm.is_none() && timeout.is_none();
        warn_of_unenforced(environment, subject, if holds_all { &["resources"] } else { &[] });
        let line = format!("{}\n", envc_report::printable(&path.to_string_lossy()));
        Ok(terminal::print(&line, Exit::Success))
    })
}
