//! What a change newly permits, and what it withdraws.
//!
//! Each side becomes a set of [`Fact`]s: the edges of the agent's reach, harmless ones included,
//! and the restrictions on them. A grant is new if no old one covers it, so order, layout and
//! the template that a line comes from make no difference.

mod container;
mod environment;
mod fact;
mod files;
mod image;
mod lock;
mod pairs;
mod policy;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use envc_schema::lock::LockedEnvironment;
use envc_schema::model::{Date, Definition, Policy, Severity};
use envc_schema::{FileId, Repository, Sources, Span};

use crate::rules::POLICY_VIOLATION;
use crate::{Finding, Policies};
use fact::{Fact, Meaning};
use pairs::Member;

/// One side of a comparison.
pub struct Side<'a> {
    pub repository: &'a Repository<'a>,
    pub definitions: Vec<Compared>,
    /// `None` if there is none.
    pub policy: Option<Policy>,
}

/// A definition, with its entries of the lock beside it.
pub struct Compared {
    pub definition: Definition,
    pub lock: Option<(FileId, Vec<LockedEnvironment>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Direction {
    Widens,
    Narrows,
    Neutral,
}

#[derive(Debug)]
pub struct Change {
    pub direction: Direction,
    pub message: String,
    /// On the new side, or on the old for what is gone.
    pub span: Span,
    /// `None` for the policy.
    pub environment: Option<String>,
    /// What `check` finds on that line, waived or not: a breach of policy, and then the worst.
    pub findings: Vec<Finding>,
}

/// An environment that has changed, and what it reaches before and after.
pub struct Picture {
    pub environment: String,
    pub edges: Vec<PictureEdge>,
}

pub struct PictureEdge {
    /// `Neutral` if it is on both sides.
    pub direction: Direction,
    pub verb: &'static str,
    pub target: String,
    /// Where a new edge leads in the end, if a rule knows.
    pub consequence: Option<String>,
}

#[derive(Default)]
pub struct Diff {
    /// What widens comes first, and of that the most dangerous.
    pub changes: Vec<Change>,
    pub pictures: Vec<Picture>,
}

/// Both sides are judged under each of `judges`, and the strictest counts.
pub fn diff(old: &Side, new: &Side, judges: &[Policies], sources: &Sources, today: Date) -> Diff {
    let mut diff = Diff::default();
    let limits_age = judges.iter().flat_map(Policies::iter).any(|it| it.image_age_limit.is_some());
    let locks = lock::Comparison { sources, today, limits_age };
    for (old, new) in pairs::pair(old, new, judges, sources, today) {
        diff.environment(old.as_ref(), new.as_ref(), &locks);
    }
    let [old, new] = [old, new].map(|side| policy::facts(&side.policy.clone().unwrap_or_default()));
    diff.changes.extend(
        compare(&old, &new).into_iter().filter_map(|found| found.into_change("the policy", None)),
    );

    let danger = |change: &Change| Reverse(change.findings.first().map(|finding| finding.severity));
    diff.changes
        .sort_by_cached_key(|change| (change.direction, danger(change), change.span.place()));
    // Two files may draw on one service.
    diff.changes.dedup_by(|a, b| (a.span, &a.message) == (b.span, &b.message));
    diff
}

impl Diff {
    fn environment(
        &mut self,
        old: Option<&Member>,
        new: Option<&Member>,
        locks: &lock::Comparison,
    ) {
        let Some(name) = new.or(old).map(|member| &member.environment.name) else { return };
        let who = format!("`{}`", name.value);
        let whole = |direction, text: &str| Change {
            direction,
            message: format!("{who} {text}"),
            span: name.span,
            environment: Some(name.value.clone()),
            findings: Vec::new(),
        };
        let Some(new) = new else {
            return self.changes.push(whole(Direction::Narrows, "is removed"));
        };
        let mut changes = match old.map(|old| &old.environment.name.value) {
            None => vec![whole(Direction::Neutral, "is new")],
            Some(before) if *before != name.value => {
                vec![whole(Direction::Neutral, &format!("was named `{before}`"))]
            }
            Some(_) => Vec::new(),
        };

        let mut found = compare(old.map_or(&[], |old| &old.facts), &new.facts);
        if old.is_none() {
            // What every environment has is no news, and its settings are not changes.
            found.retain(|found| found.direction == Direction::Widens && found.fact.span.is_some());
        }
        for found in &mut found {
            if found.direction == Direction::Widens {
                found.findings = new.findings_at(found.span);
            }
        }
        self.pictures.extend(picture(&name.value, &found, &new.facts));
        changes.extend(found.into_iter().filter_map(|mut found| {
            found.span = found.span.or(Some(name.span));
            found.into_change(&who, Some(&name.value))
        }));
        for finding in unexplained(old, new) {
            changes.retain(|change| {
                change.direction != Direction::Neutral || change.span != finding.span
            });
            let message = format!("in {who}, {}", finding.message);
            changes.push(Change {
                message,
                span: finding.span,
                findings: vec![finding.clone()],
                ..whole(Direction::Widens, "")
            });
        }
        if let Some(old) = old {
            let moved = image::moved_step(&old.environment.image, &new.environment.image);
            changes.extend(
                locks
                    .changes(old, new)
                    .into_iter()
                    .chain(moved.map(|(text, span)| (Direction::Neutral, text, span)))
                    .map(|(direction, text, span)| Change { span, ..whole(direction, &text) }),
            );
        }
        self.changes.extend(changes);
    }
}

/// New findings on lines that grant nothing by their form, such as a variable that points at the
/// host's Docker. With these, `diff` misses nothing that a rule sees.
fn unexplained<'a>(old: Option<&'a Member>, new: &'a Member) -> impl Iterator<Item = &'a Finding> {
    let key = |finding: &'a Finding| {
        let breach = (finding.rule.id == POLICY_VIOLATION.id).then_some(&finding.message);
        (finding.rule.id, finding.subjects.first().or(breach), finding.path.last())
    };
    let count = |member: Option<&'a Member>| {
        let mut counts = BTreeMap::<_, usize>::new();
        for finding in member.into_iter().flat_map(Member::dangers) {
            *counts.entry(key(finding)).or_default() += 1;
        }
        counts
    };
    let (before, after) = (count(old), count(Some(new)));
    let settings = uncovered_settings(old, new);
    // Of several findings that say the same, the new one is on a line that changed.
    let is_new = move |finding: &'a Finding| {
        before.get(&key(finding)).is_none_or(|known| {
            after.get(&key(finding)) > Some(known)
                && settings.iter().any(|span| overlap(*span, finding.span))
        })
    };
    let explained: Vec<_> =
        new.facts.iter().filter(|fact| !fact.is_setting()).filter_map(|fact| fact.span).collect();
    let mut seen = BTreeSet::new();
    new.dangers().filter(move |finding| {
        finding.severity > Severity::Note
            && is_new(finding)
            && !explained.iter().any(|span| overlap(*span, finding.span))
            && seen.insert(finding.span)
    })
}

fn uncovered_settings(old: Option<&Member>, new: &Member) -> Vec<Span> {
    let is_known = |fact| old.is_some_and(|old| old.facts.iter().any(|other| other.is_like(fact)));
    let changed = new.facts.iter().filter(|fact| fact.is_setting() && !is_known(fact));
    changed.filter_map(|fact| fact.span).collect()
}

fn overlap(a: Span, b: Span) -> bool {
    a.contains(b) || b.contains(a)
}

struct Found<'a> {
    direction: Direction,
    fact: &'a Fact,
    /// What follows the name of the environment.
    text: String,
    span: Option<Span>,
    findings: Vec<Finding>,
}

impl Found<'_> {
    fn into_change(self, who: &str, environment: Option<&String>) -> Option<Change> {
        let Self { direction, text, span, findings, .. } = self;
        Some(Change {
            direction,
            message: format!("{who} {text}"),
            span: span?,
            environment: environment.cloned(),
            findings,
        })
    }
}

fn compare<'a>(old: &'a [Fact], new: &'a [Fact]) -> Vec<Found<'a>> {
    let mut found = Vec::new();
    let mut add = |direction, fact, text, span| {
        found.push(Found { direction, fact, text, span, findings: Vec::new() })
    };
    for fact in uncovered(new, old).filter(|fact| !fact.takes_nothing_back(old)) {
        let text = &fact.text;
        // Where a limit is lifted, the line to show is the one that set it.
        let span = fact.span.or_else(|| old.iter().find(|other| fact.covers(other))?.span);
        match &fact.meaning {
            Meaning::Grant(_) => add(Direction::Widens, fact, format!("can now {text}"), span),
            Meaning::Restriction(_) => add(Direction::Narrows, fact, format!("now {text}"), span),
            Meaning::Setting { .. } if old.iter().any(|other| fact.replaces(other)) => {
                add(Direction::Neutral, fact, format!("changes {text}"), span);
            }
            Meaning::Setting { .. } => add(Direction::Neutral, fact, format!("adds {text}"), span),
        }
    }
    for fact in uncovered(old, new) {
        let text = &fact.text;
        match &fact.meaning {
            Meaning::Grant(_) => match new
                .iter()
                .find(|rest| fact.covers(rest) && !old.iter().any(|o| o.is_like(rest)))
            {
                Some(rest) => add(
                    Direction::Narrows,
                    fact,
                    format!("can no longer {text}, only {}", rest.text),
                    rest.span.or(fact.span),
                ),
                None => add(Direction::Narrows, fact, format!("can no longer {text}"), fact.span),
            },
            Meaning::Restriction(restriction) => {
                let direction =
                    if restriction.bears_on(new) { Direction::Widens } else { Direction::Neutral };
                add(direction, fact, format!("no longer {text}"), fact.span);
            }
            Meaning::Setting { .. } if new.iter().any(|other| other.replaces(fact)) => {}
            Meaning::Setting { .. } => {
                add(Direction::Neutral, fact, format!("drops {text}"), fact.span)
            }
        }
    }
    found
}

/// Those of `facts` that none of `others` covers, each said once.
fn uncovered<'a>(facts: &'a [Fact], others: &'a [Fact]) -> impl Iterator<Item = &'a Fact> {
    let mut said = BTreeSet::new();
    facts.iter().filter(move |fact| {
        !others.iter().any(|other| other.covers(fact)) && said.insert(&fact.text)
    })
}

fn picture(environment: &str, found: &[Found], facts: &[Fact]) -> Option<Picture> {
    let edge = |fact: &Fact, direction, consequence| {
        let (verb, target) = fact.edge.clone()?;
        Some(PictureEdge { direction, verb, target, consequence })
    };
    let changed = found.iter().filter_map(|found| {
        let consequence = found.findings.iter().find(|finding| finding.path.len() > 2);
        edge(
            found.fact,
            found.direction,
            consequence.and_then(|finding| finding.path.last().cloned()),
        )
    });
    let mut edges: Vec<_> = changed.collect();
    let is_changed = !edges.is_empty();
    let kept = facts.iter().filter(|fact| !found.iter().any(|found| found.fact.text == fact.text));
    edges.extend(kept.filter_map(|fact| edge(fact, Direction::Neutral, None)));
    is_changed.then(|| Picture { environment: environment.into(), edges })
}
