//! The host's own proxy, from `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`.

use std::ffi::OsStr;
use std::io;
use std::net::IpAddr;

use envc_error::{Error, Result};
use envc_schema::model::{Host, Port};
use hyper::header::HeaderValue;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use url::Url;

use crate::destination::{Destination, exact_host};
use crate::machine::Machine;
use crate::{Masker, headers};

const LONGEST_ANSWER: usize = 16 << 10;

pub(crate) struct HostProxies {
    for_tunnels: Option<HostProxy>,
    for_http: Option<HostProxy>,
    exceptions: Vec<(Host, Port)>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct HostProxy {
    pub at: Destination,
    pub login: Option<HeaderValue>,
}

impl HostProxies {
    pub(crate) fn read(machine: &Machine, masker: &Masker) -> Result<Self> {
        // Taking a value that is not UTF-8 for none would go round the proxy.
        let variable = |name: &str| {
            let names = [name.to_lowercase(), name.into()];
            let values =
                names.iter().filter_map(|name| machine.host.variables.get(OsStr::new(name)));
            values.map(|value| value.to_string_lossy()).find(|value| !value.trim().is_empty())
        };
        let proxy = |name: &str| {
            let parsed = variable(name).map(|text| HostProxy::parse(&text, masker));
            parsed.map(|proxy| proxy.ok_or_else(|| unusable(name))).transpose()
        };
        let exceptions = variable("NO_PROXY").unwrap_or_default();
        Ok(Self {
            for_tunnels: proxy("HTTPS_PROXY")?,
            for_http: proxy("HTTP_PROXY")?,
            exceptions: exceptions.split([',', ' ']).flat_map(exception).collect(),
        })
    }

    pub(crate) fn choose(
        &self,
        destination: &Destination,
        addresses: &[IpAddr],
        is_plain_http: bool,
    ) -> Option<&HostProxy> {
        let proxy = if is_plain_http { &self.for_http } else { &self.for_tunnels }.as_ref()?;
        let is_excepted = |host: &Host| {
            let port = Port::Number(destination.port);
            self.exceptions.iter().any(|(hosts, ports)| hosts.covers(host) && ports.covers(port))
        };
        let is_direct = |address: &IpAddr| {
            // Another machine's loopback is not the one that a rule names.
            (address.is_loopback() && !proxy.at.address().is_some_and(|at| at.is_loopback()))
                || is_excepted(&Host::Range((*address).into()))
        };
        (!is_excepted(&destination.host) && !addresses.iter().any(is_direct)).then_some(proxy)
    }
}

impl HostProxy {
    fn parse(text: &str, masker: &Masker) -> Option<Self> {
        let scheme = if text.contains("://") { "" } else { "http://" };
        let url = Url::parse(&format!("{scheme}{text}")).ok().filter(|u| u.scheme() == "http")?;
        let (host, port) = (exact_host(url.host_str()?)?, url.port_or_known_default()?);
        Some(Self { at: Destination { host, port }, login: headers::login(&url, masker) })
    }

    /// Asks for a tunnel on a connection to this proxy.
    pub(crate) async fn tunnel(&self, stream: &mut TcpStream, to: &Destination) -> io::Result<()> {
        let mut request = format!("CONNECT {to} HTTP/1.1\r\nHost: {to}\r\n").into_bytes();
        if let Some(login) = &self.login {
            request.extend([b"Proxy-Authorization: ", login.as_bytes(), b"\r\n"].concat());
        }
        request.extend(b"\r\n");
        stream.write_all(&request).await?;
        // Byte by byte, since what follows the answer belongs to the tunnel.
        let mut answer = Vec::new();
        while !answer.ends_with(b"\r\n\r\n") && answer.len() < LONGEST_ANSWER {
            answer.push(stream.read_u8().await?);
        }
        let mut fields = [httparse::EMPTY_HEADER; 64];
        let mut response = httparse::Response::new(&mut fields);
        let is_whole = response.parse(&answer).is_ok_and(|status| status.is_complete());
        match response.code.filter(|_| is_whole) {
            Some(200..300) => Ok(()),
            Some(code) => Err(io::Error::other(format!("the host's proxy answered {code}"))),
            None => Err(io::Error::other("the host's proxy did not answer in HTTP")),
        }
    }
}

/// As in curl, a name also stands for the names below it.
fn exception(entry: &str) -> Vec<(Host, Port)> {
    let entry = entry.trim_start_matches("*.").trim_start_matches('.');
    let (host, port) = match (Host::parse(entry), Destination::parse(entry, None)) {
        (Ok(host), _) => (host, Port::Any),
        (_, Ok(destination)) => (destination.host, Port::Number(destination.port)),
        _ => return Vec::new(),
    };
    match &host {
        Host::Name(name) => vec![(Host::Below(name.clone()), port), (host, port)],
        _ => vec![(host, port)],
    }
}

/// The value is not quoted: it may hold a password.
fn unusable(name: &str) -> Error {
    Error::input(format!("{name} is not the address of an HTTP proxy"))
        .help("write it as http://proxy.example:3128; envc speaks neither SOCKS nor TLS to a proxy")
}
