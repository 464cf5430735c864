//! Network.

mod egress_dns_open;
mod egress_host_or_lan;
mod egress_metadata;
mod egress_not_enforced;
mod egress_open;
mod egress_shared_host;
mod egress_tls_opaque;
mod egress_wildcard;
mod firewall_agent_removable;
mod firewall_gap;
mod port_published_wide;

use crate::rules::prelude::*;

pub(super) const FAMILY: Family = Family {
    title: "Network",
    rules: &[
        egress_open::RULE,
        egress_wildcard::RULE,
        egress_shared_host::RULE,
        egress_tls_opaque::RULE,
        egress_metadata::RULE,
        egress_host_or_lan::RULE,
        egress_dns_open::RULE,
        egress_not_enforced::RULE,
        firewall_agent_removable::RULE,
        firewall_gap::RULE,
        port_published_wide::RULE,
    ],
};
