//! Gathers findings that would be explained in the same words.

use std::collections::BTreeMap;

use envc_lints::Finding;
use envc_schema::model::Severity;

/// Each finding that is to be shown in full, with those that need only a line below it.
pub(crate) fn gather(findings: &[Finding]) -> Vec<(&Finding, Vec<&Finding>)> {
    let mut alike = BTreeMap::<_, Vec<&Finding>>::new();
    for finding in findings {
        alike.entry(explanation(finding)).or_default().push(finding);
    }
    let shown = findings.iter().filter_map(|finding| {
        let group = &alike[&explanation(finding)];
        // A pair of errors is shown in full, each with its path.
        let is_pair_of_errors = group.len() == 2 && finding.severity == Severity::Error;
        if is_pair_of_errors || finding.is_invalid_input() {
            return Some((finding, Vec::new()));
        }
        std::ptr::eq(group[0], finding).then(|| (finding, group[1..].to_vec()))
    });
    shown.collect()
}

fn explanation(finding: &Finding) -> impl Ord + use<'_> {
    finding
        .with_related()
        .map(|part| (part.rule.id, part.severity, &part.help, &part.reason))
        .collect::<Vec<_>>()
}
