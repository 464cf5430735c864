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

/// A hit for each path to a socket of one kind.
fn sockets(cx: &Context, kind: Socket) -> impl Iterator<Item = Hit> {
    cx.reach.controls.iter().filter_map(move |path| match path.to {
        Control::Socket(found, program) if found == kind => {
            Some(path.can(&format!("control {program} on the host")))
        }
        Control::PossibleSocket(found, program) if found == kind => {
            Some(path.can(&format!("control {program}, if the host keeps its socket there")))
        }
        _ => None,
    })
}
