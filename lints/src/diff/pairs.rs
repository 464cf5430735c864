//! Which environment of the old side is which of the new.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use envc_facts::Checkout;
use envc_schema::lock::LockedEnvironment;
use envc_schema::model::{Anchor, Date, Definition, Environment, HostPath};
use envc_schema::{FileId, Sources, Span};

use super::grants::{Members, Reader};
use super::statement::Statement;
use super::{Compared, Side, overlap};
use crate::places::{canonical, descent};
use crate::rules::{POLICY_VIOLATION, Property};
use crate::verdict::Verdict;
use crate::{Finding, Inputs, Judgement, Policies};

/// The old and the new; one is absent if the environment was added or removed.
type Pair<'a> = (Option<Member<'a>>, Option<Member<'a>>);

/// An environment, with what it says and what the rules find in it.
pub(super) struct Member<'a> {
    compared: &'a Compared,
    pub environment: &'a Environment,
    pub statements: Vec<Statement>,
    findings: Vec<Finding>,
}

impl Member<'_> {
    /// Findings about what the agent can do, related ones included.
    pub(super) fn dangers(&self) -> impl Iterator<Item = &Finding> {
        let all = self.findings.iter().flat_map(Finding::with_related);
        all.filter(|finding| !finding.rule.has(Property::GrantsNothing))
    }

    pub(super) fn findings_at(&self, span: Option<Span>) -> Vec<Finding> {
        let here =
            self.dangers().filter(|finding| span.is_some_and(|span| overlap(span, finding.span)));
        let mut here: Vec<_> = here.cloned().collect();
        here.sort_by_key(|it| std::cmp::Reverse((it.severity, it.rule.id == POLICY_VIOLATION.id)));
        here
    }

    pub(super) fn locked(&self) -> impl Iterator<Item = (FileId, &LockedEnvironment)> {
        let lock = self.compared.lock.iter();
        let entries = lock.flat_map(|(file, all)| all.iter().map(|entry| (*file, entry)));
        entries.filter(|(_, entry)| entry.name == self.environment.name.value)
    }
}

pub(super) fn pair<'a>(
    old: &'a Side,
    new: &'a Side,
    judges: &[Policies],
    sources: &'a Sources,
    today: Date,
) -> Vec<Pair<'a>> {
    let names = |side: &'a Side| -> BTreeSet<_> {
        let all = side.definitions.iter().flat_map(|each| environments(&each.definition));
        all.map(|each| &each.name.value).collect()
    };
    let lasting: BTreeSet<_> = names(old).intersection(&names(new)).copied().collect();
    let root = canonical(&HostPath::from_absolute(&new.repository.root));
    let [mut old, mut new] =
        [old, new].map(|side| members(side, &root, &lasting, judges, sources, today));

    // By file and name; then what was renamed, what was moved, and a last pair that is neither.
    let file = |member: &Member| {
        member.compared.definition.files.first().map(|file| sources.get(*file).path.as_path())
    };
    let mut environments = Vec::new();
    for (by_file, by_name) in [(true, true), (true, false), (false, true), (false, false)] {
        let mut groups: BTreeMap<_, [Vec<Member>; 2]> = BTreeMap::new();
        for (side, members) in [&mut old, &mut new].into_iter().enumerate() {
            for member in members.drain(..) {
                let name = by_name.then_some(&member.environment.name.value);
                // One agent's settings never turn into another's, or into a guest.
                let stays = member.environment.agent.is_some() && !by_name;
                let key = (file(&member).filter(|_| by_file || stays), name);
                groups.entry(key).or_default()[side].push(member);
            }
        }
        for [mut before, mut after] in groups.into_values() {
            if before.len() == 1 && after.len() == 1 {
                environments.push((before.pop(), after.pop()));
            }
            old.extend(before);
            new.extend(after);
        }
    }
    environments.extend(old.into_iter().map(|member| (Some(member), None)));
    environments.extend(new.into_iter().map(|member| (None, Some(member))));
    environments
}

fn environments(definition: &Definition) -> impl Iterator<Item = &Environment> {
    definition.environments.iter().chain(&definition.templates)
}

fn members<'a>(
    side: &'a Side,
    root: &HostPath,
    lasting: &BTreeSet<&String>,
    judges: &[Policies],
    sources: &Sources,
    today: Date,
) -> Vec<Member<'a>> {
    let (checkout, mut members) = (Checkout::new(side.repository), Vec::new());
    // A copy of a file that is kept elsewhere still speaks of the same repository.
    let own_root = canonical(checkout.root());
    let real = |path: &HostPath| {
        let found = canonical(&checkout.resolve(path));
        let inside = descent(&own_root, &found).filter(|_| path.anchor == Anchor::Repository);
        inside.map_or(found, |rest| root.join(&rest.join("/")))
    };
    for compared in &side.definitions {
        let judged = |policies: &Policies| {
            let inputs = &Inputs { sources, checkout: &checkout, policies, today, target: None };
            let verdict = Verdict::new(&compared.definition, inputs).despite_waivers();
            crate::judge(&compared.definition, inputs, verdict).findings
        };
        let strictest =
            judges.iter().map(judged).fold(Judgement::default(), Judgement::or_stricter);
        let all = if judges.is_empty() { judged(&Policies::default()) } else { strictest.findings };
        let mut findings: BTreeMap<String, Vec<Finding>> = BTreeMap::new();
        for mut finding in all {
            finding.related.iter_mut().for_each(|related| related.environments.clear());
            for name in std::mem::take(&mut finding.environments) {
                findings.entry(name).or_default().push(finding.clone());
            }
        }

        let networks = &network_members(&compared.definition, lasting);
        let reader =
            Reader { repository: side.repository, sources, real: &real, members: networks };
        members.extend(environments(&compared.definition).map(|environment| Member {
            compared,
            environment,
            statements: reader.statements(environment),
            findings: findings.remove(&environment.name.value).unwrap_or_default(),
        }));
    }
    members
}

fn network_members(definition: &Definition, lasting: &BTreeSet<&String>) -> Members {
    let mut members = Members::new();
    for Environment { name, container, .. } in &definition.environments {
        let networks = container.iter().flat_map(|container| &container.networks);
        for network in networks.filter(|_| lasting.contains(&name.value)) {
            Rc::make_mut(members.entry(network.name.clone()).or_default())
                .insert(name.value.clone());
        }
    }
    members
}
