//! One connection to a server, in HTTP/1 or HTTP/2, which closes when its credentials end.

use std::error::Error as _;
use std::sync::{Arc, OnceLock, Weak};

use h2::Reason;
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper::header::{HOST, HeaderValue};
use hyper::rt::Executor;
use hyper::{Uri, Version};
use hyper_util::rt::TokioIo;
use rustls::AlertDescription;
use tokio::sync::watch;

use crate::event::Stop;
use crate::lifetime::{Lifetime, first_to_end};
use crate::message::{Body, failed};
use crate::pool::{Slot, Target};
use crate::server::{LARGEST_HEAD, MOST_HEADERS, Session};
use crate::socket::Socket;
use crate::streams::{LARGEST_SEND_BUFFER, MOST_STREAMS, SERVER_WINDOW};
use crate::upstream::{HTTP1, HTTP2, Wire, tls_error};
use crate::{headers, hints};

pub(crate) struct Link {
    pub target: Target,
    pub is_reused: bool,
    /// Whether it counts against the gateway's limit on further links.
    pub is_further: bool,
    /// Whether the server asked for a client certificate, and got none.
    pub wants_certificate: bool,
    /// As in [`Wire`].
    pub socket: Weak<Socket>,
    sender: Sender,
    state: Weak<State>,
}

enum Sender {
    Http1(http1::SendRequest<Body>),
    Http2(http2::SendRequest<Body>),
}

pub(crate) enum Sent {
    Answered(hyper::Response<Incoming>),
    /// A kept connection had closed, and the server got none of this.
    Returned(hyper::Request<Body>),
}

/// Runs all that works for one connection, and stops it when a credential ends.
#[derive(Clone)]
pub(crate) struct Tasks(Arc<State>);

/// It lasts as long as the connection is open.
struct State {
    /// The first request sets them.
    lifetimes: OnceLock<Vec<Lifetime>>,
    end: watch::Sender<()>,
    ended: watch::Receiver<()>,
    _slot: Slot,
}

impl Link {
    /// `dialled` is a connection along the target's route that has carried nothing yet.
    pub(crate) async fn open(
        session: &Session,
        target: Target,
        dialled: Option<Wire>,
        slot: Slot,
    ) -> Result<Self, Stop> {
        let Wire { stream, tls, socket } = connect(session, &target, dialled).await?;
        // Without TLS nothing is negotiated, and the guest knows what its server speaks.
        let is_http2 =
            tls.as_ref().map_or(target.key.is_http2, |it| it.protocol.as_deref() == Some(HTTP2));
        let wants_certificate = tls.is_some_and(|it| it.wants_certificate);
        let (is_further, (end, ended)) = (slot.is_further, watch::channel(()));
        let tasks = Tasks(Arc::new(State { lifetimes: OnceLock::new(), end, ended, _slot: slot }));
        let sender = if is_http2 {
            let mut builder = http2::Builder::new(tasks.clone());
            builder
                .initial_stream_window_size(SERVER_WINDOW)
                .initial_connection_window_size(SERVER_WINDOW * MOST_STREAMS)
                .max_header_list_size(2 * LARGEST_HEAD as u32)
                .max_send_buf_size(LARGEST_SEND_BUFFER);
            let (sender, connection) =
                builder.handshake(TokioIo::new(stream)).await.map_err(failed)?;
            tasks.execute(connection);
            Sender::Http2(sender)
        } else {
            let mut builder = http1::Builder::new();
            builder
                .preserve_header_case(true)
                .title_case_headers(true)
                .allow_obsolete_multiline_headers_in_responses(true)
                .allow_spaces_after_header_name_in_responses(true)
                .max_headers(MOST_HEADERS)
                .max_buf_size(2 * LARGEST_HEAD);
            let (sender, connection) =
                builder.handshake(TokioIo::new(stream)).await.map_err(failed)?;
            tasks.execute(connection.with_upgrades());
            Sender::Http1(sender)
        };
        let state = Arc::downgrade(&tasks.0);
        Ok(Self { target, is_reused: false, is_further, wants_certificate, socket, sender, state })
    }

    pub(crate) fn is_http2(&self) -> bool {
        matches!(self.sender, Sender::Http2(_))
    }

    pub(crate) fn is_open(&self) -> bool {
        match &self.sender {
            Sender::Http1(sender) => !sender.is_closed(),
            Sender::Http2(sender) => !sender.is_closed(),
        }
    }

    /// The same connection for another request, if it takes several at once.
    pub(crate) fn share(&self) -> Option<Self> {
        let Sender::Http2(sender) = &self.sender else { return None };
        let (target, state) = (self.target.clone(), self.state.clone());
        let (socket, sender) = (self.socket.clone(), Sender::Http2(sender.clone()));
        Some(Self { target, socket, sender, state, ..*self })
    }

    /// Waits until a link of HTTP/1 can take another request.
    pub(crate) async fn become_idle(&mut self) -> Option<()> {
        let Sender::Http1(sender) = &mut self.sender else { return None };
        sender.ready().await.ok()
    }

    /// Whether [`Link::claim`] would succeed.
    pub(crate) fn suits(&self, lifetimes: &[Lifetime]) -> bool {
        let state = self.state.upgrade();
        state.is_some_and(|state| state.lifetimes.get().is_none_or(|own| own == lifetimes))
    }

    /// Sets the connection to close when the first of `lifetimes` ends. `None` if it has closed, or
    /// has carried other values.
    pub(crate) fn claim(&self, lifetimes: &[Lifetime], session: &Session) -> Option<Tasks> {
        let state = self.state.upgrade().filter(|_| self.suits(lifetimes))?;
        if state.lifetimes.set(lifetimes.to_vec()).is_ok() && !lifetimes.is_empty() {
            let (machine, log) = (session.shared.machine.clone(), session.log.clone());
            let (end, lifetimes) = (state.end.clone(), lifetimes.to_vec());
            let to = self.target.key.destination.clone();
            tokio::spawn(async move {
                tokio::select! {
                    () = end.closed() => {}
                    lifetime = first_to_end(&lifetimes, &machine) => {
                        end.send_replace(());
                        let detail = format!("its ttl has ended; closed a connection to {to}");
                        _ = log.credential(&lifetime.credential, false, &detail);
                    }
                }
            });
        }
        Some(Tasks(state))
    }

    /// `request` is in the form of HTTP/1.1, with a Host header.
    pub(crate) async fn send(&mut self, mut request: hyper::Request<Body>) -> Result<Sent, Stop> {
        let (uri, is_idempotent) = (request.uri().clone(), request.method().is_idempotent());
        let host = request.headers().get(HOST).cloned().ok_or_else(|| failed("it has no host"))?;
        let sent = match &mut self.sender {
            Sender::Http1(sender) => {
                headers::join_cookies(request.headers_mut());
                sender.try_send_request(request).await
            }
            Sender::Http2(sender) => {
                request.headers_mut().remove(HOST);
                *request.uri_mut() = absolute(&uri, &host, self.target.key.is_tls)?;
                *request.version_mut() = Version::HTTP_2;
                sender.try_send_request(request).await
            }
        };
        let mut error = match sent {
            Ok(response) => return Ok(Sent::Answered(response)),
            Err(error) => error,
        };
        let Some(mut request) = error.take_message().filter(|_| self.is_reused) else {
            return Err(self.failure(&error.into_error(), is_idempotent));
        };
        request.headers_mut().insert(HOST, host);
        *request.uri_mut() = uri;
        *request.version_mut() = Version::HTTP_11;
        Ok(Sent::Returned(request))
    }

    /// Tells the guest's client what it would have learnt from the server about a retry.
    fn failure(&self, cause: &hyper::Error, is_idempotent: bool) -> Stop {
        let is_http2 = self.target.key.is_http2;
        let remote = cause.source().and_then(|it| it.downcast_ref::<h2::Error>());
        let remote = remote.filter(|it| is_http2 && it.is_remote());
        match remote.and_then(|it| Some((it.is_go_away(), it.reason()?))) {
            Some((false, reason)) => Stop::Reset(reason),
            Some((true, Reason::NO_ERROR)) => Stop::Reset(Reason::REFUSED_STREAM),
            // A refused stream says that nothing was done, so a client repeats any method.
            _ if self.is_reused && (is_idempotent || !is_http2) => {
                Stop::Reset(Reason::REFUSED_STREAM)
            }
            _ => failed(cause),
        }
    }
}

impl<F> Executor<F> for Tasks
where
    F: Future + Send + 'static,
    F::Output: Send + 'static,
{
    fn execute(&self, work: F) {
        let state = self.0.clone();
        tokio::spawn(async move {
            let mut ended = state.ended.clone();
            tokio::select! {
                biased;
                _ = ended.changed() => {}
                _ = work => {}
            }
            drop(state);
        });
    }
}

/// If the key asks for TLS, the server has proved its name by the time this returns.
async fn connect(session: &Session, target: &Target, dialled: Option<Wire>) -> Result<Wire, Stop> {
    let (upstream, Target { key, route, .. }) = (&session.shared.upstream, target);
    let wire = match dialled {
        Some(wire) => wire,
        None => upstream.connect(route, &session.log).await?,
    };
    if !key.is_tls || wire.tls.is_some() {
        return Ok(wire);
    }
    // A server that is offered both takes HTTP/2, which cannot carry an HTTP/1 guest's upgrade.
    let offered = if key.is_http2 { vec![HTTP2.into(), HTTP1.into()] } else { vec![HTTP1.into()] };
    let no_protocol = rustls::Error::AlertReceived(AlertDescription::NoApplicationProtocol);
    let mut secured = upstream.secure(&key.destination, wire, offered).await;
    if !key.is_http2 && secured.as_ref().is_err_and(|it| tls_error(&it.cause) == Some(&no_protocol))
    {
        let wire = upstream.connect(route, &session.log).await?;
        secured = upstream.secure(&key.destination, wire, vec![HTTP2.into()]).await;
    }
    secured.map_err(|failure| hints::server_failed(session, &key.destination, &failure))
}

fn absolute(uri: &Uri, host: &HeaderValue, is_tls: bool) -> Result<Uri, Stop> {
    let path = uri.path_and_query().ok_or_else(|| failed("it has no path"))?;
    let builder = Uri::builder().scheme(if is_tls { "https" } else { "http" });
    builder.authority(host.as_bytes()).path_and_query(path.clone()).build().map_err(failed)
}
