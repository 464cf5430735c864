//! `envc diff`: reads the two sides from files, git revisions or the working tree.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use envc_facts::{Checkout, Revision, is_left_out, is_policy};
use envc_lints::diff::{Change, Compared, Diff, Direction, Side};
use envc_lints::{Finding, Policies};
use envc_report::{Owner, PolicyInForce};
use envc_schema::lock::{FILE_NAME, LARGEST_LOCK, Lock};
use envc_schema::model::Definition;
use envc_schema::{
    Disk, FileKind, Files, Loader, Problem, Repository, Sources, Span, is_checked_when_named,
    is_definition,
};

use crate::load::{self, Options};
use crate::policies::{self, EarlierPolicy};
use crate::{Failure, FailureKind};

pub struct Comparison {
    pub diff: Diff,
    /// The policies that judged the changes.
    pub policies: Vec<PolicyInForce>,
    pub sources: Sources,
}

/// Where one side's files come from.
enum Origin {
    File(PathBuf),
    Revision(String, Revision),
    WorkingTree,
}

/// A file that could not be read, with its bytes and its mistakes.
struct Broken {
    path: PathBuf,
    /// `None` if not even those could be had.
    bytes: Option<Vec<u8>>,
    findings: Vec<Finding>,
}

/// Each side is a file, or else a git revision. With no `new`, `old` may be a range of revisions,
/// and is otherwise compared with the working tree.
pub fn diff(old: &str, new: Option<&str>, options: &Options) -> Result<Comparison, Failure> {
    let root = load::working_repository().root;
    let mut sources = load::sources().within(&root);
    let [old, new] = sides(old, new, &root)?.map(|name| Origin::open(name.as_ref(), &root));
    let origins = [old?, new?];
    let repositories = origins.each_ref().map(|origin| origin.repository(&root));
    let [old, new] = [0, 1].map(|at| origins[at].paths(&repositories[at], &origins[1 - at]));
    let paths = [old?, new?];
    let [(mut old, was_broken), (new, mut broken)] =
        [0, 1].map(|at| read_side(paths[at].clone(), &repositories[at], &mut sources));

    // A fragment or template that no version of envc reads is not this change's fault.
    let is_named = |origin: &Origin| matches!(origin, Origin::File(_));
    let is_as_before = |file: &Broken| {
        file.bytes.is_some()
            && was_broken.iter().any(|old| (&old.path, &old.bytes) == (&file.path, &file.bytes))
    };
    broken.retain(|file| {
        let is_test_data = file.path.strip_prefix(&root).is_ok_and(is_left_out);
        let is_excused = !load::is_for_environments(&file.path) && is_as_before(file);
        is_named(&origins[1]) || !(is_test_data || is_excused)
    });
    let fatal = broken.iter().chain(was_broken.iter().filter(|_| is_named(&origins[0])));
    let mut fatal: Vec<_> = fatal.flat_map(|file| file.findings.clone()).collect();
    let judges =
        Judges::of(&origins, &repositories, options, &mut sources).unwrap_or_else(|problems| {
            fatal.extend(load::invalid(problems, &root.join(load::PROJECT_POLICY), &mut sources));
            Judges::default()
        });
    let fatal = Finding::arrange(fatal);
    if !fatal.is_empty() {
        return Err(Failure::of_findings(FailureKind::Input, fatal).within(sources));
    }

    // A repair is compared with the lines that could be read.
    let broken_policy = was_broken.iter().find(|file| is_policy(&file.path));
    if let Some(file) = broken_policy {
        let loader = Loader { repository: old.repository, rules: &envc_lints::rule_ids() };
        old.policy = loader.readable_part_of_policy(&file.path, &mut sources);
    }
    let mut diff = envc_lints::diff::diff(&old, &new, &judges.policies, &sources, load::today());
    for file in &was_broken {
        let Some(first) = file.findings.first() else { continue };
        let now = new.repository.files.read(&file.path, LARGEST_LOCK).ok();
        let is_read_now = new.definitions.iter().any(|each| {
            each.definition.files.first().is_some_and(|id| sources.get(*id).path == file.path)
        });
        let (direction, message) = match (is_policy(&file.path), &old.policy) {
            (true, None) => (
                Direction::Widens,
                "the old policy cannot be read, so any of its limits may be gone",
            ),
            (true, Some(_)) => (
                Direction::Neutral,
                "the old policy has mistakes, so only its other lines are compared",
            ),
            _ if is_read_now || (now.is_some() && now != file.bytes) => (
                Direction::Neutral,
                "the old version of this file has mistakes, so all of the new one counts as new",
            ),
            _ => continue,
        };
        let at = diff.changes.partition_point(|change| change.direction <= direction);
        let (message, span) = (message.into(), first.span);
        let change = Change { direction, message, span, environment: None, findings: Vec::new() };
        diff.changes.insert(at, change);
    }
    Ok(Comparison { diff, policies: judges.names, sources })
}

/// The names of the two sides, with a range taken as `git diff` takes it.
fn sides(old: &str, new: Option<&str>, root: &Path) -> Result<[Option<String>; 2], Problem> {
    let is_path = Path::new(old).exists() || old.contains("../");
    let Some((from, rest)) = old.split_once("..").filter(|_| new.is_none() && !is_path) else {
        return Ok([Some(old.into()), new.map(Into::into)]);
    };
    let [from, to] = [from, rest.strip_prefix('.').unwrap_or(rest)]
        .map(|name| if name.is_empty() { "HEAD" } else { name });
    let from = match rest.starts_with('.') {
        true => Revision::merge_base(root, from, to)?,
        false => from.into(),
    };
    Ok([Some(from), Some(to.into())])
}

/// The policies of the new side, and those of an old revision, so that a change cannot relax what
/// its own widenings are shown with.
#[derive(Default)]
struct Judges {
    policies: Vec<Policies>,
    names: Vec<PolicyInForce>,
}

impl Judges {
    fn of(
        [old, new]: &[Origin; 2],
        [before, after]: &[Repository; 2],
        options: &Options,
        sources: &mut Sources,
    ) -> Result<Self, Vec<Problem>> {
        let mut names = policies::find(after, options);
        let mut policies = vec![policies::read(&names, after, sources)?];
        names.extend(policies::imported(policies[0].iter(), None));
        if let Origin::Revision(name, _) = new {
            let own = names.iter_mut().filter(|policy| policy.owner == Owner::Repository);
            own.for_each(|policy| policy.revision = Some(name.clone()));
        }
        if let Origin::Revision(name, _) = old {
            let stored = EarlierPolicy::read(before, sources).map_err(|problem| vec![problem])?;
            let earlier = stored.in_place_of(&policies[0]);
            names.extend(stored.in_force(&before.root, name).filter(|_| earlier.is_some()));
            names.extend(stored.imported(name).into_iter().filter(|_| earlier.is_some()));
            policies.extend(earlier);
        }
        names.sort();
        Ok(Self { policies, names })
    }
}

impl Origin {
    fn open(name: Option<&String>, root: &Path) -> Result<Self, Problem> {
        let Some(name) = name else { return Ok(Self::WorkingTree) };
        if Path::new(name).is_file() {
            return Ok(Self::File(load::locate(Path::new(name))));
        }
        let revision = Revision::open(root, name).map_err(|mut problem| {
            if name != "HEAD" {
                problem.message = format!("no file is named `{name}`, and {}", problem.message);
            }
            problem
        })?;
        Ok(Self::Revision(name.clone(), revision))
    }

    fn repository(&self, root: &Path) -> Repository<'_> {
        match self {
            Self::File(path) => Repository::around(&Disk, path.parent().unwrap_or(path)),
            Self::Revision(_, revision) => Repository { files: revision, root: root.into() },
            Self::WorkingTree => Repository { files: &Disk, root: root.into() },
        }
    }

    /// Beside a file, a tree gives only files of the same kind: the policy, or the definitions.
    /// And a revision gives just its own version of that file, if it has one.
    fn paths(&self, repository: &Repository, other: &Self) -> Result<BTreeSet<PathBuf>, Problem> {
        let listed = match (self, other) {
            (Self::File(path), _) => return Ok([path.clone()].into()),
            (Self::Revision(_, revision), Self::File(path))
                if path.starts_with(&repository.root) && revision.kind(path).is_some() =>
            {
                return Ok([path.clone()].into());
            }
            (Self::Revision(_, revision), _) => revision.tracked()?,
            (Self::WorkingTree, _) => {
                envc_facts::working_files(&repository.root)?.unwrap_or_default()
            }
        };
        let mut paths = BTreeSet::from_iter(listed);
        paths.retain(|path| {
            is_checked_when_named(path)
                || is_definition(path)
                || load::launches_agent(repository.files, path)
        });
        if paths.is_empty() {
            paths.extend(Checkout::new(repository).definitions(&repository.root));
        }
        paths.insert(repository.root.join(load::PROJECT_POLICY));
        paths.retain(|path| {
            repository.files.kind(path).is_some_and(|kind| kind != FileKind::Directory)
        });
        if let Self::File(file) = other {
            paths.retain(|path| is_policy(path) == is_policy(file));
        }
        Ok(paths)
    }
}

fn read_side<'a>(
    paths: BTreeSet<PathBuf>,
    repository: &'a Repository<'a>,
    sources: &mut Sources,
) -> (Side<'a>, Vec<Broken>) {
    let (mut side, mut broken) =
        (Side { repository, definitions: Vec::new(), policy: None }, Vec::new());
    for path in paths {
        let read = match is_policy(&path) {
            true => {
                load::policy(repository, &path, sources).map(|policy| side.policy = Some(policy))
            }
            false => load::definition(repository, &path, sources)
                .and_then(|definition| with_lock(definition, &path, repository.files, sources))
                .map(|compared| side.definitions.push(compared)),
        };
        if let Err(problems) = read {
            let bytes = repository.files.read(&path, LARGEST_LOCK).ok();
            broken.push(Broken { findings: load::invalid(problems, &path, sources), path, bytes });
        }
    }
    let drawn_on = load::drawn_on(side.definitions.iter().map(|each| &each.definition), sources);
    side.definitions.retain(|each| !load::is_among(&each.definition, &drawn_on, sources));
    broken.retain(|file| !drawn_on.contains(file.path.as_path()));
    (side, broken)
}

fn with_lock(
    definition: Definition,
    path: &Path,
    files: &dyn Files,
    sources: &mut Sources,
) -> Result<Compared, Vec<Problem>> {
    let lock_path = path.with_file_name(FILE_NAME);
    let is_kdl =
        definition.environments.iter().all(|it| it.container.is_none() && it.agent.is_none());
    if !is_kdl || files.kind(&lock_path).is_none() {
        return Ok(Compared { definition, lock: None });
    }
    let bytes = files.read_whole(&lock_path, LARGEST_LOCK).map_err(|error| {
        let span = load::whole_file(&lock_path, sources);
        let problem = Problem::at(span, format!("this file cannot be read: {error}"));
        vec![problem.help("check the path and its permissions")]
    })?;
    let file = sources.add(&lock_path, envc_schema::decode(&bytes).unwrap_or_default());
    let text = &sources.get(file).text;
    let mut entries = Lock::parse(text).map(|lock| lock.environments).map_err(|error| {
        let at = text.split_inclusive('\n').take(error.line - 1).map(str::len).sum();
        vec![Problem::at(Span::new(file, at..at), error.message).help(error.help)]
    })?;
    entries.retain(|entry| path.ends_with(&entry.file));
    Ok(Compared { definition, lock: Some((file, entries)) })
}
