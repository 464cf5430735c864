//! The gateway fails closed, and the guest cannot make it grow or wait without end.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::Semaphore;

use super::*;
use crate::event::Log;
use crate::pool::Pool;
use crate::request::Ingress;
use crate::server::{LARGEST_HEAD, MOST_CONNECTIONS, Session, serve_http};

#[test]
fn nothing_passes_that_the_observer_has_not_recorded() {
    let world = World::new();
    let guest = world.guest(&format!(
        r#"allow "api.example" @https; allow "other.example" @https methods=GET
        allow "api.example" @http; forward web host="127.0.0.1:{}" port=1"#,
        world.http.port
    ));
    guest.can_log.store(false, Ordering::SeqCst);
    for url in
        ["https://api.example:HTTPS", "https://other.example:HTTPS", "http://api.example:HTTP"]
    {
        assert_has(&guest.curl(url), "503 envc");
    }
    assert_eq!(read_all(&mut connect(guest.forwards[0])), "");
    assert_eq!(world.https.connections() + world.http.connections(), 0);
}

#[test]
fn a_credential_whose_use_is_not_recorded_is_not_sent() {
    let world = World::new();
    let credential = r#"credential key { from env=TOKEN; inject "api.example" bearer=#true }"#;
    let spec = world.spec(r#"allow "api.example" @https"#, credential);
    let mut gateway = Gateway::on(world.machine(), spec).unwrap();
    let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut stream = connect(proxy.local_addr().unwrap().port());
    gateway.serve(proxy, vec![], Arc::new(|event| event.kind == EventKind::Connect)).unwrap();
    write!(stream, "GET https://api.example:{}/ HTTP/1.1\r\n\r\n", world.https.port).unwrap();
    assert_has(&read_until(&mut stream, "\n"), "503 envc");
    assert!(world.https.requests().is_empty());
}

#[test]
fn dropping_the_gateway_closes_its_connections() {
    let world = World::new();
    let guest = world.guest(r#"allow "api.example" @http"#);
    let mut tunnel = guest.tunnel("api.example:HTTP");
    let shared = Arc::downgrade(&guest.gateway.shared);
    drop(guest);
    // Each listener's task and each connection's holds the shared state.
    assert_eq!(shared.strong_count(), 0);
    assert_eq!(read_all(&mut tunnel), "");
}

#[test]
fn a_large_or_malformed_head_is_refused() {
    let world = World::new();
    let guest = world.guest(r#"allow "api.example" @http"#);
    let large = format!("-H X-Large:{} http://api.example:HTTP/", "a".repeat(LARGEST_HEAD));
    guest.curl(&large);
    assert_has(&read_all(&mut guest.send("CONNECT api\x01.example:HTTP HTTP/1.1\r\n\r\n")), "400");
    assert_has(&read_until(&mut guest.send("GET / HTTP/1.1\r\n\r\n"), "\n"), "this is a proxy");
    assert_eq!(world.http.connections(), 0);
}

#[test]
fn connections_beyond_the_limit_wait_their_turn() {
    let world = World::new();
    let guest = world.guest(r#"allow "api.example" @http methods=GET"#);
    let mut held: Vec<_> =
        (0..MOST_CONNECTIONS).map(|_| guest.tunnel("api.example:HTTP")).collect();
    let mut waiting = guest.send("GET http://api.example:HTTP/late HTTP/1.1\r\n\r\n");
    for _ in 0..3 {
        held[0].write_all(b"GET /early HTTP/1.1\r\n\r\n").unwrap();
        read_until(&mut held[0], "ok\n");
    }
    assert_eq!(paths(&world.http), ["GET /early"; 3]);
    held.pop();
    assert_has(&read_until(&mut waiting, "ok\n"), "200 OK");
}

/// The clock is tokio's paused one, which jumps to the next deadline.
#[tokio::test(start_paused = true)]
async fn a_guest_that_stalls_is_hung_up_on() {
    let gateway = Gateway::on(World::new().machine(), spec(r#"allow "a.example" methods=GET"#, ""));
    let gateway = gateway.unwrap();
    let tunnel = b"CONNECT a.example:443 HTTP/1.1\r\n\r\n";
    for start in [&b"GET http://a.exam"[..], tunnel, &[&tunnel[..], &[22, 3, 1, 0]].concat()] {
        let permit = Arc::new(Semaphore::new(1)).acquire_owned().await.unwrap().into();
        let log = Log::new(Arc::new(|_| true), gateway.masker());
        let (shared, pool) = (gateway.shared.clone(), Pool::default());
        let session = Session { shared, log, pool, guest: std::sync::Weak::new(), permit };
        let (mut guest, served) = tokio::io::duplex(4096);
        tokio::spawn(serve_http(session.into(), Ingress::Proxy, Box::new(served)));
        guest.write_all(start).await.unwrap();
        let ended = tokio::time::timeout(TIMEOUT, guest.read_to_end(&mut Vec::new())).await;
        assert!(ended.is_ok());
    }
}
