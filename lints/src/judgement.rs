//! What a check found, and how two checks compare.

use std::collections::BTreeMap;

use envc_schema::model::Severity;

use crate::Finding;

/// The result of a check. In each list, the worst comes first.
#[derive(Default)]
pub struct Judgement {
    pub findings: Vec<Finding>,
    /// What a waiver lets pass. Each has its [`Finding::waiver`].
    pub waived: Vec<Finding>,
}

impl Judgement {
    /// Only what `earlier` did not say.
    #[must_use]
    pub fn since(self, earlier: &Self) -> Self {
        Self {
            findings: introduced(self.findings, &earlier.findings),
            waived: introduced(self.waived, &earlier.waived),
        }
    }

    /// With the findings of the same files under another policy. Where both have one, the worse
    /// counts, and what either does not waive is not waived.
    #[must_use]
    pub fn or_stricter(self, other: Vec<Finding>) -> Self {
        let more = unsaid(other, &self.findings);
        let findings = Finding::arrange([unsaid(self.findings, &more), more].concat());
        Self { waived: unsaid(self.waived, &findings), findings }
    }
}

/// Several files' results as one.
impl FromIterator<Self> for Judgement {
    fn from_iter<I: IntoIterator<Item = Self>>(all: I) -> Self {
        let (mut findings, mut waived) = (Vec::new(), Vec::new());
        for each in all {
            findings.extend(each.findings);
            waived.extend(each.waived);
        }
        Self { findings: Finding::arrange(findings), waived: Finding::arrange(waived) }
    }
}

impl From<Vec<Finding>> for Judgement {
    fn from(findings: Vec<Finding>) -> Self {
        Self { findings, waived: Vec::new() }
    }
}

/// Those of `findings` that say more than `others` do of the same place.
fn unsaid(findings: Vec<Finding>, others: &[Finding]) -> Vec<Finding> {
    let mut by_place = BTreeMap::<_, [Vec<Finding>; 2]>::new();
    for finding in findings {
        by_place.entry(finding.span.place()).or_default()[0].push(finding);
    }
    for other in others {
        by_place.entry(other.span.place()).or_default()[1].push(other.clone());
    }
    Finding::arrange(
        by_place.into_values().flat_map(|[own, said]| introduced(own, &said)).collect(),
    )
}

/// Those of `findings` that say anything, in themselves or their related ones, that `earlier`
/// did not. Places do not count, since lines move; a second finding like an earlier one does.
fn introduced(mut findings: Vec<Finding>, earlier: &[Finding]) -> Vec<Finding> {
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
        let parts = finding.with_related();
        let statements = parts.flat_map(|part| {
            let whole = part.statements.is_empty().then(|| (part.message.clone(), part.severity));
            part.statements.iter().cloned().chain(whole).map(|statement| (part.rule.id, statement))
        });
        statements.map(move |(rule, (message, severity))| {
            ((rule, environment.clone(), message), severity)
        })
    })
}
