//! The reach graph and the rules that run on it.
//!
//! The graph is built from each environment's grants. Rules then read it and the model, and ask a
//! [`Checkout`] for facts; this crate does no I/O of its own. `verdict` applies policy and waivers,
//! and folds findings with one cause into one.

mod agents;
mod binds;
mod case;
mod claim;
mod context;
mod covers;
pub mod diff;
mod enforcement;
mod finding;
mod firewall;
mod hosts;
mod judgement;
mod ordinary;
mod overview;
mod pivots;
mod places;
mod policy;
mod reach;
mod repair;
mod rules;
mod services;
#[cfg(test)]
mod tests;
mod verdict;
mod words;

pub use agents::across_files;
pub use case::Case;
pub use claim::{Claim, Extent};
pub use enforcement::*;
use envc_facts::Checkout;
use envc_schema::Sources;
use envc_schema::model::{Date, Definition};
pub use finding::Finding;
pub use firewall::{StartupFirewall, startup_firewall};
pub use judgement::{Judgement, Sifted};
pub use overview::{Form, Overview, Reached, ReachedKind, overview};
pub use policy::Policies;
pub use reach::secrets::is_credential_store;
pub use repair::judge_repair;
pub use rules::{ContainerFix, FAMILIES, Family, Rule, all as all_rules, rule, rule_ids};

/// All that a check depends on, besides the definition.
pub struct Inputs<'a> {
    pub sources: &'a Sources,
    pub checkout: &'a Checkout<'a>,
    pub policies: &'a Policies,
    pub today: Date,
    /// What will start the environments, if that is known.
    pub target: Option<Target>,
}

/// Runs every rule on every environment.
pub fn check(definition: &Definition, inputs: &Inputs) -> Judgement {
    judge(definition, inputs, verdict::Verdict::new(definition, inputs))
}

/// Applies the policies' levels and waivers to a finding that belongs to no definition.
pub fn check_alone(finding: Finding, inputs: &Inputs) -> Judgement {
    verdict::Verdict::new(&Definition::default(), inputs).alone(finding)
}

fn judge(definition: &Definition, inputs: &Inputs, mut verdict: verdict::Verdict) -> Judgement {
    let services = services::Services::new(definition, inputs.sources, inputs.checkout);
    let context = |index| context::Context::new(definition, &services, index, inputs);
    let contexts: Vec<_> = (0..services.all.len()).map(context).collect();
    services.pivots.get_or_init(|| pivots::find(&contexts));
    let mut found: Vec<_> = contexts.iter().map(|_| Vec::new()).collect();
    for rule in rules::all() {
        for (context, found) in contexts.iter().zip(&mut found) {
            let mut hits = Vec::new();
            match (context.agent().is_some(), rule.has(rules::Property::OfAgents)) {
                (true, true) | (false, false) => (rule.check)(context, &mut hits),
                (true, false) => agents::check(rule, context, &mut hits),
                (false, true) => {}
            }
            found.extend(hits.into_iter().map(|hit| (rule, hit)));
        }
    }
    for (context, hits) in contexts.iter().zip(found) {
        verdict.judge(context.service, hits);
    }
    let mut judgement = verdict.finish();
    agents::complete(&mut judgement, definition, inputs.policies);
    judgement
}
