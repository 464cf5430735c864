//! `envc check`.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use clap::ValueEnum;
use envc_facts::Checkout;
use envc_lints::Finding;
use envc_schema::model::Severity;
use envc_schema::{Disk, Problem, Repository, Sources};

use crate::fix::Fixer;
use crate::load::{self, Checked};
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
    files: BTreeSet<PathBuf>,
    findings: Vec<Finding>,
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
        tell_passed_over(&outcome);
    }
    exit
}

/// A newcomer would take a clean result to cover the Compose file beside the definition.
fn tell_passed_over(Outcome { sources, files, findings }: &Outcome) {
    let here = load::real_path(Path::new("."));
    let unread = other_formats(&here).into_iter().filter(|file| !sources.has(file));
    let names: Vec<_> = unread.map(|file| envc_report::printable(&sources.name(&file))).collect();
    if !names.is_empty() && !files.is_empty() && !findings.iter().any(Finding::is_invalid_input) {
        terminal::tell(&format!("Not checked unless named: {}.\n", names.join(", ")));
    }
}

fn check(arguments: &Arguments) -> Outcome {
    let here = load::real_path(Path::new("."));
    let root = Repository::around(&Disk, &here).root;
    let mut sources = load::sources().within(&root);
    let (mut files, mut findings) = (BTreeSet::new(), Vec::new());
    let mut folders = Vec::new();
    if arguments.paths.is_empty() || arguments.all {
        // In a large repository, the search from the root could miss an untracked file here.
        files.extend(Some(here.join("envc.kdl")).filter(|file| file.exists()));
        folders.push(root);
    }
    for path in &arguments.paths {
        if path.is_dir() {
            folders.push(load::real_path(path));
        } else {
            files.insert(load::locate(path));
        }
    }
    for folder in &folders {
        files.extend(Checkout::new(&Repository::around(&Disk, folder)).definitions(folder));
        if !arguments.all && !files.iter().any(|file| file.starts_with(folder)) {
            findings.push(nothing_to_check(folder, &mut sources));
        }
    }

    let checked: Vec<_> =
        files.iter().map(|file| load::check_file(file, &arguments.options, &mut sources)).collect();
    findings.extend(without_drawn_on(checked, &sources));
    Outcome { sources, files, findings: Finding::arrange(findings) }
}

fn nothing_to_check(folder: &Path, sources: &mut Sources) -> Finding {
    let message = "there is no envc.kdl, *.envc.kdl or devcontainer.json in or below this folder";
    let names: Vec<_> = other_formats(folder).iter().map(|file| sources.name(file)).collect();
    let help = match names.is_empty() {
        true => "`envc init` writes one; or name the file to check".into(),
        false => format!(
            "name the Compose files and Dockerfiles that an agent runs in: `envc check {}`",
            names.join(" ")
        ),
    };
    let problem = Problem::new(message).help(help);
    Finding::invalid_input(problem, load::whole_file(folder, sources))
}

/// The Compose files and Dockerfiles directly in `folder`.
fn other_formats(folder: &Path) -> BTreeSet<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    entries.filter(|path| envc_facts::is_other_format(path) && path.is_file()).collect()
}

fn report(Outcome { sources, files, findings }: &Outcome, arguments: &Arguments) -> String {
    let names: Vec<_> = files.iter().map(|file| sources.name(file)).collect();
    let summary = envc_report::summary(findings, &names);
    let repository = reported_repository(arguments.paths.first());
    match arguments.format {
        Format::Human => terminal::human(&io::stdout(), sources).findings(findings) + &summary,
        Format::Short => envc_report::short(findings, sources) + &summary,
        Format::Json => envc_report::json(findings, sources),
        Format::Sarif => envc_report::sarif(findings, sources, &repository),
        Format::Github => envc_report::github(findings, sources, &repository) + &summary,
        Format::Markdown => {
            envc_report::pull_request_comment(findings, sources, &repository, &summary)
        }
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
pub(crate) fn without_drawn_on(
    mut checked: Vec<Checked>,
    sources: &Sources,
) -> impl Iterator<Item = Finding> + use<> {
    let drawn_on = load::drawn_on(checked.iter().flat_map(|each| &each.definition), sources);
    checked.retain(|each| {
        each.definition.as_ref().is_none_or(|own| !load::is_among(own, &drawn_on, sources))
    });
    checked.into_iter().flat_map(|each| each.findings)
}
