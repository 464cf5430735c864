//! `envc check`.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use clap::ValueEnum;
use envc_facts::Checkout;
use envc_lints::Finding;
use envc_schema::model::Severity;
use envc_schema::{Disk, Problem, Repository, Sources};

use crate::load::{self, Checked};
use crate::terminal::{self, Exit};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Files to check, or folders to search [default: the whole repository]
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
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
    Human,
    Json,
}

#[derive(Clone, Copy, ValueEnum)]
enum Deny {
    Warnings,
}

pub(crate) fn run(arguments: &Arguments) -> Exit {
    let mut sources = load::sources();
    let (mut files, mut findings) = (BTreeSet::new(), Vec::new());
    let whole_repository = arguments.paths.is_empty().then(|| {
        let here = load::real_path(Path::new("."));
        // In a large repository, the search from the root could miss an untracked file here.
        files.extend(Some(here.join("envc.kdl")).filter(|file| file.exists()));
        Repository::around(&Disk, &here).root
    });
    for path in arguments.paths.iter().chain(&whole_repository) {
        if path.is_dir() {
            search(&load::real_path(path), &mut files, &mut findings, &mut sources);
        } else {
            files.insert(load::locate(path));
        }
    }

    let checked: Vec<_> =
        files.iter().map(|file| load::check_file(file, &arguments.options, &mut sources)).collect();
    findings.extend(without_imported(checked));
    let findings = Finding::arrange(findings);

    let failing = if arguments.deny.is_some() { Severity::Warning } else { Severity::Error };
    let exit = if findings.iter().any(Finding::is_invalid_input) {
        Exit::Invalid
    } else if findings.iter().any(|finding| finding.severity >= failing) {
        Exit::Findings
    } else {
        Exit::Success
    };
    let report = match arguments.format {
        Format::Json => envc_report::json(&findings, &sources),
        Format::Human => {
            let names: Vec<_> = files.iter().map(|file| sources.name(file)).collect();
            terminal::human(&io::stdout(), &sources).findings(&findings)
                + &envc_report::summary(&findings, &names)
        }
    };
    terminal::print(&report, exit)
}

/// Adds the definitions below `folder`, or says that there are none.
fn search(
    folder: &Path,
    files: &mut BTreeSet<PathBuf>,
    findings: &mut Vec<Finding>,
    sources: &mut Sources,
) {
    files.extend(Checkout::new(&Repository::around(&Disk, folder)).definitions(folder));
    if !files.iter().any(|file| file.starts_with(folder)) {
        let problem = Problem::new(
            "there is no envc.kdl, *.envc.kdl or devcontainer.json in or below this folder",
        )
        .help("write one, or name the file to check");
        findings.push(Finding::invalid_input(problem, load::whole_file(folder, sources)));
    }
}

/// A template is judged where it is used, with that environment's waivers, if it is used at all.
fn without_imported(checked: Vec<Checked>) -> Vec<Finding> {
    let definitions = checked.iter().flat_map(|checked| &checked.definition);
    let imported: BTreeSet<_> =
        definitions.flat_map(|definition| definition.files.iter().skip(1)).copied().collect();
    let is_imported = |checked: &Checked| {
        checked
            .definition
            .as_ref()
            .and_then(|definition| definition.files.first())
            .is_some_and(|file| imported.contains(file))
    };
    checked
        .into_iter()
        .filter(|checked| !is_imported(checked))
        .flat_map(|checked| checked.findings)
        .collect()
}
