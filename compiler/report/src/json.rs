//! The form that programs read.

use envc_lints::Finding;
use envc_schema::model::Severity;
use envc_schema::{Sources, Span};
use serde::Serialize;

use crate::masked::MaskedSources;
use crate::safe;

#[derive(Serialize)]
struct Report {
    version: u32,
    diagnostics: Vec<Diagnostic>,
}

#[derive(Serialize)]
struct Diagnostic {
    rule: &'static str,
    severity: Severity,
    message: String,
    #[serde(flatten)]
    place: Place,
    path: Vec<String>,
    help: Option<String>,
    subject: Option<String>,
    environments: Vec<String>,
    via: Vec<Place>,
    fix: Option<Fix>,
    related: Vec<Diagnostic>,
}

#[derive(Serialize)]
struct Place {
    file: String,
    line: usize,
    column: usize,
    end_line: usize,
    end_column: usize,
}

#[derive(Serialize)]
struct Fix {
    #[serde(flatten)]
    place: Place,
    replacement: String,
}

/// The findings as one JSON document.
pub fn json(findings: &[Finding], sources: &Sources) -> String {
    let masked = MaskedSources::new(sources);
    let diagnostics = findings.iter().map(|finding| diagnostic(finding, &masked)).collect();
    let report = serde_json::to_string_pretty(&Report { version: 1, diagnostics });
    report.expect("the report holds only strings, numbers and lists") + "\n"
}

fn diagnostic(finding: &Finding, masked: &MaskedSources) -> Diagnostic {
    let place = |span: Span| {
        let [(line, column), (end_line, end_column)] = masked.ends(span);
        let file = masked.sources.get(span.file).name.clone();
        Place { file, line, column, end_line, end_column }
    };
    let fix = masked.printable(finding.fix.as_deref());
    Diagnostic {
        rule: finding.rule.id,
        severity: finding.severity,
        message: masked.message(&finding.message, finding.span),
        place: place(finding.span),
        path: finding.path.iter().map(|step| safe::text(step)).collect(),
        help: finding.help.as_deref().map(safe::text),
        subject: finding.subjects.first().map(|subject| safe::text(subject)),
        environments: finding.environments.clone(),
        via: masked.sources.uses(finding.span).map(place).collect(),
        fix: fix.map(|fix| Fix { place: place(fix.span), replacement: fix.replacement.clone() }),
        related: finding.related.iter().map(|related| diagnostic(related, masked)).collect(),
    }
}
