//! One host and port that the guest asks for, normalised as the rules are.

use std::fmt;
use std::net::IpAddr;

use envc_schema::model::Host;

use crate::event::Refusal;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Destination {
    /// One name or one address.
    pub host: Host,
    pub port: u16,
}

impl Destination {
    /// Reads `host:port`. Without a default, the port must be written.
    pub(crate) fn parse(authority: &str, default_port: Option<u16>) -> Result<Self, Refusal> {
        let (host, port) = match authority.rsplit_once(':') {
            Some((host, port)) if !authority.ends_with(']') => {
                let is_plain = port.bytes().all(|byte| byte.is_ascii_digit());
                (host, port.parse().ok().filter(|port| is_plain && *port > 0))
            }
            _ => (authority, default_port),
        };
        let host = exact_host(host).filter(|_| host.contains(':') == host.starts_with('['));
        let destination = host.zip(port).map(|(host, port)| Self { host, port });
        destination.ok_or_else(|| Refusal::new("that is not a valid host and port"))
    }

    pub(crate) fn at(address: IpAddr, port: u16) -> Self {
        Self { host: Host::Range(address.to_canonical().into()), port }
    }

    pub(crate) fn address(&self) -> Option<IpAddr> {
        single_address(&self.host)
    }

    /// As a Host header has it: without the scheme's own port.
    pub(crate) fn authority(&self, is_tls: bool) -> String {
        let full = self.to_string();
        full.strip_suffix(if is_tls { ":443" } else { ":80" }).unwrap_or(&full).into()
    }
}

/// Clients send names in ASCII; IDNA would silently drop some other characters.
pub(crate) fn exact_host(text: &str) -> Option<Host> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'/');
    Host::parse(text).ok().filter(|host| is_plain && host.is_exact())
}

pub(crate) fn single_address(host: &Host) -> Option<IpAddr> {
    match host {
        Host::Range(range) if host.is_exact() => Some(range.addr()),
        _ => None,
    }
}

pub(crate) fn without_login(authority: &str) -> &str {
    authority.rsplit('@').next().unwrap_or_default()
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.address() {
            Some(IpAddr::V6(address)) => write!(f, "[{address}]:{}", self.port),
            _ => write!(f, "{}:{}", self.host, self.port),
        }
    }
}
