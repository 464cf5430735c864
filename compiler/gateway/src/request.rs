//! One HTTP request: judged, rewritten to what was judged, sent, and its answer streamed back.

use std::sync::{Arc, PoisonError};
use std::time::Duration;
use std::{fmt, io};

use http_body_util::{Either, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper::ext::ReasonPhrase;
use hyper::header::{self, HeaderValue};
use hyper::upgrade::{self, OnUpgrade};
use hyper::{Method, StatusCode, Version};
use hyper_util::rt::TokioIo;
use tokio::io::copy_bidirectional;
use tokio::time::timeout;

use crate::destination::{Destination, without_login};
use crate::event::{Refusal, Stop};
use crate::message::{Request, Response, check_form, explain, failed, is_trace, read, rewrite};
use crate::server::{LARGEST_HEAD, Session, uninterrupted};
use crate::tunnel::Tunnel;
use crate::upstream::{Route, Traffic};
use crate::{Parts, headers};

/// A server that answered before it had read the whole request may never be ready for another.
const READY_LIMIT: Duration = Duration::from_millis(100);

/// How a request reached the gateway.
#[derive(Clone)]
pub(crate) enum Entry {
    Proxy,
    Tunnel { destination: Destination, is_tls: bool },
}

/// A connection to a server, kept for the next request of the same connection of the guest.
pub(crate) struct Kept {
    /// The destination, whether it is TLS, and the grants that admitted the request.
    key: (Destination, bool, Vec<String>),
    /// The one of those under which the addresses were checked.
    rule: usize,
    route: Route,
    sender: SendRequest<Incoming>,
}

/// A request that the rules and the observer have passed, and its connection.
struct Admitted {
    request: Request,
    link: Kept,
    is_reused: bool,
    is_websocket: bool,
    may_carry_secret: bool,
}

/// An error closes the guest's connection.
pub(crate) async fn answer(
    session: Arc<Session>,
    entry: Entry,
    mut request: Request,
) -> io::Result<Response> {
    let upgrade = upgrade::on(&mut request);
    let answered = if request.method() == Method::CONNECT && matches!(entry, Entry::Proxy) {
        let authority = request.uri().authority().map(ToString::to_string).unwrap_or_default();
        uninterrupted(Tunnel::admit(session.clone(), authority)).await.map(|tunnel| {
            tokio::spawn(tunnel.run(upgrade));
            Response::new(Either::Right(Full::default()))
        })
    } else {
        match uninterrupted(admit(session.clone(), entry, request)).await {
            Ok(admitted) => exchange(&session, admitted, upgrade).await,
            Err(stop) => Err(stop),
        }
    };
    answered.or_else(|stop| explain(stop, &session.log))
}

async fn admit(
    session: Arc<Session>,
    entry: Entry,
    mut request: Request,
) -> Result<Admitted, Stop> {
    let (Parts { policy, upstream, credentials, .. }, log) = (&*session.parts, &session.log);
    let (destination, is_tls) = entry.destination(&request).map_err(|why| {
        let authority = request.uri().authority().map(|at| without_login(at.as_str()).to_owned());
        log.refused(authority.unwrap_or_else(|| entry.to_string()), why)
    })?;
    let asked = read(&request, is_tls);
    let refused = |why: Refusal| {
        let path = asked.path.as_deref().unwrap_or(request.uri().path());
        let reason = format!("{} {path}: {}", asked.method, why.reason);
        log.refused(&destination, Refusal { reason, ..why })
    };
    check_form(&request, &destination).map_err(refused)?;
    let rules = policy.rules_admitting(&destination, &asked).map_err(refused)?;

    let key = (destination.clone(), is_tls, rules.iter().map(|r| r.grant.clone()).collect());
    let kept = session.kept.lock().unwrap_or_else(PoisonError::into_inner).take();
    let kept = match kept.filter(|kept| kept.key == key) {
        Some(kept) => kept.once_ready().await,
        None => None,
    };
    let (index, route) = match &kept {
        Some(kept) => (kept.rule, kept.route.clone()),
        None => {
            let traffic = if is_tls { Traffic::Https } else { Traffic::Http };
            let route = upstream.route(policy, &rules, &destination, traffic).await;
            let (rule, route) = route.map_err(refused)?;
            (rules.iter().take_while(|other| !std::ptr::eq(**other, rule)).count(), route)
        }
    };
    let rule = rules[index];
    let path = asked.path.as_deref().filter(|_| rule.judges_path());
    let path = path.unwrap_or(request.uri().path()).to_owned();
    log.allowed(&destination, &format!("{} {path}", asked.method), &rule.grant)?;

    let is_reused = kept.is_some();
    let sender = match kept {
        Some(kept) => kept.sender,
        None => connect(&session, &route).await?,
    };
    rewrite(&mut request, &asked, &path, rule, &destination, &route)?;
    // A TRACE is answered with its own headers.
    let echoes = is_trace(&asked);
    if !echoes && let Some(login) = rule.package_source().and_then(|s| s.login.clone()) {
        request.headers_mut().insert(header::AUTHORIZATION, login);
    }
    if !echoes && is_tls {
        credentials.inject(&destination, request.headers_mut(), log).await?;
    }
    let may_carry_secret = request.headers().values().any(HeaderValue::is_sensitive);
    let link = Kept { key, rule: index, route, sender };
    Ok(Admitted { request, link, is_reused, is_websocket: asked.is_websocket, may_carry_secret })
}

async fn connect(session: &Session, route: &Route) -> Result<SendRequest<Incoming>, Stop> {
    let stream = TokioIo::new(session.parts.upstream.connect(route).await?);
    let mut builder = http1::Builder::new();
    builder.preserve_header_case(true).title_case_headers(true).max_buf_size(2 * LARGEST_HEAD);
    let (sender, connection) = builder.handshake(stream).await.map_err(failed)?;
    let permit = session.permit.clone();
    tokio::spawn(async move {
        _ = connection.with_upgrades().await;
        drop(permit);
    });
    Ok(sender)
}

async fn exchange(
    session: &Arc<Session>,
    admitted: Admitted,
    guest: OnUpgrade,
) -> Result<Response, Stop> {
    let Admitted { request, mut link, is_reused, is_websocket, may_carry_secret } = admitted;
    let sent = link.sender.send_request(request).await;
    let mut response = sent.map_err(|cause| if is_reused { Stop::Stale } else { failed(cause) })?;
    let switches = response.status() == StatusCode::SWITCHING_PROTOCOLS;
    if switches && !(is_websocket && headers::is_websocket(response.headers())) {
        return Err(failed("the server switched to a protocol that was not asked for"));
    }
    headers::drop_hop_by_hop(response.headers_mut());
    if may_carry_secret {
        headers::drop_secrets(response.headers_mut(), &session.parts.masker);
        response.extensions_mut().remove::<ReasonPhrase>();
    }
    if switches {
        headers::set_websocket(response.headers_mut());
        let (server, permit) = (upgrade::on(&mut response), session.permit.clone());
        tokio::spawn(async move {
            if let Ok((guest, server)) = tokio::try_join!(guest, server) {
                _ = copy_bidirectional(&mut TokioIo::new(guest), &mut TokioIo::new(server)).await;
            }
            drop(permit);
        });
    } else {
        *session.kept.lock().unwrap_or_else(PoisonError::into_inner) = Some(link);
    }
    *response.version_mut() = Version::HTTP_11;
    Ok(response.map(Either::Left))
}

impl Kept {
    async fn once_ready(mut self) -> Option<Self> {
        timeout(READY_LIMIT, self.sender.ready()).await.ok()?.ok()?;
        Some(self)
    }
}

impl Entry {
    /// Where a request goes, and whether over TLS.
    fn destination(&self, request: &Request) -> Result<(Destination, bool), Refusal> {
        if let Self::Tunnel { destination, is_tls } = self {
            return Ok((destination.clone(), *is_tls));
        }
        let (authority, is_tls) = match (request.uri().authority(), request.uri().scheme_str()) {
            (Some(authority), Some("http" | "ws")) => (authority, false),
            (Some(authority), Some("https" | "wss")) => (authority, true),
            _ => return Err(Refusal::new("this is a proxy: send CONNECT, or a whole http URL")),
        };
        Ok((Destination::parse(authority.as_str(), Some(if is_tls { 443 } else { 80 }))?, is_tls))
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Proxy => f.write_str("gateway"),
            Self::Tunnel { destination, .. } => destination.fmt(f),
        }
    }
}
