//! The gateway's thread: accepts the guest's connections, within limits, until it is dropped.

use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{io, net};

use envc_error::{Context, Result};
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use crate::event::{Log, Refusal, Stop};
use crate::pool::Pool;
use crate::relay::relay_tcp;
use crate::request::{self, Ingress};
use crate::socket::{Socket, SocketStream};
use crate::streams::{GUEST_WINDOW, LARGEST_SEND_BUFFER, MOST_STREAMS};
use crate::upstream::{Stream, Traffic};
use crate::{Shared, direct, resolver};

/// Each takes two descriptors, `pool` adds a few, and many hosts give a process 1,024. Further ones
/// wait their turn.
pub(crate) const MOST_CONNECTIONS: usize = 256;
const MOST_RESOLVER_CONNECTIONS: usize = 8;
pub(crate) const LARGEST_HEAD: usize = 64 << 10;
pub(crate) const MOST_HEADERS: usize = 256;
/// Also how long a connection may idle between requests.
const HEAD_LIMIT: Duration = Duration::from_secs(60);
const MOST_BLOCKING_THREADS: usize = 32;
/// Enough to end a credential's command. A lookup cannot be interrupted, and is left behind.
const SHUTDOWN_LIMIT: Duration = Duration::from_millis(200);

pub(crate) struct Server {
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

/// What a listener is for.
#[derive(Clone, Copy)]
pub(crate) enum Entrance {
    Proxy,
    Direct,
    Queries,
    Forward(usize),
}

/// One connection of the guest. Whatever works for it holds this, and so counts against the limit.
pub(crate) struct Session {
    pub shared: Arc<Shared>,
    pub log: Log,
    pub pool: Pool,
    pub guest: Weak<Socket>,
    pub permit: Arc<OwnedSemaphorePermit>,
}

impl Server {
    pub(crate) fn start(
        shared: Arc<Shared>,
        log: Log,
        listeners: Vec<(Entrance, net::TcpListener)>,
    ) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .max_blocking_threads(MOST_BLOCKING_THREADS)
            .build()
            .could_not("start the gateway")?;
        let permits = Arc::new(Semaphore::new(MOST_CONNECTIONS));
        for (entrance, listener) in listeners {
            // A name must resolve even while connections wait for their turn.
            let permits = match entrance {
                Entrance::Queries => Arc::new(Semaphore::new(MOST_RESOLVER_CONNECTIONS)),
                _ => permits.clone(),
            };
            let _inside = runtime.enter();
            let listener =
                listener.set_nonblocking(true).and_then(|()| TcpListener::from_std(listener));
            let listener = listener.could_not("listen for the guest")?;
            runtime.spawn(accept(listener, entrance, shared.clone(), log.clone(), permits));
        }
        let (stop, stopped) = oneshot::channel();
        let thread = thread::Builder::new().name("gateway".into()).spawn(move || {
            _ = runtime.block_on(stopped);
            runtime.shutdown_timeout(SHUTDOWN_LIMIT);
        });
        Ok(Self { running: Some((stop, thread.could_not("start the gateway")?)) })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            _ = thread.join();
        }
    }
}

async fn accept(
    listener: TcpListener,
    entrance: Entrance,
    shared: Arc<Shared>,
    log: Log,
    permits: Arc<Semaphore>,
) {
    loop {
        let Ok((guest, _)) = listener.accept().await else {
            // Most likely out of descriptors, until some connection ends.
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        let Ok(permit) = permits.clone().acquire_owned().await else { return };
        _ = guest.set_nodelay(true);
        let (shared, log, permit) = (shared.clone(), log.clone(), Arc::new(permit));
        let (guest, pool) = (SocketStream::new(guest), Pool::default());
        let session = Arc::new(Session { shared, log, pool, guest: guest.socket(), permit });
        tokio::spawn(async move {
            match entrance {
                Entrance::Proxy => serve_http(session, Ingress::Proxy, Box::new(guest)).await,
                Entrance::Direct => _ = direct::serve(session, guest).await,
                Entrance::Queries => {
                    _ = resolver::serve(&session.shared, &session.log, guest).await
                }
                Entrance::Forward(index) => _ = relay_forward(session, index, guest).await,
            }
        });
    }
}

async fn relay_forward(
    session: Arc<Session>,
    index: usize,
    guest: SocketStream,
) -> Result<(), Stop> {
    let (upstream, log) = (&session.shared.upstream, &session.log);
    let policy = session.shared.policy();
    let (destination, rule) = &policy.forwards[index];
    let refused = |refusal| log.refused(destination, refusal);
    policy.check_deny(destination).map_err(refused)?;
    let route = upstream.route(&policy, &[rule], destination, Traffic::Tunnel).await;
    let (_, route) = route.map_err(refused)?;
    log.allowed(destination, "forwarded", &rule.grant)?;
    let server = upstream.connect(&route, log).await?;
    _ = relay_tcp(&session, guest, server).await;
    Ok(())
}

/// Boxed, because a tunnel that this serves may be served by it in turn.
pub(crate) fn serve_http(
    session: Arc<Session>,
    ingress: Ingress,
    guest: Box<dyn Stream>,
) -> Pin<Box<dyn Future<Output = ()> + Send>> {
    Box::pin(async move {
        let service = service_fn(|asked| request::answer(session.clone(), ingress.clone(), asked));
        let served = if ingress.is_http2() {
            // Extended CONNECT is not offered, so a browser opens a WebSocket over HTTP/1.
            http2::Builder::new(TokioExecutor::new())
                .max_concurrent_streams(MOST_STREAMS)
                .initial_stream_window_size(GUEST_WINDOW)
                .initial_connection_window_size(GUEST_WINDOW * MOST_STREAMS)
                .max_header_list_size(LARGEST_HEAD as u32)
                .max_send_buf_size(LARGEST_SEND_BUFFER)
                .auto_date_header(false)
                .serve_connection(TokioIo::new(guest), service)
                .await
        } else {
            http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(HEAD_LIMIT)
                .max_header_size(LARGEST_HEAD)
                .max_headers(MOST_HEADERS)
                .max_buf_size(2 * LARGEST_HEAD)
                .preserve_header_case(true)
                .auto_date_header(false)
                .serve_connection(TokioIo::new(guest), service)
                .with_upgrades()
                .await
        };
        if let Some(error) = served.err().filter(hyper::Error::is_parse) {
            session.log.refused(ingress, Refusal::new(format!("not a valid request: {error}")));
        }
    })
}

/// Runs to its end even if the guest hangs up, so that no lookup escapes the log or the limits.
pub(crate) async fn uninterrupted<T: Send + 'static>(
    work: impl Future<Output = Result<T, Stop>> + Send + 'static,
) -> Result<T, Stop> {
    tokio::spawn(work).await.map_err(|cause| Stop::Failed(io::Error::from(cause).to_string()))?
}
