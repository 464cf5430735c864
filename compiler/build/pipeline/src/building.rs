//! From a locked environment to its image.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use envc_apt::{AptRequest, AptSources};
use envc_driver::Failure;
use envc_error::{Error, Kind, Result};
use envc_fetch::FetchSettings;
use envc_gateway::{TapeMode, WritablePaths};
use envc_image::{Blueprint, Cache, PackageFile, Plan, Rootfs, User, advice_on_missing};
use envc_oci::Descriptor;
use envc_reporter::waiting_for;
use envc_schema::Span;
use envc_schema::lock::{BOOT, LockedPackage, Recorded};
use envc_schema::model::Environment;
use envc_store::{Blob, Digest};
use envc_targets::{Bootable, Form, Image, Machine, Settings};
use jiff::Timestamp;

use crate::gateways::{Gateways, Grants};
use crate::locking::Locked;
use crate::stages::Stages;
use crate::{Builder, base, places, worker};

/// With its bill of materials and provenance.
pub(crate) type Described = (Machine, Vec<Descriptor>);

impl Builder<'_> {
    pub fn image(&self, locked: &Locked) -> Result<Image, Failure> {
        let environment = locked.environment;
        let blueprint = blueprint(locked, &self.settings)?;
        let release = locked.request.suite.release();
        let settings = Settings {
            name: environment.name.value.clone(),
            architecture: blueprint.architecture.clone(),
            epoch: blueprint.epoch,
            variables: variables(environment),
            command: environment.command.as_ref().map(|command| command.value.clone()),
            working_folder: blueprint.working_folder.clone(),
            names_user: environment.written.iter().any(|node| node.value == "user"),
            distribution: release.map(|(vendor, number)| (vendor.into(), number.into())),
        };
        let stages = Stages::of(locked, self.store)?;
        let spans = stages.spans.clone();
        let plan = Plan::new(&blueprint, stages.all().into_iter().map(|it| it as _).collect());
        let inputs = settings.inputs(plan.key());
        let rootfs = match plan.cached(self.store).filter(|_| self.cache == Cache::Use) {
            Some((done, rootfs)) if done == spans.len() => rootfs,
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
        let date = boot.date.unwrap_or_default();
        let bootable = Bootable {
            image,
            packages: &files(&boot.packages, &request, &self.settings, date)?,
            distribution: request.suite.release().unwrap_or_default(),
            has_modules: locked.environment.owns_its_vm().is_some(),
            fetcher: &self.fetcher(),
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
        waiting_for(&format!("the kernel and disk of {name}"), || bootable.make(forms, &announce))?
            .into_iter()
            .map(describe)
            .collect()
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
        mut stages: Stages,
        done: Option<usize>,
    ) -> Result<Rootfs> {
        let first = done.unwrap_or(0);
        let writable = (self.approve_steps)(locked.environment, stages.spans.len() - first)?;
        let mut gateways = self.open_gateways(locked, &mut stages, first, writable)?;
        let (started, environment) = (Instant::now(), locked.environment);
        let name = match environment.image.platforms.len() {
            0 | 1 => environment.name.value.clone(),
            _ => format!("{} for {}", environment.name.value, locked.platform),
        };
        let count = locked.entry.all_packages().filter(|(kind, _)| *kind != BOOT).count();
        let what = match (done, &locked.entry.base) {
            (Some(done), _) => format!("{name}, starting at {}", stages.all()[done].title()),
            (None, Some(base)) => format!("{name} from {}", base.reference),
            (None, None) => format!("{name} from {count} packages"),
        };
        self.reporter.status("Building", &what);
        if let (None, Some(base)) = (done, &mut blueprint.base) {
            base::fill(base, &self.fetcher(), self.reporter)?;
        }
        let stages = stages.all().iter().map(|stage| stage.save()).collect::<Result<_>>()?;
        let (settings, cache) = (self.settings_for(environment), self.cache);
        let job = worker::Assembly { blueprint, stages, settings, cache };
        let rootfs = worker::assemble(job, self.limits, &mut gateways, self.store)?;
        rootfs.warnings.iter().for_each(|text| self.reporter.warn(text));
        let megabytes =
            rootfs.layers.iter().map(|layer| layer.blob.size).sum::<u64>().div_ceil(1_000_000);
        let seconds = started.elapsed().as_secs_f32();
        self.reporter
            .status("Built", &format!("{name} in {seconds:.1} s, {megabytes} MB compressed"));
        Ok(rootfs)
    }

    /// For the steps after the first `done` stages, which must have been approved.
    pub(crate) fn open_gateways(
        &self,
        locked: &Locked,
        stages: &mut Stages,
        done: usize,
        writable: WritablePaths,
    ) -> Result<Gateways> {
        let (environment, is_offline) = (locked.environment, self.settings.offline);
        let mut gateways = Gateways::new(writable);
        let steps = stages.steps.iter_mut().zip(&environment.image.steps).rev();
        for (at, (step, written)) in (done..stages.spans.len()).rev().zip(steps) {
            let failed = |error| Error { stage: Some(at as u16), ..error };
            if is_offline && !written.allow.is_empty() && !written.record {
                let error = Error::outside("this step needs the network, and --offline is set");
                return Err(failed(error.help("build once without --offline")));
            }
            let recording = locked.entry.recording(&Recorded::Step(written.name.clone()));
            let answers = recording.map(|it| it.answers.clone()).unwrap_or_default();
            let tape = written.record.then_some(TapeMode::Replay { answers, is_offline });
            let grants = Grants::of_step(written, environment, tape);
            step.access = gateways.open(at, grants, locked, self.store).map_err(failed)?;
        }
        Ok(gateways)
    }
}

/// Points at the `run` line that failed, or else at what the error or its stage is about.
pub(crate) fn placed(mut error: Error, spans: &[Span], environment: &Environment) -> Failure {
    // A step has looked through all of its output itself.
    if error.stage.is_some()
        && error.kind == Kind::Other
        && let Some(advice) = advice_on_missing(&error.details)
    {
        let usual = error.help.take().map(|help| format!("\n{help}")).unwrap_or_default();
        error.help = Some(format!("{advice}{usual}"));
    }
    let stage = error.stage.and_then(|stage| spans.get(usize::from(stage)).copied());
    let step = environment.image.steps.iter().find(|step| Some(step.span) == stage);
    let subject = error.subject.as_deref().unwrap_or_default();
    let line = match error.kind {
        Kind::StepFailed { command } => step.and_then(|step| step.run.get(usize::from(command))),
        _ => None,
    };
    let span =
        line.map(|line| line.span).or(stage).or_else(|| places::place_of(subject, environment));
    Failure::at(error, span)
}

pub(crate) fn variables(environment: &Environment) -> BTreeMap<String, String> {
    environment.env.iter().map(|each| (each.name.clone(), each.value.value.clone())).collect()
}

fn files(
    packages: &[LockedPackage],
    request: &AptRequest,
    settings: &FetchSettings,
    date: Timestamp,
) -> Result<Vec<PackageFile>> {
    let sources = AptSources::find(request.suite, settings)?;
    let file = |package: &LockedPackage| {
        let unhashed = || Error::input(format!("the lock has no hash for {}", package.name));
        let digest = Digest::from_hex(&package.sha256).ok_or_else(unhashed)?;
        Ok(PackageFile {
            name: package.name.clone(),
            version: package.version.clone(),
            blob: Blob { digest, size: package.size },
            addresses: sources.addresses(request, date, package),
        })
    };
    packages.iter().map(file).collect()
}

pub(crate) fn blueprint(locked: &Locked, settings: &FetchSettings) -> Result<Blueprint> {
    let Locked { environment, request, entry, .. } = locked;
    Ok(Blueprint {
        lock_format: locked.format,
        inspector: None,
        architecture: request.architecture.into(),
        epoch: entry.date().as_second().max(0).cast_unsigned(),
        base: entry.base.as_ref().map(base::unpulled).transpose()?,
        packages: files(&entry.packages, request, settings, entry.date())?,
        user: User { name: environment.user.name.clone(), uid: environment.user.uid },
        working_folder: environment.user.expand(&environment.workspace.at),
    })
}
