//! What passes without the gateway reading it.

use std::io::BufRead;

use super::*;
use crate::sniff::{Hello, Protocol, protocol};

fn client_hello(extensions: &[(u16, Vec<u8>)], record_size: usize) -> Vec<u8> {
    let encoded = |(kind, data): &(u16, Vec<u8>)| [kind.to_be_bytes().into(), sized(data)].concat();
    let extensions = Vec::from_iter(extensions.iter().flat_map(encoded));
    let body = [&[3, 3][..], &[0; 32], &[0, 0, 2, 0x13, 1, 1, 0], &sized(&extensions)].concat();
    let message = [vec![1, 0], sized(&body)].concat();
    message.chunks(record_size).flat_map(|part| [vec![22, 3, 1], sized(part)].concat()).collect()
}

fn name(name: &str) -> (u16, Vec<u8>) {
    (0, sized(&[vec![0], sized(name.as_bytes())].concat()))
}

fn sized(bytes: &[u8]) -> Vec<u8> {
    [&u16::try_from(bytes.len()).unwrap().to_be_bytes(), bytes].concat()
}

/// Greets, then returns all that its first client sends.
fn greeter() -> (u16, std::thread::JoinHandle<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let serve = move || {
        let (mut stream, _) = listener.accept().unwrap();
        stream.write_all(b"hello\n").unwrap();
        read_all(&mut stream)
    };
    (port, std::thread::spawn(serve))
}

#[test]
fn an_opaque_name_passes_untouched_and_nothing_else_does() {
    let world = World::new();
    let guest = world.guest(r#"allow "api.example" @https tls=opaque"#);
    assert_eq!(guest.gateway.authority_pem(), None);
    guest.passes("https://API.example:HTTPS/a");
    let (event, port) = (guest.last_event(), world.https.port);
    assert_eq!((event.allowed, event.target), (true, format!("api.example:{port}")));
    let grant = format!(r#"allow "api.example" port={port} address="127.0.0.1" tls=opaque"#);
    assert_eq!(event.grant, Some(grant));

    let event = guest.is_refused("https://other.example/", "no rule allows other.example:443");
    assert_eq!(event.suggestion.unwrap(), r#"allow "other.example""#);
    guest.is_refused("https://api.example:HTTP/", "no rule allows");
    guest.is_refused("https://127.0.0.1:HTTPS/", "no rule allows");
    assert_eq!((paths(&world.https), world.http.connections()), (vec!["GET /a".into()], 0));
    assert!(world.lookups.lock().unwrap().is_empty());
}

#[test]
fn a_refusal_names_the_line_everywhere_that_a_client_may_show() {
    let shown = World::new().guest("").curl("http://api.example/");
    let (line, lines) = (r#"allow "api.example" port=80"#, Vec::from_iter(shown.lines()));
    assert!(lines[0].ends_with(line) && lines[lines.len() - 1].ends_with(line), "{shown}");
    assert_has(&shown, &format!("x-envc-allow: {line}\r\n"));
}

#[test]
fn a_name_is_resolved_once_and_its_address_is_checked() {
    let world = World::new();
    let guest = world.guest(r#"allow "near.example" "gone.example" port="*""#);
    let event = guest.is_refused("https://near.example:HTTPS/", "not a public address");
    assert_has(&guest.curl("https://gone.example/"), "502 envc: could not connect");
    assert_eq!(world.https.connections(), 0);
    world.guest(&event.suggestion.unwrap()).passes("https://near.example:HTTPS/");
    let guest = world.guest(r#"allow "near.example" port="*" address="127.0.0.0/8""#);
    guest.passes("https://near.example:HTTPS/");
    assert_eq!(*world.lookups.lock().unwrap(), ["near.example", "gone.example", "near.example"]);
}

#[test]
fn the_tls_name_must_be_the_allowed_one() {
    let world = World::new();
    for limit in ["", "methods=GET", "tls=opaque"] {
        let guest = world.guest(&format!(r#"allow "api.example" @https {limit}"#));
        let shown = guest.curl("--connect-to ::api.example:HTTPS https://other.example:HTTPS/");
        assert_has(&shown, "curl: (35)");
        assert_eq!(guest.last_event().detail, "the TLS name other.example is not api.example");
    }
    assert!(world.https.requests().is_empty());
    world.guest(r#"allow "127.0.0.1" port="*""#).passes("https://127.0.0.1:HTTPS/");
}

#[test]
fn a_hello_without_one_clear_name_never_reaches_the_server() {
    let ours = name("api.example");
    for (hello, reason) in [
        (client_hello(&[], 999), "names no server"),
        (client_hello(&[ours.clone(), (0xfe0d, vec![0])], 999), "encrypted name"),
        (client_hello(&[ours.clone(), name("other.example")], 999), "no readable name"),
        (client_hello(&[name("other.example")], 3), "is not api.example"),
        ([vec![21, 3, 3, 0, 2, 1, 0], client_hello(&[ours], 999)].concat(), "no readable name"),
    ] {
        let (port, server) = greeter();
        let guest =
            World::new().guest(r#"allow "api.example" port="*" address="127.0.0.1" tls=opaque"#);
        let mut stream = guest.tunnel(&format!("api.example:{port}"));
        assert_eq!(read_until(&mut stream, "\n"), "hello\n");
        stream.write_all(&hello).unwrap();
        assert_eq!(server.join().unwrap(), "");
        assert_has(&guest.last_event().detail, reason);
    }
}

#[test]
fn a_browsers_hello_is_answered_by_the_gateway() {
    let guest = World::new().guest(r#"allow "api.example""#);
    let versions = (43, vec![2, 3, 4]);
    let (groups, signatures) = ((10, sized(&[0, 29])), (13, sized(&[4, 3])));
    let key = (51, sized(&[vec![0, 29], sized(&[9; 32])].concat()));
    let grease = (0xfe0d, [vec![0, 0, 1, 0, 1, 7], sized(&[1; 32]), sized(&[2; 144])].concat());
    let extensions = [name("api.example"), versions, groups, signatures, key, grease];
    let (mut stream, mut record) = (guest.tunnel("api.example:443"), [0; 6]);
    stream.write_all(&client_hello(&extensions, 999)).unwrap();
    stream.read_exact(&mut record).unwrap();
    // A handshake record that starts with a ServerHello.
    assert_eq!((record[0], record[5]), (22, 2), "{:?}", guest.events());
}

#[test]
fn no_part_of_a_message_is_taken_for_another_protocol() {
    let hello = Hello { name: Some("api.example".into()), ..Hello::default() };
    for (bytes, expected) in [
        (client_hello(&[name("api.example")], 5), Protocol::Tls(hello)),
        (b"\r\nget /\xff http/1.1\n".into(), Protocol::Http { is_http2: false }),
        (b"PRI * HTTP/2.0\r\n".into(), Protocol::Http { is_http2: true }),
    ] {
        assert!((0..bytes.len()).all(|length| protocol(&bytes[..length]).is_none()));
        assert_eq!(protocol(&bytes), Some(expected));
    }
}

#[test]
fn every_http_request_in_a_tunnel_is_held_to_the_host() {
    let world = World::new();
    let guest = world.guest(r#"allow "api.example" @http"#);
    let mut stream = guest.tunnel("api.example:HTTP");
    for (request, end) in [
        ("GET /a HTTP/1.1\r\nHost: api.example", "ok\n"),
        ("GET /b HTTP/1.1\r\nHost: other.example", "x-envc-reason"),
        ("GET /c HTTP/1.1\r\nHost: api.example\r\nHost: other.example", "x-envc-reason"),
        ("GET http://other.example/d HTTP/1.1\r\nHost: api.example", "x-envc-reason"),
        ("CONNECT api.example:HTTP HTTP/1.1", "not allowed inside a tunnel"),
    ] {
        write!(stream, "{}\r\n\r\n", guest.fill(request)).unwrap();
        assert!(read_until(&mut stream, end).ends_with(end), "{request}");
    }
    assert_eq!(paths(&world.http), ["GET /a"]);
}

#[test]
fn other_protocols_pass_only_under_a_rule_without_limits() {
    const BANNER: &str = "SSH-2.0-client comment\r\n";
    let (world, (port, server)) = (World::new(), greeter());
    let rule = format!(r#"allow "api.example" port={port} address="127.0.0.1""#);

    let guest = world.guest(&format!("{rule} git=fetch"));
    let mut stream = guest.tunnel(&format!("api.example:{port}"));
    stream.write_all(BANNER.as_bytes()).unwrap();
    assert_eq!(read_all(&mut stream), "");
    assert_eq!(guest.last_event().suggestion.unwrap(), rule);

    let guest = world.guest(&rule);
    let mut stream = guest.tunnel(&format!("api.example:{port}"));
    assert_eq!(read_until(&mut stream, "\n"), "hello\n");
    stream.write_all(BANNER.as_bytes()).unwrap();
    drop(stream);
    assert_eq!(server.join().unwrap(), BANNER);
}

#[test]
fn a_guest_that_stops_sending_gets_its_answer_unless_it_began_a_request() {
    let peer = peers::Peer::start(|mut stream| async move {
        use tokio::io::{AsyncReadExt, AsyncWriteExt};
        let mut got = String::new();
        stream.read_to_string(&mut got).await.ok()?;
        stream.write_all(format!("[{got}]").as_bytes()).await.ok()
    });
    let guest = World::new().guest(&peer.rule());
    let request = "GET http://other.example/ HTTP/1.1";
    for (sent, answer) in [("", "[]"), ("ruok", "[ruok]"), ("get a", "[get a]"), (request, "")] {
        let mut stream = guest.tunnel(&peer.authority());
        stream.write_all(sent.as_bytes()).unwrap();
        stream.shutdown(std::net::Shutdown::Write).unwrap();
        assert_eq!(read_all(&mut stream), answer);
    }
}

#[test]
fn web_ports_take_no_other_protocol() {
    let guest = World::new().guest(r#"allow "api.example""#);
    let mut stream = guest.tunnel("api.example:443");
    stream.write_all(b"\0\0\0\0").unwrap();
    read_all(&mut stream);
    assert_eq!(guest.last_event().detail, "only TLS and HTTP pass on this port");
}

#[test]
fn a_forward_relays_its_one_service() {
    let (world, (port, server)) = (World::new(), greeter());
    let guest = world.guest(&format!(
        r#"forward web host="near.example:{0}" port=1; forward db host="127.0.0.1:{port}" port=2
        forward shut host="127.0.0.1:{1}" port=3; deny "127.0.0.1" port={1}"#,
        world.http.port, world.https.port
    ));
    guest.passes(&format!("--noproxy * http://127.0.0.1:{}/", guest.forwards[0]));
    let mut stream = connect(guest.forwards[1]);
    stream.write_all(b"query").unwrap();
    stream.shutdown(std::net::Shutdown::Write).unwrap();
    assert_eq!(std::io::BufReader::new(stream).lines().next().unwrap().unwrap(), "hello");
    assert_eq!(server.join().unwrap(), "query");
    assert_eq!(guest.last_event().grant.unwrap(), "forward db");

    assert_eq!(read_all(&mut connect(guest.forwards[2])), "");
    assert_has(&guest.last_event().detail, "`deny`");
    guest.is_refused("http://near.example:HTTP/", "no rule allows");
}
