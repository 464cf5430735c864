//! Reads one definition and checks it against the policies in force.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::collections::btree_map::{BTreeMap, Entry};
use std::env;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use envc_facts::{Checkout, Revision};
use envc_lints::{Finding, Inputs, Policies, Target};
use envc_schema::model::{Date, Definition, Policy, parse_date};
use envc_schema::{
    Disk, Files, Loader, MemoryFiles, Problem, Repository, Sources, Span, resolve_links,
};
use jiff::{Timestamp, tz::TimeZone};

pub(crate) const PROJECT_POLICY: &str = "envc.policy.kdl";

/// What a check depends on besides its files. The default is the repository's policy, today.
#[derive(Default, clap::Args)]
pub(crate) struct Options {
    /// Use this policy in place of the repository's envc.policy.kdl
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Use the repository's policy as it is at this git revision
    #[arg(long, value_name = "REV", conflicts_with = "policy")]
    policy_from: Option<String>,
    /// Report only what is new since this git revision, under that revision's policy
    #[arg(long, value_name = "REV")]
    since: Option<String>,
    /// Judge waivers as on this day, written YYYY-MM-DD
    #[arg(long, value_name = "DATE", value_parser = parse_date)]
    as_of: Option<Date>,
    #[arg(skip)]
    target: Option<Target>,
    #[arg(skip)]
    revisions: RefCell<BTreeMap<(PathBuf, String), Rc<Revision>>>,
}

impl Options {
    pub(crate) fn for_target(target: Option<Target>) -> Self {
        Self { target, ..Self::default() }
    }

    /// Opened once for all the files of a repository.
    fn revision(&self, root: &Path, name: &str) -> Result<Rc<Revision>, Problem> {
        match self.revisions.borrow_mut().entry((root.into(), name.into())) {
            Entry::Occupied(known) => Ok(known.get().clone()),
            Entry::Vacant(place) => Ok(place.insert(Revision::open(root, name)?.into()).clone()),
        }
    }
}

pub(crate) struct Checked {
    /// `None` if the file or a policy is invalid, or if the file is itself a policy.
    pub definition: Option<Definition>,
    /// The worst first.
    pub findings: Vec<Finding>,
}

/// An empty set of sources that names files from the working directory.
pub(crate) fn sources() -> Sources {
    Sources::new(real_path(Path::new(".")))
}

/// Loads and checks the file at `path`. All that is read goes into `sources`.
pub(crate) fn check_file(path: &Path, options: &Options, sources: &mut Sources) -> Checked {
    check_in(&Disk, path, options, sources)
}

pub(crate) fn check_in(
    files: &dyn Files,
    path: &Path,
    options: &Options,
    sources: &mut Sources,
) -> Checked {
    let path = locate(path);
    let repository = Repository::around(files, path.parent().unwrap_or(&path));
    let mut problems = Vec::new();
    let [since, policy_from] = [&options.since, &options.policy_from].map(|name| {
        let opened = options.revision(&repository.root, name.as_ref()?);
        opened.map_err(|problem| problems.push(problem)).ok()
    });
    let [since, policy_from] = [&since, &policy_from].map(|revision| {
        Some(Repository { files: &**revision.as_ref()?, root: repository.root.clone() })
    });
    let policy_source = policy_from.as_ref().or(since.as_ref()).unwrap_or(&repository);
    let policies = policies(policy_source, options, sources, &mut problems);
    let loaded = match is_policy(&path) {
        true => policy(&repository, &path, sources).map(|_| None),
        false => definition(&repository, &path, sources).map(Some),
    };
    let loaded = loaded.unwrap_or_else(|found| {
        problems.extend(found);
        None
    });
    let Some(current) = loaded.filter(|_| problems.is_empty()) else {
        return Checked { definition: None, findings: invalid(problems, &path, sources) };
    };

    let today = options.as_of.unwrap_or_else(today);
    let check = |definition: &Definition, repository: &Repository, sources: &Sources| {
        let checkout = &Checkout::new(repository);
        let (policies, target) = (&policies, options.target);
        envc_lints::check(definition, &Inputs { sources, checkout, policies, today, target })
    };
    let mut findings = check(&current, &repository, sources);
    // If the file was absent or broken then, all of its findings are new.
    if let Some(since) = &since
        && let Ok(earlier) = definition(since, &path, sources)
    {
        findings = envc_lints::introduced(findings, &check(&earlier, since, sources));
    }
    Checked { findings, definition: Some(current) }
}

pub(crate) fn definition(
    repository: &Repository,
    path: &Path,
    sources: &mut Sources,
) -> Result<Definition, Vec<Problem>> {
    Loader { repository, rules: &envc_lints::rule_ids() }.definition(path, sources)
}

/// A definition that is in no file, and imports none.
pub(crate) fn text(text: String) -> Result<Definition, Vec<Problem>> {
    let (path, mut files) = (Path::new("/text/envc.kdl"), MemoryFiles::default());
    files.write(path, text);
    definition(&Repository { files: &files, root: "/text".into() }, path, &mut Sources::default())
}

pub(crate) fn policy(
    repository: &Repository,
    path: &Path,
    sources: &mut Sources,
) -> Result<Policy, Vec<Problem>> {
    Loader { repository, rules: &envc_lints::rule_ids() }.policy(path, sources)
}

/// The files that are judged where they are used: imports, overrides, Dockerfiles and a
/// devcontainer's Compose files. A Compose file that another extends may have more services.
pub(crate) fn drawn_on<'a, 'b>(
    definitions: impl Iterator<Item = &'b Definition>,
    sources: &'a Sources,
) -> BTreeSet<&'a Path> {
    let is_yaml = |path: &Path| path.extension().is_some_and(|end| end == "yaml" || end == "yml");
    let is_override = |path: &Path| {
        path.file_stem().is_some_and(|stem| stem.to_string_lossy().ends_with(".override"))
    };
    let mut drawn_on = BTreeSet::new();
    for definition in definitions {
        let mut paths = definition.files.iter().map(|file| sources.get(*file).path.as_path());
        let user = paths.next();
        let is_compose =
            |path: &Path| is_yaml(path) && (!is_override(path) || user.is_some_and(is_override));
        drawn_on.extend(paths.filter(|path| !(user.is_some_and(is_yaml) && is_compose(path))));
    }
    drawn_on
}

pub(crate) fn is_among(
    definition: &Definition,
    paths: &BTreeSet<&Path>,
    sources: &Sources,
) -> bool {
    definition.files.first().is_some_and(|file| paths.contains(sources.get(*file).path.as_path()))
}

pub(crate) fn is_policy(path: &Path) -> bool {
    path.file_name()
        .is_some_and(|name| name.to_string_lossy().to_lowercase().ends_with("policy.kdl"))
}

pub(crate) fn today() -> Date {
    TimeZone::UTC.to_datetime(Timestamp::now()).date()
}

/// The mistakes that were found while `path` was read.
pub(crate) fn invalid(problems: Vec<Problem>, path: &Path, sources: &mut Sources) -> Vec<Finding> {
    let finding = |problem: Problem| {
        let span = problem.span.unwrap_or_else(|| whole_file(path, sources));
        Finding::invalid_input(problem, span)
    };
    problems.into_iter().map(finding).collect()
}

/// The place of a finding about a file that was not read.
pub(crate) fn whole_file(path: &Path, sources: &mut Sources) -> Span {
    Span::new(sources.add(path, String::new()), 0..0)
}

/// The absolute path, with links followed.
pub(crate) fn real_path(path: &Path) -> PathBuf {
    let absolute = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    resolve_links(&Disk, &absolute).unwrap_or(absolute)
}

/// The absolute path of a file, which may itself be a link.
pub(crate) fn locate(path: &Path) -> PathBuf {
    match (path.parent(), path.file_name()) {
        (Some(folder), Some(name)) => real_path(&Path::new(".").join(folder)).join(name),
        _ => real_path(path),
    }
}

fn policies(
    repository: &Repository,
    options: &Options,
    sources: &mut Sources,
    problems: &mut Vec<Problem>,
) -> Policies {
    let disk = &Repository { files: &Disk, root: repository.root.clone() };
    // A policy that was named must exist; one in its usual place need not.
    let named = |path: PathBuf| (disk, locate(&path));
    let usual = |within: &Repository, path: PathBuf| within.files.kind(&path).map(|_| path);
    let machine = machine_policy().map(named);
    let own = || Some((repository, usual(repository, repository.root.join(PROJECT_POLICY))?));
    let found = [machine, options.policy.clone().map(named).or_else(own)];
    let [machine, project] = found.each_ref().map(|found| {
        let (within, path) = found.as_ref()?;
        policy(within, path, sources).map_err(|found| problems.extend(found)).ok()
    });
    Policies {
        machine,
        project,
        files: found.into_iter().flatten().map(|(_, path)| path).collect(),
    }
}

pub(crate) fn machine_policy() -> Option<PathBuf> {
    let usual = || {
        Some(system_config().join("envc").join("policy.kdl"))
            .filter(|path| Disk.kind(path).is_some())
    };
    env::var_os("ENVC_POLICY").filter(|path| !path.is_empty()).map(PathBuf::from).or_else(usual)
}

fn system_config() -> PathBuf {
    let windows = env::var_os("ProgramData").filter(|_| cfg!(windows));
    windows.map_or_else(|| "/etc".into(), PathBuf::from)
}
