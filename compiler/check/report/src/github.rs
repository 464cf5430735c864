//! Workflow commands, which GitHub Actions shows as annotations on a change's lines.

use envc_lints::Finding;
use envc_schema::Repository;
use envc_schema::model::Severity;

use crate::masked::MaskedSources;
use crate::paths::RepositoryPaths;
use crate::{Notice, Report};

/// One command for each finding, waived or not, and then the summary.
pub fn github(report: &Report, repository: &Repository) -> String {
    let Report { findings, waived, sources, .. } = *report;
    let (masked, paths) = (MaskedSources::new(sources), RepositoryPaths::new(sources, repository));
    let commands = findings.iter().chain(waived).map(|it| annotation(it, &masked, &paths));
    String::from_iter(commands) + &report.summary()
}

fn annotation(finding: &Finding, masked: &MaskedSources, paths: &RepositoryPaths) -> String {
    let waiver = masked.waiver(finding);
    let command = match finding.severity {
        _ if waiver.is_some() => "notice",
        Severity::Error => "error",
        Severity::Warning => "warning",
        Severity::Note => "notice",
    };
    let file = paths.name(finding.span.file);
    let [(line, column), (end_line, end_column)] = masked.ends(finding.span);
    // GitHub takes columns only within one line.
    let columns =
        if line == end_line { format!(",col={column},endColumn={end_column}") } else { "".into() };

    // The job's log shows the message and none of the properties, so it repeats the place.
    let Notice { message, details, mut other_places, .. } = Notice::of(finding, masked);
    let (lead, mark) = if waiver.is_some() { ("waived: ", " (waived)") } else { ("", "") };
    let mut lines = vec![format!("{file}:{line}:{column}: {lead}{message}")];
    match waiver {
        Some(waiver) => other_places.push(waiver),
        None => lines.extend(details),
    }
    for (span, label) in other_places {
        let (line, _) = masked.position(span.file, span.start);
        lines.push(format!("see: {}:{line}: {label}", paths.name(span.file)));
    }
    format!(
        "::{command} title=envc {}{mark},file={},line={line},endLine={end_line}{columns}::{}\n",
        finding.rule.id,
        property(&file),
        data(&lines.join("\n"))
    )
}

fn data(text: &str) -> String {
    text.replace('%', "%25").replace('\r', "%0D").replace('\n', "%0A")
}

fn property(text: &str) -> String {
    data(text).replace(':', "%3A").replace(',', "%2C")
}
