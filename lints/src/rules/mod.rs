//! The rules. Each is one file, with its explanation and its cases, listed by its family.

mod combinations;
mod credentials;
mod host_execution;
mod mounts;
mod network;
mod own;
mod privileges;
mod review;
mod sockets;
mod state;

use envc_schema::model::Severity;

use crate::context::Context;
use crate::finding::Hit;

/// In the order in which they run: combinations follow the paths that the others found.
pub const FAMILIES: &[Family] = &[
    host_execution::FAMILY,
    sockets::FAMILY,
    mounts::FAMILY,
    credentials::FAMILY,
    network::FAMILY,
    privileges::FAMILY,
    state::FAMILY,
    review::FAMILY,
    combinations::FAMILY,
    own::FAMILY,
];

/// Ids that a waiver or a policy may name, but that `check` does not report, and what each is for.
pub const RESERVED: &[(&str, &str)] = &[
    ("editor-credential-forwarding", "An attached editor passes on the host's logins"),
    ("firewall-agent-removable", "The agent can undo a firewall in its own guest"),
    ("firewall-gap", "A firewall script leaves a protocol or a port open"),
    ("image-stale", "The locked packages are older than permitted"),
    ("image-unpinned", "A base image has no digest"),
    ("neighbour-pivot", "A neighbouring service has rights that the agent lacks"),
    ("port-published-wide", "A port is published beyond the host's loopback"),
    ("runtime-socket-proxy", "A neighbouring service relays the runtime's socket"),
    ("secret-build-arg", "A secret is passed as a build argument"),
    ("target-cannot-enforce", "A target cannot enforce a written restriction"),
];

pub(crate) const ANALYSIS_INCOMPLETE: &Rule = &combinations::analysis_incomplete::RULE;
pub(crate) const INVALID_INPUT: &Rule = &own::invalid_input::RULE;
pub(crate) const POLICY_VIOLATION: &Rule = &own::policy_violation::RULE;
pub(crate) const WAIVER_EXPIRED: &Rule = &own::waiver_expired::RULE;
pub(crate) const WAIVER_UNUSED: &Rule = &own::waiver_unused::RULE;

/// Rules about one kind of danger.
pub struct Family {
    pub title: &'static str,
    pub rules: &'static [Rule],
}

/// One thing that `check` looks for.
///
/// A case is the body of an environment. Each `--- PATH` line after it starts a file of the
/// repository, and `--- PATH -> TARGET` makes a link.
#[derive(Debug)]
pub struct Rule {
    pub id: &'static str,
    /// The usual severity; `details` names the exceptions.
    pub severity: Severity,
    pub summary: &'static str,
    /// The danger, as every finding states it.
    pub why: &'static str,
    pub fix: &'static str,
    /// What exactly triggers the rule.
    pub details: &'static str,
    /// Cases that it reports, and how severely.
    pub fires: &'static [(Severity, &'static str)],
    /// Cases that it must not report.
    pub passes: &'static [&'static str],
    pub(crate) check: fn(&Context, &mut Vec<Hit>),
}

impl Rule {
    /// A file cannot excuse its own mistakes, nor its breach of a policy.
    pub fn is_waivable(&self) -> bool {
        !own::FAMILY.rules.iter().any(|rule| rule.id == self.id)
    }

    /// A broad mount explains all else that is found on its line, so it is reported first.
    pub(crate) fn is_root_cause(&self) -> bool {
        mounts::FAMILY.rules.iter().any(|rule| rule.id == self.id)
    }
}

pub(crate) fn all() -> impl Iterator<Item = &'static Rule> {
    FAMILIES.iter().flat_map(|family| family.rules)
}

pub fn rule(id: &str) -> Option<&'static Rule> {
    all().find(|rule| rule.id == id)
}

/// Every id that a waiver or a policy may name.
pub fn rule_ids() -> Vec<&'static str> {
    all().map(|rule| rule.id).chain(RESERVED.iter().map(|(id, _)| *id)).collect()
}

/// What nearly every rule needs.
mod prelude {
    pub(super) use envc_schema::model::Severity::{Error, Note, Warning};
    pub(super) use envc_schema::model::*;

    pub(super) use super::{Family, Rule};
    pub(super) use crate::context::Context;
    pub(super) use crate::finding::Hit;
    pub(super) use crate::places::{contains, file_name, place};
    pub(super) use crate::reach::{Edge, Node};
}
