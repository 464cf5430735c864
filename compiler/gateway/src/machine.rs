//! What the gateway takes from the host, in one place so that tests can stand in for it.

use std::io;
use std::net::{IpAddr, ToSocketAddrs};
use std::ops::Deref;

type Resolver = dyn Fn(&str) -> io::Result<Vec<IpAddr>> + Send + Sync;

pub(crate) struct Machine {
    pub host: envc_sources::Machine,
    pub resolver: Box<Resolver>,
}

impl Machine {
    pub(crate) fn current() -> Self {
        let resolver = |name: &str| Ok((name, 0).to_socket_addrs()?.map(|at| at.ip()).collect());
        Self { host: envc_sources::Machine::current(), resolver: Box::new(resolver) }
    }
}

impl Deref for Machine {
    type Target = envc_sources::Machine;

    fn deref(&self) -> &Self::Target {
        &self.host
    }
}
