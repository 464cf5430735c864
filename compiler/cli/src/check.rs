//! `envc check`.

use std::io;
use std::path::PathBuf;

use clap::ValueEnum;
use envc::{Machine, check};
use envc_lints::Finding;
use envc_schema::model::{Date, Severity, parse_date};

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
    let Arguments { paths, all, fix, format, deny, policy, policy_from, since, as_of } = arguments;
    let mut options = machine.check_options();
    (options.policy, options.policy_from, options.since, options.as_of) =
        (policy, policy_from, since, as_of);
    let (checked, has_written_all) = match fix {
        false => (check::check(&paths, all, &options), true),
        true => check::fix(&paths, all, &options, &Terminal, &|fixed, sources| {
            terminal::tell(&envc_report::fixed(fixed, sources));
        }),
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
    let repository = &check::reported_repository(paths.first().map(PathBuf::as_path));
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
    exit
}
