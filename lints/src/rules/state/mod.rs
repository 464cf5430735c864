//! Persistent state and build inputs.

mod build_input_unverified;
mod persistent_agent_state;
mod shared_writable_cache;

use crate::rules::prelude::*;

pub(super) const FAMILY: Family = Family {
    title: "Persistent state and build inputs",
    rules: &[
        shared_writable_cache::RULE,
        persistent_agent_state::RULE,
        build_input_unverified::RULE,
    ],
};

/// A hit for each writable mount that keeps `path` of the guest, which holds `what`, on the host.
fn outliving(cx: &Context, path: &str, what: &str) -> impl Iterator<Item = Hit> {
    use crate::places::is_within;

    let path = cx.environment.user.expand(path);
    let binds = cx.binds.all.iter().filter(|bind| bind.writable);
    binds.filter(move |bind| is_within(&path, &bind.at) || is_within(&bind.at, &path)).map(
        move |bind| {
            Hit::new(
                bind.cause,
                format!("the agent can leave {what} in `{}` for later tasks", bind.at),
            )
            .on(&bind.at)
            .on(&bind.written)
            .then(Edge::Writes, Node::Path(bind.at.clone()))
            .then(Edge::RunBy, Node::Service("later tasks".into()))
        },
    )
}
