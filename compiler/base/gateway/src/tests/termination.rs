//! TLS ends at the gateway under a plain `allow`, and `tls=opaque` passes it through.

use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::server::WebPkiClientVerifier;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_rustls::TlsAcceptor;

use super::peers::{Peer, in_time, roots, secured, server_config, wait_for_event};
use super::*;

const PLAIN: &str = r#"allow "api.example" @https"#;
const URL: &str = "https://api.example:HTTPS/";

/// Greets inside TLS, then repeats what it gets.
fn greeter(config: Arc<ServerConfig>) -> Peer {
    Peer::start(move |stream| {
        let acceptor = TlsAcceptor::from(config.clone());
        async move {
            let mut stream = acceptor.accept(stream).await.ok()?;
            stream.write_all(b"220 hello\r\n").await.ok()?;
            let (mut from, mut to) = tokio::io::split(stream);
            tokio::io::copy(&mut from, &mut to).await.ok()?;
            to.shutdown().await.ok()
        }
    })
}

#[test]
fn a_plain_rule_refuses_fronting_and_leaves_the_rest_of_a_request_alone() {
    let world = World::new();
    let guest = world.guest(PLAIN);
    let own = "-X PURGE -H Authorization:mine -H X-HTTP-Method-Override:PATCH";
    guest.passes(&format!("{own} -H X-Forwarded-Host:other.example {URL}a/..;b//%2f"));
    assert_eq!(world.https.connections(), 1);
    for version in ["--http1.1", "--http2"] {
        let shown = guest.curl(&format!("{version} -H Host:other.example {URL}"));
        assert_has(&shown, "the Host other.example is not api.example");
    }
    assert_eq!(paths(&world.https), ["PURGE /a/..;b//%2f"]);
    let names = ["authorization", "x-http-method-override", "x-forwarded-host"];
    let received = names.map(|name| world.https.requests()[0].header(name).unwrap_or_default());
    assert_eq!(received, ["mine", "PATCH", ""]);
}

#[test]
fn only_an_opaque_rule_shows_the_guest_the_servers_certificate() {
    let world = World::new();
    let pinned = world.host.home().join("roots.pem");
    let request = format!("--cacert {} {URL}", pinned.display());
    let guest = world.guest(PLAIN);
    assert_has(&guest.curl(&request), "curl: (60)");
    let line = wait_for_event(&guest, "`tls=opaque`").suggestion.unwrap();
    world.guest(&format!("{PLAIN}\n{line}")).passes(&request);

    // A limit or a secret needs the requests, so no line would help.
    let key = r#"credential key { from env=TOKEN; inject "api.example" bearer=#true }"#;
    let wide = r#"allow "*.example" @https tls=opaque"#;
    for spec in [world.spec(&format!("{wide}; {PLAIN} methods=GET"), ""), world.spec(wide, key)] {
        let guest = world.start(spec);
        assert_has(&guest.curl(&request), "curl: (60)");
        assert_eq!(wait_for_event(&guest, "the guest's client").suggestion, None);
        guest.passes(URL);
    }
}

#[test]
fn a_server_that_the_gateway_cannot_satisfy_is_logged_with_the_opaque_line() {
    let world = World::new();
    let provider = Arc::new(default_provider());
    let clients = Arc::new(roots(&world.authority.pem));
    let verifier = WebPkiClientVerifier::builder_with_provider(clients, provider.clone());
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(verifier.build().unwrap())
        .with_cert_resolver(server_config(&world, &[]).cert_resolver.clone());
    let (strict, stranger) =
        (greeter(config.into()), Site::https(&Authority::generate(), &["api.example"]));
    let guest = world.guest(r#"allow "api.example" port="*" address="127.0.0.1""#);
    for (port, reason) in [(strict.port, "client certificate"), (stranger.port, "does not trust")] {
        assert_has(&guest.curl(&format!("https://api.example:{port}/")), "502 envc");
        let line = format!(r#"allow "api.example" port={port} address="127.0.0.1" tls=opaque"#);
        assert_eq!(wait_for_event(&guest, reason).suggestion, Some(line));
    }
}

#[test]
fn a_certificate_for_another_name_is_a_failure_with_no_opaque_line() {
    let world = World::new();
    let guest = world.guest(r#"allow "wrong.example" @https"#);
    let shown = guest.curl("https://wrong.example:HTTPS/");
    assert_has(&shown, "502 envc: the server's certificate is not valid");
    let event = guest.last_event();
    assert_eq!((event.kind, event.suggestion), (EventKind::Failure, None));
    assert!(!shown.contains("opaque") && world.https.requests().is_empty(), "{shown}");
}

#[tokio::test]
async fn unused_connections_dial_nothing_and_are_logged_once() {
    let world = World::new();
    let guest = world.guest(r#"allow "api.example""#);
    in_time(async {
        for _ in 0..3 {
            let mut stream = secured(&guest, "api.example:443", &["h2"]).await;
            stream.shutdown().await.unwrap();
            _ = stream.read_to_end(&mut Vec::new()).await;
        }
        let [event] = &guest.events()[..] else { panic!("{:?}", guest.events()) };
        assert_has(&event.detail, "hung up");
        assert_eq!(event.suggestion.as_deref(), Some(r#"allow "api.example" tls=opaque"#));

        let mut stream = secured(&guest, "api.example:443", &[]).await;
        stream.write_all(b"*1\r\n").await.unwrap();
        _ = stream.read_to_end(&mut Vec::new()).await;
        assert_has(&guest.last_event().detail, "only HTTP passes inside TLS");
    })
    .await;
    assert!(world.lookups.lock().unwrap().is_empty());
}

#[tokio::test]
async fn a_client_that_hangs_up_where_another_was_served_is_not_refused() {
    let world = World::new();
    let peer = greeter(server_config(&world, &["postgresql"]));
    let guest = world.guest(&peer.rule());
    in_time(async {
        for message in [&b"query"[..], b""] {
            let mut stream = secured(&guest, &peer.authority(), &["h2"]).await;
            stream.write_all(message).await.unwrap();
            stream.shutdown().await.unwrap();
            _ = stream.read_to_end(&mut Vec::new()).await;
        }
    })
    .await;
    let event = wait_for_event(&guest, "hung up");
    assert_eq!((event.kind, event.suggestion), (EventKind::Failure, None));
    assert!(guest.events().iter().all(|event| event.allowed), "{:?}", guest.events());
}

#[tokio::test]
async fn other_protocols_pass_inside_tls_unless_the_host_gets_a_secret() {
    // MongoDB's messages start with their length, which may look like a record of TLS.
    const MESSAGE: &[u8] = b"\x16\x01\0\0query";
    let world = World::new();
    let peer = greeter(server_config(&world, &["postgresql"]));
    let guest = world.guest(&peer.rule());
    in_time(async {
        for (offered, chosen) in
            [(&["other", "postgresql"][..], Some("postgresql")), (&[][..], None)]
        {
            let mut stream = secured(&guest, &peer.authority(), offered).await;
            assert_eq!(stream.get_ref().1.alpn_protocol(), chosen.map(str::as_bytes));
            let (mut greeting, mut echo) = ([0; 11], Vec::new());
            stream.read_exact(&mut greeting).await.unwrap();
            stream.write_all(MESSAGE).await.unwrap();
            stream.shutdown().await.unwrap();
            stream.read_to_end(&mut echo).await.unwrap();
            assert_eq!((&greeting, &*echo), (b"220 hello\r\n", MESSAGE));
        }
        assert_eq!(peer.connections(), 2);

        let key = r#"credential key { from env=TOKEN; inject "api.example" bearer=#true }"#;
        let guest = world.start(world.spec(&peer.rule(), key));
        let (mut stream, mut got) = (secured(&guest, &peer.authority(), &[]).await, Vec::new());
        stream.write_all(MESSAGE).await.unwrap();
        _ = stream.read_to_end(&mut got).await;
        assert!(got.is_empty());
    })
    .await;
}

#[tokio::test]
async fn http_with_no_alpn_is_checked_and_uses_the_connection_that_was_dialled() {
    let world = World::new();
    let guest = world.guest(PLAIN);
    in_time(async {
        let (mut stream, mut got) = (secured(&guest, "api.example:HTTPS", &[]).await, Vec::new());
        let requests = "GET /a HTTP/1.1\r\nHost: other.example\r\n\r\n\
            GET /b HTTP/1.1\r\nHost: api.example\r\nConnection: close\r\n\r\n";
        stream.write_all(requests.as_bytes()).await.unwrap();
        _ = stream.read_to_end(&mut got).await;
        assert!(got.starts_with(b"HTTP/1.1 403") && got.ends_with(b"ok\n"));
    })
    .await;
    assert_eq!((paths(&world.https), world.https.connections()), (vec!["GET /b".into()], 1));
}

#[test]
fn a_plain_rule_passes_upgrades_but_none_that_carries_requests() {
    let world = World::new();
    world.https.on("/", |seen, wire| {
        let protocol = seen.header("upgrade").unwrap_or("h2c".into());
        write!(wire.get_mut(), "HTTP/1.1 101 Yes\r\nUpgrade: {protocol}\r\n\r\nraw\n")
    });
    for (limit, protocol, passes) in [
        ("", "SPDY/3.1", true),
        ("", "h2c", false),
        ("", "other, TLS/1.2", false),
        (r#"path="/*""#, "SPDY/3.1", false),
    ] {
        let guest = world.guest(&format!("{PLAIN} {limit}"));
        let head = format!("Connection: Upgrade\r\nUpgrade: {protocol}\r\n\r\n");
        let mut stream = guest.send(&format!("POST {URL} HTTP/1.1\r\n{head}"));
        let (end, part) = if passes { ("raw\n", "\r\n\r\nraw\n") } else { ("\n", "502 envc") };
        assert_has(&read_until(&mut stream, end), part);
        assert_eq!(world.https.requests().pop().unwrap().header("upgrade").is_some(), passes);
    }
}

#[test]
fn the_server_decides_whether_a_body_is_sent() {
    let world = World::new();
    world.http.on("/no", |_, wire| {
        wire.get_mut().write_all(b"HTTP/1.1 401 No\r\nContent-Length: 0\r\n\r\n")
    });
    world.http.on("/yes", |_, wire| {
        wire.get_mut().write_all(b"HTTP/1.1 100 Continue\r\n\r\n")?;
        let body = read_until(wire, "\n");
        write!(wire.get_mut(), "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\n{body}")
    });
    let guest = world.guest(r#"allow "api.example" @http"#);
    let head = "HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 5\r\n\r\n";
    let put = |path: &str| guest.send(&format!("PUT http://api.example:HTTP/{path} {head}"));
    assert_has(&read_until(&mut put("no"), "\n"), "401");
    let mut stream = put("yes");
    assert_has(&read_until(&mut stream, "\r\n\r\n"), "100 Continue");
    stream.write_all(b"body\n").unwrap();
    assert_has(&read_until(&mut stream, "body\n"), "200 OK");
}
