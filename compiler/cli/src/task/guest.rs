//! An environment's image, in the form that one runtime starts it from.

use std::fs::File;
use std::path::{Path, PathBuf};

use clap::ValueEnum;
use envc_error::Result;
use envc_fetch::Fetcher;
use envc_image::Cache;
use envc_runner::{Accelerator, Request, Root, Runtime, Tasks};
use envc_schema::model::{Environment, Platform};
use envc_store::Store;
use envc_targets::{Form, Images, Output, Target};

use crate::load;
use crate::pipeline::approval::Approval;
use crate::pipeline::building::Builder;
use crate::pipeline::locking::{self, Locked, Mode};
use crate::pipeline::{Failure, Subject, flags, worker};
use crate::terminal::status;

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum RuntimeName {
    Runc,
    Crun,
    Docker,
    Podman,
    /// A virtual machine
    Qemu,
}

pub(super) struct Guest<'a> {
    pub(super) locked: Locked<'a>,
    definition: PathBuf,
    repository: PathBuf,
    image: envc_runner::Image,
    runtime: Option<Runtime>,
    accelerator: Accelerator,
    /// Keeps `gc` from the image.
    _pin: Option<File>,
}

/// Refuses a definition that it could not start as written.
pub(super) fn runtime(
    name: Option<RuntimeName>,
    environment: &Environment,
) -> Result<Option<Runtime>, Failure> {
    use envc_lints::Target;
    let (runtime, target) = match name.or(environment.vm_only().map(|_| RuntimeName::Qemu)) {
        None => (None, Target::Runc),
        Some(RuntimeName::Runc) => (Some(Runtime::Runc), Target::Runc),
        Some(RuntimeName::Crun) => (Some(Runtime::Crun), Target::Runc),
        Some(RuntimeName::Docker) => (Some(Runtime::Docker), Target::Engine),
        Some(RuntimeName::Podman) => (Some(Runtime::Podman), Target::Engine),
        Some(RuntimeName::Qemu) => (Some(Runtime::Qemu), Target::Qemu),
    };
    Failure::unless_taken_by(target, environment)?;
    // Before a build, which may take minutes.
    runtime.map(Runtime::program).transpose()?;
    Ok(runtime)
}

impl<'a> Guest<'a> {
    /// Closes the store, whose scratch folder would outlive a killed task.
    pub(super) fn prepare(
        subject: &Subject<'a>,
        runtime: Option<Runtime>,
        approval: Option<&Approval>,
        store: Store,
        tasks: &Tasks,
    ) -> Result<Self, Failure> {
        let (environment, is_vm) = (subject.only_environment()?, runtime == Some(Runtime::Qemu));
        let locked = locking::lock(subject, Mode::Complete, is_vm, &Fetcher::new(&store, false))?;
        let locked = flags::on_platform(locked, Platform::HOST, environment)?;
        let builder =
            Builder { subject, store: &store, offline: false, cache: Cache::Use, approval };
        let built = builder.image(&locked)?;
        let root = match runtime {
            Some(Runtime::Qemu) => vm(&built, &locked, &builder),
            Some(engine @ (Runtime::Docker | Runtime::Podman)) => {
                loaded(engine, &built, &store).map(|id| Root::Engine { runtime: engine, id })
            }
            _ => unpacked(&built, &store),
        };
        let root = root.map_err(|error| Failure::in_environment(error, environment))?;
        let pin = |folder: &Path| store.pin(folder.parent().unwrap_or(folder));
        let (_pin, accelerator) = match &root {
            Root::Tree(folder) => (Some(pin(folder)?), Accelerator::Emulation),
            Root::Vm { folder, .. } => {
                (Some(pin(folder)?), envc_runner::accelerator(folder, tasks)?)
            }
            Root::Engine { .. } => (None, Accelerator::Emulation),
        };
        if is_vm && accelerator == Accelerator::Emulation {
            status(
                "Emulating",
                "the VM's processor, which is slow: /dev/kvm is absent, not yours, or broken",
            );
        }
        let (account, (variables, command)) = (built.account(), built.process());
        let image =
            envc_runner::Image { root, uid: account.uid, gid: account.gid, variables, command };
        let (definition, repository) = (load::locate(subject.path), subject.repository());
        Ok(Self { locked, definition, repository, image, runtime, accelerator, _pin })
    }

    /// For a new task that runs the image's command, with no package source.
    pub(super) fn request(&self) -> Request<'_> {
        Request {
            environment: self.locked.environment,
            definition: &self.definition,
            repository: &self.repository,
            inputs: Vec::new(),
            image: self.image.clone(),
            registries: Vec::new(),
            variables: Vec::new(),
            command: &[],
            name: None,
            runtime: self.runtime,
            accelerator: self.accelerator,
            dirty: false,
            resume: false,
        }
    }
}

fn unpacked(image: &envc_targets::Image, store: &Store) -> Result<Root> {
    let has_owners = envc_runner::is_real_root();
    let unpack = |job| worker::unpack_root(job, has_owners, store);
    envc_targets::shared_root(image, store, has_owners, unpack).map(Root::Tree)
}

/// The engine's id for the image.
pub(crate) fn loaded(
    runtime: Runtime,
    image: &envc_targets::Image,
    store: &Store,
) -> Result<String> {
    envc_runner::image_in(runtime, [image.config.digest, image.manifest.digest], || {
        status("Loading", format_args!("the image into {}", runtime.name()));
        archive(image, store)
    })
}

pub(crate) fn archive(image: &envc_targets::Image, store: &Store) -> Result<PathBuf> {
    let stored = Images::new(vec![image.clone()], store)?.bare();
    Ok(Target::Archive.write(&stored, &in_store(store))?.path)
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
