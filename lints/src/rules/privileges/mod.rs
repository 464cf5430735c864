//! Privileges.

mod agent_is_root;
mod confinement_disabled;
mod dangerous_capability;
mod host_namespace;
mod privileged_container;

use crate::rules::prelude::*;

pub(super) const FAMILY: Family = Family {
    title: "Privileges",
    rules: &[
        privileged_container::RULE,
        dangerous_capability::RULE,
        host_namespace::RULE,
        confinement_disabled::RULE,
        agent_is_root::RULE,
    ],
};

/// A hit for each risky privilege of one kind.
fn held(cx: &Context, is_of_kind: fn(&Privilege) -> bool) -> impl Iterator<Item = Hit> {
    let paths = cx.reach.privileges.iter().filter(move |it| it.risk.is_some() && is_of_kind(it.to));
    paths.map(|path| path.hit(format!("the agent has {}", crate::words::privilege_name(path.to))))
}

/// A hit that says "the agent has …".
fn holds(span: Span, what: &str) -> Hit {
    Hit::new(span, format!("the agent has {what}")).then(Edge::Holds, what.replace('`', ""))
}
