//! Brings a definition's lock up to date.

use std::path::PathBuf;

use envc_apt::{Request, Settings, Sources, Suite};
use envc_driver::{Failure, FailureKind, Selection};
use envc_error::Error;
use envc_fetch::Fetcher;
use envc_reporter::Reporter;
use envc_schema::lock::{BOOT, LockedEnvironment, LockedSource};
use envc_schema::model::{Ecosystem, Environment, Platform};
use envc_store::Digest;
use jiff::Timestamp;

use crate::lock_file::LockFile;
use crate::moves::moves;
use crate::sources::{Question, SOURCES, Source};
use crate::{base, request};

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
    pub(crate) request: Request,
    pub(crate) sources: Sources,
    pub(crate) entry: LockedEnvironment,
    pub was_solved: bool,
    /// Where the project may have a .npmrc, the nearest first.
    pub(crate) folders: Vec<PathBuf>,
}

/// Addresses, and the variables that point a guest's clients at them.
type GuestSources = (Vec<url::Url>, Vec<(String, String)>);

impl Locked<'_> {
    /// What `allow registry=` opens for any kind but apt.
    pub(crate) fn sources_for_guest(
        &self,
        kind: envc_schema::model::Registry,
    ) -> Result<GuestSources, Error> {
        envc_packages::for_guest(kind, &self.folders)
    }
}

pub struct Locker<'a> {
    pub mode: Mode,
    pub fetcher: Fetcher<'a>,
    pub settings: &'a Settings,
    pub reporter: &'a dyn Reporter,
}

impl Locker<'_> {
    /// One result for each chosen environment on each of its platforms. The file is written only if
    /// all of them succeed. With `boots`, each gets the packages that a VM needs.
    pub fn lock<'a>(
        &self,
        selection: &'a Selection,
        boots: bool,
    ) -> Result<Vec<Locked<'a>>, Failure> {
        let Self { mode, ref fetcher, settings, reporter } = *self;
        let (mut wanted, mut problems) = (Vec::new(), Vec::new());
        for environment in selection.chosen() {
            for platform in request::platforms(environment) {
                match request::request(environment, platform) {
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
            let mut solver = Solver {
                old,
                mode,
                boots,
                file: &file,
                fetcher,
                settings,
                reporter,
                folders: project_folders(selection, environment),
                has_begun: false,
            };
            let one = solver
                .complete(environment, platform, request, entry)
                .map_err(|error| request::placed(error, environment))?;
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

/// The definition's folder, those above it in the repository, and those of its npm lock files.
fn project_folders(selection: &Selection, environment: &Environment) -> Vec<PathBuf> {
    let all = environment.image.dependencies.iter();
    let locks = all.filter(|each| each.ecosystem == Ecosystem::Npm);
    let locks = locks.flat_map(|each| selection.folders_above(&each.lock_file.absolute));
    selection.folders_above(&selection.definition()).into_iter().chain(locks).collect()
}

fn summary(entry: &LockedEnvironment, file: &LockFile) -> String {
    let base = if entry.base.is_some() { "the base and " } else { "" };
    let count = entry.all_packages().count();
    format!("{base}{count} packages for {} in {}", entry.name, file.path.display())
}

/// Fills one entry, part by part. A part whose inputs are the same stays as it is.
struct Solver<'a> {
    old: Option<&'a LockedEnvironment>,
    mode: Mode,
    boots: bool,
    file: &'a LockFile,
    fetcher: &'a Fetcher<'a>,
    settings: &'a Settings,
    reporter: &'a dyn Reporter,
    folders: Vec<PathBuf>,
    has_begun: bool,
}

impl Solver<'_> {
    fn complete<'a>(
        &mut self,
        environment: &'a Environment,
        platform: Platform,
        mut request: Request,
        mut entry: LockedEnvironment,
    ) -> Result<Locked<'a>, Error> {
        let kept = self.old.filter(|_| self.mode != Mode::Update);
        match kept.filter(|old| {
            old.inputs == entry.inputs && old.base.is_some() == request.base.is_some()
        }) {
            Some(old) => {
                entry = LockedEnvironment {
                    sources: Default::default(),
                    name: entry.name,
                    file: entry.file,
                    ..old.clone()
                };
            }
            None => self.solve_system(&mut request, &mut entry, kept)?,
        }
        if let Some(suite) = entry.base.as_ref().and_then(|base| Suite::named(base.suite.as_ref()?))
        {
            request.suite = suite;
        }
        let folders = std::mem::take(&mut self.folders);
        for Source { kind, wanted, solve } in SOURCES {
            let question = Question { environment, platform, locked: &entry, folders: &folders };
            let Some(inputs) = wanted(&question).map(|text| Digest::of(text).to_string()) else {
                continue;
            };
            let packages = match kept.and_then(|old| old.sources.get(*kind)) {
                Some(old) if old.inputs == inputs => old.packages.clone(),
                old => {
                    self.begin(&entry)?;
                    solve(&question, old.map_or(&[], |old| &old.packages), self.fetcher)?
                }
            };
            entry.sources.insert((*kind).into(), LockedSource { inputs, date: None, packages });
        }
        // Once locked they stay, so that building only the image does not change the lock.
        let has_booted = self.old.is_some_and(|old| old.sources.contains_key(BOOT));
        if self.boots || has_booted || environment.vm_only().is_some() {
            let boot = self.solve_boot(&request.for_boot(), &entry, kept)?;
            entry.sources.insert(BOOT.into(), boot);
        }
        if kept.is_some_and(|old| old.sources.len() > entry.sources.len()) {
            self.begin(&entry)?;
        }
        let sources = Sources::find(request.suite, self.settings)?;
        Ok(Locked {
            environment,
            platform,
            request,
            sources,
            entry,
            was_solved: self.has_begun,
            folders,
        })
    }

    fn solve_system(
        &mut self,
        request: &mut Request,
        entry: &mut LockedEnvironment,
        kept: Option<&LockedEnvironment>,
    ) -> Result<(), Error> {
        self.begin(entry)?;
        let mut installed = None;
        if request.base.is_some() {
            let base;
            (base, installed) = base::lock(
                request,
                kept.and_then(|old| old.base.as_ref()),
                self.fetcher,
                self.reporter,
            )?;
            entry.base = Some(base);
            let Some(installed) = &installed else { return Ok(()) };
            request.suite = installed.suite;
        }
        let (sources, now) = (Sources::find(request.suite, self.settings)?, Timestamp::now());
        let keep = kept.map_or(&[][..], |old| &old.packages);
        let solved =
            envc_apt::resolve(request, installed.as_ref(), keep, &sources, self.fetcher, now)?;
        solved.warnings.iter().for_each(|text| self.reporter.warn(text));
        (entry.archives, entry.packages) = (solved.archives, solved.packages);
        Ok(())
    }

    fn solve_boot(
        &mut self,
        request: &Request,
        entry: &LockedEnvironment,
        kept: Option<&LockedEnvironment>,
    ) -> Result<LockedSource, Error> {
        let inputs = request.fingerprint().to_string();
        match (kept.and_then(|old| old.sources.get(BOOT)), self.mode) {
            (Some(old), _) if old.inputs == inputs => return Ok(old.clone()),
            (None, Mode::Frozen(flag)) => {
                let (path, name) = (self.file.path.display(), &entry.name);
                return Err(Error::input(format!(
                    "{path} has no kernel for `{name}`, and {flag} is set"
                ))
                .help("run `envc lock --target vm`, and commit the result"));
            }
            _ => self.begin(entry)?,
        }
        let sources = Sources::find(request.suite, self.settings)?;
        let solved = envc_apt::resolve_boot(request, &sources, self.fetcher, Timestamp::now())?;
        solved.warnings.iter().for_each(|text| self.reporter.warn(text));
        let date = solved.archives.iter().map(|archive| archive.date).max();
        Ok(LockedSource { inputs, date, packages: solved.packages })
    }

    /// Called before anything is solved.
    fn begin(
        &mut self,
        LockedEnvironment { name, platform, .. }: &LockedEnvironment,
    ) -> Result<(), Error> {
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
