//! What a policy says. No policy is the same as an empty one.

use envc_schema::Spanned;
use envc_schema::grants::{Ability, Actor};
use envc_schema::model::Policy;

use super::statement::{Meaning, Statement, Surroundings};
use super::wording::describe;
use crate::Rule;
use crate::policy::permitted;

pub(super) fn statements(policy: &Policy) -> Vec<Statement> {
    let Policy {
        // Each is compared as a policy of its own.
        imports: _,
        levels,
        forbid,
        production,
        exclude,
        waivers,
        egress,
        // These are among what it permits.
        waiver_limit: _,
        credential_limit: _,
        image_age_limit: _,
        images: _,
    } = policy;
    let waived = waivers.iter().map(|it| (Ability::Waive(it.value.clone()), Some(it.span)));
    let grants = permitted(policy).into_iter().chain(waived).map(|(can, span)| {
        let (text, _) = describe(Actor::Agent, &can);
        let text = match can {
            Ability::Connect(_) | Ability::Waive(_) => format!("let environments {text}"),
            _ => text,
        };
        Statement::new(Meaning::Grant(Actor::Agent, can, Surroundings::None), text, span)
    });
    let mut all = Vec::from_iter(grants);
    // One level can lower some of a rule's findings and raise others.
    for Spanned { value: level, span } in levels {
        let cases = crate::rule(&level.rule).map(Rule::cases).unwrap_or_default();
        let usual = || cases.iter().filter_map(|(severity, _)| *severity);
        let to = format!("`{}` to {}", level.rule, level.severity);
        if usual().any(|usual| usual > level.severity) {
            all.push(Statement::new(Meaning::Lowers(level.clone()), format!("lower {to}"), *span));
        }
        if usual().any(|usual| usual < level.severity) {
            all.push(Statement::new(Meaning::Raises(level.clone()), format!("raises {to}"), *span));
        }
    }
    all.extend(exclude.iter().map(|it| {
        let text = format!("leave `{}` unchecked", it.value);
        Statement::new(Meaning::Excludes(it.value.clone()), text, it.span)
    }));
    let forbidden = forbid.iter().map(|it| (format!("forbids `{}`", it.value), it.span));
    let listed =
        production.iter().map(|it| (format!("treats `{}` as production", it.value), it.span));
    let egress = egress.iter().map(|it| ("limits where environments may connect".into(), it.span));
    let limits = forbidden.chain(listed).chain(egress);
    all.extend(limits.map(|(text, span)| Statement::new(Meaning::Limit(text.clone()), text, span)));
    all
}
