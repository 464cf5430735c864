//! What the gateway takes from the host, in one place so that tests can stand in for it.

use std::io;
use std::net::{IpAddr, ToSocketAddrs};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::SystemTime;

use if_addrs::IfAddr;
use ipnet::{IpNet, Ipv6Net};

use crate::WritablePaths;

type Resolver = dyn Fn(&str) -> io::Result<Vec<IpAddr>> + Send + Sync;

pub(crate) struct Machine {
    pub host: envc_host::HostEnvironment,
    pub resolver: Box<Resolver>,
    pub clock: Box<dyn Fn() -> SystemTime + Send + Sync>,
    /// The addresses that lead to this machine or its own network, though they may look public.
    pub nearby: fn() -> io::Result<Vec<IpNet>>,
    pub writable: WritablePaths,
    pub lookups: AtomicUsize,
}

impl Machine {
    pub(crate) fn current() -> Self {
        let resolver = |name: &str| Ok((name, 0).to_socket_addrs()?.map(|at| at.ip()).collect());
        Self {
            host: envc_host::HostEnvironment::current(),
            resolver: Box::new(resolver),
            clock: Box::new(SystemTime::now),
            nearby,
            writable: WritablePaths::default(),
            lookups: AtomicUsize::new(0),
        }
    }

    pub(crate) fn resolve(&self, name: &str) -> io::Result<Vec<IpAddr>> {
        self.lookups.fetch_add(1, Ordering::SeqCst);
        (self.resolver)(name)
    }

    pub(crate) fn lookups(&self) -> usize {
        self.lookups.load(Ordering::SeqCst)
    }
}

/// In IPv6 the devices of a home or an office have public addresses.
fn nearby() -> io::Result<Vec<IpNet>> {
    let range = |interface: if_addrs::Interface| match interface.addr {
        IfAddr::V4(own) => Ok(IpAddr::V4(own.ip).into()),
        IfAddr::V6(own) => Ipv6Net::new(own.ip, own.prefixlen).map(IpNet::V6),
    };
    let interfaces = if_addrs::get_if_addrs()?.into_iter();
    interfaces.map(|each| range(each).map_err(io::Error::other)).collect()
}
