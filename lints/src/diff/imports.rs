//! Changes to what is imported from a registry or from git: the source, the keys and the pin.
//!
//! What a template grants is compared with the environments that use it.

use envc_schema::grants::Ability;
use envc_schema::imports::Import;
use envc_schema::model::Policy;
use envc_schema::{Sources, Spanned};

use super::Direction::{self, Narrows, Neutral, Widens};
use super::{Change, Side, compare, policy};

/// An import, and the name of what has it.
type Owned<'a> = (String, &'a Spanned<Import>);

pub(super) fn changes(old: &Side, new: &Side, sources: &Sources) -> Vec<Change> {
    let (old, new) = (imports(old, sources), imports(new, sources));
    let mut changes = Vec::new();
    for each @ (who, now) in &new {
        let same = counterpart(each, &old);
        match same {
            Some(before) => changes.extend(
                differences(before, now).into_iter().map(|(way, text)| told(way, who, &text, now)),
            ),
            None => {
                // Whoever signs the templates can change the environments.
                let direction = if now.policy.is_some() { Neutral } else { Widens };
                changes.push(told(direction, who, "now imports", now));
            }
        }
        // Under another tag it is a new import, but its lines are best told against the old ones.
        let is_akin = |(other, it): &&Owned| other == who && it.source.name() == now.source.name();
        let before = same.or_else(|| old.iter().find(is_akin).map(|(_, it)| *it));
        changes.extend(policy_changes(before, now));
    }
    for (who, before) in old.iter().filter(|each| counterpart(each, &new).is_none()) {
        let direction = if before.policy.is_some() { Widens } else { Neutral };
        changes.push(told(direction, who, "no longer imports", before));
    }
    changes
}

fn imports<'a>(side: &'a Side, sources: &Sources) -> Vec<Owned<'a>> {
    let of_policy = side.policy.iter().flat_map(|policy| &policy.imports);
    let of_definitions = side.definitions.iter().flat_map(|each| &each.definition.imports);
    let of_definitions =
        of_definitions.map(|it| (format!("`{}`", sources.get(it.span.file).name), it));
    of_policy.map(|it| ("the policy".to_owned(), it)).chain(of_definitions).collect()
}

fn counterpart<'a>((who, import): &Owned, others: &[Owned<'a>]) -> Option<&'a Spanned<Import>> {
    others.iter().find(|(other, it)| other == who && it.source == import.source).map(|(_, it)| *it)
}

fn told(direction: Direction, who: &str, text: &str, import: &Spanned<Import>) -> Change {
    let message = format!("{who} {text} `{}`", import.source);
    Change { direction, message, span: import.span, environment: None, findings: Vec::new() }
}

/// Each text is followed by the source.
fn differences(old: &Import, new: &Import) -> Vec<(Direction, String)> {
    let mut all = Vec::new();
    match (&old.signers, &new.signers) {
        (Some(_), None) => all.push((Widens, "no longer needs a signature on".into())),
        (None, Some(_)) => all.push((Narrows, "now needs a signature on".into())),
        (Some(before), Some(now)) => {
            let (added, dropped) = (now.difference(before), before.difference(now));
            all.extend(added.map(|key| (Widens, format!("now trusts the key {key:.12} for"))));
            all.extend(
                dropped.map(|key| (Narrows, format!("no longer trusts the key {key:.12} for"))),
            );
        }
        (None, None) => {}
    }
    if new.date < old.date {
        all.push((
            Widens,
            format!("goes back from the release of {} to an older one of", old.date),
        ));
    } else if new.digest != old.digest {
        all.push((Neutral, format!("moves to the release {:.12} of", new.digest)));
    }
    all
}

fn policy_changes(old: Option<&Spanned<Import>>, new: &Spanned<Import>) -> Vec<Change> {
    let none = Policy::default();
    let [old, new] = [old, Some(new)].map(|import| {
        let found = import.and_then(|it| it.policy.as_ref());
        policy::statements(found.map_or(&none, |(found, _)| found))
    });
    let found = compare(&old, &new).into_iter();
    let found = found.filter(|it| it.statement.ability() != Some(&Ability::Route));
    found.filter_map(|it| it.into_change("the imported policy", None)).collect()
}
