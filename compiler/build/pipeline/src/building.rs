//! From a locked environment to its image.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use envc_apt::{Request, Sources};
use envc_driver::Failure;
use envc_error::{Error, Result};
use envc_fetch::Fetcher;
use envc_image::{Blueprint, Cache, PackageFile, Plan, Rootfs, User};
use envc_oci::Descriptor;
use envc_schema::Span;
use envc_schema::lock::{BOOT, FORMAT, LockedPackage};
use envc_schema::model::Environment;
use envc_store::{Blob, Digest};
use envc_targets::{Bootable, Form, Image, Machine, Settings};
use jiff::Timestamp;

use crate::gateways::Gateways;
use crate::locking::Locked;
use crate::stages::{AnyStage, stages};
use crate::{Builder, base, request, worker};

/// With its bill of materials and provenance.
pub(crate) type Described = (Machine, Vec<Descriptor>);

impl Builder<'_> {
    pub fn image(&self, locked: &Locked) -> Result<Image, Failure> {
        let environment = locked.environment;
        let blueprint = blueprint(locked)?;
        let settings = Settings {
            name: environment.name.value.clone(),
            architecture: blueprint.architecture.clone(),
            epoch: blueprint.epoch,
            variables: variables(environment),
            command: environment.command.as_ref().map(|command| command.value.clone()),
            working_folder: blueprint.working_folder.clone(),
            names_user: environment.written.iter().any(|node| node.value == "user"),
            distribution: locked
                .request
                .suite
                .release()
                .map(|(vendor, number)| (vendor.into(), number.into())),
        };
        let all = stages(locked, self.selection, self.store)?.into_iter();
        let (spans, stages): (Vec<_>, Vec<_>) = all.map(|each| (each.span, each.value)).unzip();
        let plan = Plan::new(&blueprint, stages.iter().map(AnyStage::stage).collect());
        let inputs = settings.inputs(plan.key());
        let rootfs = match plan.cached(self.store).filter(|_| self.cache == Cache::Use) {
            Some((done, rootfs)) if done == stages.len() => rootfs,
            _ if let Some(cache) = &environment.image.cache
                && self.cache == Cache::Use
                && let Some(rootfs) = self.pulled(cache, &settings, inputs)? =>
            {
                rootfs
            }
            partial => self
                .assemble(locked, blueprint, stages, partial.map(|(done, _)| done))
                .map_err(|error| placed(error, &spans, environment))?,
        };
        let image = Image::new(settings, rootfs, inputs, self.store)?;
        self.hold(&format!("{} {}", environment.name.value, locked.platform), image.needs())?;
        Ok(image)
    }

    /// Each of `forms`, made from `image`.
    pub fn machines(
        &self,
        locked: &Locked,
        image: &Image,
        forms: &[Form],
    ) -> Result<Vec<Described>> {
        let Some(boot) = locked.entry.sources.get(BOOT).filter(|_| !forms.is_empty()) else {
            return Ok(Vec::new());
        };
        let (request, name) = (locked.request.for_boot(), &locked.environment.name.value);
        let sources = Sources::find(request.suite, &self.settings)?;
        let bootable = Bootable {
            image,
            packages: &files(&boot.packages, &request, &sources, boot.date.unwrap_or_default())?,
            distribution: request.suite.release().unwrap_or_default(),
            has_modules: locked.environment.owns_its_vm().is_some(),
            fetcher: &Fetcher::new(self.store, self.offline),
            cache: self.cache,
        };
        let announce = |form: Form| {
            self.reporter.status("Building", &format!("the {} of {name}", form.target()))
        };
        let describe = |machine: Machine| {
            let held = format!("{name} {} {}", locked.platform, machine.form.extension());
            self.hold(&held, bootable.needs(&machine))?;
            bootable.documents(&machine).map(|documents| (machine, documents))
        };
        bootable.make(forms, &announce)?.into_iter().map(describe).collect()
    }

    /// A rebuild that is only compared must not take the stored image's place.
    pub(crate) fn hold(&self, name: &str, digests: BTreeSet<Digest>) -> Result<()> {
        match self.cache {
            Cache::Leave => Ok(()),
            _ => self.store.hold(&self.selection.definition(), name, digests),
        }
    }

    /// The store has the first `done` stages, or not even the system.
    fn assemble(
        &self,
        locked: &Locked,
        mut blueprint: Blueprint,
        mut stages: Vec<AnyStage>,
        done: Option<usize>,
    ) -> Result<Rootfs> {
        let gateways = self.open_gateways(locked, &mut stages, done.unwrap_or(0))?;
        let (started, environment) = (Instant::now(), locked.environment);
        let name = match environment.image.platforms.len() {
            0 | 1 => environment.name.value.clone(),
            _ => format!("{} for {}", environment.name.value, locked.platform),
        };
        match (done, &locked.entry.base) {
            (Some(done), _) => self.reporter.status(
                "Building",
                &format!("{name}, starting at {}", stages[done].stage().title()),
            ),
            (None, Some(base)) => {
                self.reporter.status("Building", &format!("{name} from {}", base.reference))
            }
            (None, None) => self.reporter.status(
                "Building",
                &format!(
                    "{name} from {} packages",
                    locked.entry.all_packages().filter(|(kind, _)| *kind != BOOT).count()
                ),
            ),
        }
        if let (None, Some(base)) = (done, &mut blueprint.base) {
            base::fill(base, self.store, self.offline, self.reporter)?;
        }
        let job = worker::Assembly { blueprint, stages, offline: self.offline, cache: self.cache };
        let rootfs = worker::assemble(job, self.limits, gateways, self.store)?;
        rootfs.warnings.iter().for_each(|text| self.reporter.warn(text));
        let megabytes =
            rootfs.layers.iter().map(|layer| layer.blob.size).sum::<u64>().div_ceil(1_000_000);
        let seconds = started.elapsed().as_secs_f32();
        self.reporter
            .status("Built", &format!("{name} in {seconds:.1} s, {megabytes} MB compressed"));
        Ok(rootfs)
    }

    fn open_gateways(
        &self,
        locked: &Locked,
        stages: &mut [AnyStage],
        done: usize,
    ) -> Result<Gateways> {
        let (environment, repository) = (locked.environment, self.selection.repository());
        let mut gateways = Gateways::new((self.approve_steps)(environment, stages.len() - done)?);
        let pending = stages.iter_mut().enumerate().skip(done).rev();
        for ((at, stage), written) in pending.zip(environment.image.steps.iter().rev()) {
            let AnyStage::Step(step) = stage else { continue };
            let failed = |error| Error { stage: Some(at as u16), ..error };
            if self.offline && !written.allow.is_empty() {
                let error = Error::outside("this step needs the network, and --offline is set");
                return Err(failed(error.help("build once without --offline")));
            }
            step.access = gateways.open(at, written, locked, &repository).map_err(failed)?;
        }
        Ok(gateways)
    }
}

/// Points at the `run` line that failed, or else at what the error or its stage is about.
fn placed(error: Error, spans: &[Span], environment: &Environment) -> Failure {
    let stage = error.stage.and_then(|stage| spans.get(usize::from(stage)).copied());
    let step = environment.image.steps.iter().find(|step| Some(step.span) == stage);
    let subject = error.subject.as_deref().unwrap_or_default();
    let line =
        step.and_then(|step| step.run.get(subject.strip_prefix("run ")?.parse::<usize>().ok()?));
    let span =
        line.map(|line| line.span).or(stage).or_else(|| request::place_of(subject, environment));
    Failure::at(error, span)
}

pub(crate) fn variables(environment: &Environment) -> BTreeMap<String, String> {
    environment.env.iter().map(|each| (each.name.clone(), each.value.value.clone())).collect()
}

fn files(
    packages: &[LockedPackage],
    request: &Request,
    sources: &Sources,
    date: Timestamp,
) -> Result<Vec<PackageFile>> {
    let file = |package: &LockedPackage| {
        let unhashed = || Error::input(format!("the lock has no hash for {}", package.name));
        Ok(PackageFile {
            name: package.name.clone(),
            version: package.version.clone(),
            blob: Blob {
                digest: Digest::from_hex(&package.sha256).ok_or_else(unhashed)?,
                size: package.size,
            },
            addresses: sources.addresses(request, date, package),
        })
    };
    packages.iter().map(file).collect()
}

fn blueprint(Locked { environment, request, sources, entry, .. }: &Locked) -> Result<Blueprint> {
    Ok(Blueprint {
        lock_format: FORMAT,
        architecture: request.architecture.into(),
        epoch: entry.date().as_second().max(0).cast_unsigned(),
        base: entry.base.as_ref().map(base::unpulled).transpose()?,
        packages: files(&entry.packages, request, sources, entry.date())?,
        user: User { name: environment.user.name.clone(), uid: environment.user.uid },
        working_folder: environment.user.expand(&environment.workspace.at),
    })
}
