//! `envc check`.

mod unchecked;

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use clap::ValueEnum;
use envc_facts::{Checkout, is_definition, is_policy};
use envc_lints::{Finding, Judgement};
use envc_report::{PolicyInForce, Report};
use envc_schema::model::Severity;
use envc_schema::{Disk, Files, Repository, Sources};

use crate::fix::Fixer;
use crate::load::{self, Judged};
use crate::terminal::{self, Exit};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Files to check, or folders to search [default: the whole repository]
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Check the whole repository as well as each PATH, and pass if there is nothing to check
    #[arg(long)]
    all: bool,
    /// Apply the fixes that are certain, and report what remains
    #[arg(long)]
    fix: bool,
    /// How to print the findings
    #[arg(long, value_enum, default_value_t = Format::Human)]
    format: Format,
    /// Fail on warnings too
    #[arg(long, value_enum, value_name = "LEVEL")]
    deny: Option<Deny>,
    #[command(flatten)]
    options: load::Options,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    /// Each finding with its line, its reason and its mend
    Human,
    /// One line for each finding
    Short,
    /// One document, for programs
    Json,
    /// SARIF 2.1.0, for code scanning
    Sarif,
    /// Annotations, for GitHub Actions
    Github,
    /// A comment for a pull request
    Markdown,
}

#[derive(Clone, Copy, ValueEnum)]
enum Deny {
    Warnings,
}

/// What one pass over the files found.
struct Outcome {
    sources: Sources,
    files: Vec<PathBuf>,
    findings: Vec<Finding>,
    waived: Vec<Finding>,
    policies: Vec<PolicyInForce>,
}

pub(crate) fn run(arguments: &Arguments) -> Exit {
    let mut outcome = check(arguments);
    let mut fixer = arguments.fix.then(|| Fixer::new(&arguments.paths));
    while fixer.as_mut().is_some_and(|fixer| fixer.apply(&outcome.findings, &outcome.sources)) {
        outcome = check(arguments);
    }

    let failing = if arguments.deny.is_some() { Severity::Warning } else { Severity::Error };
    let exit = if fixer.is_some_and(|fixer| fixer.has_failed()) {
        Exit::Outside
    } else if outcome.findings.iter().any(Finding::is_invalid_input) {
        Exit::Invalid
    } else if outcome.findings.iter().any(|finding| finding.severity >= failing) {
        Exit::Findings
    } else {
        Exit::Success
    };
    let exit = terminal::print(&report(&outcome, arguments), exit);
    if arguments.paths.is_empty() && !arguments.all {
        unchecked::tell_passed_over(&outcome);
    }
    exit
}

fn check(arguments: &Arguments) -> Outcome {
    let Arguments { paths, all, options, .. } = arguments;
    let here = load::real_path(Path::new("."));
    let root = Repository::around(&Disk, &here).root;
    let mut sources = load::sources().within(&root);
    let (mut files, mut folders) = (BTreeSet::new(), Vec::new());
    if paths.is_empty() || *all {
        // In a large repository, the search from the root could miss an untracked file here.
        files.extend(Some(here.join("envc.kdl")).filter(|file| Disk.kind(file).is_some()));
        folders.push(root);
    }
    for path in paths {
        if path.is_dir() {
            folders.push(load::real_path(path));
        } else {
            files.insert(load::locate(path));
        }
    }
    let (mut parts, mut found_policies) = (Vec::new(), BTreeSet::new());
    for folder in &folders {
        let repository = Repository::around(&Disk, folder);
        let checkout = Checkout::new(&repository);
        let found = checkout.find(folder, |path| is_definition(path) || is_policy(path));
        let (policies, definitions): (Vec<_>, Vec<_>) =
            found.into_iter().partition(|it| is_policy(it));
        files.extend(definitions.iter().map(|path| load::locate(path)));
        found_policies.extend(policies);
        parts.push(unchecked::folders(&checkout, &repository, options, &mut sources));
        if !files.iter().any(|file| file.starts_with(folder)) {
            // With no definition to judge, nothing else would read the policy.
            files.extend(found_policies.take(&repository.root.join(load::PROJECT_POLICY)));
            parts.extend((!all).then(|| vec![unchecked::nothing(folder, &mut sources)].into()));
        }
    }

    let judged =
        Vec::from_iter(files.iter().map(|it| load::check_in(&Disk, it, options, &mut sources)));
    let policies =
        BTreeSet::from_iter(judged.iter().flat_map(|each| each.policies.iter().cloned()));
    let (files, policies) = (Vec::from_iter(files), Vec::from_iter(policies));
    parts.push(without_drawn_on(judged, &sources));
    parts.push(unchecked::policies(&files, found_policies, &policies, options, &mut sources));
    let Judgement { findings, waived } = parts.into_iter().collect();
    Outcome { sources, files, findings, waived, policies }
}

fn report(outcome: &Outcome, arguments: &Arguments) -> String {
    let Outcome { sources, files, findings, waived, policies } = outcome;
    let report = &Report { findings, waived, files, policies, sources };
    let repository = reported_repository(arguments.paths.first());
    match arguments.format {
        Format::Human => terminal::human(&io::stdout(), sources).report(report),
        Format::Short => envc_report::short(report),
        Format::Json => envc_report::json(report),
        Format::Sarif => envc_report::sarif(report, &repository),
        Format::Github => envc_report::github(report, &repository),
        Format::Markdown => envc_report::pull_request_comment(report, &repository),
    }
}

/// The repository that a code host knows the files by: the one that envc runs in, unless the first
/// path lies in another.
fn reported_repository(first: Option<&PathBuf>) -> Repository<'static> {
    let current = Repository::around(&Disk, &load::real_path(Path::new(".")));
    let Some(path) = first.map(|path| load::locate(path)) else { return current };
    let folder = if path.is_dir() { &path } else { path.parent().unwrap_or(&path) };
    let named = Repository::around(&Disk, folder);
    let is_git = |repository: &Repository| repository.root.join(".git").exists();
    let is_current = path.starts_with(&current.root) && (is_git(&current) || !is_git(&named));
    if is_current { current } else { named }
}

/// A file that another draws on is judged there, with that environment's waivers.
pub(crate) fn without_drawn_on(mut checked: Vec<Judged>, sources: &Sources) -> Judgement {
    let drawn_on = load::drawn_on(checked.iter().flat_map(|each| &each.definition), sources);
    checked.retain(|each| {
        each.definition.as_ref().is_none_or(|own| !load::is_among(own, &drawn_on, sources))
    });
    checked.into_iter().map(|each| each.judgement).collect()
}
