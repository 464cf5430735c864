//! The way out: resolves a name that a rule has allowed, and dials only what was checked.

use std::io;
use std::net::IpAddr;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use envc_error::Result;
use rustix::net::sockopt;
use rustls::client::ResolvesClientCert;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::ServerName;
use rustls::sign::CertifiedKey;
use rustls::{ClientConfig, RootCertStore, SignatureScheme};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::OnceCell;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsConnector;

use crate::Masker;
use crate::destination::Destination;
use crate::event::{Log, Refusal, Stop};
use crate::host_proxy::{HostProxies, HostProxy};
use crate::machine::Machine;
use crate::policy::NetworkPolicy;
use crate::rule::{Rule, RuleKind};
use crate::socket::{Socket, SocketStream};

/// For connecting, and for a handshake on either side.
pub(crate) const HANDSHAKE_LIMIT: Duration = Duration::from_secs(30);
/// How long one address has before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(250);
/// Their names in ALPN.
pub(crate) const HTTP1: &[u8] = b"http/1.1";
pub(crate) const HTTP2: &[u8] = b"h2";

pub(crate) trait Stream: AsyncRead + AsyncWrite + Send + Unpin + 'static {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Stream for T {}

pub(crate) struct Upstream {
    machine: Arc<Machine>,
    proxies: OnceLock<HostProxies>,
    /// Made at first use, since reading the host's roots is slow.
    tls: OnceCell<Arc<ClientConfig>>,
}

/// What a connection will carry.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Traffic {
    Tunnel,
    /// Plain HTTP/1, which the host's proxy takes without a tunnel.
    Http,
}

/// A connection to a server.
pub(crate) struct Wire {
    pub stream: Box<dyn Stream>,
    /// Present once the server has proved its name.
    pub tls: Option<Handshake>,
    /// The one below `stream`, unless TLS lies between them.
    pub socket: Weak<Socket>,
}

pub(crate) struct Handshake {
    /// What the server chose by ALPN.
    pub protocol: Option<Vec<u8>>,
    pub wants_certificate: bool,
}

pub(crate) struct TlsFailure {
    pub cause: io::Error,
    pub wants_certificate: bool,
}

/// Has no client certificate, and notes whether a server asked for one.
#[derive(Debug, Default)]
struct NoCertificate(AtomicBool);

/// A checked way to a destination. Only [`Upstream::route`] makes one.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Route {
    destination: Destination,
    traffic: Traffic,
    way: Way,
}

#[derive(Clone, Debug, PartialEq)]
enum Way {
    Direct(Vec<IpAddr>),
    /// The proxy, and what it is asked for.
    Proxy(HostProxy, Destination),
    /// The name did not resolve, for this reason.
    None(String),
}

impl Route {
    pub(crate) fn leads_somewhere(&self) -> bool {
        !matches!(self.way, Way::None(_))
    }

    /// The proxy that takes plain requests for this route, and the authority to ask it for.
    pub(crate) fn http_proxy(&self) -> Option<(&HostProxy, &Destination)> {
        match &self.way {
            Way::Proxy(proxy, target) if self.traffic == Traffic::Http => Some((proxy, target)),
            _ => None,
        }
    }
}

impl Upstream {
    pub(crate) fn new(
        machine: Arc<Machine>,
        policy: &NetworkPolicy,
        masker: &Masker,
    ) -> Result<Self> {
        let upstream = Self { machine, proxies: OnceLock::new(), tls: OnceCell::new() };
        if !policy.rules.is_empty() {
            upstream.read_proxies(masker)?;
        }
        Ok(upstream)
    }

    /// This must come before the first rule. With none, a wrong setting does no harm.
    pub(crate) fn read_proxies(&self, masker: &Masker) -> Result<()> {
        if self.proxies.get().is_none() {
            _ = self.proxies.set(HostProxies::read(&self.machine, masker)?);
        }
        Ok(())
    }

    /// The first of the rules that admits the destination's addresses, and the way there.
    pub(crate) async fn route<'a>(
        &self,
        policy: &NetworkPolicy,
        rules: &[&'a Rule],
        destination: &Destination,
        traffic: Traffic,
    ) -> Result<(&'a Rule, Route), Refusal> {
        let (resolved, mut refusal) = (OnceCell::new(), None);
        // A written address says where a name is, whatever a wider rule would look up.
        let mut rules = rules.to_vec();
        rules.sort_by_key(|rule| rule.pinned(destination).is_none());
        for address in rules.iter().filter_map(|rule| rule.pinned(destination)) {
            policy.check_deny(&Destination::at(address, destination.port))?;
        }
        for rule in rules {
            let found = match rule.pinned(destination) {
                Some(address) => Ok(vec![address]),
                None => resolved.get_or_init(|| self.resolve(destination)).await.clone(),
            };
            match self.way(policy, rule, destination, traffic, found) {
                Ok(way) => {
                    return Ok((rule, Route { destination: destination.clone(), traffic, way }));
                }
                Err(why) => refusal = refusal.or(Some(why)),
            }
        }
        Err(refusal.unwrap_or_else(|| Refusal::new("no rule allows it")))
    }

    fn way(
        &self,
        policy: &NetworkPolicy,
        rule: &Rule,
        destination: &Destination,
        traffic: Traffic,
        found: Result<Vec<IpAddr>, String>,
    ) -> Result<Way, Refusal> {
        let addresses = found.as_deref().unwrap_or_default();
        let nearby = (self.machine.nearby)().map_err(|cause| {
            Refusal::new(format!("could not list this machine's own addresses: {cause}"))
        })?;
        policy.check_addresses(rule, destination, addresses, &nearby)?;
        let proxy = self
            .proxies
            .get()
            .and_then(|all| all.choose(destination, addresses, traffic == Traffic::Http));
        let Some(proxy) = proxy.filter(|_| !matches!(rule.kind, RuleKind::Forward)) else {
            return Ok(found.map_or_else(Way::None, Way::Direct));
        };
        if addresses.is_empty() && policy.denies_addresses(destination.port) {
            return Err(Refusal::new(format!(
                "only the host's proxy can resolve {destination}, so a `deny` of addresses could \
                 not be enforced"
            )));
        }
        let pinned = rule.pinned(destination).map(|at| Destination::at(at, destination.port));
        Ok(Way::Proxy(proxy.clone(), pinned.unwrap_or_else(|| destination.clone())))
    }

    async fn resolve(&self, destination: &Destination) -> Result<Vec<IpAddr>, String> {
        if let Some(address) = destination.address() {
            return Ok(vec![address]);
        }
        let (machine, name) = (self.machine.clone(), destination.host.to_string());
        let found = spawn_blocking(move || machine.resolve(&name)).await;
        match found.map_err(io::Error::other).flatten() {
            Ok(found) if found.is_empty() => Err("the name has no address".into()),
            Ok(found) => Ok(found.iter().map(IpAddr::to_canonical).collect()),
            Err(cause) => Err(cause.to_string()),
        }
    }

    pub(crate) async fn connect(&self, route: &Route, log: &Log) -> Result<Wire, Stop> {
        let connected = timeout(HANDSHAKE_LIMIT, self.open(route)).await;
        let connected = connected.map_err(io::Error::from).flatten();
        connected.map_err(|cause| unreached(log, &route.destination, &cause))
    }

    async fn open(&self, route: &Route) -> io::Result<Wire> {
        let stream = match &route.way {
            Way::None(reason) => return Err(io::Error::other(reason.as_str())),
            Way::Direct(addresses) => dial(addresses, route.destination.port).await?,
            Way::Proxy(proxy, target) => {
                let addresses = self.resolve(&proxy.at).await.map_err(io::Error::other)?;
                let mut stream = dial(&addresses, proxy.at.port).await?;
                if route.traffic != Traffic::Http {
                    proxy.tunnel(&mut stream, target).await?;
                }
                stream
            }
        };
        let stream = SocketStream::new(stream);
        Ok(Wire { socket: stream.socket(), stream: Box::new(stream), tls: None })
    }

    /// Starts TLS, offers `protocols`, and verifies the server against the host's roots.
    pub(crate) async fn secure(
        &self,
        destination: &Destination,
        wire: Wire,
        protocols: Vec<Vec<u8>>,
    ) -> Result<Wire, TlsFailure> {
        let asked = Arc::new(NoCertificate::default());
        let (machine, resolver) = (self.machine.clone(), asked.clone());
        let handshake = async move {
            let load = || async { spawn_blocking(move || client_config(&machine)).await? };
            let mut config = ClientConfig::clone(self.tls.get_or_try_init(load).await?);
            config.alpn_protocols = protocols;
            config.client_auth_cert_resolver = resolver;
            let name = ServerName::try_from(destination.host.to_string());
            let name = name.map_err(io::Error::other)?;
            TlsConnector::from(Arc::new(config)).connect(name, wire.stream).await
        };
        let secured = timeout(HANDSHAKE_LIMIT, handshake).await.map_err(io::Error::from).flatten();
        let wants_certificate = asked.0.load(Ordering::Relaxed);
        let stream = secured.map_err(|cause| TlsFailure { cause, wants_certificate })?;
        let protocol = stream.get_ref().1.alpn_protocol().map(<[u8]>::to_vec);
        let tls = Some(Handshake { protocol, wants_certificate });
        Ok(Wire { stream: Box::new(stream), tls, socket: Weak::new() })
    }
}

impl ResolvesClientCert for NoCertificate {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.0.store(true, Ordering::Relaxed);
        None
    }

    fn has_certs(&self) -> bool {
        false
    }
}

/// Logs why an allowed server was not reached, and returns what the guest is told.
pub(crate) fn unreached(log: &Log, destination: &Destination, cause: &io::Error) -> Stop {
    log.failed(destination, format!("could not connect to {destination}: {cause}"))
}

/// The fault in TLS itself, if it was not the connection below that failed.
pub(crate) fn tls_error(cause: &io::Error) -> Option<&rustls::Error> {
    cause.get_ref()?.downcast_ref()
}

/// Staggered, so that a family of addresses that the host cannot reach costs little.
async fn dial(addresses: &[IpAddr], port: u16) -> io::Result<TcpStream> {
    let (mut waiting, mut attempts) = (addresses.iter(), JoinSet::new());
    let mut failure = io::ErrorKind::AddrNotAvailable.into();
    loop {
        if let Some(&address) = waiting.next() {
            attempts.spawn(TcpStream::connect((address, port)));
        }
        tokio::select! {
            attempt = attempts.join_next() => match attempt.transpose()? {
                Some(Ok(stream)) => return tune(&stream).map(|()| stream),
                Some(Err(cause)) => failure = cause,
                None => return Err(failure),
            },
            () = sleep(HEAD_START) => {}
        }
    }
}

/// Probes end a quiet connection whose server can no longer be reached, as after the host has slept.
/// Otherwise the guest would wait for the rest of a response for ever.
fn tune(stream: &TcpStream) -> io::Result<()> {
    const QUIET: Duration = Duration::from_secs(30);
    const BETWEEN_PROBES: Duration = Duration::from_secs(10);
    const PROBES: u32 = 6;
    sockopt::set_tcp_keepidle(stream, QUIET)?;
    sockopt::set_tcp_keepintvl(stream, BETWEEN_PROBES)?;
    sockopt::set_tcp_keepcnt(stream, PROBES)?;
    sockopt::set_socket_keepalive(stream, true)?;
    stream.set_nodelay(true)
}

fn client_config(machine: &Machine) -> io::Result<Arc<ClientConfig>> {
    let found = match machine.host.variable("SSL_CERT_FILE") {
        Some(file) => rustls_native_certs::load_certs_from_paths(Some(Path::new(file)), None),
        None => rustls_native_certs::load_native_certs(),
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(found.certs);
    if roots.is_empty() {
        return Err(io::Error::other("the host has no root certificates; see SSL_CERT_FILE"));
    }
    let config = ClientConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?
        .with_root_certificates(roots)
        .with_no_client_auth();
    Ok(config.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_quiet_connection_is_probed() {
        let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let at = server.local_addr().unwrap();
        let stream = dial(&[at.ip()], at.port()).await.unwrap();
        assert!(sockopt::socket_keepalive(&stream).unwrap());
        assert!(sockopt::tcp_keepidle(&stream).unwrap() <= Duration::from_secs(60));
    }
}
