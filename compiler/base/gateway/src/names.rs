//! The addresses that stand for allowed names in the guest. No real address is ever looked up for
//! it, so a connection to one of these tells the gateway which name was meant.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use envc_schema::model::Host;

use crate::destination::Destination;

/// The upper half of the range for benchmarks, which no real network has.
const PREFIX: [u8; 2] = [198, 19];

#[derive(Default)]
pub(crate) struct Names {
    numbers: HashMap<String, u16>,
    /// In the order of their numbers, which start at 1.
    names: Vec<String>,
}

impl Names {
    /// `None` once the range is used up. An address is never reused, since clients keep it.
    pub(crate) fn address_of(&mut self, name: &str) -> Option<Ipv4Addr> {
        if !self.numbers.contains_key(name) {
            self.numbers.insert(name.into(), u16::try_from(self.names.len() + 1).ok()?);
            self.names.push(name.into());
        }
        let [high, low] = self.numbers[name].to_be_bytes();
        Some([PREFIX[0], PREFIX[1], high, low].into())
    }

    /// What a guest means by connecting to `address`.
    pub(crate) fn destination(&self, address: SocketAddr) -> Destination {
        match self.name_at(address.ip()) {
            Some(name) => Destination { host: Host::Name(name.into()), port: address.port() },
            None => Destination::at(address.ip(), address.port()),
        }
    }

    fn name_at(&self, address: IpAddr) -> Option<&str> {
        let IpAddr::V4(address) = address.to_canonical() else { return None };
        let [prefix @ .., high, low] = address.octets();
        let index = u16::from_be_bytes([high, low]).checked_sub(1).filter(|_| prefix == PREFIX)?;
        self.names.get(usize::from(index)).map(String::as_str)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_keeps_its_name_when_the_range_is_used_up() {
        let mut names = Names::default();
        let first = names.address_of("first.example").unwrap();
        let given = (0..70_000).filter_map(|count| names.address_of(&format!("{count}.example")));
        assert_eq!(given.count(), 65_534);
        assert_eq!(names.address_of("first.example"), Some(first));
        let meant = |address: Ipv4Addr| names.destination((address, 22).into()).to_string();
        assert_eq!(meant(first), "first.example:22");
        assert_eq!(meant([198, 19, 0, 0].into()), "198.19.0.0:22");
        assert_eq!(meant([10, 0, 0, 1].into()), "10.0.0.1:22");
    }
}
