//! The facts of a policy. No policy is the same as an empty one.

use envc_schema::Spanned;
use envc_schema::model::{Level, Policy};

use super::environment::{connect, duration, up_to, waiver};
use super::fact::{Fact, Grant, Restriction};

const ENVIRONMENTS: &str = "environments";

pub(super) fn facts(policy: &Policy) -> Vec<Fact> {
    let Policy {
        levels,
        forbid,
        waiver_limit,
        credential_limit,
        image_age_limit,
        images,
        egress,
        production,
        waivers,
    } = policy;
    let mut facts = vec![
        up_to("let waivers last", waiver_limit, duration),
        up_to("let credentials last", credential_limit, duration),
        up_to("let packages age", image_age_limit, duration),
    ];
    facts.extend(levels.iter().flat_map(level));
    facts.extend(waivers.iter().map(waiver).map(|fact| {
        let text = format!("let environments {}", fact.text);
        fact.told(text)
    }));
    for (kind, list, verb) in
        [("forbid", forbid, "forbids"), ("production", production, "treats as production")]
    {
        facts.extend(list.iter().map(|Spanned { value, span }| {
            Fact::restriction(
                Restriction::OneOf { kind, which: Some(value.clone()) },
                format!("{verb} `{value}`"),
                *span,
            )
        }));
    }
    let image = |pattern: &str| Grant::Matching { kind: "image", pattern: pattern.into() };
    facts.extend(images.iter().map(|each| {
        Fact::grant(image(each), format!("admit the images `{}`", each.value), each.span)
    }));
    facts.extend(images.is_empty().then(|| Fact::grant(image("*"), "admit any image", None)));
    match egress {
        Some(allowed) => {
            facts.extend(
                allowed.iter().map(|allow| connect(ENVIRONMENTS, "let environments ", allow)),
            );
            // An empty list is a limit too, and needs a fact to hold its place.
            let limit = Restriction::OneOf { kind: "egress", which: None };
            facts.push(Fact::restriction(
                limit,
                "limits where environments may connect".into(),
                allowed.span,
            ));
        }
        None => facts.push(Fact::grant(
            Grant::Route { by: ENVIRONMENTS },
            "let environments connect anywhere",
            None,
        )),
    }
    facts
}

/// One level can lower some of a rule's findings and raise others.
fn level(Spanned { value: Level { rule, severity }, span }: &Spanned<Level>) -> Vec<Fact> {
    let usual =
        || crate::rule(rule).into_iter().flat_map(|rule| rule.fires).map(|(severity, _)| *severity);
    let mut facts = Vec::new();
    if usual().any(|usual| usual > *severity) {
        let grant = Grant::UpTo { kind: rule.clone(), most: Some(-f64::from(*severity as u8)) };
        facts.push(Fact::grant(grant, format!("lower `{rule}` to {severity}"), *span));
    }
    if usual().any(|usual| usual < *severity) {
        let restriction = Restriction::AtLeast { rule: rule.clone(), severity: *severity };
        facts.push(Fact::restriction(restriction, format!("raises `{rule}` to {severity}"), *span));
    }
    facts
}
