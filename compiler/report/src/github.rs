//! Workflow commands, which GitHub Actions shows as annotations on a change's lines.

use envc_lints::Finding;
use envc_schema::model::Severity;
use envc_schema::{Repository, Sources};

use crate::Notice;
use crate::masked::MaskedSources;
use crate::paths::RepositoryPaths;

/// One command for each finding.
pub fn github(findings: &[Finding], sources: &Sources, repository: &Repository) -> String {
    let (masked, paths) = (MaskedSources::new(sources), RepositoryPaths::new(sources, repository));
    findings.iter().map(|finding| annotation(finding, &masked, &paths)).collect()
}

fn annotation(finding: &Finding, masked: &MaskedSources, paths: &RepositoryPaths) -> String {
    let command = match finding.severity {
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
    let Notice { message, details, other_places, .. } = Notice::of(finding, masked);
    let mut lines = vec![format!("{file}:{line}:{column}: {message}")];
    lines.extend(details);
    for (span, label) in other_places {
        let (line, _) = masked.position(span.file, span.start);
        lines.push(format!("see: {}:{line}: {label}", paths.name(span.file)));
    }
    format!(
        "::{command} title=envc {},file={},line={line},endLine={end_line}{columns}::{}\n",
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
