//! An environment's image, in the form that one runtime starts it from.

use std::fs::File;
use std::path::{Path, PathBuf};

use envc_driver::Selection;
use envc_error::Result;
use envc_pipeline::{Builder, Locked, placed, worker};
use envc_runner::{Accelerator, Request, Root, Runtime, Tasks};
use envc_store::Store;
use envc_targets::{Form, Images, Output, Target};

use crate::{Approval, BuildOptions, Failure, Project, Reporter};

pub(super) struct PreparedImage<'a> {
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
    named: Option<Runtime>,
    selection: &Selection,
) -> Result<Option<Runtime>, Failure> {
    use envc_lints::Target;
    let runtime = named.or(selection.only_environment()?.vm_only().map(|_| Runtime::Qemu));
    selection.check_target(match runtime {
        None | Some(Runtime::Runc | Runtime::Crun) => Target::Runc,
        Some(Runtime::Docker | Runtime::Podman) => Target::Engine,
        Some(Runtime::Qemu) => Target::Qemu,
    })?;
    // Before a build, which may take minutes.
    runtime.map(Runtime::program).transpose()?;
    Ok(runtime)
}

impl<'a> PreparedImage<'a> {
    /// Closes the store, whose scratch folder would outlive a killed task.
    pub(super) fn prepare(
        project: &'a Project,
        runtime: Option<Runtime>,
        approval: Approval,
        store: Store,
        tasks: &Tasks,
    ) -> Result<Self, Failure> {
        let Project { ref selection, reporter, .. } = *project;
        let (environment, is_vm) = (selection.only_environment()?, runtime == Some(Runtime::Qemu));
        let builder = project.builder(&store, BuildOptions { approval, ..Default::default() })?;
        let locked = builder.lock_for_host(selection, is_vm)?;
        let built = builder.image(&locked)?;
        let root = match runtime {
            Some(Runtime::Qemu) => vm(&built, &locked, &builder),
            Some(engine @ (Runtime::Docker | Runtime::Podman)) => {
                loaded(engine, &built, &store, reporter)
                    .map(|id| Root::Engine { runtime: engine, id })
            }
            _ => unpacked(&built, &store),
        };
        let root = root.map_err(|error| placed(error, environment))?;
        let pin = |folder: &Path| store.pin(folder.parent().unwrap_or(folder));
        let (_pin, accelerator) = match &root {
            Root::Tree(folder) => (Some(pin(folder)?), Accelerator::Emulation),
            Root::Vm { folder, .. } => {
                (Some(pin(folder)?), envc_runner::accelerator(folder, tasks)?)
            }
            Root::Engine { .. } => (None, Accelerator::Emulation),
        };
        if is_vm && accelerator == Accelerator::Emulation {
            reporter.status(
                "Emulating",
                &"the VM's processor, which is slow: /dev/kvm is absent, not yours, or broken",
            );
        }
        let (account, (variables, command)) = (built.account(), built.process());
        let image =
            envc_runner::Image { root, uid: account.uid, gid: account.gid, variables, command };
        let (definition, repository) = (selection.definition(), selection.repository());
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
    reporter: &dyn Reporter,
) -> Result<String> {
    envc_runner::image_in(runtime, [image.config.digest, image.manifest.digest], || {
        reporter.status("Loading", &format!("the image into {}", runtime.name()));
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
