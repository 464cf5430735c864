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
                let mut hit = cx.hit(&route, &socket, message);
                if is_only_possible(&socket, &route) {
                    hit.message = format!(
                        "the agent can control {program}, if the host keeps its socket there"
                    );
                    hit = hit.severity(Note);
                }
                let hit = hit.then(Edge::Connects, Node::Socket(route.guest));
                hits.push(hit.then(Edge::Controls, Node::HostProgram((*program).into())));
            }
        }
    }
    hits
}

/// Only some hosts keep these sockets in a home or in `/tmp`. A mount of the folder around one is
/// an error of another rule in any case.
fn is_only_possible(socket: &HostPath, route: &crate::binds::Route) -> bool {
    let source = &route.bind.source;
    let is_whole_home = socket.anchor == Anchor::Home && contains(source, &place("~"));
    let is_key_agent =
        ["ssh-*", "com.apple.launchd.*", "s.gpg-agent"].contains(&file_name(socket).as_str());
    is_whole_home || (is_key_agent && !route.is_partial && route.guest != route.bind.at)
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
        // Of a bare variable, only its name and its place in the guest say what it holds.
        let names = match &bind.source.anchor {
            Anchor::Variable(name) if is_bare && path.parts.is_empty() => {
                vec![name.to_lowercase(), file_name(&place(&bind.at))]
            }
            _ => vec![file_name(&path)],
        };
        names.iter().any(|name| envc_schema::matches_glob(&pattern, name)).then_some(path)
    });
    bound.chain((!is_bare).then(|| entry.clone())).collect()
}
