//! The rules. Each is one file, with its explanation and its cases, listed by its family.

mod agents;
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

use envc_schema::model::{Keyword, Severity};

use crate::context::Context;
use crate::finding::Hit;
pub(crate) use own::image_stale::{date_of, is_in_future};

/// In the order in which they run. `analysis-incomplete` reports what those before it could not read.
pub const FAMILIES: &[Family] = &[
    agents::FAMILY,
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

pub(crate) const ANALYSIS_INCOMPLETE: &Rule = &combinations::analysis_incomplete::RULE;
pub(crate) const INVALID_INPUT: &Rule = &own::invalid_input::RULE;
pub(crate) const POLICY_UNUSED: &Rule = &own::policy_unused::RULE;
pub(crate) const POLICY_VIOLATION: &Rule = &own::policy_violation::RULE;
pub(crate) const WAIVER_EXPIRED: &Rule = &own::waiver_expired::RULE;
pub(crate) const WAIVER_UNUSED: &Rule = &own::waiver_unused::RULE;

/// Rules about one kind of danger.
pub struct Family {
    pub title: &'static str,
    pub rules: &'static [Rule],
}

/// One thing that `check` looks for.
#[derive(Debug)]
pub struct Rule {
    pub id: &'static str,
    /// The usual severity; `details` names the exceptions.
    pub severity: Severity,
    pub(crate) properties: &'static [Property],
    pub summary: &'static str,
    /// The danger, as every finding states it.
    pub why: &'static str,
    pub fix: &'static str,
    pub container_fix: ContainerFix,
    /// What exactly triggers the rule.
    pub details: &'static str,
    /// Each starts on a line with `error:`, `warning:`, `note:` or `passes:`, and goes on in the
    /// lines that are indented further. [`Case`](crate::Case) describes the rest.
    pub(crate) cases: &'static str,
    pub(crate) check: fn(&Context, &mut Vec<Hit>),
}

/// A way in which a rule's findings are treated unlike the rest.
#[derive(Debug, PartialEq)]
pub(crate) enum Property {
    /// A file cannot excuse its own mistakes, nor its breach of a policy.
    Unwaivable,
    /// It matters as much in a service where the agent does not work.
    EveryService,
    /// It explains all else that is found on its line, so it is reported first.
    RootCause,
    /// It is not about what the agent can do, so a new finding widens nothing in `diff`.
    GrantsNothing,
    /// Its check runs on agents' own settings and CI jobs, and on nothing else.
    OfAgents,
}

/// What stands in for a rule's `fix` in a devcontainer, a Compose file or a Dockerfile.
#[derive(Debug)]
pub enum ContainerFix {
    Same,
    All(&'static str),
    Each { devcontainer: &'static str, compose: &'static str },
}

impl Rule {
    /// The fix for a line of a container's definition, which is JSON or else not.
    pub(crate) fn fix_in_container(&self, is_json: bool) -> &'static str {
        match self.container_fix {
            ContainerFix::Same => self.fix,
            ContainerFix::Each { devcontainer, .. } if is_json => devcontainer,
            ContainerFix::All(fix) | ContainerFix::Each { compose: fix, .. } => fix,
        }
    }

    /// Each case, and how severely it is reported, if it is.
    pub fn cases(&self) -> Vec<(Option<Severity>, String)> {
        let mut all = Vec::<(_, String)>::new();
        for line in self.cases.trim_end().lines().skip(1) {
            if let Some((more, (_, case))) = line.strip_prefix("            ").zip(all.last_mut()) {
                *case += &format!("\n{more}");
                continue;
            }
            let (label, start) = line.trim_start().split_once(": ").unwrap_or_default();
            let severity = Severity::ALL.iter().find(|(word, _)| *word == label).map(|it| it.1);
            assert!(severity.is_some() || label == "passes", "{}: {line}", self.id);
            all.push((severity, start.into()));
        }
        all
    }

    pub(crate) fn has(&self, property: Property) -> bool {
        self.properties.contains(&property)
    }

    pub fn is_waivable(&self) -> bool {
        !self.has(Property::Unwaivable)
    }
}

/// In the order in which they run.
pub fn all() -> impl Iterator<Item = &'static Rule> {
    FAMILIES.iter().flat_map(|family| family.rules)
}

pub fn rule(id: &str) -> Option<&'static Rule> {
    all().find(|rule| rule.id == id)
}

/// Every id that a waiver or a policy may name.
pub fn rule_ids() -> Vec<&'static str> {
    all().map(|rule| rule.id).collect()
}

/// What the rules share: the model, the ends of the graph, and how to report.
mod prelude {
    pub(super) use envc_schema::grants::{Ability, Actor, Grant, Resource, Secret};
    pub(super) use envc_schema::model::Severity::{Error, Note, Warning};
    pub(super) use envc_schema::model::*;
    pub(super) use envc_schema::{FileId, Span, Spanned};

    pub(super) use super::{ContainerFix, Family, Property, Rule};
    pub(super) use crate::binds::{Bind, Route};
    pub(super) use crate::context::Context;
    pub(super) use crate::finding::{Hit, Topic};
    pub(super) use crate::places::{canonical, contains, file_name, is_within, place};
    pub(super) use crate::reach::controls::{Control, Socket};
    pub(super) use crate::reach::network::Exit;
    pub(super) use crate::reach::pushes::Push;
    pub(super) use crate::reach::secrets::Origin;
    pub(super) use crate::reach::{self, Edge};
    pub(super) use crate::words::has_word;
}
