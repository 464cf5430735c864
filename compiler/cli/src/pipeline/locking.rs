//! Brings a definition's lock up to date.

use std::collections::BTreeSet;

use envc_error::Error;
use envc_fetch::Fetcher;
use envc_resolve::{Request, Sources};
use envc_schema::lock::{LockedEnvironment, LockedPackage};
use envc_schema::model::{Environment, Platform};
use jiff::Timestamp;

use super::lock_file::LockFile;
use super::{Failure, Subject, machine, request, warn};
use crate::terminal::status;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    /// Solves what is missing or stale, keeping the versions that it can.
    Complete,
    /// Solves everything afresh.
    Update,
    /// Refuses to solve, because of this flag.
    Frozen(&'static str),
}

pub(crate) struct Locked<'a> {
    pub(crate) environment: &'a Environment,
    pub(crate) request: Request,
    pub(crate) sources: Sources,
    pub(crate) entry: LockedEnvironment,
    pub(crate) was_solved: bool,
}

/// One result for each chosen environment on each of its platforms. The file is written only if
/// all of them succeed.
pub(crate) fn lock<'a>(
    subject: &Subject<'a>,
    mode: Mode,
    fetcher: &Fetcher,
) -> Result<Vec<Locked<'a>>, Failure> {
    let (mut wanted, mut problems) = (Vec::new(), Vec::new());
    for environment in &subject.chosen {
        for platform in request::platforms(environment) {
            match request::request(environment, platform) {
                Ok(request) => wanted.push((*environment, platform, request)),
                Err(found) => problems.extend(
                    found.into_iter().filter(|p| !problems.contains(p)).collect::<Vec<_>>(),
                ),
            }
        }
    }
    if !problems.is_empty() {
        return Err(Failure::mistakes(problems));
    }

    let settings = machine::source_settings()?;
    let mut file = LockFile::open(subject.path, mode == Mode::Update)?;
    let (mut locked, mut news) = (Vec::new(), Vec::new());
    for (environment, platform, request) in wanted {
        let sources = Sources::find(request.suite, &settings)?;
        let mut entry = unsolved(environment, platform, &request, &file);
        let old = file.entry(&entry.name, &entry.platform);
        let fresh = file
            .fresh(&entry.name, &entry.platform, &entry.inputs, &subject.names)
            .filter(|_| mode != Mode::Update);
        let was_solved = fresh.is_none();
        (entry.archives, entry.packages) = match (fresh, mode) {
            (Some(fresh), _) => (fresh.archives.clone(), fresh.packages.clone()),
            (None, Mode::Frozen(flag)) => {
                return Err(refuse(&file, &entry, old.is_some(), flag).into());
            }
            (None, _) => {
                status("Resolving", format_args!("{} for {platform}", entry.name));
                let before = old.map_or(&[][..], |old| &old.packages);
                let keep = if mode == Mode::Update { &[] } else { before };
                let solved =
                    envc_resolve::resolve(&request, keep, &sources, fetcher, Timestamp::now());
                let solved = solved.map_err(|error| Failure::in_environment(error, environment))?;
                solved.warnings.iter().for_each(warn);
                news.extend(
                    old.into_iter().flat_map(|old| changes(&old.packages, &solved.packages)),
                );
                let count = solved.packages.len();
                news.push((
                    "Locked",
                    format!("{count} packages for {} in {}", entry.name, file.path.display()),
                ));
                (solved.archives, solved.packages)
            }
        };
        file.put(entry.clone());
        locked.push(Locked { environment, request, sources, entry, was_solved });
    }
    if !matches!(mode, Mode::Frozen(_)) {
        file.save(&subject.names)?;
    }
    news.iter().for_each(|(verb, text)| status(verb, text));
    Ok(locked)
}

fn unsolved(
    environment: &Environment,
    platform: Platform,
    request: &Request,
    file: &LockFile,
) -> LockedEnvironment {
    LockedEnvironment {
        name: environment.name.value.clone(),
        file: file.definition.clone(),
        platform: platform.to_string(),
        inputs: request.fingerprint().to_string(),
        archives: Vec::new(),
        packages: Vec::new(),
        line: 0,
    }
}

fn refuse(file: &LockFile, entry: &LockedEnvironment, is_stale: bool, flag: &str) -> Error {
    let (path, LockedEnvironment { name, platform, .. }) = (file.path.display(), entry);
    let state = match (is_stale, file.path.exists()) {
        (true, _) => format!("{path} is stale: the image of `{name}` has changed"),
        (false, true) => format!("{path} has nothing for `{name}` on {platform}"),
        (false, false) => format!("{path} is missing"),
    };
    Error::input(format!("{state}, and {flag} is set"))
        .help("run `envc lock`, and commit the result")
}

fn changes(old: &[LockedPackage], new: &[LockedPackage]) -> Vec<(&'static str, String)> {
    let names: BTreeSet<_> = old.iter().chain(new).map(|package| &package.name).collect();
    let change = |name: &String| match [old, new]
        .map(|all| all.iter().find(|package| package.name == *name))
    {
        [None, Some(new)] => Some(("Added", format!("{name} {}", new.version))),
        [Some(old), None] => Some(("Removed", format!("{name} {}", old.version))),
        [Some(old), Some(new)] if old.sha256 != new.sha256 => {
            Some(("Changed", format!("{name} {} -> {}", old.version, new.version)))
        }
        _ => None,
    };
    names.into_iter().filter_map(change).collect()
}
