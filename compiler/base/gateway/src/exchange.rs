//! The connection to a server: sends an admitted request, and streams its answer back.

use std::sync::Arc;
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
use crate::lifetime::{Lifetime, first_to_end};
use crate::message::{Body, Response, failed, unread};
use crate::response_filter::ResponseFilter;
use crate::server::{LARGEST_HEAD, Session};
use crate::upstream::Route;
use crate::{headers, websocket};

/// A server that answered before it had read the whole request may never be ready for another.
const READY_LIMIT: Duration = Duration::from_millis(100);

/// A request that the rules and the observer have passed, and its connection.
pub(crate) struct Admitted {
    pub request: hyper::Request<Body>,
    pub link: OpenConnection,
    pub is_websocket: bool,
    /// Present if the server knows a secret.
    pub filter: Option<ResponseFilter>,
}

/// A connection to a server, kept for the next request of the same connection of the guest.
pub(crate) struct OpenConnection {
    /// The destination, whether it is TLS, and the grants that admitted the request.
    pub key: (Destination, bool, Vec<String>),
    /// The index of the grant under which the addresses were checked.
    pub rule: usize,
    pub route: Route,
    pub connection: Connection,
}

pub(crate) struct Connection {
    sender: SendRequest<Body>,
    /// The task that drives it, until the first request decides when it must close.
    task: Option<JoinHandle<()>>,
    lifetimes: Vec<Lifetime>,
    is_reused: bool,
}

impl OpenConnection {
    pub(crate) async fn once_ready(mut self) -> Option<Self> {
        timeout(READY_LIMIT, self.connection.sender.ready()).await.ok()?.ok()?;
        self.connection.is_reused = true;
        Some(self)
    }
}

impl Connection {
    pub(crate) async fn open(session: &Session, route: &Route) -> Result<Self, Stop> {
        let stream = TokioIo::new(session.shared.upstream.connect(route).await?);
        let mut builder = http1::Builder::new();
        builder.preserve_header_case(true).title_case_headers(true).max_buf_size(2 * LARGEST_HEAD);
        let (sender, connection) = builder.handshake(stream).await.map_err(failed)?;
        let permit = session.permit.clone();
        let task = tokio::spawn(async move {
            _ = connection.with_upgrades().await;
            drop(permit);
        });
        Ok(Self { sender, task: Some(task), lifetimes: Vec::new(), is_reused: false })
    }

    /// Returns this connection or a new one, set to close when the first of `lifetimes` ends.
    pub(crate) async fn ending_with(
        mut self,
        lifetimes: Vec<Lifetime>,
        session: &Session,
        route: &Route,
        destination: &Destination,
    ) -> Result<Self, Stop> {
        if self.is_reused && self.lifetimes != lifetimes {
            self = Self::open(session, route).await?;
        }
        if let Some(task) = self.task.take() {
            close_at_end(task, lifetimes.clone(), session, destination);
        }
        Ok(Self { lifetimes, ..self })
    }
}

pub(crate) async fn exchange(
    session: &Arc<Session>,
    admitted: Admitted,
    guest: OnUpgrade,
) -> Result<Response, Stop> {
    let Admitted { request, mut link, is_websocket, filter } = admitted;
    let Connection { sender, lifetimes, is_reused, .. } = &mut link.connection;
    let mut response = sender.send_request(request).await.map_err(|cause| {
        if lifetimes.iter().any(|lifetime| lifetime.left(&session.shared.machine).is_zero()) {
            return failed("its credential's ttl has ended");
        }
        if *is_reused { Stop::Stale } else { failed(cause) }
    })?;
    let switches = response.status() == StatusCode::SWITCHING_PROTOCOLS;
    if switches && !(is_websocket && headers::is_websocket(response.headers())) {
        return Err(failed("the server switched to a protocol that was not asked for"));
    }
    let (server, destination) = (upgrade::on(&mut response), &link.key.0);
    let mut response = match &filter {
        Some(filter) => {
            filter.apply(response).map_err(|why| session.log.refused(destination, why))?
        }
        None => response.map(unread),
    };
    headers::drop_hop_by_hop(response.headers_mut());
    if switches {
        headers::set_websocket(response.headers_mut());
        let withheld = filter.map(|_| session.shared.masker.withheld.clone());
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
        close_at_end(task, link.connection.lifetimes, session, destination);
    } else {
        *envc_sandbox::locked(&session.kept) = Some(link);
    }
    *response.version_mut() = Version::HTTP_11;
    Ok(response)
}

/// `task` owns the connection.
fn close_at_end(
    mut task: JoinHandle<()>,
    lifetimes: Vec<Lifetime>,
    session: &Session,
    to: &Destination,
) {
    let (machine, log, to) = (session.shared.machine.clone(), session.log.clone(), to.clone());
    tokio::spawn(async move {
        tokio::select! {
            _ = &mut task => {}
            lifetime = first_to_end(&lifetimes, &machine) => {
                task.abort();
                let detail = format!("its ttl has ended; closed a connection to {to}");
                _ = log.credential(&lifetime.credential, false, &detail);
            }
        }
    });
}
