//! Where the guest may connect.

use std::fmt;
use std::net::IpAddr;

use ipnet::{IpNet, Ipv4Net};

use super::Registry;
use crate::Spanned;

model! {
    /// What the gateway lets through. Everything else is denied.
    #[derive(Default)]
    pub struct Network {
        pub allow: Vec<Spanned<Allow>>,
        /// Wins over `allow`.
        pub deny: Vec<Spanned<Deny>>,
        pub forward: Vec<Spanned<Forward>>,
        /// Guest ports that appear on the host's loopback.
        pub publish: Vec<Spanned<u16>>,
    }

    /// One permitted destination.
    pub enum Allow {
        Host(HostAccess),
        /// Download-only access to the machine's package source of this kind.
        Registry(Registry),
    }

    /// Access to a host, perhaps narrowed to some requests.
    pub struct HostAccess {
        pub host: Host,
        pub port: Port,
        /// In upper case. Empty permits any.
        pub methods: Vec<String>,
        /// A pattern for request paths, where `*` is any text.
        pub path: Option<String>,
        pub git: Option<GitAccess>,
        /// With `git=push`, patterns for the branches that a push may reach beside the task's own.
        /// They have no `refs/heads/`, and `*` is any text.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub branches: Vec<String>,
        /// A private address or range that the name may resolve to.
        pub address: Option<Host>,
        /// Without it, TLS ends at the gateway.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub tls: Option<TlsMode>,
    }

    /// One refused destination.
    pub struct Deny {
        pub host: Host,
        pub port: Port,
    }

    /// A service that the host reaches, offered on the guest's loopback.
    pub struct Forward {
        pub name: String,
        pub host: Host,
        pub host_port: u16,
        pub guest_port: u16,
    }

    /// A TCP port, or all of them.
    #[derive(Copy)]
    pub enum Port {
        Any,
        Number(u16),
    }
}

keywords! {
    /// What git may do at a host. Pushing includes fetching.
    GitAccess, "git access" { Fetch = "fetch", Push = "push" }
}

keywords! {
    /// What the gateway does with TLS. It passes `opaque` TLS through, and checks only its name.
    TlsMode, "TLS mode" { Opaque = "opaque" }
}

/// A name, `*.name`, `*`, an address or a range. Names are lower-case ASCII.
#[derive(Clone, Debug, PartialEq, schemars::JsonSchema)]
#[schemars(with = "String")]
pub enum Host {
    Any,
    Name(String),
    /// Every name below this one, at any depth, but not the name itself.
    Below(String),
    Range(IpNet),
}

impl Host {
    /// Normalises a host, or says how to write it.
    pub fn parse(text: &str) -> Result<Self, String> {
        if text == "*" {
            return Ok(Self::Any);
        }
        let bare = text.strip_prefix('[').and_then(|text| text.strip_suffix(']')).unwrap_or(text);
        if let Some(range) = bare.parse::<IpAddr>().map(IpNet::from).ok().or(bare.parse().ok()) {
            return Ok(Self::Range(unmapped(range.trunc())));
        }
        if text.contains(['/', ':', '@']) {
            return Err("write the host alone; `port=` and `path=` take the rest".into());
        }
        let below = text.strip_prefix("*.");
        let name = idna::domain_to_ascii(below.unwrap_or(text)).unwrap_or_default();
        let name = name.strip_suffix('.').unwrap_or(&name);
        let is_label = |label: &str| {
            (1..=63).contains(&label.len())
                && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        if name.len() > 253 || !name.split('.').all(is_label) {
            return Err("use letters, digits, `-` and dots; `*.` may only lead the name".into());
        }
        // Resolvers read `2130706433`, `127.1` and `0x7f.1` as addresses.
        let last = name.rsplit('.').next().unwrap_or(name);
        if last.starts_with("0x") || last.bytes().all(|byte| byte.is_ascii_digit()) {
            return Err("write an address as four decimal numbers with no leading zeros".into());
        }
        Ok(if below.is_some() { Self::Below(name.into()) } else { Self::Name(name.into()) })
    }

    /// Whether every host that `other` stands for is one that this stands for.
    pub fn covers(&self, other: &Self) -> bool {
        let is_below = |name: &str, parent: &str| {
            name.strip_suffix(parent).is_some_and(|start| start.ends_with('.'))
        };
        match (self, other) {
            (Self::Any, _) => true,
            (Self::Below(parent), Self::Name(name) | Self::Below(name)) => {
                self == other || is_below(name, parent)
            }
            (Self::Range(outer), Self::Range(inner)) => outer.contains(inner),
            _ => self == other,
        }
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.covers(other) || other.covers(self)
    }

    /// Whether this is one name or one address.
    pub fn is_exact(&self) -> bool {
        match self {
            Self::Name(_) => true,
            Self::Range(range) => range.prefix_len() == range.max_prefix_len(),
            Self::Any | Self::Below(_) => false,
        }
    }
}

/// `::ffff:a.b.c.d` reaches the same machine as `a.b.c.d`.
fn unmapped(range: IpNet) -> IpNet {
    let IpNet::V6(v6) = range else { return range };
    let mapped = v6.addr().to_ipv4_mapped().zip(v6.prefix_len().checked_sub(96));
    mapped.and_then(|(address, length)| Ipv4Net::new(address, length).ok()).map_or(range, IpNet::V4)
}

impl Port {
    pub fn covers(self, other: Self) -> bool {
        self == Self::Any || self == other
    }
}

impl Network {
    /// Whether a `deny` refuses all of `host` on `port`.
    pub fn denies(&self, host: &Host, port: Port) -> bool {
        self.deny.iter().any(|deny| deny.host.covers(host) && deny.port.covers(port))
    }

    /// Whether some `allow` admits all of `host` on `port`, and no `deny` refuses it.
    pub fn permits(&self, host: &Host, port: Port) -> bool {
        let admits = |allow: &Spanned<Allow>| match &allow.value {
            Allow::Host(access) => access.host.covers(host) && access.port.covers(port),
            Allow::Registry(_) => false,
        };
        self.allow.iter().any(admits) && !self.denies(host, port)
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Any => write!(f, "*"),
            Self::Name(name) => write!(f, "{name}"),
            Self::Below(name) => write!(f, "*.{name}"),
            Self::Range(range) if self.is_exact() => write!(f, "{}", range.addr()),
            Self::Range(range) => write!(f, "{range}"),
        }
    }
}

impl serde::Serialize for Host {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Any => write!(f, "*"),
            Self::Number(number) => write!(f, "{number}"),
        }
    }
}

impl Allow {
    /// Whether a canonical line has `tls=opaque`. A path cannot end a line so, since it is quoted.
    pub fn is_opaque_line(line: &str) -> bool {
        line.ends_with(" tls=opaque")
    }
}

/// The rule as one canonical KDL line.
impl fmt::Display for Allow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let access = match self {
            Self::Registry(kind) => return write!(f, "allow registry={kind}"),
            Self::Host(access) => access,
        };
        let port = match access.port {
            Port::Number(443) => None,
            Port::Number(number) => Some(format!("port={number}")),
            Port::Any => Some(r#"port="*""#.into()),
        };
        let methods = access.methods.join(" ");
        let branches = crate::syntax::quoted(&access.branches.join(" "));
        let words = [
            Some(format!(r#"allow "{}""#, access.host)),
            port,
            (!methods.is_empty()).then(|| format!(r#"methods="{methods}""#)),
            access.git.map(|git| format!("git={git}")),
            (!access.branches.is_empty()).then(|| format!("branches={branches}")),
            access.path.as_ref().map(|path| format!("path={}", crate::syntax::quoted(path))),
            access.address.as_ref().map(|address| format!(r#"address="{address}""#)),
            access.tls.map(|tls| format!("tls={tls}")),
        ];
        f.write_str(&words.into_iter().flatten().collect::<Vec<_>>().join(" "))
    }
}
