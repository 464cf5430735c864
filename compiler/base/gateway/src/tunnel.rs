//! One TCP connection to an allowed host. TLS ends here unless a rule is opaque, HTTP is served
//! request by request, and other protocols are relayed.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use envc_schema::model::HostAccess;
use tokio::io::AsyncWriteExt;
use tokio::time::{Instant, timeout};
use tokio_rustls::TlsAcceptor;

use crate::destination::{Destination, exact_host, without_login};
use crate::direct::reset_on_close;
use crate::event::{Refusal, Stop};
use crate::hints;
use crate::opening::{self, Unopened};
use crate::policy::{NetworkPolicy, access_to, line};
use crate::pool::{Key, Target};
use crate::relay::{relay, relay_tcp};
use crate::request::Ingress;
use crate::rule::Rule;
use crate::server::{Session, serve_http};
use crate::sniff::{Hello, Protocol};
use crate::socket::SocketStream;
use crate::upstream::{HANDSHAKE_LIMIT, HTTP1, HTTP2, Stream, Traffic, Wire, tls_error};

/// A fatal `access_denied`, which a TLS client can report.
const TLS_ALERT: [u8; 7] = [21, 3, 3, 0, 2, 2, 49];
/// Servers there speak TLS or HTTP, so anything else is a way round the check of the name.
pub(crate) const WEB_PORTS: [u16; 2] = [80, 443];
const WEB_PROTOCOLS: [&[u8]; 3] = [HTTP2, HTTP1, b"http/1.0"];
/// A client that checks the certificate after the handshake hangs up within this time.
const VERIFYING_TIME: Duration = Duration::from_secs(2);

pub(crate) struct Tunnel {
    session: Arc<Session>,
    /// The one that admitted it.
    policy: Arc<NetworkPolicy>,
    destination: Destination,
    /// Whether TLS is passed through.
    is_opaque: bool,
    server: Option<(Target, Wire)>,
}

impl Tunnel {
    /// Judges a CONNECT. Where the server may speak first, it is dialled at once.
    pub(crate) async fn admit(session: Arc<Session>, authority: String) -> Result<Self, Stop> {
        let (shared, log) = (&session.shared, &session.log);
        let destination = Destination::parse(&authority, None);
        let destination = destination.map_err(|why| log.refused(without_login(&authority), why))?;
        let policy = shared.policy();
        if shared.desk_at(&destination).is_some() {
            return Ok(Self { session, policy, destination, is_opaque: false, server: None });
        }
        let rules = policy.rules_for(&destination);
        let rules = rules.map_err(|why| log.refused(&destination, why))?;
        let is_opaque =
            rules.iter().any(|it| it.is_opaque()) && !shared.must_read(&policy, &destination);
        let is_web =
            WEB_PORTS.contains(&destination.port) || rules.iter().any(|it| it.is_limited());
        let mut tunnel = Self { session, policy, destination, is_opaque, server: None };
        if !is_web {
            tunnel.server = Some(tunnel.dial().await?);
        }
        Ok(tunnel)
    }

    pub(crate) async fn run(self, guest: Box<dyn Stream>) -> Option<()> {
        self.carry(guest, None).await
    }

    /// With no proxy's answer to tell the guest that the server is down, a reset must.
    pub(crate) async fn run_direct(self, guest: SocketStream) -> Option<()> {
        let socket = self.server.is_none().then(|| guest.as_fd().try_clone_to_owned());
        self.carry(Box::new(guest), socket.transpose().ok()?).await
    }

    /// `socket` is the one behind `guest`, which is reset if a relay's server cannot be dialled.
    async fn carry(mut self, guest: Box<dyn Stream>, socket: Option<OwnedFd>) -> Option<()> {
        let (protocol, mut guest) = self.open(guest, false).await?;
        if let Err(refusal) = self.judge(&protocol) {
            self.refuse(refusal);
            if protocol != Protocol::Other {
                guest.write_all(&TLS_ALERT).await.ok()?;
            }
            return None;
        }
        match protocol {
            Protocol::Http { is_http2 } => {
                drop(socket);
                self.serve(guest, false, is_http2).await;
            }
            Protocol::Tls(hello) if !self.is_opaque => {
                drop(socket);
                self.terminate(guest, hello).await?;
            }
            _ => {
                let server = match self.server.take() {
                    Some(server) => Ok(server),
                    None => self.dial().await,
                };
                if let Some(socket) = socket.filter(|_| server.is_err()) {
                    reset_on_close(socket);
                }
                relay_tcp(&self.session, guest, server.ok()?.1).await.ok()?;
            }
        }
        Some(())
    }

    async fn terminate(mut self, mut guest: Box<dyn Stream>, hello: Hello) -> Option<()> {
        // What the gateway does not read, it cannot search for a secret.
        let may_relay =
            self.server.is_some() && !self.session.shared.has_secret_for(&self.destination.host);
        let mut protocols = Vec::from_iter(WEB_PROTOCOLS.map(<[u8]>::to_vec));
        if may_relay && !hello.protocols.iter().any(|it| protocols.contains(it)) {
            // The server chooses among the guest's protocols, and may then speak first.
            if self.secure(hello.protocols).await.is_none() {
                return guest.write_all(&TLS_ALERT).await.ok();
            }
            protocols = Vec::from_iter(self.server.as_ref()?.1.tls.as_ref()?.protocol.clone());
        }
        let guest = self.accept(guest, protocols).await?;
        let (protocol, guest) = self.open(guest, true).await?;
        hints::accepted(&self.session, &self.destination);
        if let Protocol::Http { is_http2 } = protocol {
            self.serve(guest, true, is_http2).await;
        } else if may_relay {
            self.secure(Vec::new()).await?;
            let (_, Wire { stream, tls, .. }) = self.server.take()?;
            if let Err(cause) = relay(guest, stream).await {
                self.explain(&cause, tls?.wants_certificate);
            }
        } else {
            hints::report(&self.session, &self.destination, "only HTTP passes inside TLS here");
        }
        Some(())
    }

    /// Only a rule without limits can let through what the gateway does not read.
    async fn dial(&mut self) -> Result<(Target, Wire), Stop> {
        let (upstream, log) = (&self.session.shared.upstream, &self.session.log);
        let mut rules = self.rules();
        rules.retain(|rule| if self.is_opaque { rule.is_opaque() } else { !rule.is_limited() });
        let route = upstream.route(&self.policy, &rules, &self.destination, Traffic::Tunnel).await;
        let (rule, route) = route.map_err(|why| self.refuse(why))?;
        log.allowed(&self.destination, "tunnel", &rule.grant)?;
        let wire = upstream.connect(&route, log).await?;
        let grants = rules.iter().map(|rule| rule.grant.clone()).collect();
        let destination = self.destination.clone();
        let key = Key { destination, is_tls: false, is_http2: false, grants };
        Ok((Target { key, rule: rule.index_in(&rules), route }, wire))
    }

    /// Starts TLS with the server that was dialled, unless that has been done.
    async fn secure(&mut self, protocols: Vec<Vec<u8>>) -> Option<()> {
        let (target, mut wire) = self.server.take()?;
        if wire.tls.is_none() {
            let (session, destination) = (&self.session, &self.destination);
            let secured = session.shared.upstream.secure(destination, wire, protocols).await;
            wire = secured.map_err(|why| hints::server_failed(session, destination, &why)).ok()?;
        }
        self.server = Some((target, wire));
        Some(())
    }

    /// Starts TLS with the guest.
    async fn accept(
        &mut self,
        guest: Box<dyn Stream>,
        protocols: Vec<Vec<u8>>,
    ) -> Option<Box<dyn Stream>> {
        let config = match self.session.shared.authority.get() {
            Some(authority) => {
                authority.config_for(&self.destination.host, protocols).map_err(|it| it.message)
            }
            None => Err("the task has no certificate authority".into()),
        };
        let config = config.map_err(|why| self.refuse(Refusal::new(why))).ok()?;
        let accepted = timeout(HANDSHAKE_LIMIT, TlsAcceptor::from(config).accept(guest)).await;
        match accepted.map_err(io::Error::from).flatten() {
            Ok(guest) => Some(Box::new(guest)),
            Err(cause) => {
                hints::guest_failed(&self.session, &self.destination, &cause);
                None
            }
        }
    }

    /// Waits for the guest's first message, outside TLS or inside it.
    async fn open(
        &mut self,
        guest: Box<dyn Stream>,
        is_inside: bool,
    ) -> Option<(Protocol, Box<dyn Stream>)> {
        let wire = self.server.as_mut().map(|(_, wire)| wire);
        let wire = wire.filter(|wire| wire.tls.is_some() == is_inside);
        let tls = wire.as_ref().and_then(|wire| wire.tls.as_ref());
        let (wants_certificate, start) =
            (tls.is_some_and(|it| it.wants_certificate), Instant::now());
        let server = wire.map(|wire| &mut wire.stream);
        let opened = opening::read(guest, server, is_inside).await;
        match opened {
            Ok(opened) => return Some(opened),
            Err(Unopened::HungUp) if is_inside && start.elapsed() < VERIFYING_TIME => {
                hints::hung_up(&self.session, &self.destination);
            }
            Err(Unopened::HungUp | Unopened::Unused) => {}
            Err(Unopened::Incomplete) => {
                self.refuse(Refusal::new("the tunnel's first message was never completed"));
            }
            Err(Unopened::ServerFailed(cause)) => self.explain(&cause, wants_certificate),
        }
        None
    }

    /// In TLS 1.3, a server rejects a client only after the handshake.
    fn explain(&self, cause: &io::Error, wants_certificate: bool) {
        if wants_certificate && matches!(tls_error(cause), Some(rustls::Error::AlertReceived(_))) {
            hints::wants_certificate(&self.session, &self.destination);
        }
    }

    fn judge(&self, protocol: &Protocol) -> Result<(), Refusal> {
        match protocol {
            Protocol::Http { .. } => Ok(()),
            Protocol::Tls(hello) => self.judge_hello(hello),
            Protocol::BrokenTls => Err(Refusal::new("the TLS handshake has no readable name")),
            Protocol::Other if WEB_PORTS.contains(&self.destination.port) => {
                Err(Refusal::new("only TLS and HTTP pass on this port"))
            }
            Protocol::Other if self.rules().iter().all(|rule| rule.is_limited()) => {
                let refusal = Refusal::new("the rules for this host allow only HTTP requests");
                Err(refusal.suggest(line(self.plain_access())))
            }
            Protocol::Other => Ok(()),
        }
    }

    fn judge_hello(&self, hello: &Hello) -> Result<(), Refusal> {
        let host = &self.destination.host;
        let reason = match &hello.name {
            Some(name) if exact_host(name).as_ref() != Some(host) => {
                return Err(Refusal::new(format!("the TLS name {name} is not {host}")));
            }
            // The gateway then names the server itself.
            _ if !self.is_opaque => return Ok(()),
            _ if hello.may_hide_name => "the TLS handshake may hold an encrypted name",
            None if self.destination.address().is_none() => "the TLS handshake names no server",
            _ => return Ok(()),
        };
        Err(Refusal::new(format!("{reason}, which works only without `tls=opaque`")))
    }

    async fn serve(self, guest: Box<dyn Stream>, is_tls: bool, is_http2: bool) {
        let Self { session, destination, server, .. } = self;
        // TLS that has begun did not offer HTTP/2.
        if let Some((mut target, wire)) = server.filter(|(_, it)| it.tls.is_none() || !is_http2) {
            (target.key.is_tls, target.key.is_http2) = (is_tls, is_http2);
            session.pool.adopt(target, wire).await;
        }
        serve_http(session, Ingress::Tunnel { destination, is_tls, is_http2 }, guest).await;
    }

    fn rules(&self) -> Vec<&Rule> {
        self.policy.rules_for(&self.destination).unwrap_or_default()
    }

    fn plain_access(&self) -> HostAccess {
        access_to(&self.destination, self.rules().first().copied())
    }

    fn refuse(&self, refusal: Refusal) -> Stop {
        self.session.log.refused(&self.destination, refusal)
    }
}
