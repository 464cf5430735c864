//! The guest's network: only a loopback, on which the gateway answers.

use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::AsRawFd;

use rustix::net::{AddressFamily, SocketType};
use serde::{Deserialize, Serialize};

use crate::checked;

pub const GUEST_NAME: &str = "envc";
/// With no address but 127.0.0.1, glibc gives `AI_ADDRCONFIG` no IPv4 address for any name.
pub const GUEST_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
const RESOLVER: (Ipv4Addr, u16) = (Ipv4Addr::new(127, 0, 0, 53), 53);
pub const RESOLVER_FILE: &str = "/etc/resolv.conf";
pub const PREAMBLE_LENGTH: usize = 18;
/// No query is longer.
const LARGEST_QUERY: usize = 1500;

/// Ports of the guest's loopback, for programs that use no proxy.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct DirectPorts {
    /// Each connection to it starts with a [`preamble`].
    pub connections: u16,
    /// DNS, over TCP.
    pub queries: u16,
}

/// The text of [`RESOLVER_FILE`].
pub fn resolver_settings() -> String {
    format!("nameserver {}\n", RESOLVER.0)
}

/// Tells the gateway where a connection was meant to go.
pub fn preamble(address: SocketAddr) -> Vec<u8> {
    let host = match address.ip() {
        IpAddr::V4(host) => host.to_ipv6_mapped(),
        IpAddr::V6(host) => host,
    };
    [&host.octets()[..], &address.port().to_be_bytes()].concat()
}

pub fn read_preamble([host @ .., high, low]: [u8; PREAMBLE_LENGTH]) -> SocketAddr {
    (Ipv6Addr::from(host).to_canonical(), u16::from_be_bytes([high, low])).into()
}

/// Listens on the loopback, with room for a burst of connections to wait their turn.
pub fn listen(port: u16) -> io::Result<TcpListener> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
    Ok(rustix::net::listen(&listener, libc::SOMAXCONN).map(|()| listener)?)
}

pub fn raise_loopback() -> io::Result<()> {
    configure(b"lo", libc::SIOCSIFFLAGS, |request| request.ifr_ifru.ifru_flags = libc::IFF_UP as _)
        .map(drop)
}

/// Takes every other interface of this network down, and checks that it is.
pub fn lower_all_but_loopback() -> io::Result<()> {
    let flags_of = |name: &str| {
        let answer = configure(name.as_bytes(), libc::SIOCGIFFLAGS, |_| {})?;
        // SAFETY: the request has filled in this field, which is an integer.
        io::Result::Ok(unsafe { answer.ifr_ifru.ifru_flags })
    };
    let up = libc::IFF_UP as libc::c_short;
    let those_up = || {
        let (table, mut found) = (std::fs::read_to_string("/proc/net/dev")?, Vec::new());
        for (name, _) in table.lines().filter_map(|line| line.trim_start().split_once(':')) {
            let flags = flags_of(name)?;
            found.extend((name != "lo" && flags & up != 0).then(|| (name.to_owned(), flags)));
        }
        io::Result::Ok(found)
    };
    for (name, flags) in those_up()? {
        configure(name.as_bytes(), libc::SIOCSIFFLAGS, |it| it.ifr_ifru.ifru_flags = flags & !up)?;
    }
    match those_up()?.first() {
        Some((name, _)) => Err(io::Error::other(format!("{name} is still up"))),
        None => Ok(()),
    }
}

pub fn add_guest_address() -> io::Result<()> {
    let settings =
        [(libc::SIOCSIFADDR, GUEST_ADDRESS), (libc::SIOCSIFNETMASK, Ipv4Addr::BROADCAST)];
    settings.into_iter().try_for_each(|(setting, address)| {
        // As in a `sockaddr_in`, the address follows two bytes of port.
        let mut sa_data = [0; 14];
        sa_data[2..6].copy_from_slice(&address.octets().map(|byte| byte as libc::c_char));
        let value = libc::sockaddr { sa_family: libc::AF_INET as _, sa_data };
        configure(b"lo:1", setting, |request| request.ifr_ifru.ifru_addr = value).map(drop)
    })
}

fn configure(
    interface: &[u8],
    setting: libc::c_ulong,
    fill: impl FnOnce(&mut libc::ifreq),
) -> io::Result<libc::ifreq> {
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    // SAFETY: the structure holds only integers and a pointer that these requests do not use.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    request.ifr_name.iter_mut().zip(interface).for_each(|(to, byte)| *to = *byte as _);
    fill(&mut request);
    // SAFETY: each of these requests reads or writes one `ifreq`.
    checked(unsafe { libc::ioctl(socket.as_raw_fd(), setting as _, &mut request) })?;
    Ok(request)
}

/// Carries the guest's DNS queries from UDP to the gateway, which only streams can reach.
pub struct QueryRelay {
    socket: UdpSocket,
    port: u16,
}

impl QueryRelay {
    pub fn bind(ports: DirectPorts) -> io::Result<Self> {
        Ok(Self { socket: UdpSocket::bind(RESOLVER)?, port: ports.queries })
    }

    pub fn serve(self) -> io::Result<()> {
        let (mut gateway, mut query) = (None, [0; LARGEST_QUERY]);
        loop {
            let (length, client) = match self.socket.recv_from(&mut query) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                received => received?,
            };
            // The client asks again if it gets no reply.
            match self.ask(&mut gateway, &query[..length]) {
                Ok(reply) => _ = self.socket.send_to(&reply, client),
                Err(_) => gateway = None,
            }
        }
    }

    fn ask(&self, gateway: &mut Option<TcpStream>, query: &[u8]) -> io::Result<Vec<u8>> {
        let gateway = match gateway {
            Some(open) => open,
            none => none.insert(TcpStream::connect((Ipv4Addr::LOCALHOST, self.port))?),
        };
        let mut length = (query.len() as u16).to_be_bytes();
        gateway.write_all(&[&length, query].concat())?;
        gateway.read_exact(&mut length)?;
        let mut reply = vec![0; u16::from_be_bytes(length).into()];
        gateway.read_exact(&mut reply).map(|()| reply)
    }
}
