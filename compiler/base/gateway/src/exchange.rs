//! Sends an admitted request, and streams its answer back.

use std::sync::Arc;

use hyper::body::{Body as _, Incoming};
use hyper::header::{CONTENT_LENGTH, TRANSFER_ENCODING, UPGRADE};
use hyper::rt::Executor;
use hyper::upgrade::{self, OnUpgrade};
use hyper::{StatusCode, Version};
use hyper_util::rt::TokioIo;

use crate::bypass::Bypass;
use crate::event::Stop;
use crate::lifetime::Lifetime;
use crate::link::{Link, Sent, Tasks};
use crate::message::{Body, Response, failed, unread};
use crate::pool::Pool;
use crate::relay::relay;
use crate::response_filter::ResponseFilter;
use crate::server::Session;
use crate::{headers, hints, websocket};

const TTL_ENDED: &str = "its credential's ttl has ended";

/// A request that the rules and the observer have passed, and its connection.
pub(crate) struct Admitted {
    pub request: hyper::Request<Body>,
    pub link: Link,
    /// Those of the credentials in the request.
    pub lifetimes: Vec<Lifetime>,
    /// Present if the server knows a secret.
    pub filter: Option<ResponseFilter>,
    /// Whether the answer goes straight to the guest, in HTTP/1 with no TLS.
    pub is_answered_plainly: bool,
}

pub(crate) async fn exchange(
    session: &Arc<Session>,
    admitted: Admitted,
    guest: OnUpgrade,
) -> Result<Response, Stop> {
    let Admitted { request, link, lifetimes, filter, is_answered_plainly } = admitted;
    // A bypass ends hyper's work for the server, which would break an upload off.
    let may_bypass = is_answered_plainly && filter.is_none() && request.body().is_end_stream();
    let offered = headers::words(request.headers(), &UPGRADE);
    let (mut response, link, tasks) = send(session, request, link, &lifetimes).await?;
    let destination = &link.target.key.destination;
    if link.wants_certificate {
        hints::answered_without_certificate(session, destination, response.status());
    }
    let mut switched = None;
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        let is_offered =
            headers::words(response.headers(), &UPGRADE).iter().all(|it| offered.contains(it));
        let protocol = headers::upgrade(response.headers(), filter.is_none());
        let unasked = || failed("the server switched to a protocol that was not asked for");
        switched = Some(protocol.filter(|_| is_offered).ok_or_else(unasked)?);
    }
    let length = response.body().size_hint().exact().filter(|_| may_bypass);
    let server = upgrade::on(&mut response);
    let mut response = match &filter {
        Some(filter) => {
            filter.apply(response).map_err(|why| session.log.refused(destination, why))?
        }
        None => response.map(unread),
    };
    if response.headers().contains_key(TRANSFER_ENCODING) && filter.is_none() {
        response.headers_mut().remove(CONTENT_LENGTH);
    }
    headers::drop_hop_by_hop(response.headers_mut());
    if let Some(protocol) = switched {
        headers::set_upgrade(response.headers_mut(), protocol);
        let withheld = filter.map(|_| session.shared.masker.withheld.clone());
        tasks.execute(async move {
            if let Ok((guest, server)) = tokio::try_join!(guest, server) {
                let (guest, server) = (TokioIo::new(guest), TokioIo::new(server));
                _ = match withheld {
                    Some(withheld) => websocket::relay(guest, server, &withheld).await,
                    None => relay(guest, server).await,
                };
            }
        });
    } else if let Some(bypass) = length.and_then(|it| Bypass::new(session, &link, tasks, it)) {
        response = bypass.apply(response);
    } else {
        Pool::give_back(session, link);
    }
    *response.version_mut() = Version::HTTP_11;
    Ok(response)
}

/// Takes another link if this one has closed, or has carried other credentials.
async fn send(
    session: &Session,
    mut request: hyper::Request<Body>,
    mut link: Link,
    lifetimes: &[Lifetime],
) -> Result<(hyper::Response<Incoming>, Link, Tasks), Stop> {
    let has_ended = || lifetimes.iter().any(|it| it.left(&session.shared.machine).is_zero());
    // Only a kept link is passed over twice, and the pool has few of those.
    loop {
        if has_ended() {
            return Err(failed(TTL_ENDED));
        }
        if let Some(tasks) = link.claim(lifetimes, session) {
            request = match link.send(request).await {
                Ok(Sent::Answered(response)) => return Ok((response, link, tasks)),
                Ok(Sent::Returned(request)) => request,
                Err(_) if has_ended() => return Err(failed(TTL_ENDED)),
                Err(Stop::Failed(_)) if link.wants_certificate && !link.is_reused => {
                    return Err(hints::wants_certificate(session, &link.target.key.destination));
                }
                Err(stop) => return Err(stop),
            };
        }
        let target = link.target.clone();
        drop(link);
        link = session.pool.link(session, &target, Some(lifetimes)).await?;
    }
}
