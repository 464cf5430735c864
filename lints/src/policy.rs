//! The policies in force, and the set of grants that each permits.

mod hosts;
mod packages;
mod requirements;
mod servers;
mod sources;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

use envc_schema::grants::{Ability, Resource};
use envc_schema::model::{Ban, Duration, Policy, Severity};
use envc_schema::{Span, Spanned};

use crate::context::Context;
use crate::finding::Hit;

/// Where there is a machine's policy, the project's can only tighten it.
#[derive(Clone, Default)]
pub struct Policies {
    pub machine: Option<Policy>,
    pub project: Option<Policy>,
    /// Where they were read from.
    pub files: Vec<PathBuf>,
    /// The name of the repository that is judged, for waivers that are given to one alone.
    pub repository: Option<String>,
}

impl Policies {
    pub fn iter(&self) -> impl Iterator<Item = &Policy> {
        self.above_project().chain(&self.project)
    }

    /// The machine's policy and every imported one. None of them can weaken another, since the
    /// repository chooses its imports.
    pub fn above_project(&self) -> impl Iterator<Item = &Policy> {
        let imports = self.machine.iter().chain(&self.project).flat_map(|policy| &policy.imports);
        self.machine.iter().chain(imports.filter_map(|it| Some(&it.policy.as_ref()?.0)))
    }

    /// The policies whose waivers `policy` may limit: itself, the repository's, and, unless it is
    /// the repository's, those that the repository imports.
    pub(crate) fn limited_by<'a>(&'a self, policy: &'a Policy) -> impl Iterator<Item = &'a Policy> {
        let is_project = |it: &Policy| self.project.iter().any(|own| std::ptr::eq(own, it));
        let is_chosen = |it: &Policy| {
            let imports = self.project.iter().flat_map(|own| &own.imports);
            imports.flat_map(|import| &import.policy).any(|(own, _)| std::ptr::eq(own, it))
        };
        let is_limited = |it: &&Policy| {
            std::ptr::eq(*it, policy) || is_project(it) || (is_chosen(it) && !is_project(policy))
        };
        Vec::from_iter(self.iter().filter(is_limited)).into_iter()
    }
}

/// The most that an environment may grant. What the policy does not limit is here with no line.
pub(crate) fn permitted(policy: &Policy) -> Vec<(Ability, Option<Span>)> {
    let Policy { waiver_limit, credential_limit, image_age_limit, images, egress, .. } = policy;
    let limit = |resource, limit: &Option<Spanned<Duration>>| {
        let (seconds, span) = limit.as_ref().map(|limit| (limit.0 as f64, limit.span)).unzip();
        (Ability::Consume(resource, seconds), span)
    };
    let mut all = vec![
        limit(Resource::WaiverLifetime, waiver_limit),
        limit(Resource::SecretLifetime, credential_limit),
        limit(Resource::PackageAge, image_age_limit),
    ];
    all.extend(images.iter().map(|it| (Ability::Pull(it.value.clone()), Some(it.span))));
    all.extend(images.is_empty().then(|| (Ability::Pull("*".into()), None)));
    let allowed = egress.iter().flat_map(|egress| &egress.value);
    all.extend(allowed.map(|it| (Ability::Connect(it.value.clone()), Some(it.span))));
    all.extend(egress.is_none().then_some((Ability::Route, None)));
    all
}

/// What breaks the owners' own rules. Each hit's `see` is the line of the rule.
pub(crate) fn breaches(cx: &Context, policy: &Policy) -> Vec<Hit> {
    let mut all = Vec::new();
    let mut add = |rule: Span, hits: Vec<Hit>| {
        all.extend(hits.into_iter().map(|hit| hit.see(rule, "the policy's rule")));
    };
    for requirement in &policy.requirements {
        add(requirement.span, Vec::from_iter(requirements::unmet(cx, policy, requirement)));
    }
    let installed = std::cell::OnceCell::new();
    for ban in &policy.bans {
        let hits = match &ban.value {
            Ban::Host(host) => hosts::reaching(cx, host),
            Ban::Package { name, ecosystem } => {
                installed.get_or_init(|| packages::Installed::of(cx)).banned(name, *ecosystem)
            }
        };
        add(ban.span, hits);
    }
    if let Some(limit) = policy.source_limit() {
        add(limit.span, sources::outside(cx, policy, &limit.value));
    }
    if let Some(egress) = &policy.egress {
        add(egress.span, hosts::outside(cx, policy, &egress.value));
    }
    if let Some(permitted) = &policy.mcp {
        add(permitted.span, servers::unlisted(cx, &permitted.value));
    }
    all
}

/// For what a file does not show either way. It must not pass for compliant.
fn unseen(span: Span, message: impl Into<String>) -> Hit {
    Hit::new(span, message).severity(Severity::Warning).on("unchecked")
}
