//! What a change newly permits, and what it withdraws.
//!
//! A grant or a promise is new if no old one covers it, so order, layout and the template that a
//! line comes from make no difference.

mod grants;
mod imports;
mod lock;
mod masks;
mod pairs;
mod policy;
mod recordings;
mod settings;
mod statement;
#[cfg(test)]
mod tests;
mod wording;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use envc_schema::grants::Ability;
use envc_schema::lock::LockedEnvironment;
use envc_schema::model::{Date, Definition, Policy, Severity};
use envc_schema::{FileId, Repository, Sources, Span};

use crate::rules::POLICY_VIOLATION;
use crate::{Finding, Policies};
use pairs::Member;
pub use policy::describe_grant;
use statement::{Effect, Statement};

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
    diff.changes.extend(imports::changes(old, new, sources));
    let [old, new] =
        [old, new].map(|side| policy::statements(&side.policy.clone().unwrap_or_default()));
    // A policy with no `egress` permits any route. That is told once, on the `egress` line.
    let told = compare(&old, &new).into_iter();
    let told = told.filter(|it| it.statement.ability() != Some(&Ability::Route));
    diff.changes.extend(told.filter_map(|it| it.into_change("the policy", None)));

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

        let mut found = compare(old.map_or(&[], |old| &old.statements), &new.statements);
        if old.is_none() {
            // What every environment has is no news, and its settings are not changes.
            found.retain(|it| it.direction == Direction::Widens && it.statement.span.is_some());
        }
        for found in found.iter_mut().filter(|it| it.direction == Direction::Widens) {
            found.findings = new.findings_at(found.span);
        }
        self.pictures.extend(picture(&name.value, &found, &new.statements));
        changes.extend(found.into_iter().filter_map(|mut found| {
            found.span = found.span.or(Some(name.span));
            found.into_change(&who, Some(&name.value))
        }));
        for finding in unexplained(old, new) {
            let (span, findings) = (finding.span, vec![finding.clone()]);
            changes.retain(|change| change.direction != Direction::Neutral || change.span != span);
            let message = format!("in {who}, {}", finding.message);
            changes.push(Change { message, span, findings, ..whole(Direction::Widens, "") });
        }
        if let Some(old) = old {
            let moved = settings::moved_step(&old.environment.image, &new.environment.image);
            let moved = moved.map(|(text, span)| (Direction::Neutral, text, span));
            for (direction, text, span) in locks.changes(old, new).into_iter().chain(moved) {
                changes.push(Change { span, ..whole(direction, &text) });
            }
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
    let granting = new.statements.iter().filter(|statement| !statement.is_setting());
    let explained = Vec::from_iter(granting.filter_map(|statement| statement.span));
    // A firewall script is no statement, so a container's network can open with no line changed.
    let added = Vec::from_iter(uncovered(&new.statements, old.map_or(&[], |old| &old.statements)));
    let is_opened_by_script = move |finding: &Finding| {
        let opens = |it: &&Statement| {
            it.ability() == Some(&Ability::Route)
                || (!it.is_setting() && it.span.is_some_and(|span| overlap(span, finding.span)))
        };
        finding.rule.id == "egress-open"
            && old.is_some()
            && new.environment.container.is_some()
            && !added.iter().any(opens)
    };
    let mut seen = BTreeSet::new();
    new.dangers().filter(move |finding| {
        finding.severity > Severity::Note
            && is_new(finding)
            && (is_opened_by_script(finding)
                || !explained.iter().any(|span| overlap(*span, finding.span)))
            && seen.insert(finding.span)
    })
}

fn uncovered_settings(old: Option<&Member>, new: &Member) -> Vec<Span> {
    let is_known = |statement| {
        old.is_some_and(|old| old.statements.iter().any(|other| other.is_like(statement)))
    };
    let changed =
        new.statements.iter().filter(|statement| statement.is_setting() && !is_known(statement));
    changed.filter_map(|statement| statement.span).collect()
}

fn overlap(a: Span, b: Span) -> bool {
    a.contains(b) || b.contains(a)
}

struct Difference<'a> {
    direction: Direction,
    statement: &'a Statement,
    /// What follows the name of the environment.
    text: String,
    span: Option<Span>,
    findings: Vec<Finding>,
}

impl Difference<'_> {
    fn into_change(self, who: &str, environment: Option<&String>) -> Option<Change> {
        let Self { direction, text, span, findings, .. } = self;
        let (message, environment) = (format!("{who} {text}"), environment.cloned());
        Some(Change { direction, message, span: span?, environment, findings })
    }
}

fn compare<'a>(old: &'a [Statement], new: &'a [Statement]) -> Vec<Difference<'a>> {
    use Direction::*;
    let added = uncovered(new, old).filter(|it| !it.takes_nothing_back(old)).map(|statement| {
        let (direction, lead) = match statement.effect() {
            Effect::Permits => (Widens, "can now"),
            Effect::Restricts => (Narrows, "now"),
            Effect::Sets if old.iter().any(|it| statement.replaces(it)) => (Neutral, "changes"),
            Effect::Sets => (Neutral, "adds"),
        };
        // Where a limit is lifted, the line to show is the one that set it.
        let span = statement.span.or_else(|| old.iter().find(|it| statement.covers(it))?.span);
        let text = format!("{lead} {}", statement.text);
        Difference { direction, statement, text, span, findings: Vec::new() }
    });
    let dropped = uncovered(old, new).filter_map(|statement| {
        let (direction, lead) = match statement.effect() {
            Effect::Permits => (Narrows, "can no longer"),
            Effect::Restricts if statement.bears_on(new) => (Widens, "no longer"),
            Effect::Restricts => (Neutral, "no longer"),
            Effect::Sets if new.iter().any(|it| it.replaces(statement)) => return None,
            Effect::Sets => (Neutral, "drops"),
        };
        let is_left = |rest: &&Statement| {
            direction == Narrows && statement.covers(rest) && !old.iter().any(|it| it.is_like(rest))
        };
        let rest = new.iter().find(is_left);
        let only = rest.map(|rest| format!("; it can still {}", rest.text)).unwrap_or_default();
        let span = rest.and_then(|rest| rest.span).or(statement.span);
        let text = format!("{lead} {}{only}", statement.text);
        Some(Difference { direction, statement, text, span, findings: Vec::new() })
    });
    added.chain(dropped).collect()
}

/// Those of `statements` that none of `others` covers, each said once.
fn uncovered<'a>(
    statements: &'a [Statement],
    others: &'a [Statement],
) -> impl Iterator<Item = &'a Statement> {
    let mut said = BTreeSet::new();
    statements.iter().filter(move |statement| {
        !others.iter().any(|other| other.covers(statement)) && said.insert(&statement.text)
    })
}

fn picture(environment: &str, found: &[Difference], statements: &[Statement]) -> Option<Picture> {
    let edge = |statement: &Statement, direction, consequence| {
        let (verb, target) = statement.edge.clone()?;
        Some(PictureEdge { direction, verb, target, consequence })
    };
    let changed = found.iter().filter_map(|found| {
        let indirect = found.findings.iter().find(|finding| finding.path.len() > 2);
        edge(found.statement, found.direction, indirect.and_then(|it| it.path.last().cloned()))
    });
    let mut edges: Vec<_> = changed.collect();
    let is_changed = !edges.is_empty();
    let kept = statements.iter().filter(|it| found.iter().all(|one| one.statement.text != it.text));
    edges.extend(kept.filter_map(|statement| edge(statement, Direction::Neutral, None)));
    is_changed.then(|| Picture { environment: environment.into(), edges })
}
