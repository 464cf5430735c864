//! Judges a change that repairs a broken policy.
//!
//! A change is held to the policy from before it, so that it cannot approve itself. A broken policy
//! can judge nothing. So its repair must leave the environments no wider than they were, and what
//! it drops of the lines that could be read is reported.

use envc_schema::model::{Date, Severity};
use envc_schema::{Sources, Span};

use crate::diff::{Direction, Side, diff};
use crate::finding::{Finding, Hit};
use crate::rules::{ANALYSIS_INCOMPLETE, POLICY_VIOLATION};

/// `old.policy` is what can be read of the broken one, and `policy` is where to report on the
/// repair. Where the old definition is broken too, both sides have none.
pub fn judge_repair(
    old: &Side,
    new: &Side,
    policy: Span,
    sources: &Sources,
    today: Date,
) -> Vec<Finding> {
    let compare = "Compare the two versions, and make sure that no limit was lost.";
    let remark = |span, message: &str, severity| {
        Finding::new(ANALYSIS_INCOMPLETE, Hit::new(span, message).help(compare).severity(severity))
    };
    let is_compared = old.policy.is_some() && !new.definitions.is_empty();
    let message =
        "the earlier policy has mistakes, so this change is checked against the fixed one";
    let mut findings =
        vec![remark(policy, message, if is_compared { Severity::Note } else { Severity::Warning })];

    // To `diff` another image is neutral, but a policy may limit images.
    let environments = new.definitions.iter().flat_map(|each| &each.definition.environments);
    let images = Vec::from_iter(environments.flat_map(|environment| {
        let pulled = environment.container.iter().flat_map(|container| &container.build.images);
        pulled.map(|image| image.span).chain(environment.image.base.iter().map(|base| base.span))
    }));
    for change in diff(old, new, &[], sources, today).changes {
        let widens = change.direction == Direction::Widens;
        if change.environment.is_none() && widens && old.policy.is_some() {
            let message = format!("after this fix, {}", change.message);
            findings.push(remark(change.span, &message, Severity::Warning));
        } else if change.environment.is_some() && (widens || images.contains(&change.span)) {
            let message = format!("{}, while the policy is broken", change.message);
            let help = "Fix the policy in a change of its own, and then make this one.";
            findings
                .push(Finding::new(POLICY_VIOLATION, Hit::new(change.span, message).help(help)));
        }
    }
    findings
}
