//! Broad mounts.

mod mount_beyond_repo;
mod mount_home;
mod mount_system_path;

use crate::rules::prelude::*;

pub(super) const FAMILY: Family = Family {
    title: "Broad mounts",
    rules: &[mount_system_path::RULE, mount_home::RULE, mount_beyond_repo::RULE],
};

/// A hit on a bind that gives the agent `what`.
fn broad(bind: &crate::binds::Bind, what: &str) -> Hit {
    let (verb, edge) = if bind.writable { ("write", Edge::Writes) } else { ("read", Edge::Reads) };
    Hit::new(bind.cause, format!("the agent can {verb} {what}"))
        .on(&bind.written)
        .on(&bind.at)
        .then(edge, Node::Path(bind.at.clone()))
        .then(Edge::Is, Node::HostPath(bind.written.to_string()))
}
