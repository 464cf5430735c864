//! The parts of the lock that come from running commands through a gateway that records: an
//! ecosystem's recipe, or a step with `record`.

use std::collections::BTreeSet;
use std::sync::Arc;

use envc_driver::Failure;
use envc_error::{Context, Error, Result};
use envc_fetch::Fetcher;
use envc_gateway::{Tape, TapeMode, TapedDownload, WritablePaths};
use envc_image::{Cache, Plan, Rehearsal, Stage};
use envc_packages::{Recipe, RecordedDownload, Recording};
use envc_reporter::waiting_for;
use envc_schema::lock::{LockedRecording, Recorded};
use envc_schema::model::{Dependencies, Step};
use envc_schema::{Span, Spanned};
use envc_store::Digest;

use crate::building::{blueprint, placed};
use crate::gateways::Grants;
use crate::stages::{self, Stages};
use crate::{Builder, Locked, base, recipes, worker};

/// One recording that an image needs.
pub(crate) struct Wanted<'a> {
    /// With no lines yet.
    pub(crate) recording: LockedRecording,
    work: Work<'a>,
}

enum Work<'a> {
    Recipe(&'a Spanned<Dependencies>, Recipe),
    /// With its place among the steps.
    Step(&'a Spanned<Step>, usize),
}

/// Commands to run after `stages`, and what they may reach.
struct Trial<'a> {
    stages: Stages,
    rehearsal: Rehearsal,
    grants: Grants<'a>,
    writable: WritablePaths,
    span: Span,
}

impl Builder<'_> {
    /// In the order of the image. Nothing is run.
    pub(crate) fn wanted<'a>(&self, locked: &Locked<'a>) -> Result<Vec<Wanted<'a>>, Failure> {
        let (image, mut all) = (&locked.environment.image, Vec::<Wanted>::new());
        for line in &image.dependencies {
            let failed = |error| Failure::at(error, Some(line.span));
            let of = Recorded::Dependencies(line.ecosystem, line.lock_file.path.clone());
            if all.iter().any(|earlier| earlier.recording.of == of) {
                continue;
            }
            let ecosystem = envc_ecosystems::of(line.ecosystem);
            let recipe = ecosystem.recipe(&line.lock_file, &locked.context()).map_err(failed)?;
            let Some(recipe) = recipe else { continue };
            let limits = self.settings_for(locked.environment).hosts;
            recipe.allow.iter().try_for_each(|access| limits.check(access)).map_err(failed)?;
            let inputs = recipes::fingerprint(&recipe, locked, self.store).map_err(failed)?;
            let recording = LockedRecording::new(of, inputs.to_string());
            all.push(Wanted { recording, work: Work::Recipe(line, recipe) });
        }
        for (at, step) in image.steps.iter().enumerate().filter(|(_, step)| step.record) {
            let stage =
                envc_image::Step { recorded: None, ..stages::step(step, locked, self.store)? };
            let inputs = Digest::of(stage.identity().to_string()).to_string();
            let recording = LockedRecording::new(Recorded::Step(step.name.clone()), inputs);
            all.push(Wanted { recording, work: Work::Step(step, at) });
        }
        Ok(all)
    }

    /// `locked` must have all that comes earlier in the image.
    pub(crate) fn record(
        &self,
        wanted: Wanted,
        locked: &Locked,
    ) -> Result<LockedRecording, Failure> {
        let Wanted { mut recording, work } = wanted;
        match work {
            Work::Recipe(line, recipe) => {
                let learnt = match recipe.run.is_empty() {
                    true => Recording::default(),
                    false => self.run_recipe(line, &recipe, locked)?,
                };
                let ecosystem = envc_ecosystems::of(line.ecosystem);
                let fetcher = Fetcher::new(self.store, &self.settings_for(locked.environment));
                let pinned = waiting_for("the files that were resolved", || {
                    ecosystem.pin(&line.lock_file, &learnt, &locked.context(), &fetcher)
                });
                recording.packages = pinned.map_err(|error| Failure::at(error, Some(line.span)))?;
            }
            Work::Step(step, at) => recording.answers = self.run_step(step, at, locked)?.answers(),
        }
        // A lock with such a line could not be read again.
        if let Some(hash) = recording.hashes().find(|hash| Digest::from_hex(hash).is_none()) {
            let message = format!("{} gave `{hash}`, which is not a SHA-256", recording.of);
            return Err(Error::outside(message).into());
        }
        Ok(recording)
    }

    fn run_recipe(
        &self,
        line: &Spanned<Dependencies>,
        recipe: &Recipe,
        locked: &Locked,
    ) -> Result<Recording, Failure> {
        let failed = |error| Failure::at(error, Some(line.span));
        self.selection.check_findings()?;
        let allow = recipes::rules(line, recipe, locked.environment);
        let asking = recipes::as_only_step(&allow, line.span, locked.environment);
        let trial = Trial {
            writable: (self.approve_recipes)(&asking, 1).map_err(failed)?,
            stages: Stages::before_dependencies(locked, self.store)?,
            rehearsal: recipes::rehearsal(line, recipe, locked).map_err(failed)?,
            grants: Grants { allow: &allow, credentials: Vec::new(), tape: Some(TapeMode::Learn) },
            span: line.span,
        };
        let (tape, output) = self.rehearse(trial, locked)?;
        let download = |TapedDownload { address, within_source, blob }| RecordedDownload {
            address,
            within_source,
            sha256: blob.digest,
            size: blob.size,
        };
        Ok(Recording { downloads: tape.downloads().into_iter().map(download).collect(), output })
    }

    fn run_step(
        &self,
        step: &Spanned<Step>,
        at: usize,
        locked: &Locked,
    ) -> Result<Arc<Tape>, Failure> {
        let environment = locked.environment;
        self.selection.check_findings()?;
        let stage = stages::step(step, locked, self.store)?;
        let trial = Trial {
            writable: (self.approve_steps)(environment, environment.image.steps.len())?,
            stages: Stages::before_step(at, locked, self.store)?,
            rehearsal: Rehearsal { title: stage.title(), step: stage, files: Vec::new() },
            grants: Grants::of_step(step, environment, Some(TapeMode::Record)),
            span: step.span,
        };
        Ok(self.rehearse(trial, locked)?.0)
    }

    /// Gives what was downloaded, and the commands' result. The stages before them stay cached.
    fn rehearse(&self, trial: Trial, locked: &Locked) -> Result<(Arc<Tape>, Vec<u8>), Failure> {
        let Trial { mut stages, mut rehearsal, grants, writable, span } = trial;
        let mut blueprint = blueprint(locked, &self.settings)?;
        let plan = Plan::new(&blueprint, stages.all().into_iter().map(|it| it as _).collect());
        let done = plan.cached(self.store).map(|(done, _)| done);
        let (at, spans) = (stages.spans.len(), [&stages.spans[..], &[span]].concat());
        let run = move || -> Result<(Arc<Tape>, Vec<u8>)> {
            let own = |error| Error { stage: Some(at as u16), ..error };
            let mut gateways =
                self.open_gateways(locked, &mut stages, done.unwrap_or(0), writable)?;
            rehearsal.step.access = gateways.open(at, grants, locked, self.store).map_err(own)?;
            let tape = gateways.tape(at).ok_or_else(|| Error::outside("nothing was recorded"))?;
            let (name, platform) = (&locked.environment.name.value, locked.platform);
            let first = if done == Some(at) { "" } else { ", after building what comes before it" };
            let what = format!("{} of {name} for {platform}{first}", rehearsal.title);
            self.reporter.status("Recording", &what);
            if let (None, Some(base)) = (done, &mut blueprint.base) {
                base::fill(base, &self.fetcher(), self.reporter)?;
            }
            let stages = stages.all().iter().map(|stage| stage.save()).collect::<Result<_>>()?;
            let (settings, cache) = (self.settings_for(locked.environment), Cache::Use);
            let job = worker::Assembly { blueprint, stages, settings, cache };
            let output = worker::rehearse(job, rehearsal, self.limits, &mut gateways, self.store)?;
            gateways.refuse_recorded_secrets(at).map_err(own)?;
            let read = output.map(|blob| std::fs::read(self.store.blob_path(blob.digest)));
            Ok((tape, read.transpose().could_not("read from the store")?.unwrap_or_default()))
        };
        run().map_err(|error| placed(error, &spans, locked.environment))
    }

    /// Keeps `gc` from the recorded files, of which the store may have the only copy.
    pub(crate) fn hold_recorded(&self, locked: &Locked) -> Result<()> {
        let hashes = locked.entry.recordings.iter().flat_map(LockedRecording::hashes);
        let digests = BTreeSet::from_iter(hashes.filter_map(Digest::from_hex));
        if digests.is_empty() {
            return Ok(());
        }
        self.hold(&format!("{} {} recorded", locked.entry.name, locked.platform), digests)
    }
}
