//! A finding as plain text with its places, for annotations and editors.

use envc_lints::Finding;
use envc_schema::{Fix, Sources, Span};

use crate::masked::MaskedSources;
use crate::safe;

/// All of its text is safe to show.
pub struct Notice<'a> {
    pub finding: &'a Finding,
    pub message: String,
    /// The path from the agent, the reason, the fix, and the findings with the same cause, a line each.
    pub details: Vec<String>,
    pub other_places: Vec<(Span, String)>,
    pub fix: Option<&'a Fix>,
}

pub fn notices<'a>(findings: &'a [Finding], sources: &Sources) -> Vec<Notice<'a>> {
    let masked = MaskedSources::new(sources);
    findings.iter().map(|finding| Notice::of(finding, &masked)).collect()
}

impl<'a> Notice<'a> {
    pub(crate) fn of(finding: &'a Finding, masked: &MaskedSources) -> Self {
        let message = |finding: &Finding| masked.message(&finding.message, finding.span);
        let steps: Vec<_> = finding.path.iter().map(|step| safe::text(step)).collect();
        let path = (!steps.is_empty()).then(|| format!("path: {}", steps.join(" → ")));
        let reason = masked.reason(finding).map(|reason| format!("reason: {reason}"));
        let advice = masked.advice_line(finding).map(|advice| format!("fix: {advice}"));
        let related =
            finding.related.iter().map(|it| format!("also: {}: {}", it.rule.id, message(it)));
        Self {
            finding,
            message: message(finding),
            details: path.into_iter().chain(reason).chain(advice).chain(related).collect(),
            other_places: masked.other_places(finding),
            fix: masked.printable(finding.fix.as_deref()),
        }
    }
}
