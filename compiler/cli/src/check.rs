//! `envc check`.

use std::io;
use std::path::{Path, PathBuf};

use clap::ValueEnum;
use envc::{Failure, Machine, baseline, check};
use envc_lints::Finding;
use envc_schema::Repository;
use envc_schema::model::{Date, Severity, parse_date, repository_name};

use crate::terminal::{self, Exit, Terminal};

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
    /// Use this policy in place of the repository's envc.policy.kdl
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Also judge by the repository's policy as it is at this git revision
    #[arg(long, value_name = "REV", conflicts_with = "policy")]
    policy_from: Option<String>,
    /// Report only what is new since this git revision, and judge by its policy too
    #[arg(long, value_name = "REV")]
    since: Option<String>,
    /// Report only the findings that this file does not list
    #[arg(long, value_name = "FILE", conflicts_with = "since")]
    baseline: Option<PathBuf>,
    /// List the present findings in this file, for --baseline
    #[arg(long, value_name = "FILE", conflicts_with_all = ["since", "baseline"])]
    write_baseline: Option<PathBuf>,
    /// The repository's name, for a policy's waivers [default: from CI, or the origin remote]
    #[arg(long, value_name = "HOST/PATH", value_parser = repository_name)]
    repository: Option<String>,
    /// Judge waivers as on this day, written YYYY-MM-DD
    #[arg(long, value_name = "DATE", value_parser = parse_date)]
    as_of: Option<Date>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    /// Each finding with its line, its reason and its fix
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

pub(crate) fn run(arguments: Arguments, machine: &Machine) -> Exit {
    let Arguments { paths, all, fix, format, deny, policy, policy_from, since, as_of, .. } =
        arguments;
    let mut options = machine.check_options();
    options.repository = arguments.repository;
    (options.policy, options.policy_from, options.since, options.as_of) =
        (policy, policy_from, since, as_of);
    let (mut checked, has_written_all) = match fix {
        false => (check::check(&paths, all, &options), true),
        true => check::fix(&paths, all, &options, &Terminal, &|fixed, sources| {
            terminal::tell(&envc_report::fixed(fixed, sources));
        }),
    };

    let repository = &check::reported_repository(paths.first().map(PathBuf::as_path));
    let (read, written) = (arguments.baseline.as_deref(), arguments.write_baseline.as_deref());
    let remarks = match use_baseline(read, written, &mut checked, repository) {
        Ok(remarks) => remarks,
        Err(failure) => return terminal::fail(&failure),
    };

    let failing = if deny.is_some() { Severity::Warning } else { Severity::Error };
    let exit = if !has_written_all {
        Exit::Outside
    } else if checked.findings.iter().any(Finding::is_invalid_input) {
        Exit::Invalid
    } else if checked.findings.iter().any(|finding| finding.severity >= failing) {
        Exit::Findings
    } else {
        Exit::Success
    };
    let report = &checked.report();
    let text = match format {
        Format::Human => terminal::human(&io::stdout(), report.sources).report(report),
        Format::Short => envc_report::short(report),
        Format::Json => envc_report::json(report),
        Format::Sarif => envc_report::sarif(report, repository),
        Format::Github => envc_report::github(report, repository),
        Format::Markdown => envc_report::pull_request_comment(report, repository),
    };
    let exit = terminal::print(&text, exit);
    // The other forms say this in their summary.
    if matches!(format, Format::Json | Format::Sarif)
        && let Some(sentence) = envc_report::passed_over(report.passed_over, report.sources)
    {
        terminal::tell(&format!("{sentence}\n"));
    }
    for remark in remarks {
        terminal::tell(&format!("{}\n", envc_report::printable(&remark)));
    }
    // The process ends next, which is quicker than freeing each finding.
    std::mem::forget(checked);
    exit
}

/// Takes the known findings out of `checked`, and gives the lines that say so.
fn use_baseline(
    read: Option<&Path>,
    written: Option<&Path>,
    checked: &mut check::Checked,
    repository: &Repository,
) -> Result<Vec<String>, Failure> {
    let (path, known) = match (read, written) {
        (Some(path), _) => (path, baseline::read(path)?),
        (None, Some(path)) => match baseline::write(path, checked, repository)? {
            Some(known) => (path, known),
            None => {
                return Ok(vec!["No baseline was written. Fix the invalid input first.".into()]);
            }
        },
        (None, None) => return Ok(Vec::new()),
    };
    let baseline::Applied { hidden, firm, stale } = baseline::apply(checked, &known, repository);
    let lead = if written.is_some() { "Wrote the baseline" } else { "Baseline" };
    let mut lines = vec![format!("{lead} {}: {hidden} known and not shown.", path.display())];
    if firm > 0 {
        lines.push(format!("A policy without `permit baseline` keeps {firm} out of any baseline."));
    }
    for it in &stale {
        lines.push(format!("Stale entry: {}: [{}] {}", it.file, it.rule, it.message));
    }
    if !stale.is_empty() {
        lines.push(
            "Drop the stale entries with `--write-baseline`, so that they stay fixed.".into(),
        );
    }
    Ok(lines)
}
