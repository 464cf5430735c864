//! Leads a guest's TCP connections to the gateway, so that a program needs no proxy setting.
//!
//! This enforces nothing. A call that gets past it finds no route, since the guest's network has
//! only a loopback.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::os::fd::OwnedFd;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::OFlags;
use rustix::io::{Errno, Result};
use rustix::net::{AddressFamily, SendFlags, ipproto, sockopt};

use crate::emulate::notification::PendingCall;
use crate::network::{GUEST_ADDRESS, preamble};

/// Only a gateway with thousands of connections waiting takes any time.
const LONGEST_WAIT: Timespec = Timespec { tv_sec: 5, tv_nsec: 0 };

/// A TCP socket of the guest's, which is about to connect to somewhere outside.
pub(super) struct Outbound {
    socket: OwnedFd,
    pub address: SocketAddr,
}

impl Outbound {
    /// `None` for any other call of `connect`, which is the kernel's to answer.
    pub(super) fn of(call: &PendingCall, [socket, address, length]: [u64; 3]) -> Option<Self> {
        let (family, address) = read_address(call, address, length as u32 as usize)?;
        let host = address.ip().to_canonical();
        if host.is_loopback() || host.is_unspecified() || host == GUEST_ADDRESS {
            return None;
        }
        let socket = call.duplicate(socket as i32).ok()?;
        let protocol = sockopt::socket_protocol(&socket).ok()??;
        let is_outbound = [ipproto::TCP, ipproto::MPTCP].contains(&protocol)
            && sockopt::socket_domain(&socket) == Ok(family)
            && rustix::net::getpeername(&socket).is_err();
        is_outbound.then_some(Self { socket, address: (host, address.port()).into() })
    }

    /// Whether this process's own network has a way there, as it does to a container in a VM.
    pub(super) fn has_route(&self) -> bool {
        let any: IpAddr = match self.address {
            SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
            SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
        };
        // Connecting a UDP socket sends nothing.
        UdpSocket::bind((any, 0)).and_then(|socket| socket.connect(self.address)).is_ok()
    }

    /// Connects the socket to `port` of its own loopback, and tells the gateway what was meant.
    pub(super) fn divert(self, port: u16) -> Result<()> {
        let mut gateway = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
        if sockopt::socket_domain(&self.socket)? == AddressFamily::INET6 {
            // This fails on a socket that is bound already, which may not need it.
            _ = sockopt::set_ipv6_v6only(&self.socket, false);
            gateway.set_ip(Ipv4Addr::LOCALHOST.to_ipv6_mapped().into());
        }
        // Every other call of the guest may be waiting behind this one, so it must not block.
        let flags = rustix::fs::fcntl_getfl(&self.socket)?;
        rustix::fs::fcntl_setfl(&self.socket, flags | OFlags::NONBLOCK)?;
        let connected = self.connect(&gateway);
        if connected.is_err() {
            _ = rustix::net::connect_unspec(&self.socket);
        }
        rustix::fs::fcntl_setfl(&self.socket, flags).and(connected)
    }

    fn connect(&self, gateway: &SocketAddr) -> Result<()> {
        let connected = match rustix::net::connect(&self.socket, gateway) {
            Err(Errno::INPROGRESS) => {
                let mut ready = [PollFd::new(&self.socket, PollFlags::OUT)];
                rustix::io::retry_on_intr(|| rustix::event::poll(&mut ready, Some(&LONGEST_WAIT)))?;
                // The second call gives the outcome of the first.
                rustix::net::connect(&self.socket, gateway)
            }
            at_once => at_once,
        };
        connected.map_err(|errno| if errno == Errno::ALREADY { Errno::TIMEDOUT } else { errno })?;
        rustix::net::send(&self.socket, &preamble(self.address), SendFlags::NOSIGNAL).map(drop)
    }
}

/// From a `sockaddr_in` or a `sockaddr_in6` in the caller's memory.
fn read_address(call: &PendingCall, at: u64, length: usize) -> Option<(AddressFamily, SocketAddr)> {
    let mut bytes = [0; 24];
    call.read(at, &mut bytes[..length.min(24)]).ok()?;
    let family = AddressFamily::from_raw(u16::from_ne_bytes([bytes[0], bytes[1]]));
    let host: IpAddr = match (family, length) {
        (AddressFamily::INET, 16..) => <[u8; 4]>::try_from(&bytes[4..8]).ok()?.into(),
        (AddressFamily::INET6, 24..) => <[u8; 16]>::try_from(&bytes[8..]).ok()?.into(),
        _ => return None,
    };
    Some((family, (host, u16::from_be_bytes([bytes[2], bytes[3]])).into()))
}
