//! Network.

mod egress_dns_open;
mod egress_host_or_lan;
mod egress_metadata;
mod egress_not_enforced;
mod egress_open;
mod egress_shared_host;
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
        egress_metadata::RULE,
        egress_host_or_lan::RULE,
        egress_dns_open::RULE,
        egress_not_enforced::RULE,
        firewall_agent_removable::RULE,
        firewall_gap::RULE,
        port_published_wide::RULE,
    ],
};

const THIS_HOST: &str = "0.0.0.0/8 :: localhost *.localhost *.local *.docker.internal \
    host.containers.internal host.lima.internal host-gateway";

fn private_hosts() -> impl Iterator<Item = Host> {
    [envc_schema::ranges::PRIVATE, THIS_HOST].into_iter().flat_map(crate::hosts::entries)
}

fn is_private(host: &Host) -> bool {
    private_hosts().any(|private| private.covers(host))
}

/// The grants that, alone or together, take in every host.
fn open_grants(cx: &Context) -> Vec<crate::context::Grant> {
    let mut grants = cx.grants();
    let ranges = grants.iter().filter_map(|grant| match grant.access.host {
        Host::Range(range) => Some(range),
        _ => None,
    });
    let mut whole = ipnet::IpNet::aggregate(&ranges.collect());
    whole.retain(|range| range.prefix_len() == 0);
    grants.retain(|grant| match &grant.access.host {
        Host::Range(range) => {
            !grant.access.host.is_exact() && whole.iter().any(|whole| whole.contains(range))
        }
        host => *host == Host::Any,
    });
    grants
}

/// The addresses that a container is given names for.
fn aliases(cx: &Context) -> impl Iterator<Item = crate::context::Grant> {
    cx.each(|container| &container.extra_hosts).iter().filter_map(|alias| {
        // A name for loopback only takes that name out of use.
        let is_sink = |host: &Host| crate::hosts::is_loopback(host) || alias.1 == "0.0.0.0";
        let host = Host::parse(&alias.1).ok().filter(|host| !is_sink(host))?;
        Some(crate::context::Grant::plain(alias.span, host, Port::Number(443)))
    })
}
