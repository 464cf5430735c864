//! The reach graph and the rules that run on it.
//!
//! Rules read the model and ask a [`Checkout`] for facts; this crate does no I/O of its own. Each
//! rule adds what it finds to the graph, so later rules can follow paths that span several
//! causes. `verdict` then applies policy and waivers, and folds findings with one cause into one.

mod binds;
mod context;
pub mod diff;
mod finding;
mod hosts;
mod places;
mod reach;
mod rules;
#[cfg(test)]
mod tests;
mod since;
mod verdict;

use std::path::PathBuf;

use envc_facts::Checkout;
use envc_schema::Sources;
use envc_schema::model::{Date, Definition, Policy};
pub use finding::Finding;
pub use rules::{FAMILIES, Family, RESERVED, Rule, rule, rule_ids};
pub use since::introduced;

/// All that a check depends on, besides the definition.
pub struct Inputs<'a> {
    pub sources: &'a Sources,
    pub checkout: &'a Checkout<'a>,
    pub policies: &'a Policies,
    pub today: Date,
}

/// The policies in force. Where there is a machine's, the project's can only tighten it.
#[derive(Default)]
pub struct Policies {
    pub machine: Option<Policy>,
    pub project: Option<Policy>,
    /// Where they were read from.
    pub files: Vec<PathBuf>,
}

impl Policies {
    fn iter(&self) -> impl Iterator<Item = &Policy> {
        self.machine.iter().chain(&self.project)
    }
}

/// Runs every rule on every environment. The worst finding comes first.
pub fn check(definition: &Definition, inputs: &Inputs) -> Vec<Finding> {
    let mut verdict = verdict::Verdict::new(definition, inputs);
    for environment in definition.environments.iter().chain(&definition.templates) {
        let mut context = context::Context::new(definition, environment, inputs);
        let mut traced = Vec::new();
        for rule in rules::all() {
            let mut hits = Vec::new();
            (rule.check)(&context, &mut hits);
            for hit in hits {
                let severity = hit.severity.unwrap_or(rule.severity);
                let trail = context.reach.add(&hit, severity);
                traced.push((rule, hit, context.reach.describe(&trail)));
            }
        }
        verdict.judge(environment, traced);
    }
    verdict.finish()
}
