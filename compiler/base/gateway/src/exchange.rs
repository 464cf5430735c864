//! The connection to a server: sends an admitted request, and streams its answer back.

use std::sync::{Arc, PoisonError};
use std::time::Duration;

use hyper::client::conn::http1::{self, SendRequest};
use hyper::upgrade::{self, OnUpgrade};
use hyper::{StatusCode, Version};
use hyper_util::rt::TokioIo;
use tokio::io::copy_bidirectional;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::destination::Destination;
use crate::event::Stop;
use crate::message::{Body, Response, failed, unread};
use crate::screen::Screen;
use crate::server::{LARGEST_HEAD, Session};
use crate::term::{Term, first_to_end};
use crate::upstream::Route;
use crate::{headers, websocket};

/// A server that answered before it had read the whole request may never be ready for another.
const READY_LIMIT: Duration = Duration::from_millis(100);

/// A request that the rules and the observer have passed, and its connection.
pub(crate) struct Admitted {
    pub request: hyper::Request<Body>,
    pub link: Kept,
    pub is_websocket: bool,
    /// If the server knows a secret.
    pub screen: Option<Screen>,
}

/// A connection to a server, kept for the next request of the same connection of the guest.
pub(crate) struct Kept {
    /// The destination, whether it is TLS, and the grants that admitted the request.
    pub key: (Destination, bool, Vec<String>),
    /// The one of those under which the addresses were checked.
    pub rule: usize,
    pub route: Route,
    pub connection: Connection,
}

pub(crate) struct Connection {
    sender: SendRequest<Body>,
    /// What drives it, until its first request has settled its terms.
    task: Option<JoinHandle<()>>,
    terms: Vec<Term>,
    is_reused: bool,
}

impl Kept {
    pub(crate) async fn once_ready(mut self) -> Option<Self> {
        timeout(READY_LIMIT, self.connection.sender.ready()).await.ok()?.ok()?;
        self.connection.is_reused = true;
        Some(self)
    }
}

impl Connection {
    pub(crate) async fn open(session: &Session, route: &Route) -> Result<Self, Stop> {
        let stream = TokioIo::new(session.parts.upstream.connect(route).await?);
        let mut builder = http1::Builder::new();
        builder.preserve_header_case(true).title_case_headers(true).max_buf_size(2 * LARGEST_HEAD);
        let (sender, connection) = builder.handshake(stream).await.map_err(failed)?;
        let permit = session.permit.clone();
        let task = tokio::spawn(async move {
            _ = connection.with_upgrades().await;
            drop(permit);
        });
        Ok(Self { sender, task: Some(task), terms: Vec::new(), is_reused: false })
    }

    /// This one or a new one, which closes when the first of `terms` ends.
    pub(crate) async fn ending_with(
        mut self,
        terms: Vec<Term>,
        session: &Session,
        route: &Route,
        destination: &Destination,
    ) -> Result<Self, Stop> {
        if self.is_reused && self.terms != terms {
            self = Self::open(session, route).await?;
        }
        if let Some(task) = self.task.take() {
            close_at_end(task, terms.clone(), session, destination);
        }
        Ok(Self { terms, ..self })
    }
}

pub(crate) async fn exchange(
    session: &Arc<Session>,
    admitted: Admitted,
    guest: OnUpgrade,
) -> Result<Response, Stop> {
    let Admitted { request, mut link, is_websocket, screen } = admitted;
    let Connection { sender, terms, is_reused, .. } = &mut link.connection;
    let mut response = sender.send_request(request).await.map_err(|cause| {
        if terms.iter().any(|term| term.left(&session.parts.machine).is_zero()) {
            return failed("its credential's ttl has ended");
        }
        if *is_reused { Stop::Stale } else { failed(cause) }
    })?;
    let switches = response.status() == StatusCode::SWITCHING_PROTOCOLS;
    if switches && !(is_websocket && headers::is_websocket(response.headers())) {
        return Err(failed("the server switched to a protocol that was not asked for"));
    }
    let (server, destination) = (upgrade::on(&mut response), &link.key.0);
    let mut response = match &screen {
        Some(screen) => {
            screen.apply(response).map_err(|why| session.log.refused(destination, why))?
        }
        None => response.map(unread),
    };
    headers::drop_hop_by_hop(response.headers_mut());
    if switches {
        headers::set_websocket(response.headers_mut());
        let withheld = screen.map(|_| session.parts.masker.withheld.clone());
        let permit = session.permit.clone();
        let task = tokio::spawn(async move {
            if let Ok((guest, server)) = tokio::try_join!(guest, server) {
                let (mut guest, mut server) = (TokioIo::new(guest), TokioIo::new(server));
                _ = match withheld {
                    Some(withheld) => websocket::relay(guest, server, &withheld).await,
                    None => copy_bidirectional(&mut guest, &mut server).await.map(drop),
                };
            }
            drop(permit);
        });
        close_at_end(task, link.connection.terms, session, destination);
    } else {
        *session.kept.lock().unwrap_or_else(PoisonError::into_inner) = Some(link);
    }
    *response.version_mut() = Version::HTTP_11;
    Ok(response)
}

/// `task` owns the connection.
fn close_at_end(mut task: JoinHandle<()>, terms: Vec<Term>, session: &Session, to: &Destination) {
    let (machine, log, to) = (session.parts.machine.clone(), session.log.clone(), to.clone());
    tokio::spawn(async move {
        tokio::select! {
            _ = &mut task => {}
            term = first_to_end(&terms, &machine) => {
                task.abort();
                let detail = format!("its ttl has ended; closed a connection to {to}");
                _ = log.credential(&term.credential, false, &detail);
            }
        }
    });
}
