//! The names and addresses by which a guest reaches its own servers.

use std::net::IpAddr;

use envc_sandbox::network::{GUEST_ADDRESS, GUEST_NAME};
use envc_schema::model::Host;

use crate::policy::NetworkPolicy;

/// Whether a name is the guest's. One below `localhost` is not if a rule names it.
pub(crate) fn is_own(name: &str, policy: &NetworkPolicy) -> bool {
    let host = Host::Name(name.into());
    let is_named = || policy.rules.iter().any(|it| it.host != Host::Any && it.host.covers(&host));
    [GUEST_NAME, "localhost"].contains(&name) || (name.ends_with(".localhost") && !is_named())
}

/// The value of `NO_PROXY`. What a rule names must still go to the proxy.
pub(crate) fn without_proxy(policy: &NetworkPolicy) -> String {
    let mut all = format!("localhost,127.0.0.1,::1,0.0.0.0,{GUEST_NAME},{GUEST_ADDRESS}");
    let mut hosts = policy.rules.iter().map(|rule| &rule.host);
    let is_below_localhost = |host: &Host| Host::Below("localhost".into()).covers(host);
    if !hosts.clone().any(is_below_localhost) {
        all += ",.localhost";
    }
    let is_other_loopback = |address: IpAddr| {
        address.is_loopback() && address.is_ipv4() && address != IpAddr::from([127, 0, 0, 1])
    };
    if !hosts.any(|host| matches!(host, Host::Range(range) if is_other_loopback(range.addr()))) {
        all += ",127.0.0.0/8";
    }
    all
}
