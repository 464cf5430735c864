//! What a check found, and how two checks compare.

use std::collections::{BTreeMap, BTreeSet};

use crate::Finding;
use crate::claim::{Claim, matched};
use crate::verdict::fold;

/// Findings, less those that were known.
pub struct Sifted {
    pub new: Vec<Finding>,
    /// How many were known, counted before folding.
    pub hidden: usize,
    /// What was known and answers for no finding.
    pub stale: Vec<Claim>,
}

impl Sifted {
    /// `claim` must spell a finding as `known` does.
    pub fn of(findings: Vec<Finding>, known: &[Claim], claim: &dyn Fn(&Finding) -> Claim) -> Self {
        sift(findings, known, claim)
    }

    /// What a later check may take as known. That is never a mistake in the input.
    pub fn known(findings: &[Finding], claim: &dyn Fn(&Finding) -> Claim) -> Vec<Claim> {
        let parts = findings.iter().flat_map(|it| unfolded(std::slice::from_ref(it)));
        parts.filter(|part| !part.is_invalid_input()).map(|part| claim(&part)).collect()
    }
}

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
        // Whoever runs the check chooses the revision, so no policy stands against this.
        let claim = |finding: &Finding| Claim { is_firm: false, ..Claim::of(finding) };
        let new = |now: Vec<Finding>, then: &[Finding]| {
            sift(now, &Sifted::known(then, &claim), &claim).new
        };
        Self {
            findings: new(self.findings, &earlier.findings),
            waived: new(self.waived, &earlier.waived),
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
fn unsaid(mut findings: Vec<Finding>, others: &[Finding]) -> Vec<Finding> {
    let mut by_place = BTreeMap::<_, Vec<Claim>>::new();
    for other in others {
        let parts = unfolded(std::slice::from_ref(other));
        by_place.entry(other.span.place()).or_default().extend(parts.iter().map(Claim::of));
    }
    findings.retain(|finding| {
        let claims = Vec::from_iter(unfolded(std::slice::from_ref(finding)).iter().map(Claim::of));
        let said = by_place.get(&finding.span.place());
        said.is_none_or(|said| matched(&claims, said).contains(&None))
    });
    Finding::arrange(findings)
}

/// Each thing that `findings` say, once.
fn unfolded(findings: &[Finding]) -> Vec<Finding> {
    let mut seen = BTreeSet::new();
    let mut parts = Vec::from_iter(findings.iter().flat_map(Finding::unfolded));
    parts.retain(|it| seen.insert((it.owner, it.span.place(), Claim::of(it))));
    parts
}

/// The comparison is of what was found before folding, so an old finding neither hides a new one
/// on its line nor comes back with it.
fn sift(findings: Vec<Finding>, known: &[Claim], claim: &dyn Fn(&Finding) -> Claim) -> Sifted {
    let parts = Vec::from_iter(findings.iter().map(|it| unfolded(std::slice::from_ref(it))));
    let matches = matched(&Vec::from_iter(parts.iter().flatten().map(claim)), known);
    let used = BTreeSet::from_iter(matches.iter().flatten().copied());
    let (mut answers, mut new, mut hidden) = (matches.iter(), Vec::new(), 0);
    for (finding, mut parts) in findings.into_iter().zip(parts) {
        let count = parts.len();
        parts.retain(|_| answers.next().is_none_or(Option::is_none));
        if parts.len() == count || finding.is_invalid_input() {
            new.push(finding);
            continue;
        }
        hidden += count - parts.len();
        let mut by_cause = BTreeMap::<_, Vec<Finding>>::new();
        for part in parts {
            by_cause.entry((part.span, part.environments.clone())).or_default().push(part);
        }
        new.extend(by_cause.into_values().flat_map(fold));
    }
    let stale = known.iter().enumerate().filter(|(at, _)| !used.contains(at));
    Sifted { new: Finding::arrange(new), hidden, stale: stale.map(|(_, it)| it.clone()).collect() }
}
