//! One line for each finding, in the form that editors and `grep` know.

use envc_lints::Finding;
use envc_schema::Sources;

use crate::masked::MaskedSources;
use crate::{Report, safe};

/// `file:line:column: severity[rule]: message`, for each finding, and then the summary. A waived
/// one has `waived` for its severity.
pub fn short(report: &Report) -> String {
    let masked = MaskedSources::new(report.sources);
    let line = |finding: &Finding| {
        let location = masked.location(finding.span);
        // At the start of a line in a job's log, `::` would begin a workflow command.
        let folder = if location.trim_start().starts_with("::") { "./" } else { "" };
        let message = masked.message(&finding.message, finding.span);
        let level =
            if finding.waiver.is_some() { "waived".into() } else { finding.severity.to_string() };
        format!("{folder}{location}: {level}[{}]: {message}\n", finding.rule.id)
    };
    String::from_iter(report.findings.iter().chain(report.waived).map(line)) + &report.summary()
}

/// One line for each finding whose fix was applied.
pub fn fixed(findings: &[&Finding], sources: &Sources) -> String {
    let masked = MaskedSources::new(sources);
    let line = |finding: &&Finding| {
        let fix = masked.printable(finding.fix.as_deref());
        let wrote = fix.map(|fix| format!("; wrote `{}`", safe::text(fix.replacement.trim())));
        let message = masked.message(&finding.message, finding.span);
        format!("Fixed {}: {message}{}\n", masked.location(finding.span), wrote.unwrap_or_default())
    };
    findings.iter().map(line).collect()
}
