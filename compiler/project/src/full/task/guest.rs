//! An environment's image, in the form that one runtime starts it from.

use std::cell::OnceCell;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use envc_driver::Selection;
use envc_error::Result;
use envc_oci::Reference;
use envc_pipeline::{Builder, Locked, placed, worker};
use envc_reporter::waiting_for;
use envc_runner::{
    ClusterSettings, GuestImage, ImageForms, Runtime, TaskOptions, Tasks, VM_KERNEL,
};
use envc_store::{Digest, Store};
use envc_targets::{ContainerForm, Form, Image, Images, Output};

use super::allow::Rules;
use super::hosting;
use crate::{Approval, BuildOptions, Failure, Project};

pub(super) struct PreparedImage<'a> {
    pub(super) locked: Locked<'a>,
    definition: PathBuf,
    repository: PathBuf,
    image: GuestImage,
    runtime: &'static dyn Runtime,
    boot_timeout: Duration,
    cluster: ClusterSettings,
    rules: Rules<'a>,
    /// Keeps `gc` from the image.
    _pin: OnceCell<File>,
}

/// Refuses a definition that it could not start as written.
pub(super) fn runtime(
    name: Option<&str>,
    selection: &Selection,
) -> Result<&'static dyn Runtime, Failure> {
    let runtime = envc_runner::choose_runtime(name, selection.only_environment()?)?;
    selection.check_target(runtime.target())?;
    // Before a build, which may take minutes.
    runtime.program()?;
    Ok(runtime)
}

impl<'a> PreparedImage<'a> {
    /// Closes the store, whose scratch folder would outlive a killed task. If the definition
    /// `is_approved`, `approval` is only for the hosts that the project's own files name.
    pub(super) fn prepare(
        project: &'a Project,
        runtime: &'static dyn Runtime,
        approval: Approval,
        is_approved: bool,
        store: Store,
        tasks: &Tasks,
    ) -> Result<Self, Failure> {
        let Project { ref selection, reporter, machine } = *project;
        let (boot_timeout, mut cluster) = (machine.boot_timeout()?, machine.cluster());
        // Before a build, which may take minutes.
        let repositories = match runtime.needs_registry() {
            true => hosting::repositories(selection.only_environment()?, machine)?,
            false => Vec::new(),
        };
        runtime.reach(&mut cluster)?;
        let options = |approval| BuildOptions { approval, ..Default::default() };
        let mut builder = project.builder(&store, options(approval))?;
        if is_approved {
            let approved = project.builder(&store, options(Approval::Everything))?;
            builder.approve_steps = approved.approve_steps;
        }
        let locked = builder.lock_for_host(selection, runtime.boots_a_kernel())?;
        let (built, _pin) = (builder.image(&locked)?, OnceCell::new());
        let forms =
            Forms { image: &built, locked: &locked, builder: &builder, pin: &_pin, repositories };
        let place = runtime.prepare_image(&forms, tasks, reporter);
        let place = place.map_err(|error| placed(error, locked.environment))?;
        let elsewhere = runtime.if_elsewhere(&place, tasks)?;
        elsewhere.map_or(Ok(()), |remote| selection.check_target(remote.target()))?;
        let runtime = elsewhere.unwrap_or(runtime);
        let (account, (variables, command)) = (&built.rootfs.account, built.process());
        let image = GuestImage { place, ids: (account.uid, account.gid), variables, command };
        let (definition, repository) = (selection.definition(), selection.repository());
        let rules = Rules { selection, reporter };
        Ok(Self {
            locked,
            definition,
            repository,
            image,
            runtime,
            boot_timeout,
            cluster,
            rules,
            _pin,
        })
    }

    /// For a new task that runs the image's command, with no package source.
    pub(super) fn options(&self) -> TaskOptions<'_> {
        TaskOptions {
            environment: self.locked.environment,
            definition: &self.definition,
            repository: &self.repository,
            inputs: Vec::new(),
            image: self.image.clone(),
            registries: Vec::new(),
            variables: Vec::new(),
            files: Vec::new(),
            command: &[],
            name: None,
            runtime: self.runtime,
            boot_timeout: self.boot_timeout,
            cluster: self.cluster.clone(),
            judge: Some(&self.rules),
            dirty: false,
            resume: false,
        }
    }
}

struct Forms<'a> {
    image: &'a Image,
    locked: &'a Locked<'a>,
    builder: &'a Builder<'a>,
    pin: &'a OnceCell<File>,
    repositories: Vec<Reference>,
}

impl ImageForms for Forms<'_> {
    fn tree(&self) -> Result<PathBuf> {
        let (store, has_owners) = (self.builder.store, envc_runner::is_real_root());
        let unpack = |job| worker::unpack_root(job, store);
        self.pinned(&waiting_for("the image to be unpacked for its first task", || {
            envc_targets::shared_root(self.image, store, has_owners, unpack)
        })?)
    }

    fn in_registry(&self) -> Result<String> {
        hosting::hosted(self.image, &self.repositories, self.builder)
    }

    fn digests(&self) -> [Digest; 2] {
        [self.image.config.digest, self.image.manifest.digest]
    }

    fn archive(&self) -> Result<PathBuf> {
        archive(self.image, self.builder.store)
    }

    fn in_cache(&self) -> Result<Option<String>> {
        self.builder.in_cache(self.locked.environment, self.image)
    }

    fn vm(&self) -> Result<PathBuf> {
        let Self { image, locked, builder, .. } = self;
        let (machine, _) = builder.machines(locked, image, &[Form::Vm])?.remove(0);
        let folder = machine.write(&locked.environment.name, &in_store(builder.store))?.path;
        // An emulated processor would take over a second to unpack it, at every boot.
        let kernel = folder.with_file_name(VM_KERNEL);
        if !kernel.exists() {
            machine.unpack_kernel(&kernel, builder.store)?;
        }
        self.pinned(&folder)
    }
}

impl Forms<'_> {
    fn pinned(&self, folder: &Path) -> Result<PathBuf> {
        _ = self.pin.set(self.builder.store.pin(folder.parent().unwrap_or(folder))?);
        Ok(folder.into())
    }
}

pub(crate) fn archive(image: &Image, store: &Store) -> Result<PathBuf> {
    let stored = Images::new(vec![image.clone()], store)?.bare();
    Ok(ContainerForm::Archive.write(&stored, &in_store(store))?.path)
}

fn in_store(store: &Store) -> Output<'_> {
    Output { store, folder: None, redo: false, in_worker: &|_| Ok(None) }
}
