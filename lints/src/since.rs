//! Which findings a change brings.

use std::collections::BTreeMap;

use envc_schema::model::Severity;

use crate::Finding;

/// Those of `findings` that say anything, in themselves or their related ones, that `earlier`
/// did not. Places do not count, since lines move; a second finding like an earlier one does.
pub fn introduced(mut findings: Vec<Finding>, earlier: &[Finding]) -> Vec<Finding> {
    let mut known = BTreeMap::<_, Vec<_>>::new();
    for (claim, severity) in earlier.iter().flat_map(claims) {
        known.entry(claim).or_default().push(severity);
    }
    findings.retain(|finding| {
        let is_new = |(claim, severity): &(Claim, _)| {
            let Some(severities) = known.get_mut(claim) else { return true };
            let at = severities.iter().position(|earlier| earlier >= severity);
            at.map(|at| severities.remove(at)).is_none()
        };
        claims(finding).filter(is_new).count() > 0
    });
    findings
}

/// A rule, an environment, and what the rule found there.
type Claim = (&'static str, String, String);

fn claims(finding: &Finding) -> impl Iterator<Item = (Claim, Severity)> {
    let nowhere = finding.environments.is_empty().then(String::new);
    let environments = finding.environments.iter().cloned().chain(nowhere);
    environments.flat_map(move |environment| {
        let parts = std::iter::once(finding).chain(&finding.related);
        let statements = parts.flat_map(|part| {
            let whole = part.statements.is_empty().then(|| (part.message.clone(), part.severity));
            part.statements.iter().cloned().chain(whole).map(|statement| (part.rule.id, statement))
        });
        statements.map(move |(rule, (message, severity))| {
            ((rule, environment.clone(), message), severity)
        })
    })
}
