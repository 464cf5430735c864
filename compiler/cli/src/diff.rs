//! `envc diff`.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use clap::ValueEnum;
use envc_facts::{Checkout, Revision, is_other_format};
use envc_lints::Finding;
use envc_lints::diff::{Change, Compared, Direction, Side};
use envc_schema::lock::{FILE_NAME, LARGEST_LOCK, Lock};
use envc_schema::model::Definition;
use envc_schema::{Disk, FileKind, Files, Problem, Repository, Sources, Span};

use crate::load;
use crate::terminal::{self, Exit};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A file, or else a git revision; `A...B` compares B with where it left A
    #[arg(default_value = "HEAD")]
    old: String,
    /// The same [default: the working tree]
    new: Option<String>,
    /// Exit with 1 if any change is of this kind
    #[arg(long, value_enum, value_name = "KIND")]
    fail_on: Option<FailOn>,
    /// How to print the changes
    #[arg(long, value_enum, default_value_t = Format::Human)]
    format: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum FailOn {
    Widen,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Human,
    Json,
    /// A pull request comment, with a picture of the reach
    Markdown,
}

/// Where one side's files come from.
enum Origin {
    File(PathBuf),
    Revision(Revision),
    WorkingTree,
}

/// A file that could not be read, with its bytes and its mistakes.
struct Broken {
    path: PathBuf,
    bytes: Vec<u8>,
    findings: Vec<Finding>,
}

pub(crate) fn run(arguments: &Arguments) -> Exit {
    let root = Repository::around(&Disk, &load::real_path(Path::new("."))).root;
    let mut sources = load::sources().within(&root);
    let origins = match sides(arguments, &root) {
        Ok(names) => names.map(|name| Origin::open(name.as_ref(), &root)),
        Err(problem) => return terminal::fail(&problem, &sources, Exit::Invalid),
    };
    let origins = match origins {
        [Ok(old), Ok(new)] => [old, new],
        [Err(problem), _] | [_, Err(problem)] => {
            return terminal::fail(&problem, &sources, Exit::Invalid);
        }
    };
    let repositories = origins.each_ref().map(|origin| origin.repository(&root));
    let paths = match [0, 1].map(|at| origins[at].paths(&repositories[at], &origins[1 - at])) {
        [Ok(old), Ok(new)] => [old, new],
        [Err(problem), _] | [_, Err(problem)] => {
            return terminal::fail(&problem, &sources, Exit::Invalid);
        }
    };
    let [(old, was_broken), (new, mut broken)] =
        [0, 1].map(|at| read_side(paths[at].clone(), &repositories[at], &mut sources));

    // A fragment or template that no version of envc reads is not this change's fault.
    let is_named = |origin: &Origin| matches!(origin, Origin::File(_));
    let is_as_before = |file: &Broken| {
        was_broken.iter().any(|old| (&old.path, &old.bytes) == (&file.path, &file.bytes))
    };
    broken.retain(|file| {
        is_named(&origins[1]) || !is_other_format(&file.path) || !is_as_before(file)
    });
    let fatal = broken.iter().chain(was_broken.iter().filter(|_| is_named(&origins[0])));
    let fatal: Vec<_> = fatal.flat_map(|file| file.findings.clone()).collect();
    if !fatal.is_empty() {
        terminal::tell(&terminal::human(&io::stderr(), &sources).findings(&fatal));
        return Exit::Invalid;
    }

    let mut diff = envc_lints::diff::diff(&old, &new, &sources, load::today());
    let mended = was_broken.iter().filter(|old| {
        new.repository.files.read(&old.path, LARGEST_LOCK).is_ok_and(|now| now != old.bytes)
    });
    diff.changes.extend(
        mended.filter_map(|file| file.findings.first()).map(|first| could_not_read(first.span)),
    );
    let widens = diff.changes.iter().any(|change| change.direction == Direction::Widens);
    let report = match arguments.format {
        Format::Human => terminal::human(&io::stdout(), &sources).changes(&diff.changes),
        Format::Json => envc_report::diff_json(&diff.changes, &sources),
        Format::Markdown => envc_report::diff_markdown(&diff, &sources),
    };
    terminal::print(
        &report,
        if widens && arguments.fail_on.is_some() { Exit::Findings } else { Exit::Success },
    )
}

/// The names of the two sides, with a range taken as `git diff` takes it.
fn sides(
    Arguments { old, new, .. }: &Arguments,
    root: &Path,
) -> Result<[Option<String>; 2], Problem> {
    let is_path = Path::new(old).exists() || old.contains("../");
    let Some((from, rest)) = old.split_once("..").filter(|_| new.is_none() && !is_path) else {
        return Ok([Some(old.clone()), new.clone()]);
    };
    let [from, to] = [from, rest.strip_prefix('.').unwrap_or(rest)]
        .map(|name| if name.is_empty() { "HEAD" } else { name });
    let from = match rest.starts_with('.') {
        true => Revision::merge_base(root, from, to)?,
        false => from.into(),
    };
    Ok([Some(from), Some(to.into())])
}

fn could_not_read(span: Span) -> Change {
    let message =
        "the old version of this file has mistakes, so all of the new one counts as new".into();
    Change { direction: Direction::Neutral, message, span, environment: None, findings: Vec::new() }
}

impl Origin {
    fn open(name: Option<&String>, root: &Path) -> Result<Self, Problem> {
        match name {
            None => Ok(Self::WorkingTree),
            Some(name) if Path::new(name).is_file() => {
                Ok(Self::File(load::locate(Path::new(name))))
            }
            Some(name) if name == "HEAD" => Revision::open(root, name).map(Self::Revision),
            Some(name) => {
                Revision::open(root, name).map(Self::Revision).map_err(|problem| Problem {
                    message: format!("no file is named `{name}`, and {}", problem.message),
                    ..problem
                })
            }
        }
    }

    fn repository(&self, root: &Path) -> Repository<'_> {
        match self {
            Self::File(path) => Repository::around(&Disk, path.parent().unwrap_or(path)),
            Self::Revision(revision) => Repository { files: revision, root: root.into() },
            Self::WorkingTree => Repository { files: &Disk, root: root.into() },
        }
    }

    /// Beside a file, a tree gives only files of the same kind: the policy, or the definitions.
    /// And a revision gives just its own version of that file, if it has one.
    fn paths(&self, repository: &Repository, other: &Self) -> Result<BTreeSet<PathBuf>, Problem> {
        let listed = match (self, other) {
            (Self::File(path), _) => return Ok([path.clone()].into()),
            (Self::Revision(revision), Self::File(path))
                if path.starts_with(&repository.root) && revision.kind(path).is_some() =>
            {
                return Ok([path.clone()].into());
            }
            (Self::Revision(revision), _) => revision.tracked()?,
            (Self::WorkingTree, _) => {
                envc_facts::working_files(&repository.root)?.unwrap_or_default()
            }
        };
        let mut paths: BTreeSet<_> = listed
            .into_iter()
            .filter(|path| is_other_format(path) || envc_facts::is_definition(path))
            .collect();
        if paths.is_empty() {
            paths.extend(Checkout::new(repository).definitions(&repository.root));
        }
        paths.insert(repository.root.join(load::PROJECT_POLICY));
        paths.retain(|path| {
            repository.files.kind(path).is_some_and(|kind| kind != FileKind::Directory)
        });
        if let Self::File(file) = other {
            paths.retain(|path| load::is_policy(path) == load::is_policy(file));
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
        let read = match load::is_policy(&path) {
            true => {
                load::policy(repository, &path, sources).map(|policy| side.policy = Some(policy))
            }
            false => load::definition(repository, &path, sources)
                .and_then(|definition| with_lock(definition, &path, repository.files, sources))
                .map(|compared| side.definitions.push(compared)),
        };
        if let Err(problems) = read {
            let bytes = repository.files.read(&path, LARGEST_LOCK).unwrap_or_default();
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
    let is_kdl = definition.environments.iter().all(|environment| environment.container.is_none());
    let Some(bytes) = files.read(&lock_path, LARGEST_LOCK).ok().filter(|_| is_kdl) else {
        return Ok(Compared { definition, lock: None });
    };
    let file = sources.add(&lock_path, envc_schema::decode(&bytes).unwrap_or_default());
    let text = &sources.get(file).text;
    let mut entries = Lock::parse(text).map(|lock| lock.environments).map_err(|error| {
        let at = text.split_inclusive('\n').take(error.line - 1).map(str::len).sum();
        vec![Problem::at(Span::new(file, at..at), error.message).help(error.help)]
    })?;
    entries.retain(|entry| path.ends_with(&entry.file));
    Ok(Compared { definition, lock: Some((file, entries)) })
}
