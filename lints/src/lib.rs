//! The reach graph and the rules that run on it.
//!
//! Rules read the model and ask a [`Checkout`] for facts; this crate does no I/O of its own. Each
//! rule adds what it finds to the graph, so later rules can follow paths that span several
//! causes. `verdict` then applies policy and waivers, and folds findings with one cause into one.

mod binds;
mod case;
mod context;
pub mod diff;
mod enforcement;
mod finding;
mod firewall;
mod hosts;
mod judgement;
mod pivots;
mod places;
mod reach;
mod repair;
mod rules;
mod services;
mod shell;
#[cfg(test)]
mod tests;
mod verdict;
mod words;

use std::path::PathBuf;

pub use case::Case;
pub use enforcement::{Cell, ENFORCEMENT, Row, Shortfall, Target};
use envc_facts::Checkout;
use envc_schema::Sources;
use envc_schema::model::{Date, Definition, Policy};
pub use finding::Finding;
pub use judgement::Judgement;
pub use repair::judge_repair;
pub use rules::{ContainerFix, FAMILIES, Family, Rule, rule, rule_ids};

/// All that a check depends on, besides the definition.
pub struct Inputs<'a> {
    pub sources: &'a Sources,
    pub checkout: &'a Checkout<'a>,
    pub policies: &'a Policies,
    pub today: Date,
    /// What will start the environments, if that is known.
    pub target: Option<Target>,
}

/// The policies in force. Where there is a machine's, the project's can only tighten it.
#[derive(Clone, Default)]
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

/// Runs every rule on every environment.
pub fn check(definition: &Definition, inputs: &Inputs) -> Judgement {
    judge(definition, inputs, verdict::Verdict::new(definition, inputs))
}

/// Applies the policies' levels and waivers to a finding that belongs to no definition.
pub fn check_alone(finding: Finding, inputs: &Inputs) -> Judgement {
    let nothing = Definition { environments: Vec::new(), templates: Vec::new(), files: Vec::new() };
    verdict::Verdict::new(&nothing, inputs).alone(finding)
}

fn judge(definition: &Definition, inputs: &Inputs, mut verdict: verdict::Verdict) -> Judgement {
    let services = services::Services::new(definition, inputs.sources, inputs.checkout);
    let context = |index| context::Context::new(definition, &services, index, inputs);
    let mut contexts: Vec<_> = (0..services.all.len()).map(context).collect();
    let (direct, combined) = rules::phases();
    let traced: Vec<_> = contexts.iter_mut().map(|context| trace(context, direct)).collect();
    services.pivots.get_or_init(|| pivots::find(&contexts));
    for (context, mut traced) in contexts.iter_mut().zip(traced) {
        traced.extend(trace(context, combined));
        verdict.judge(context.service, traced);
    }
    verdict.finish()
}

/// Runs rules on one environment, and adds the paths that they find to its graph.
fn trace(context: &mut context::Context, families: &'static [Family]) -> Vec<verdict::Traced> {
    let mut traced = Vec::new();
    for rule in families.iter().flat_map(|family| family.rules) {
        let mut hits = Vec::new();
        (rule.check)(context, &mut hits);
        for hit in hits {
            let trail = context.reach.add(rule, &hit);
            traced.push((rule, hit, context.reach.describe(&trail)));
        }
    }
    traced
}
