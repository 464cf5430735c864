//! `envc run`.

use std::path::{Path, PathBuf};

use clap::ValueEnum;
use envc_error::Result;
use envc_fetch::Fetcher;
use envc_image::Cache;
use envc_runner::approval::Reach;
use envc_runner::{Accelerator, Ended, FAILED, Request, Root, Runtime, TIMED_OUT};
use envc_schema::Problem;
use envc_schema::model::{Base, Environment, Privilege};
use envc_store::Store;
use envc_targets::{Form, Images, Output, Target};

use super::{open_tasks, tell_outcome};
use crate::pipeline::approval::Approval;
use crate::pipeline::building::Builder;
use crate::pipeline::locking::{self, Locked, Mode};
use crate::pipeline::request::HOST_PLATFORM;
use crate::pipeline::{Failure, Selection, Subject, flags, gateways, machine, worker};
use crate::terminal::{Exit, status};
use crate::{build, load};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    selection: Selection,
    /// What starts the guest [default: qemu with `isolation vm`, else runc or crun]
    #[arg(long, value_enum)]
    runtime: Option<RuntimeName>,
    /// The task's name, which is also in its branch's [default: from the time]
    #[arg(long, value_name = "NAME")]
    task: Option<String>,
    /// Start with the uncommitted changes to tracked files too
    #[arg(long, conflicts_with = "resume")]
    dirty: bool,
    /// Go on with the named task, or the latest: its work and its `keep` paths
    #[arg(long)]
    resume: bool,
    #[command(flatten)]
    approval: Approval,
    /// What to run [default: the definition's `command`, or a shell]
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum RuntimeName {
    Runc,
    Crun,
    Docker,
    Podman,
    /// A virtual machine
    Qemu,
}

/// The command's exit code, so every failure of envc's own is 125.
pub(crate) fn run(arguments: &Arguments) -> i32 {
    let mut code = FAILED;
    arguments.selection.run(|subject| {
        if build::passes_check(subject) {
            code = run_task(arguments, subject)?;
        }
        Ok(Exit::Success)
    });
    code
}

fn run_task(arguments: &Arguments, subject: &Subject) -> Result<i32, Failure> {
    let environment = subject.only_environment()?;
    let runtime = runtime(arguments.runtime, environment)?;
    let is_vm = runtime == Some(Runtime::Qemu);
    let placed = |error| Failure::in_environment(error, environment);
    let (tasks, store) = (open_tasks()?, machine::open_store()?);
    let definition = load::locate(subject.path);
    let repository = subject.repository();
    arguments
        .approval
        .obtain(Reach::of(environment, &repository, &tasks, store.root())?, environment)?;

    let locked = locking::lock(subject, Mode::Complete, is_vm, &Fetcher::new(&store, false))?;
    let locked = flags::on_platform(locked, HOST_PLATFORM, environment)?;
    let builder =
        Builder { subject, store: &store, offline: false, cache: Cache::Use, approval: None };
    let built = builder.image(&locked)?;
    let root = match runtime {
        Some(Runtime::Qemu) => vm(&built, &locked, &builder),
        Some(engine @ (Runtime::Docker | Runtime::Podman)) => loaded(engine, &built, &store),
        _ => unpacked(&built, &store),
    };
    let (root, pin) =
        (root.map_err(placed)?, |folder: &Path| store.pin(folder.parent().unwrap_or(folder)));
    let (_pin, accelerator) = match &root {
        Root::Tree(folder) => (Some(pin(folder)?), Accelerator::Emulation),
        Root::Vm { folder, .. } => (Some(pin(folder)?), envc_runner::accelerator(folder, &tasks)?),
        Root::Engine { .. } => (None, Accelerator::Emulation),
    };
    if is_vm && accelerator == Accelerator::Emulation {
        status(
            "Emulating",
            "the VM's processor, which is slow: /dev/kvm is absent, not yours, or broken",
        );
    }
    let (account, (variables, command)) = (built.account(), built.process());
    let image = envc_runner::Image { root, uid: account.uid, gid: account.gid, variables, command };
    // The store's scratch folder would outlive a killed task.
    drop(store);
    let (registries, variables) = gateways::registries(&environment.network.allow, &locked)?;
    let request = Request {
        environment,
        definition: &definition,
        repository: &repository,
        inputs: inputs(subject, environment),
        image,
        registries,
        variables,
        command: &arguments.command,
        name: arguments.task.as_deref(),
        runtime,
        accelerator,
        dirty: arguments.dirty,
        resume: arguments.resume,
    };
    let Ended { task, error, timed_out, refused_connections } =
        envc_runner::run(&request, &tasks).map_err(placed)?;
    let (name, outcome) = (&task.record.name, &task.record.outcome);
    if timed_out {
        status(
            "Timed out",
            "the task reached its `timeout`, or the `ttl` of an exposed credential",
        );
    }
    if outcome.exit == Some(137) && environment.resources.memory.is_some() {
        status("Killed", "perhaps for passing its `memory` limit");
    }
    tell_outcome(&task);
    if refused_connections > 0 {
        let count = super::plural(refused_connections, "connection");
        status(
            "Denied",
            format_args!("{count}; `envc suggest {name}` shows what would allow them"),
        );
    }
    status("Finished", format_args!("the task {name}; `envc log {name}` shows what it touched"));
    error.map_or(Ok(()), Err)?;
    Ok(if !outcome.refusals.is_empty() {
        FAILED
    } else if timed_out {
        TIMED_OUT
    } else {
        outcome.exit.unwrap_or(FAILED)
    })
}

/// Refuses a definition that it could not start as written.
fn runtime(
    name: Option<RuntimeName>,
    environment: &Environment,
) -> Result<Option<Runtime>, Failure> {
    let runtime = match name {
        Some(RuntimeName::Runc) => Some(Runtime::Runc),
        Some(RuntimeName::Crun) => Some(Runtime::Crun),
        Some(RuntimeName::Docker) => Some(Runtime::Docker),
        Some(RuntimeName::Podman) => Some(Runtime::Podman),
        Some(RuntimeName::Qemu) => Some(Runtime::Qemu),
        None => environment.vm_only().map(|_| Runtime::Qemu),
    };
    match runtime {
        Some(Runtime::Qemu) => _ = Runtime::Qemu.program()?,
        _ => Failure::unless_container_may_hold(environment)?,
    }
    // One who owns a VM has all that its kernel can give, and nothing of the host's.
    let is_granted = |privilege: &Privilege| {
        environment.owns_its_vm().is_some()
            && !matches!(privilege, Privilege::Device(_) | Privilege::HostNamespace(_))
    };
    let Some(refused) = environment.privileges.iter().find(|each| !is_granted(each)) else {
        return Ok(runtime);
    };
    let help = "remove it; with `isolation vm`, `user root` or `privileged` gives all of a VM, but no device or namespace of the host";
    Err(Failure::mistakes(vec![
        Problem::at(refused.span, "`envc run` does not grant this privilege").help(help),
    ]))
}

fn unpacked(image: &envc_targets::Image, store: &Store) -> Result<Root> {
    let has_owners = envc_runner::is_real_root();
    let unpack = |job| worker::unpack_root(job, has_owners, store);
    envc_targets::shared_root(image, store, has_owners, unpack).map(Root::Tree)
}

fn loaded(runtime: Runtime, image: &envc_targets::Image, store: &Store) -> Result<Root> {
    let id = envc_runner::image_in(runtime, [image.config.digest, image.manifest.digest], || {
        status("Loading", format_args!("the image into {}", runtime.name()));
        let stored = Images::new(vec![image.clone()], store)?.stored(store)?;
        Ok(Target::Archive.write(&stored, &in_store(store))?.path)
    });
    id.map(|id| Root::Engine { runtime, id })
}

fn in_store(store: &Store) -> Output<'_> {
    Output { store, folder: None, redo: false, in_worker: &|_| Ok(None) }
}

fn vm(image: &envc_targets::Image, locked: &Locked, builder: &Builder) -> Result<Root> {
    let (machine, _) = builder.machines(locked, image, &[Form::Vm])?.remove(0);
    let folder = machine.write(&locked.environment.name, &in_store(builder.store))?.path;
    // An emulated processor would take over a second to unpack it, at every boot.
    let kernel = folder.with_file_name("vmlinux");
    if !kernel.exists() {
        machine.unpack_kernel(&kernel, builder.store)?;
    }
    let certificates = envc_vm::read_text(&folder.join("rootfs.img"), envc_runner::CERTIFICATES);
    Ok(Root::Vm { folder, kernel, certificates: certificates.unwrap_or_default() })
}

/// The files that were read to check and build the environment.
fn inputs(subject: &Subject, environment: &Environment) -> Vec<PathBuf> {
    let image = &environment.image;
    let base_key = image.base.iter().filter_map(|base| {
        if let Base::Distribution { key, .. } = &base.value { key.as_ref() } else { None }
    });
    let keys = base_key.chain(image.repositories.iter().map(|repository| &repository.key));
    let keys = keys.chain(image.cache.iter().map(|cache| &cache.signer));
    let texts = subject.files.iter().map(|file| subject.sources.get(*file).path.as_path());
    texts
        .chain(keys.map(|key| key.absolute.as_path()))
        .flat_map(|path| [Path::to_owned(path), load::real_path(path)])
        .collect()
}
