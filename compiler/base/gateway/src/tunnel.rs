//! CONNECT: relays a tunnel whose TLS name is the allowed one, or terminates it.

use std::io::{self, Cursor};
use std::sync::Arc;

use envc_schema::model::HostAccess;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use crate::Shared;
use crate::destination::{Destination, exact_host, without_login};
use crate::event::{Refusal, Stop};
use crate::policy::{access_to, line};
use crate::request::Ingress;
use crate::rule::Rule;
use crate::server::{LARGEST_HEAD, Session, relay, serve_http};
use crate::sniff::{self, Hello, Protocol};
use crate::upstream::{HANDSHAKE_LIMIT, Stream, Traffic};

/// A fatal `access_denied`, which a TLS client can report.
const TLS_ALERT: [u8; 7] = [21, 3, 3, 0, 2, 2, 49];
/// Servers there speak TLS or HTTP, so anything else is a way round the check of the name.
const WEB_PORTS: [u16; 2] = [80, 443];

pub(crate) struct Tunnel {
    session: Arc<Session>,
    destination: Destination,
    /// Whether the gateway must see the requests in it.
    terminates: bool,
    server: Option<Box<dyn Stream>>,
}

impl Tunnel {
    /// Judges a CONNECT. A plain tunnel is dialled at once, since its server may speak first.
    pub(crate) async fn admit(session: Arc<Session>, authority: String) -> Result<Self, Stop> {
        let (shared, log) = (&session.shared, &session.log);
        let destination = Destination::parse(&authority, None);
        let destination = destination.map_err(|why| log.refused(without_login(&authority), why))?;
        let rules = shared.policy.rules_for(&destination);
        let terminates =
            rules.map_err(|why| log.refused(&destination, why))?.iter().any(|r| r.is_limited())
                || shared.credentials.injects_at(&destination.host);
        let mut tunnel = Self { session, destination, terminates, server: None };
        if !terminates {
            tunnel.server = Some(tunnel.dial().await?);
        }
        Ok(tunnel)
    }

    pub(crate) async fn run(mut self, mut guest: Box<dyn Stream>) -> Option<()> {
        let mut first = Vec::new();
        let sniffed = timeout(HANDSHAKE_LIMIT, self.sniff(&mut guest, &mut first)).await;
        let Ok(Ok(protocol)) = sniffed else {
            if !first.is_empty() {
                self.refuse(Refusal::new("the tunnel's first message was never completed"));
            }
            return None;
        };
        if let Err(refusal) = self.judge(&protocol) {
            self.refuse(refusal);
            if protocol != Protocol::Other {
                guest.write_all(&TLS_ALERT).await.ok()?;
            }
            return None;
        }
        let (rest, back) = tokio::io::split(guest);
        let mut guest = Box::new(tokio::io::join(Cursor::new(first).chain(rest), back));
        match protocol {
            Protocol::Http => self.serve(guest, false).await,
            Protocol::Tls(_) if self.terminates => self.terminate(guest).await,
            _ => {
                let mut server = match self.server.take() {
                    Some(server) => server,
                    None => self.dial().await.ok()?,
                };
                relay(&mut guest, &mut server).await.ok()?;
            }
        }
        Some(())
    }

    /// Only a rule without limits can let through what the gateway does not read.
    async fn dial(&mut self) -> Result<Box<dyn Stream>, Stop> {
        let (Shared { policy, upstream, .. }, log) = (&*self.session.shared, &self.session.log);
        let mut rules = self.rules();
        rules.retain(|rule| !rule.is_limited());
        let route = upstream.route(policy, &rules, &self.destination, Traffic::Tunnel).await;
        let (rule, route) = route.map_err(|why| self.refuse(why))?;
        log.allowed(&self.destination, "tunnel", &rule.grant)?;
        upstream.connect(&route).await
    }

    /// Holds the guest's bytes back until they show a protocol, and passes on the server's.
    async fn sniff(
        &mut self,
        guest: &mut Box<dyn Stream>,
        first: &mut Vec<u8>,
    ) -> io::Result<Protocol> {
        let (mut from_guest, mut from_server) = (vec![0; 4096], vec![0; 4096]);
        while first.len() < LARGEST_HEAD {
            let greeting = async {
                match &mut self.server {
                    Some(server) => server.read(&mut from_server).await,
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                read = guest.read(&mut from_guest) => match read? {
                    0 => break,
                    length => first.extend(&from_guest[..length]),
                },
                read = greeting => match read? {
                    0 => break,
                    length => guest.write_all(&from_server[..length]).await?,
                },
            }
            if let Some(protocol) = sniff::protocol(first) {
                return Ok(protocol);
            }
        }
        Err(io::ErrorKind::UnexpectedEof.into())
    }

    fn judge(&self, protocol: &Protocol) -> Result<(), Refusal> {
        match protocol {
            Protocol::Http => Ok(()),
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
            _ if self.terminates => return Ok(()),
            _ if hello.may_hide_name => "the TLS handshake may hold an encrypted name",
            None if self.destination.address().is_none() => "the TLS handshake names no server",
            _ => return Ok(()),
        };
        let terminating = HostAccess { path: Some("/*".into()), ..self.plain_access() };
        Err(Refusal::new(reason).suggest(line(terminating)))
    }

    async fn terminate(self, guest: Box<dyn Stream>) {
        let handshake = async {
            let authority = self.session.shared.authority.as_ref();
            let authority = authority.ok_or_else(|| io::Error::other("the task has no CA"))?;
            let config = authority.config_for(&self.destination.host).map_err(io::Error::other)?;
            timeout(HANDSHAKE_LIMIT, TlsAcceptor::from(config).accept(guest)).await?
        };
        match handshake.await {
            Ok(guest) => self.serve(Box::new(guest), true).await,
            Err(cause) => {
                self.refuse(Refusal::new(format!(
                    "TLS with the guest's client failed ({cause}); it must trust the task's \
                     certificate authority and speak HTTP/1.1"
                )));
            }
        }
    }

    async fn serve(self, guest: Box<dyn Stream>, is_tls: bool) {
        // Each request gets its own connection, under the rule that admits it.
        drop(self.server);
        let ingress = Ingress::Tunnel { destination: self.destination, is_tls };
        serve_http(self.session, ingress, guest).await;
    }

    fn rules(&self) -> Vec<&Rule> {
        self.session.shared.policy.rules_for(&self.destination).unwrap_or_default()
    }

    fn plain_access(&self) -> HostAccess {
        access_to(&self.destination, self.rules().first().copied())
    }

    fn refuse(&self, refusal: Refusal) -> Stop {
        self.session.log.refused(&self.destination, refusal)
    }
}
