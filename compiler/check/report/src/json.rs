//! The JSON report.

use envc_lints::Finding;
use envc_schema::Span;
use envc_schema::model::Severity;
use serde::Serialize;

use crate::masked::MaskedSources;
use crate::summary::NamedPolicy;
use crate::{Report, safe};

#[derive(Serialize)]
struct Document {
    version: u32,
    diagnostics: Vec<Diagnostic>,
    waived: Vec<Diagnostic>,
    policies: Vec<NamedPolicy>,
}

#[derive(Serialize)]
struct Diagnostic {
    rule: &'static str,
    severity: Severity,
    message: String,
    #[serde(flatten)]
    place: Location,
    path: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
    help: Option<String>,
    subject: Option<String>,
    environments: Vec<String>,
    via: Vec<Location>,
    fix: Option<Fix>,
    related: Vec<Diagnostic>,
    #[serde(skip_serializing_if = "Option::is_none")]
    waiver: Option<Waiver>,
}

#[derive(Serialize)]
struct Waiver {
    #[serde(flatten)]
    place: Location,
    reason: String,
    until: Option<String>,
}

#[derive(Serialize)]
struct Location {
    file: String,
    line: usize,
    column: usize,
    end_line: usize,
    end_column: usize,
}

#[derive(Serialize)]
struct Fix {
    #[serde(flatten)]
    place: Location,
    replacement: String,
}

/// The findings as one JSON document.
pub fn json(report: &Report) -> String {
    let Report { findings, waived, policies, sources, .. } = *report;
    let masked = MaskedSources::new(sources);
    let [diagnostics, waived] =
        [findings, waived].map(|all| all.iter().map(|it| diagnostic(it, &masked)).collect());
    let policies = policies.iter().map(|it| it.named(sources.name(&it.path))).collect();
    let report =
        serde_json::to_string_pretty(&Document { version: 1, diagnostics, waived, policies });
    report.expect("the report holds only strings, numbers and lists") + "\n"
}

fn diagnostic(finding: &Finding, masked: &MaskedSources) -> Diagnostic {
    let place = |span: Span| {
        let [(line, column), (end_line, end_column)] = masked.ends(span);
        let file = masked.sources.get(span.file).name.clone();
        Location { file, line, column, end_line, end_column }
    };
    let fix = masked.printable(finding.fix.as_deref());
    Diagnostic {
        rule: finding.rule.id,
        severity: finding.severity,
        message: masked.message(&finding.message, finding.span),
        place: place(finding.span),
        path: finding.path.iter().map(|step| safe::text(step)).collect(),
        reason: masked.reason(finding),
        help: finding.help.as_deref().map(safe::text),
        subject: finding.subjects.first().map(|subject| safe::text(subject)),
        environments: finding.environments.clone(),
        via: masked.sources.uses(finding.span).map(place).collect(),
        fix: fix.map(|fix| Fix { place: place(fix.span), replacement: fix.replacement.clone() }),
        related: finding.related.iter().map(|related| diagnostic(related, masked)).collect(),
        waiver: finding.waiver.as_ref().map(|waiver| Waiver {
            place: place(waiver.span),
            reason: masked.message(&waiver.reason, waiver.span),
            until: waiver.until.map(|until| until.to_string()),
        }),
    }
}
