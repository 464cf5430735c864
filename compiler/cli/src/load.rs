//! Reads one definition and checks it against the policies in force.

use std::env;
use std::path::{Path, PathBuf};

use envc_facts::Checkout;
use envc_lints::{Finding, Inputs, Policies};
use envc_schema::model::{Date, Definition, parse_date};
use envc_schema::{Disk, Files, Loader, Problem, Repository, Sources, Span, resolve_links};
use jiff::{Timestamp, tz::TimeZone};

const PROJECT_POLICY: &str = "envc.policy.kdl";

/// What a check depends on besides its files. The default is the repository's policy, today.
#[derive(Default, clap::Args)]
pub(crate) struct Options {
    /// Use this policy in place of the repository's envc.policy.kdl
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Judge waivers as on this day, written YYYY-MM-DD
    #[arg(long, value_name = "DATE", value_parser = parse_date)]
    as_of: Option<Date>,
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
    let path = locate(path);
    let repository = Repository::around(&Disk, path.parent().unwrap_or(&path));
    let loader = Loader { repository: &repository, rules: &envc_lints::rule_ids() };
    let mut problems = Vec::new();
    let policies = policies(&loader, options, sources, &mut problems);
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let loaded = if name.ends_with("policy.kdl") {
        loader.policy(&path, sources).map(|_| None)
    } else {
        loader.definition(&path, sources).map(Some)
    };
    let definition = loaded.unwrap_or_else(|found| {
        problems.extend(found);
        None
    });
    let Some(definition) = definition.filter(|_| problems.is_empty()) else {
        let mut invalid = |problem: Problem| {
            let span = problem.span.unwrap_or_else(|| whole_file(&path, sources));
            Finding::invalid_input(problem, span)
        };
        return Checked {
            definition: None,
            findings: problems.into_iter().map(&mut invalid).collect(),
        };
    };
    let today = options.as_of.unwrap_or_else(|| TimeZone::UTC.to_datetime(Timestamp::now()).date());
    let inputs =
        Inputs { sources, checkout: &Checkout::new(&repository), policies: &policies, today };
    Checked { findings: envc_lints::check(&definition, &inputs), definition: Some(definition) }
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
    loader: &Loader,
    options: &Options,
    sources: &mut Sources,
    problems: &mut Vec<Problem>,
) -> Policies {
    // A policy that was named must exist; one in its usual place need not.
    let if_present = |path: PathBuf| Disk.kind(&path).map(|_| path);
    let machine = env::var_os("ENVC_POLICY").filter(|path| !path.is_empty()).map(PathBuf::from);
    let machine = machine.or_else(|| if_present(system_config().join("envc").join("policy.kdl")));
    let project =
        options.policy.clone().or_else(|| if_present(loader.repository.root.join(PROJECT_POLICY)));
    let paths = [machine, project].map(|path| path.as_deref().map(locate));
    let [machine, project] = paths.each_ref().map(|path| {
        loader.policy(path.as_ref()?, sources).map_err(|found| problems.extend(found)).ok()
    });
    Policies { machine, project, files: paths.into_iter().flatten().collect() }
}

fn system_config() -> PathBuf {
    let windows = env::var_os("ProgramData").filter(|_| cfg!(windows));
    windows.map_or_else(|| "/etc".into(), PathBuf::from)
}
