//! Which addresses are on the public internet.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::LazyLock;

use envc_schema::ranges;
use ipnet::IpNet;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Scope {
    Public,
    /// The host or its local networks. A rule may allow these.
    Private,
    /// Link-local, multicast, unspecified, reserved, or a cloud's metadata. Never suggested.
    Special,
}

static SPECIAL: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    parse(&format!(
        "{} 0.0.0.0/8 192.0.0.0/24 224.0.0.0/3 ::/128 2001::/32 ff00::/8",
        ranges::METADATA
    ))
});
static PRIVATE: LazyLock<Vec<IpNet>> = LazyLock::new(|| parse(ranges::PRIVATE));

fn parse(list: &str) -> Vec<IpNet> {
    list.split_whitespace().map(|range| range.parse().expect("the tables hold ranges")).collect()
}

pub(crate) fn scope(address: IpAddr) -> Scope {
    let address = carried(address).map_or(address, IpAddr::V4);
    let is_in = |ranges: &[IpNet]| ranges.iter().any(|range| range.contains(&address));
    match address {
        _ if is_in(&SPECIAL) => Scope::Special,
        _ if is_in(&PRIVATE) => Scope::Private,
        // Only 2000::/3 is global.
        IpAddr::V6(v6) if v6.segments()[0] >> 13 != 1 => Scope::Private,
        _ => Scope::Public,
    }
}

/// Like [`scope`], on a machine whose own addresses and networks are `nearby`.
pub(crate) fn scope_from(nearby: &[IpNet], address: IpAddr) -> Scope {
    let forms = [Some(address), carried(address).map(IpAddr::V4)];
    let is_near = forms.iter().flatten().any(|at| nearby.iter().any(|range| range.contains(at)));
    scope(address).max(if is_near { Scope::Private } else { Scope::Public })
}

/// The IPv4 address that a mapped, compatible, translated, NAT64 or 6to4 address leads to.
pub(crate) fn carried(address: IpAddr) -> Option<Ipv4Addr> {
    let IpAddr::V6(v6) = address else { return None };
    match v6.segments() {
        _ if v6.is_loopback() => None,
        [0, 0, 0, 0, 0, 0 | 0xffff, high, low]
        | [0, 0, 0, 0, 0xffff, 0, high, low]
        | [0x64, 0xff9b, 0, 0, 0, 0, high, low]
        | [0x2002, high, low, ..] => Some(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low))),
        _ => None,
    }
}
