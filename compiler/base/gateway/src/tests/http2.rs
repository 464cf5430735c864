//! HTTP/2 on either side of the gateway, as gRPC uses it.

use h2::client::{ResponseFuture, SendRequest};
use h2::{RecvStream, SendStream};
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::service::service_fn;
use hyper::{HeaderMap, Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::ServerConfig;
use tokio_rustls::TlsAcceptor;

use super::peers::{Peer, in_time, plain, secured, server_config};
use super::*;
use crate::message::{Body, unread};
use crate::pool::MOST_LINKS;
use crate::upstream::Stream;

const KEY: &str =
    r#"credential key { from env=TOKEN; inject "api.example" header=x-key; ttl "1h" }"#;

/// `/echo` streams the body back and ends with trailers, and `/none` has only a head.
async fn respond(request: Request<Incoming>) -> Result<Response<Body>, hyper::http::Error> {
    let (head, body) = request.into_parts();
    let response = Response::builder().header("x-uri", head.uri.to_string());
    let mut trailers = HeaderMap::new();
    trailers.insert("grpc-status", 0.into());
    for (name, repeated) in [("te", "x-te"), ("x-key", "x-echo")] {
        if let Some(value) = head.headers.get(name) {
            trailers.insert(repeated, value.clone());
        }
    }
    let text = |text: String| Full::<Bytes>::from(text).map_err(|it| match it {}).boxed_unsync();
    match head.uri.path() {
        "/echo" => {
            let trailers = std::future::ready(Some(Ok(trailers)));
            response.body(unread(body).with_trailers(trailers).boxed_unsync())
        }
        "/none" => response.header("grpc-status", "12").body(Body::default()),
        "/packed" => response.header("grpc-encoding", "gzip").body(text("packed".into())),
        "/key" => response.body(text(head.headers["x-key"].to_str().unwrap().into())),
        _ => response.body(text("ok\n".into())),
    }
}

/// It speaks only HTTP/2.
fn server(tls: Option<Arc<ServerConfig>>) -> Peer {
    Peer::start(move |stream| {
        let tls = tls.clone();
        async move {
            let stream: Box<dyn Stream> = match tls {
                Some(config) => Box::new(TlsAcceptor::from(config).accept(stream).await.ok()?),
                None => Box::new(stream),
            };
            let builder = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
            builder.serve_connection(TokioIo::new(stream), service_fn(respond)).await.ok()
        }
    })
}

struct Caller {
    sender: SendRequest<Bytes>,
    origin: String,
}

impl Caller {
    async fn new(guest: &Client, scheme: &str, authority: &str) -> Self {
        let stream: Box<dyn Stream> = match scheme {
            "https" => Box::new(secured(guest, authority, &["h2"]).await),
            _ => Box::new(plain(guest, authority)),
        };
        let (sender, connection) = h2::client::handshake(stream).await.unwrap();
        tokio::spawn(connection);
        Self { sender, origin: format!("{scheme}://{}", guest.fill(authority)) }
    }

    /// `target` is a path, or a whole URL.
    async fn start(
        &self,
        method: &str,
        target: &str,
        headers: &[(&str, &str)],
        has_body: bool,
    ) -> (ResponseFuture, SendStream<Bytes>) {
        let origin = if target.starts_with('/') { self.origin.as_str() } else { "" };
        let request = Request::builder().method(method).uri(format!("{origin}{target}"));
        let request = headers.iter().fold(request, |it, (name, value)| it.header(*name, *value));
        let mut sender = self.sender.clone().ready().await.unwrap();
        sender.send_request(request.body(()).unwrap(), !has_body).unwrap()
    }

    async fn get(&self, target: &str, headers: &[(&str, &str)]) -> Response<RecvStream> {
        self.start("GET", target, headers, false).await.0.await.unwrap()
    }
}

async fn piece(body: &mut RecvStream) -> Option<Bytes> {
    let piece = body.data().await?.unwrap();
    body.flow_control().release_capacity(piece.len()).unwrap();
    Some(piece)
}

async fn rest(body: &mut RecvStream) -> Vec<u8> {
    let mut all = Vec::new();
    while let Some(piece) = piece(body).await {
        all.extend_from_slice(&piece);
    }
    all
}

#[test]
fn curl_and_a_server_need_not_agree_on_the_version() {
    let world = World::new();
    let peer = server(Some(server_config(&world, &["h2"])));
    let guest = world.guest(&format!("{}\nallow \"api.example\" @https", peer.rule()));
    let (new, old) = (format!("https://{}", peer.authority()), "https://api.example:HTTPS");
    for (flag, origin, first_line) in [
        ("--http2", new.as_str(), "HTTP/2 200"),
        ("--http2", old, "HTTP/2 200"),
        ("--http1.1", new.as_str(), "x-uri: https://"),
    ] {
        let shown = guest.curl(&format!("{flag} -d text {origin}/a?b"));
        assert_has(&shown, first_line);
        assert_has(&shown, "\r\n\r\nok\n");
    }
    let [seen] = &world.https.requests()[..] else { panic!("not one request") };
    assert_eq!((&*seen.path, &*seen.body), ("/a?b", &b"text"[..]));
    assert_eq!(seen.header("host").unwrap(), guest.fill("api.example:HTTPS"));
    assert_eq!(world.https.connections(), 1);
}

#[tokio::test]
async fn calls_stream_both_ways_and_end_with_trailers() {
    for scheme in ["https", "http"] {
        let world = World::new();
        let peer = server((scheme == "https").then(|| server_config(&world, &["h2"])));
        let guest = world.guest(&peer.rule());
        in_time(async {
            let caller = Caller::new(&guest, scheme, &peer.authority()).await;
            let (answer, mut call) =
                caller.start("POST", "/echo", &[("te", "trailers")], true).await;
            let (head, mut body) = answer.await.unwrap().into_parts();
            assert_eq!(head.headers["x-uri"], format!("{}/echo", caller.origin));
            for message in ["one", "two"] {
                call.send_data(message.into(), false).unwrap();
                assert_eq!(piece(&mut body).await.unwrap(), message);
            }

            // Another call passes while that one is open. Its head must end its stream.
            let none = caller.get("/none", &[]).await;
            assert!(none.headers()["grpc-status"] == "12" && none.body().is_end_stream());

            let large: Vec<u8> = (0..=250).cycle().take(5 << 20).collect();
            call.send_data(large.clone().into(), false).unwrap();
            let mut sent = HeaderMap::new();
            sent.insert("x-sum", 1.into());
            sent.insert("x-forwarded-host", "other.example".parse().unwrap());
            call.send_trailers(sent).unwrap();
            assert!(rest(&mut body).await == large);
            let trailers = body.trailers().await.unwrap().unwrap();
            for (name, value) in [("grpc-status", "0"), ("x-te", "trailers"), ("x-sum", "1")] {
                assert_eq!(trailers[name], value);
            }
            assert!(!trailers.contains_key("x-forwarded-host"));
        })
        .await;
        assert_eq!(peer.connections(), 1);
    }
}

#[tokio::test]
async fn each_stream_is_judged() {
    let world = World::new();
    let guest = world.guest(r#"allow "api.example" @https methods=GET path="/manual/*""#);
    in_time(async {
        let caller = Caller::new(&guest, "https", "api.example:HTTPS").await;
        let other = guest.fill("https://other.example:HTTPS/manual/a");
        let own = guest.fill("api.example:HTTPS");
        for (method, target, header, has_body, reason) in [
            ("GET", other.as_str(), None, false, "the Host other.example"),
            ("GET", "/manual/a", Some(("host", "other.example")), false, "the Host other.example"),
            ("GET", "/manual/%2e%2e/admin", None, false, "GET /admin: no rule"),
            ("DELETE", "/manual/a", None, false, "no rule"),
            ("GET", "/manual/a", None, true, "cannot have a body"),
            ("CONNECT", own.as_str(), None, true, "CONNECT is not allowed"),
        ] {
            let (answer, _open) = caller.start(method, target, header.as_slice(), has_body).await;
            assert_eq!(answer.await.unwrap().status(), 403, "{method} {target}");
            assert_has(&guest.last_event().detail, reason);
        }
        let cookies = [("cookie", "a=1"), ("cookie", "b=2")];
        assert_eq!(caller.get("/x/../manual/a", &cookies).await.status(), 200);
    })
    .await;
    assert_eq!(paths(&world.https), ["GET /manual/a"]);
    assert_eq!(world.https.requests()[0].header("cookie").unwrap(), "a=1; b=2");
}

#[tokio::test]
async fn a_burst_of_streams_shares_one_connection_or_a_few() {
    let world = World::new();
    let peer = server(Some(server_config(&world, &["h2"])));
    // With a limit, the tunnel dials nothing before the first request.
    let rules = format!("{} methods=GET\nallow \"api.example\" @https methods=GET", peer.rule());
    let guest = world.guest(&rules);
    in_time(async {
        for authority in [peer.authority(), "api.example:HTTPS".into()] {
            let caller = Caller::new(&guest, "https", &authority).await;
            let mut calls = Vec::new();
            for _ in 0..90 {
                calls.push(caller.start("GET", "/", &[], false).await);
            }
            for (answer, _open) in calls {
                assert_eq!(rest(answer.await.unwrap().body_mut()).await, b"ok\n");
            }
        }
    })
    .await;
    assert_eq!(peer.connections(), 1);
    assert!(world.https.connections() <= MOST_LINKS, "{}", world.https.connections());
}

#[tokio::test]
async fn a_secret_is_added_to_each_stream_masked_and_ended_with_its_ttl() {
    let world = World::new();
    let peer = server(Some(server_config(&world, &["h2"])));
    let guest = world.start(world.spec(&peer.rule(), KEY));
    in_time(async {
        let caller = Caller::new(&guest, "https", &peer.authority()).await;
        let mut echoed = caller.get("/key", &[("x-key", "mine")]).await;
        assert_eq!(rest(echoed.body_mut()).await, b"********************");
        assert_eq!(caller.get("/packed", &[]).await.status(), 403);

        let (answer, mut call) = caller.start("POST", "/echo", &[], true).await;
        call.send_data("text".into(), true).unwrap();
        let mut body = answer.await.unwrap().into_body();
        assert_eq!(rest(&mut body).await, b"text");
        let trailers = body.trailers().await.unwrap().unwrap();
        assert!(trailers["grpc-status"] == "0" && !trailers.contains_key("x-echo"));

        let (answer, _open) = caller.start("POST", "/echo", &[], true).await;
        let mut body = answer.await.unwrap().into_body();
        world.sleep(60);
        assert!(body.data().await.unwrap().is_err());
        assert_has(&guest.last_event().detail, "closed a connection");
        assert_eq!(caller.get("/", &[]).await.status(), 200);
    })
    .await;
    assert_eq!(peer.connections(), 2);
}

#[tokio::test]
async fn streams_beyond_the_gateways_limit_are_refused() {
    let world = World::new();
    let guest = world.guest(r#"allow "api.example" @https"#);
    in_time(async {
        let caller = Caller::new(&guest, "https", "api.example:HTTPS").await;
        let streams = &guest.gateway.shared.streams;
        let all = streams.try_acquire_many(streams.available_permits() as u32).unwrap();
        let (answer, _open) = caller.start("GET", "/", &[], false).await;
        assert_eq!(answer.await.unwrap_err().reason(), Some(h2::Reason::REFUSED_STREAM));
        drop(all);
        assert_eq!(caller.get("/", &[]).await.status(), 200);
    })
    .await;
}
