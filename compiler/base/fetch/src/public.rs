//! Keeps an address from a project's files away from this machine and its networks.

use std::net::{IpAddr, Ipv4Addr, ToSocketAddrs};

use envc_schema::model::Host;
use envc_schema::ranges::{METADATA, PRIVATE};

/// Unspecified, reserved and multicast addresses, and tunnels that can carry any other.
const SPECIAL: &str = "0.0.0.0/8 192.0.0.0/24 224.0.0.0/3 2001::/32 2002::/16";

/// What `host` resolves to, which may be nothing. `None` if one of them is not on the internet.
pub fn public_addresses(host: &str) -> Option<Vec<IpAddr>> {
    let found = (host.trim_matches(['[', ']']), 0_u16).to_socket_addrs();
    let found = Vec::from_iter(found.into_iter().flatten().map(|socket| socket.ip()));
    found.iter().all(|address| is_public(*address)).then_some(found)
}

fn is_public(address: IpAddr) -> bool {
    if let IpAddr::V6(v6) = address {
        match v6.segments() {
            // A mapped or NAT64 address leads to the IPv4 address at its end.
            [0, 0, 0, 0, 0, 0xffff, high, low] | [0x64, 0xff9b, 0, 0, 0, 0, high, low] => {
                return is_public(Ipv4Addr::from((u32::from(high) << 16) | u32::from(low)).into());
            }
            [0x2000..=0x3fff, ..] => {}
            _ => return false,
        }
    }
    let address = Host::Range(address.into());
    let mut ranges = [METADATA, PRIVATE, SPECIAL].into_iter().flat_map(str::split_whitespace);
    ranges.all(|range| Host::parse(range).is_ok_and(|range| !range.covers(&address)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_judged_by_where_it_leads() {
        for text in ["192.0.2.1", "2001:db8::1", "64:ff9b::192.0.2.1"] {
            assert!(is_public(text.parse().unwrap()), "{text}");
        }
        for text in ["127.0.0.1", "10.0.0.1", "169.254.0.1", "0.0.0.0", "::1", "::ffff:10.0.0.1"] {
            assert!(!is_public(text.parse().unwrap()), "{text}");
        }
    }
}
