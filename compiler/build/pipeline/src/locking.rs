//! Brings a definition's lock up to date.

use envc_apt::{AptRequest, Suite};
use envc_driver::{Failure, FailureKind, Selection};
use envc_error::Error;
use envc_fetch::{FetchSettings, Fetcher};
use envc_gateway::close_scopes;
use envc_packages::{GuestAccess, ImageContext};
use envc_reporter::{Reporter, waiting_for};
use envc_schema::Spanned;
use envc_schema::lock::{BOOT, LockedEnvironment, LockedSource};
use envc_schema::model::{Allow, Environment, Platform, Registry};
use envc_store::Digest;

use crate::lock_file::LockFile;
use crate::moves::moves;
use crate::{Builder, base, placed};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// Solves what is missing or stale, keeping the versions that it can.
    Complete,
    /// Solves everything afresh.
    Update,
    /// Refuses to solve, because of this flag.
    Frozen(&'static str),
}

pub struct Locked<'a> {
    pub environment: &'a Environment,
    pub(crate) platform: Platform,
    pub(crate) request: AptRequest,
    pub(crate) entry: LockedEnvironment,
    /// That of the lock.
    pub(crate) format: u64,
    pub was_solved: bool,
    pub(crate) selection: &'a Selection,
    settings: FetchSettings,
}

/// What the `allow registry=` lines of a task or a step need.
#[derive(Default)]
pub struct GuestSources {
    /// For the gateway, with their logins.
    pub registries: Vec<(Registry, Vec<url::Url>)>,
    /// What points the guest's clients at them.
    pub variables: Vec<(String, String)>,
    /// The same, for clients that read no variable: each file's path and text.
    pub files: Vec<(String, String)>,
}

impl Locked<'_> {
    pub(crate) fn context(&self) -> ImageContext<'_> {
        let Self { selection, environment, platform, entry: ref locked, .. } = *self;
        let (definition, repository) = (selection.place(), selection.repository());
        let (image, files) = (&environment.image, &*selection.sources);
        ImageContext { image, platform, locked, definition, repository, files }
    }

    pub fn guest_sources(&self, rules: &[Spanned<Allow>]) -> Result<GuestSources, Error> {
        self.sources_for(rules, false)
    }

    pub(crate) fn sources_for(
        &self,
        rules: &[Spanned<Allow>],
        is_recipe: bool,
    ) -> Result<GuestSources, Error> {
        let mut all = GuestSources::default();
        for allow in rules {
            let Allow::Registry(registry) = allow.value else { continue };
            let GuestAccess { mut sources, closed_scopes, scope_sources, variables } =
                match is_recipe {
                    true => envc_ecosystems::of(registry)
                        .recipe_access(&self.context(), &self.settings)?,
                    false => envc_ecosystems::of(registry)
                        .guest_access(&self.context(), &self.settings)?,
                };
            sources.iter_mut().for_each(|source| close_scopes(source, &closed_scopes));
            sources.extend(scope_sources);
            sources.iter().try_for_each(|source| self.settings.hosts.check_source(source))?;
            all.registries.push((registry, sources));
            all.variables.extend(variables.into_iter().map(|(name, value)| (name.into(), value)));
        }
        let distinct = std::collections::BTreeSet::from_iter(all.registries.iter().map(|it| it.0));
        for registry in distinct {
            all.files.extend(envc_ecosystems::of(registry).guest_files_for(&self.context())?);
        }
        Ok(all)
    }
}

pub(crate) struct Locker<'b, 'a> {
    pub(crate) builder: &'b Builder<'a>,
    /// The one platform that will be built. Recording for another would need an emulator.
    pub(crate) only: Option<Platform>,
}

impl Locker<'_, '_> {
    /// One result for each chosen environment on each of its platforms. The file is written only if
    /// all of them succeed. With `boots`, each gets the packages that a VM needs.
    pub(crate) fn lock<'a>(
        &self,
        selection: &'a Selection,
        boots: bool,
    ) -> Result<Vec<Locked<'a>>, Failure> {
        let Self { builder, only } = *self;
        let (mode, fetcher, reporter) = (builder.mode, &builder.fetcher(), builder.reporter);
        let (mut wanted, mut problems) = (Vec::new(), Vec::new());
        for environment in selection.chosen() {
            let written = environment.image.platforms.iter().map(|platform| platform.value);
            let host = environment.image.platforms.is_empty().then_some(Platform::HOST);
            for platform in written.chain(host) {
                match AptRequest::of(environment, platform) {
                    Ok(request) => wanted.push((environment, platform, request)),
                    Err(found) => problems.extend(
                        found.into_iter().filter(|p| !problems.contains(p)).collect::<Vec<_>>(),
                    ),
                }
            }
        }
        if !problems.is_empty() {
            return Err(Failure::new(FailureKind::Input, problems));
        }

        let mut file = LockFile::open(&selection.path, mode == Mode::Update)?;
        if mode == Mode::Update {
            let updated = Vec::from_iter(selection.chosen().iter().map(|it| it.name.as_str()));
            file.renew_format(&updated, &selection.names());
        }
        let (mut locked, mut news) = (Vec::new(), Vec::new());
        for (environment, platform, request) in wanted {
            let entry = LockedEnvironment {
                name: environment.name.value.clone(),
                file: file.definition.clone(),
                platform: platform.to_string(),
                inputs: request.fingerprint().to_string(),
                ..LockedEnvironment::default()
            };
            let old = file.nearest(&entry.name, &entry.platform, &entry.inputs, &selection.names());
            let mut solver =
                Solver { old, mode, boots, file: &file, fetcher, reporter, has_begun: false };
            let (was_solved, settings) = (false, builder.settings_for(environment));
            let mut one = Locked {
                environment,
                platform,
                request,
                entry,
                format: file.format(),
                was_solved,
                selection,
                settings,
            };
            solver.complete(&mut one).map_err(|error| placed(error, environment))?;
            match only.is_none_or(|only| only == platform) {
                true => solver.record(&mut one, builder)?,
                false => {
                    one.entry.recordings.extend(old.iter().flat_map(|it| it.recordings.clone()))
                }
            }
            builder.hold_recorded(&one)?;
            one.was_solved = solver.has_begun;
            if one.was_solved {
                news.extend(old.into_iter().flat_map(|old| moves(old, &one.entry)));
                news.push(("Locked", summary(&one.entry, &file)));
            }
            file.put(one.entry.clone());
            locked.push(one);
        }
        if !matches!(mode, Mode::Frozen(_)) {
            file.save(&selection.names())?;
        }
        news.iter().for_each(|(verb, text)| reporter.status(verb, text));
        Ok(locked)
    }
}

fn summary(entry: &LockedEnvironment, file: &LockFile) -> String {
    let base = if entry.base.is_some() { "the base and " } else { "" };
    let count = entry.count();
    format!("{base}{count} packages for {} in {}", entry.name, file.path.display())
}

/// Fills one entry, part by part. A part whose inputs are the same stays as it is.
struct Solver<'a> {
    old: Option<&'a LockedEnvironment>,
    mode: Mode,
    boots: bool,
    file: &'a LockFile,
    fetcher: &'a Fetcher<'a>,
    reporter: &'a dyn Reporter,
    has_begun: bool,
}

impl Solver<'_> {
    fn complete(&mut self, locked: &mut Locked) -> Result<(), Error> {
        let (request, entry) = (&mut locked.request, &mut locked.entry);
        let kept = self.old.filter(|_| self.mode != Mode::Update);
        let has_base = request.base.is_some();
        match kept.filter(|old| old.inputs == entry.inputs && old.base.is_some() == has_base) {
            Some(old) => {
                let (name, file) = (entry.name.clone(), entry.file.clone());
                let (sources, recordings) = Default::default();
                *entry = LockedEnvironment { name, file, sources, recordings, ..old.clone() };
            }
            None => self.solve_system(request, entry, kept)?,
        }
        let codename = entry.base.as_ref().and_then(|base| base.suite.as_deref());
        request.suite = codename.and_then(Suite::named).unwrap_or(request.suite);
        for registry in Registry::all() {
            let (ecosystem, context) = (envc_ecosystems::of(registry), locked.context());
            let inputs = ecosystem.wanted(&context).map(|text| Digest::of(text).to_string());
            let Some((kind, inputs)) = registry.row().lock_kind.zip(inputs) else { continue };
            let packages = match kept.and_then(|old| old.sources.get(kind)) {
                Some(old) if old.inputs == inputs => old.packages.clone(),
                old => {
                    self.begin(&locked.entry)?;
                    waiting_for(&format!("the {registry} index"), || {
                        ecosystem.solve(
                            &context,
                            old.map_or(&[], |old| &old.packages),
                            self.fetcher,
                        )
                    })?
                }
            };
            locked.entry.sources.insert(kind.into(), LockedSource { inputs, date: None, packages });
        }
        // Once locked they stay, so that building only the image does not change the lock.
        let has_booted = self.old.is_some_and(|old| old.sources.contains_key(BOOT));
        if self.boots || has_booted || locked.environment.vm_only().is_some() {
            let boot = self.solve_boot(&locked.request.for_boot(), &locked.entry, kept)?;
            locked.entry.sources.insert(BOOT.into(), boot);
        }
        if kept.is_some_and(|old| old.sources.len() > locked.entry.sources.len()) {
            self.begin(&locked.entry)?;
        }
        Ok(())
    }

    /// It comes last, since it runs commands in the image that the rest of the entry describes.
    fn record(&mut self, locked: &mut Locked, builder: &Builder) -> Result<(), Failure> {
        let kept = self.old.filter(|_| self.mode != Mode::Update);
        for wanted in builder.wanted(locked)? {
            let old = kept.and_then(|old| old.recording(&wanted.recording.of));
            let recording = match old.filter(|old| old.inputs == wanted.recording.inputs) {
                Some(old) => old.clone(),
                None => {
                    let why = format!("{} is not locked as it is now", wanted.recording.of);
                    self.begin(&locked.entry).map_err(|error| error.details([why]))?;
                    builder.record(wanted, locked)?
                }
            };
            locked.entry.recordings.push(recording);
        }
        locked.entry.recordings.sort_by(|a, b| a.of.cmp(&b.of));
        if kept.is_some_and(|old| old.recordings.len() > locked.entry.recordings.len()) {
            self.begin(&locked.entry)?;
        }
        Ok(())
    }

    fn solve_system(
        &mut self,
        request: &mut AptRequest,
        entry: &mut LockedEnvironment,
        kept: Option<&LockedEnvironment>,
    ) -> Result<(), Error> {
        self.begin(entry)?;
        let mut installed = None;
        if request.base.is_some() {
            let old = kept.and_then(|old| old.base.as_ref());
            let base;
            (base, installed) = base::lock(request, old, self.fetcher, self.reporter)?;
            entry.base = Some(base);
            let Some(installed) = &installed else { return Ok(()) };
            request.suite = installed.suite;
        }
        let keep = kept.map_or(&[][..], |old| &old.packages);
        let solved = waiting_for("the apt indexes", || {
            envc_apt::resolve(request, installed.as_ref(), keep, self.fetcher)
        })?;
        solved.warnings.iter().for_each(|text| self.reporter.warn(text));
        (entry.archives, entry.packages) = (solved.archives, solved.packages);
        Ok(())
    }

    fn solve_boot(
        &mut self,
        request: &AptRequest,
        entry: &LockedEnvironment,
        kept: Option<&LockedEnvironment>,
    ) -> Result<LockedSource, Error> {
        let inputs = request.fingerprint().to_string();
        match (kept.and_then(|old| old.sources.get(BOOT)), self.mode) {
            (Some(old), _) if old.inputs == inputs => return Ok(old.clone()),
            (None, Mode::Frozen(flag)) => {
                let (path, name) = (self.file.path.display(), &entry.name);
                let message = format!("{path} has no kernel for `{name}`, and {flag} is set");
                let help = "run `envc lock --target vm`, and commit the result";
                return Err(Error::input(message).help(help));
            }
            _ => self.begin(entry)?,
        }
        let solved =
            waiting_for("the apt indexes", || envc_apt::resolve_boot(request, self.fetcher))?;
        solved.warnings.iter().for_each(|text| self.reporter.warn(text));
        let date = solved.archives.iter().map(|archive| archive.date).max();
        Ok(LockedSource { inputs, date, packages: solved.packages })
    }

    /// Called before anything is solved.
    fn begin(&mut self, entry: &LockedEnvironment) -> Result<(), Error> {
        let LockedEnvironment { name, platform, .. } = entry;
        let Mode::Frozen(flag) = self.mode else {
            if !std::mem::replace(&mut self.has_begun, true) {
                self.reporter.status("Resolving", &format!("{name} for {platform}"));
            }
            return Ok(());
        };
        let path = self.file.path.display();
        let state = match (self.old.is_some(), self.file.path.exists()) {
            (true, _) => format!("{path} is stale: the image of `{name}` has changed"),
            (false, true) => format!("{path} has nothing for `{name}` on {platform}"),
            (false, false) => format!("{path} is missing"),
        };
        Err(Error::input(format!("{state}, and {flag} is set"))
            .help("run `envc lock`, and commit the result"))
    }
}
