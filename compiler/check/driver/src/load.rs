//! Reads one definition and checks it against the policies in force.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::collections::btree_map::{BTreeMap, Entry};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use envc_facts::{Checkout, Revision, Surveys, is_policy};
use envc_lints::diff::{Compared, Side};
use envc_lints::{Finding, Inputs, Judgement, Policies, Target};
use envc_report::PolicyInForce;
use envc_schema::model::{ContainerFormat, Date, Definition, Policy};
use envc_schema::{
    Disk, FileKind, Files, Loader, MemoryFiles, Problem, Repository, Sources, Span, resolve_links,
};
use jiff::{Timestamp, tz::TimeZone};

use crate::identity;
use crate::judging::{Ready, Stage};
use crate::policies::{self, EarlierPolicy};

pub const PROJECT_POLICY: &str = "envc.policy.kdl";
/// How much of a file is read to see whether it starts an agent.
pub(crate) const MAX_SCANNED_BYTES: usize = 256 << 10;

/// What a check depends on besides its files. The default is the repository's policy, today.
#[derive(Default)]
pub struct Options {
    pub machine_policy: Option<PathBuf>,
    /// Takes the place of the repository's policy.
    pub policy: Option<PathBuf>,
    /// A git revision whose policy applies too.
    pub policy_from: Option<String>,
    /// The same, and only findings that are new since then are reported.
    pub since: Option<String>,
    /// The repository's name, for the waivers that a policy gives to one alone.
    pub repository: Option<String>,
    /// The folder of a CI job, and the address of the repository that is checked out there.
    pub ci_repository: Option<(PathBuf, String)>,
    /// The day on which waivers are judged.
    pub as_of: Option<Date>,
    /// What will start the environments, if that is known.
    pub target: Option<Target>,
    revisions: RefCell<BTreeMap<(PathBuf, String), Rc<Revision>>>,
}

impl Options {
    /// Whether `--since` names a revision that already has the file.
    pub(crate) fn is_old(&self, root: &Path, path: &Path) -> bool {
        let since = self.since.as_ref().and_then(|name| self.revision(root, name).ok());
        since.is_some_and(|revision| revision.kind(path) == Some(FileKind::File))
    }

    /// Opened once for all the files of a repository.
    pub(crate) fn revision(&self, root: &Path, name: &str) -> Result<Rc<Revision>, Problem> {
        match self.revisions.borrow_mut().entry((root.into(), name.into())) {
            Entry::Occupied(known) => Ok(known.get().clone()),
            Entry::Vacant(place) => Ok(place.insert(Revision::open(root, name)?.into()).clone()),
        }
    }
}

/// All that the check of one file gives.
pub struct Judged {
    /// `None` if the file or a policy is invalid, or if the file is itself a policy.
    pub definition: Option<Definition>,
    pub judgement: Judgement,
    pub policies: Vec<PolicyInForce>,
}

/// An empty set of sources that names files from the working directory.
pub fn sources() -> Sources {
    Sources::new(working_folder())
}

pub fn working_folder() -> PathBuf {
    real_path(Path::new("."))
}

/// The repository around the working folder.
pub fn working_repository() -> Repository<'static> {
    Repository::around(&Disk, &working_folder())
}

/// Loads and checks the file at `path`. All that is read goes into `sources`.
pub fn check(files: &dyn Files, path: &Path, options: &Options, sources: &mut Sources) -> Judged {
    let surveys = &Surveys::default();
    begin(files, locate(path), options, surveys, sources).finish(files, surveys, sources)
}

/// The part of [`check`] that adds to `sources`. Files that share `surveys` walk the tree once.
/// `path` is as [`locate`] gives it.
pub(crate) fn begin(
    files: &dyn Files,
    path: PathBuf,
    options: &Options,
    surveys: &Surveys,
    sources: &mut Sources,
) -> Stage {
    tracing::info!("checking {}", path.display());
    let repository = Repository::around(files, path.parent().unwrap_or(&path));
    let mut problems = Vec::new();
    let [since, policy_from] = [&options.since, &options.policy_from].map(|name| {
        let opened = options.revision(&repository.root, name.as_ref()?);
        Some((name.as_ref()?, opened.map_err(|problem| problems.push(problem)).ok()?))
    });
    let [since, policy_from] = [&since, &policy_from].map(|opened| {
        let (name, revision) = opened.as_ref()?;
        Some((name, Repository { files: &**revision, root: repository.root.clone() }))
    });
    let mut in_force = policies::find(&repository, options);
    let current =
        policies::read(&in_force, &repository, sources).map_err(|all| problems.extend(all));
    in_force.extend(policies::imported(current.iter().flat_map(Policies::iter), None));
    let base = policy_from.as_ref().or(since.as_ref()).filter(|_| options.policy.is_none());
    let base = base.and_then(|(name, then)| {
        let stored =
            EarlierPolicy::read(then, sources).map_err(|problem| problems.push(problem)).ok()?;
        in_force.extend(stored.in_force(&then.root, name));
        in_force.extend(stored.imported(name));
        Some((stored, then))
    });
    let loaded = match is_policy(&path) {
        true => policy(&repository, &path, sources).map(|_| None),
        false => definition(&repository, &path, sources).map(Some),
    };
    let loaded = loaded.map_err(|all| problems.extend(all));
    let (Ok(Some(loaded)), Ok(current), true) = (loaded, current, problems.is_empty()) else {
        let judgement = invalid(problems, &path, sources).into();
        return Stage::Done(Box::new(Judged { definition: None, judgement, policies: in_force }));
    };

    let current = identity::named(current, &repository, options);
    let today = options.as_of.unwrap_or_else(today);
    if since.is_none() && base.is_none() {
        let (definition, root, target) = (loaded, repository.root.clone(), options.target);
        let ready = Ready { definition, root, policies: current, in_force, today, target };
        return Stage::Ready(Box::new(ready));
    }
    let check =
        |definition: &Definition, checkout: &Checkout, policies: &Policies, sources: &Sources| {
            let target = options.target;
            envc_lints::check(definition, &Inputs { sources, checkout, policies, today, target })
                .eased_without_agent(definition)
        };
    let checkout = || Checkout::new(&repository).sharing(surveys);
    let mut judgement = check(&loaded, &checkout(), &current, sources);
    let earlier_policies = base.as_ref().and_then(|(stored, _)| stored.in_place_of(&current));
    if let Some(earlier) = &earlier_policies {
        let mut findings = check(&loaded, &checkout(), earlier, sources).findings;
        // What is wrong with the earlier policy's own lines, such as an expired waiver, can only be
        // put right by changing them.
        let own = repository.root.join(PROJECT_POLICY);
        let imports = earlier.project.iter().flat_map(|policy| &policy.imports);
        let own = Vec::from_iter(imports.flat_map(|import| &import.inputs).chain([&own]));
        findings.retain(|finding| !own.contains(&&sources.get(finding.span.file).path));
        judgement = judgement.or_stricter(findings);
    }
    // If the file was absent or broken then, all of its findings are new.
    if let Some((_, since)) = &since
        && let Ok(earlier) = definition(since, &path, sources)
    {
        let policies = earlier_policies.as_ref().unwrap_or(&current);
        judgement = judgement.since(&check(&earlier, &Checkout::new(since), policies, sources));
    }
    if let Some((EarlierPolicy::Broken(part), then)) = base {
        let old = Side { repository: then, definitions: Vec::new(), policy: part };
        let new =
            Side { repository: &repository, definitions: Vec::new(), policy: current.project };
        let repair = repair([old, new], &loaded, &path, today, sources);
        judgement = [judgement, repair.into()].into_iter().collect();
    }
    Stage::Done(Box::new(Judged { definition: Some(loaded), judgement, policies: in_force }))
}

/// The findings on a change that repairs the policy, as far as the definition at `path` goes.
fn repair(
    [mut old, mut new]: [Side; 2],
    current: &Definition,
    path: &Path,
    today: Date,
    sources: &mut Sources,
) -> Vec<Finding> {
    let compared = |definition| Compared { definition, lock: None };
    // Where both files are broken, neither can be repaired first, so nothing is compared.
    let earlier =
        old.repository.files.kind(path).map(|_| definition(old.repository, path, sources));
    if let Ok(earlier) = earlier.transpose() {
        old.definitions.extend(earlier.map(compared));
        new.definitions.push(compared(current.clone()));
    }
    let policy = whole_file(&new.repository.root.join(PROJECT_POLICY), sources);
    envc_lints::judge_repair(&old, &new, policy, sources, today)
}

/// Applies the policies of `repository` to a finding that is about no definition.
pub(crate) fn check_alone(
    finding: Finding,
    repository: &Repository,
    options: &Options,
    sources: &mut Sources,
) -> Judgement {
    let found = policies::find(repository, options);
    // A policy's mistakes are reported with the files that it should have judged.
    let Ok(policies) = policies::read(&found, repository, sources) else {
        return vec![finding].into();
    };
    let policies = &identity::named(policies, repository, options);
    let (checkout, today) = (&Checkout::new(repository), options.as_of.unwrap_or_else(today));
    envc_lints::check_alone(finding, &Inputs { sources, checkout, policies, today, target: None })
}

pub fn definition(
    repository: &Repository,
    path: &Path,
    sources: &mut Sources,
) -> Result<Definition, Vec<Problem>> {
    Loader { repository, rules: &envc_lints::rule_ids() }.definition(path, sources)
}

/// A definition that is in no file, and imports none.
pub fn text(text: String) -> Result<Definition, Vec<Problem>> {
    let (path, mut files) = (Path::new("/text/envc.kdl"), MemoryFiles::default());
    files.write(path, text);
    definition(&Repository { files: &files, root: "/text".into() }, path, &mut Sources::default())
}

pub fn policy(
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
    // These say how a container is started, whatever else has read them as its data.
    let stands_alone = definition.environments.iter().any(|environment| {
        environment.container.as_ref().is_none_or(|it| it.format == ContainerFormat::Devcontainer)
    });
    let own = definition.files.first().map(|file| sources.get(*file).path.as_path());
    !stands_alone && own.is_some_and(|path| paths.contains(path))
}

/// Whether this is a script, a manifest or the like in which an agent is started.
pub fn launches_agent(files: &dyn Files, path: &Path) -> bool {
    let starts =
        |bytes: Vec<u8>| envc_schema::starts_an_agent(path, &envc_schema::decode_lossy(&bytes));
    envc_schema::may_start_an_agent(path) && files.read(path, MAX_SCANNED_BYTES).is_ok_and(starts)
}

/// Whether a file of this name exists only to define an environment, as KDL or a devcontainer.
pub fn is_for_environments(path: &Path) -> bool {
    crate::is_kdl(path) || path.to_string_lossy().ends_with("devcontainer.json")
}

/// Other programs have KDL files too.
pub fn names_version(text: &str) -> bool {
    text.lines().any(|line| line.trim_start_matches('\u{FEFF}').starts_with("envc "))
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
pub fn real_path(path: &Path) -> PathBuf {
    real_path_on(&Disk, path)
}

fn real_path_on(disk: &dyn Files, path: &Path) -> PathBuf {
    let absolute = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    resolve_links(disk, &absolute).unwrap_or(absolute)
}

/// The absolute path of a file, which may itself be a link.
pub fn locate(path: &Path) -> PathBuf {
    locate_on(&Disk, path)
}

pub(crate) fn locate_on(disk: &dyn Files, path: &Path) -> PathBuf {
    match (path.parent(), path.file_name()) {
        (Some(folder), Some(name)) => real_path_on(disk, &Path::new(".").join(folder)).join(name),
        _ => real_path_on(disk, path),
    }
}
