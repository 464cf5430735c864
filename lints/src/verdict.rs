//! Applies policy levels and waivers to the rules' hits, and folds those with one cause.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use envc_schema::model::{Definition, Environment, Host, HostPath, Policy, Severity, Waiver};
use envc_schema::{FileId, Span, Spanned};

use crate::claim::extents;
use crate::finding::{Finding, Gist, Hit, Topic};
use crate::ordinary::is_ordinary;
use crate::places::place;
use crate::rules::{self, Property, Rule, WAIVER_EXPIRED, WAIVER_UNUSED};
use crate::services::Service;
use crate::{Inputs, Judgement};

pub(crate) struct Verdict<'a> {
    definition: &'a Definition,
    inputs: &'a Inputs<'a>,
    findings: Vec<Finding>,
    waived: Vec<Finding>,
    heeds_waivers: bool,
    /// Where in `findings` each default is told, for all the services that leave it as it is.
    defaults: BTreeMap<Gist, usize>,
    /// The waivers that matched a hit, whether or not they cleared it.
    matched: BTreeSet<Span>,
}

impl<'a> Verdict<'a> {
    pub(crate) fn new(definition: &'a Definition, inputs: &'a Inputs<'a>) -> Self {
        let (findings, waived, defaults, matched) = Default::default();
        Self { definition, inputs, findings, waived, heeds_waivers: true, defaults, matched }
    }

    /// For a reviewer, who should see a danger even where a waiver lets it pass.
    pub(crate) fn despite_waivers(self) -> Self {
        Self { heeds_waivers: false, ..self }
    }

    /// Judges a finding that is in no environment.
    pub(crate) fn alone(mut self, finding: Finding) -> Judgement {
        match self.with_waiver(self.levelled(finding), None) {
            finding if finding.waiver.is_some() => self.waived.push(finding),
            finding => self.findings.push(finding),
        }
        Judgement { findings: self.findings, waived: self.waived }
    }

    /// Takes one environment's hits.
    pub(crate) fn judge(&mut self, service: &Service, hits: Vec<(&'static Rule, Hit)>) {
        let environment = service.environment;
        let is_default = |span, topic| {
            service.container().is_some()
                && matches!(topic, Topic::Network | Topic::User | Topic::Audit)
                && (span == environment.name.span
                    || service.joined_network().is_some_and(|joined| joined.span == span))
        };
        let mut by_cause = BTreeMap::<_, Vec<Finding>>::new();
        let mut by_waiver = BTreeMap::<_, Vec<Finding>>::new();
        for (rule, mut hit) in hits {
            let topic = if service.container().is_some() { hit.topic } else { Topic::Line };
            if service.container().is_some() && hit.help.is_none() {
                let is_json = self.inputs.sources.get(hit.span.file).name.ends_with(".json");
                hit = hit.help(rule.fix_in_container(is_json));
            }
            let (environments, is_latent) = (vec![environment.name.value.clone()], hit.is_latent);
            let owner = environment.name.span.file;
            let mut finding = Finding { environments, owner, ..Finding::new(rule, hit) };
            finding.extents = extents(&finding, &service.grants);
            if service.is_neighbour() && rule.is_waivable() && !rule.has(Property::EveryService) {
                // What a neighbour's defaults give the agent is for `neighbour-pivot` to say.
                if is_default(finding.span, topic) {
                    continue;
                }
                finding.severity = Severity::Note;
                finding.message = finding.message.replacen("the agent", "a neighbour", 1);
            }
            if service.is_neighbour()
                && topic != Topic::Pivot
                && let Some(start) = finding.path.first_mut()
            {
                *start = "neighbour".into();
            }
            finding.is_ordinary = !self.has_level(rule)
                && is_ordinary(&finding, topic, service, self.inputs.checkout);
            let finding = self.with_waiver(self.levelled(finding), Some(environment));
            let cause = (finding.span, topic, finding.is_ordinary);
            match finding.waiver.as_ref().map(|waiver| waiver.span) {
                _ if is_latent => {}
                // A waiver names one rule, so what it clears has no related findings.
                Some(waiver) => by_waiver.entry((finding.span, waiver)).or_default().push(finding),
                None => by_cause.entry(cause).or_default().push(finding),
            }
        }
        self.waived.extend(by_waiver.into_values().flat_map(fold));
        for ((span, topic, _), mut findings) in by_cause {
            self.findings.extend(fold(take_wider_mount(&mut findings)));
            for finding in fold(findings) {
                match is_default(span, topic) {
                    true => self.add_default(finding),
                    false => self.findings.push(finding),
                }
            }
        }
    }

    fn add_default(&mut self, finding: Finding) {
        let index = *self.defaults.entry(finding.gist()).or_insert(self.findings.len());
        let Some(told) = self.findings.get_mut(index) else { return self.findings.push(finding) };
        told.environments.extend(finding.environments);
        told.parts.extend(finding.parts);
        for related in finding.related {
            match told.related.iter_mut().find(|known| known.rule.id == related.rule.id) {
                Some(known) if known.severity < related.severity => *known = related,
                Some(_) => {}
                None => told.related.push(related),
            }
        }
    }

    pub(crate) fn finish(mut self) -> Judgement {
        let Definition { environments, templates, files, .. } = self.definition;
        let own = environments.iter().chain(templates).flat_map(|environment| &environment.waivers);
        for waiver in own.chain(self.policy_waivers()) {
            let is_own = files.contains(&waiver.span.file);
            let names_this =
                waiver.file.is_some() && files.iter().any(|file| self.covers(waiver, *file));
            // A policy's waiver may be meant for another file, and a template's for its users.
            let should_match = ((is_own && templates.is_empty()) || names_this)
                && rules::rule(&waiver.rule).is_some();
            let finding = if let Some(until) = waiver.until.filter(|_| self.has_expired(waiver)) {
                let message = format!("the waiver of `{}` ended on {until}", waiver.rule);
                let expired = Finding::new(WAIVER_EXPIRED, Hit::new(waiver.span, message));
                Finding { is_from_date: true, ..expired }
            } else if should_match && !self.matched.contains(&waiver.span.place()) {
                let message = format!("this waiver of `{}` clears no finding", waiver.rule);
                Finding::new(WAIVER_UNUSED, Hit::new(waiver.span, message))
            } else {
                continue;
            };
            let is_firm = self.is_firm(&finding);
            self.findings.push(Finding { is_firm, ..self.levelled(finding) });
        }
        let [findings, waived] = [self.findings, self.waived].map(Finding::arrange);
        Judgement { findings, waived }
    }

    fn policy_waivers(&self) -> impl Iterator<Item = &'a Spanned<Waiver>> + use<'a> {
        let policies = self.inputs.policies;
        let all = policies.iter().flat_map(|policy| &policy.waivers);
        all.filter(move |it| it.repository.is_none() || it.repository == policies.repository)
    }

    /// Whether a baseline that hid the finding would get round a policy that does not permit one.
    fn is_firm(&self, finding: &Finding) -> bool {
        let is_breach = finding.rule.id == rules::POLICY_VIOLATION.id;
        self.inputs.policies.iter().filter(|policy| policy.permit.is_none()).any(|policy| {
            policy.counted_waivers.is_some()
                || policy.waiver_limit.is_some()
                || policy.forbid.iter().any(|id| id.value == finding.rule.id)
        }) || (is_breach && !self.permits_baseline(finding))
    }

    /// Whether the policy that the finding breaks has `permit baseline`.
    fn permits_baseline(&self, finding: &Finding) -> bool {
        let mut permits = self.inputs.policies.iter().flat_map(|policy| &policy.permit);
        permits.any(|it| finding.see.as_ref().is_some_and(|rule| rule.span.file == it.span.file))
    }

    /// Adds the words that a policy has for its rule at `span`.
    fn add_reason(&self, finding: &mut Finding, span: Span) {
        if let Some(reason) = self.inputs.policies.iter().find_map(|policy| policy.reason(span)) {
            let earlier = finding.reason.take().map(|it| it + "; ").unwrap_or_default();
            finding.reason = Some(format!("{earlier}{reason}"));
        }
    }

    fn forbidding(&self, rule: &Rule) -> Option<Span> {
        let mut forbidden = self.inputs.policies.iter().flat_map(|policy| &policy.forbid);
        forbidden.find(|id| id.value == rule.id).map(|id| id.span)
    }

    /// Whether a policy says how severe the rule's findings are.
    fn has_level(&self, rule: &Rule) -> bool {
        let mut levels = self.inputs.policies.iter().flat_map(|policy| &policy.levels);
        levels.any(|level| level.rule == rule.id) || self.forbidding(rule).is_some()
    }

    fn levelled(&self, mut finding: Finding) -> Finding {
        let level = |policy: &Policy| {
            let level = policy.levels.iter().find(|level| level.rule == finding.rule.id)?;
            Some(level.severity)
        };
        let policies = self.inputs.policies;
        let least = policies.above_project().map(|it| level(it).unwrap_or(finding.severity)).max();
        let of_project = policies.project.as_ref().and_then(level);
        if let Some(span) = broken_rule(&finding) {
            self.add_reason(&mut finding, span);
        }
        if let Some(span) = self.forbidding(finding.rule) {
            finding.severity = Severity::Error;
            self.add_reason(&mut finding, span);
            // A breach must keep the line that it breaks, which says whose policy that is.
            if finding.rule.id != rules::POLICY_VIOLATION.id {
                let label = "the policy forbids this, so no waiver counts";
                finding.see = Some(Box::new(span.with(label.into())));
            }
        } else if finding.rule.id != rules::POLICY_VIOLATION.id {
            finding.severity = least.max(of_project).unwrap_or(finding.severity);
        }
        finding
    }

    /// Gives the finding the waiver that clears it, if there is one.
    fn with_waiver(&mut self, mut finding: Finding, environment: Option<&Environment>) -> Finding {
        finding.is_firm = self.is_firm(&finding);
        // Only the policy that is broken can excuse that.
        let is_breach = finding.rule.id == rules::POLICY_VIOLATION.id;
        let broken = finding.see.as_ref().filter(|_| is_breach).map(|rule| rule.span.file);
        if !(finding.rule.is_waivable() || broken.is_some()) || !self.heeds_waivers {
            return finding;
        }
        let own = environment.into_iter().flat_map(|environment| &environment.waivers);
        let is_matching = |waiver: &&Spanned<Waiver>| {
            waiver.rule == finding.rule.id
                && broken.is_none_or(|file| waiver.span.file == file)
                && waiver.on.as_ref().is_none_or(|on| names_one_of(on, &finding.subjects))
                && (self.covers(waiver, finding.span.file)
                    || environment.is_some_and(|it| self.covers(waiver, it.name.span.file)))
        };
        let matching = Vec::from_iter(own.chain(self.policy_waivers()).filter(is_matching));
        self.matched.extend(matching.iter().map(|waiver| waiver.span.place()));
        if matching.is_empty() || self.forbidding(finding.rule).is_some() {
            return finding;
        }
        let mut counted = matching.clone();
        let strict = self.inputs.policies.iter().flat_map(|policy| &policy.counted_waivers);
        for Spanned { span, .. } in strict.filter(|_| broken.is_none()) {
            counted = matching.iter().copied().filter(|it| it.span.file == span.file).collect();
            if counted.is_empty() {
                finding.see = Some(Box::new(span.with("only this policy's waivers count".into())));
                self.add_reason(&mut finding, *span);
                return finding;
            }
            if counted.iter().all(|waiver| self.has_expired(waiver)) {
                break;
            }
        }
        let valid = counted.into_iter().find(|waiver| !self.has_expired(waiver));
        finding.is_from_date |= valid.is_none();
        Finding { waiver: valid.cloned().map(Box::new), ..finding }
    }

    fn covers(&self, waiver: &Waiver, file: FileId) -> bool {
        let path = HostPath::from_absolute(&self.inputs.sources.get(file).path);
        waiver.file.as_ref().is_none_or(|named| self.inputs.checkout.root().join(named) == path)
    }

    fn has_expired(&self, waiver: &Waiver) -> bool {
        waiver.until.is_some_and(|until| until < self.inputs.today)
    }
}

fn names_one_of(on: &str, subjects: &[String]) -> bool {
    let host = Host::parse(on).map_or(on.into(), |host| host.to_string());
    [on.into(), place(on).to_string(), host].iter().any(|spelling| subjects.contains(spelling))
}

/// That a bind reaches past the repository is news of its own, which must not be listed under the
/// worse findings that any bind of the repository has. A yet wider root cause does explain it.
fn take_wider_mount(findings: &mut Vec<Finding>) -> Vec<Finding> {
    let is_wider = |finding: &Finding| finding.rule.id == "mount-beyond-repo";
    let level = findings.iter().filter(|it| is_wider(it)).map(|it| it.severity).max();
    let is_buried = findings.iter().any(|it| Some(it.severity) > level)
        && !findings.iter().any(|it| it.rule.has(Property::RootCause) && Some(it.severity) > level);
    findings.extract_if(.., |finding| is_buried && is_wider(finding)).collect()
}

/// The line of the policy that a breach breaks.
fn broken_rule(finding: &Finding) -> Option<Span> {
    let see = finding.see.as_ref().filter(|_| finding.rule.id == rules::POLICY_VIOLATION.id);
    see.map(|rule| rule.span)
}

/// The findings to show for one cause. Each rule of a policy has its own message, line and reason,
/// so only one of them is folded with the rest, and only if it has no reason to lose.
pub(crate) fn fold(findings: Vec<Finding>) -> Vec<Finding> {
    let is_same_rule = |a: &Finding, b: &Finding| {
        broken_rule(a) == broken_rule(b) || (a.message == b.message && a.reason == b.reason)
    };
    let mut groups: Vec<Vec<Finding>> = vec![Vec::new()];
    for finding in findings {
        let is_breach = |it: &Finding| broken_rule(it).is_some();
        let has_its_rule = |group: &Vec<Finding>| {
            group.iter().any(|it| is_breach(it) && is_same_rule(it, &finding))
        };
        let at = match groups.iter().position(has_its_rule) {
            _ if !is_breach(&finding) => Some(0),
            None if finding.reason.is_none() && !groups[0].iter().any(is_breach) => Some(0),
            known => known,
        };
        match at {
            Some(at) => groups[at].push(finding),
            None => groups.push(vec![finding]),
        }
    }
    groups.into_iter().filter_map(fold_into_one).collect()
}

/// The worst, with one related finding for each other rule.
fn fold_into_one(mut findings: Vec<Finding>) -> Option<Finding> {
    let parts = findings.clone();
    findings.sort_by_key(|finding| {
        (Reverse(finding.severity), finding.is_from_date, !finding.rule.has(Property::RootCause))
    });
    let mut by_rule: Vec<(Finding, Vec<String>)> = Vec::new();
    for finding in findings {
        match by_rule.iter_mut().find(|(first, _)| first.rule.id == finding.rule.id) {
            None => by_rule.push((finding, Vec::new())),
            Some((first, others)) => {
                let subject = finding.subjects.into_iter().next();
                others.extend(subject.filter(|subject| first.subjects.first() != Some(subject)));
            }
        }
    }
    let mut findings = by_rule.into_iter().map(|(mut finding, mut others)| {
        // The worst stays first, to be the one that is named.
        let mut seen = BTreeSet::new();
        others.retain(|subject| seen.insert(subject.clone()));
        match &others[..] {
            [] => {}
            [one] => finding.message += &format!(" (also `{one}`)"),
            [one, two] => finding.message += &format!(" (also `{one}` and `{two}`)"),
            [one, rest @ ..] => {
                finding.message += &format!(" (also `{one}` and {} more)", rest.len())
            }
        }
        finding
    });
    let worst = findings.next()?;
    Some(Finding { related: findings.collect(), parts, ..worst })
}
