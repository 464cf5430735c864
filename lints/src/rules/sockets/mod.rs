//! Control sockets.

mod display_socket;
mod host_bus_socket;
mod key_agent_socket;
mod runtime_api_tcp;
mod runtime_socket;

use crate::rules::prelude::*;

pub(super) const FAMILY: Family = Family {
    title: "Control sockets",
    rules: &[
        runtime_socket::RULE,
        runtime_api_tcp::RULE,
        key_agent_socket::RULE,
        host_bus_socket::RULE,
        display_socket::RULE,
    ],
};

/// A hit for each way to a socket in `table`, which lists the places of each program's sockets.
/// A bare name counts in any folder, and `*` in the last part is any text.
fn connections(cx: &Context, table: &[(&str, &str)]) -> Vec<Hit> {
    let mut hits = Vec::new();
    for (program, places) in table {
        for socket in places.split_whitespace().flat_map(|entry| instances(cx, entry)) {
            for route in cx.binds.routes(&socket) {
                let message = format!("the agent can control {program} on the host");
                let hit = cx
                    .hit(&route, &socket, message)
                    .then(Edge::Connects, Node::Socket(route.guest));
                hits.push(hit.then(Edge::Controls, Node::HostProgram((*program).into())));
            }
        }
    }
    hits
}

/// The paths that an entry stands for, given what is bound.
fn instances(cx: &Context, entry: &str) -> Vec<HostPath> {
    let entry = place(entry);
    let (pattern, folder) = (file_name(&entry), entry.join(".."));
    let is_bare = entry.anchor == Anchor::Repository;
    let bound = cx.binds.all.iter().filter_map(|bind| {
        let path = match crate::places::descent(&folder, &bind.source) {
            _ if is_bare => bind.source.clone(),
            rest => folder.join(rest?.first()?),
        };
        crate::hosts::matches_glob(&pattern, &file_name(&path)).then_some(path)
    });
    bound.chain((!is_bare).then(|| entry.clone())).collect()
}
