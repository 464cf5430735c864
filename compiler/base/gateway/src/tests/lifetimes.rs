//! What happens at the end of a `ttl`. The world's clock jumps, so no test waits for one.

use std::sync::mpsc::channel;

use super::credentials::{credential_events, received};
use super::*;

const URL: &str = "https://api.example:HTTPS/";
const COUNTER: &str =
    r#"command="echo >> runs; n=$(grep -c '' runs); echo fake-$n; test $n -lt 4""#;

#[test]
fn after_its_ttl_a_secret_is_no_longer_sent() {
    let world = World::new();
    let guest = world.guest_with_key("env=TOKEN", "bearer=#true");
    world.sleep(60);
    guest.passes(&format!("-H Authorization:mine {URL}"));
    assert_eq!(received(&world.https, "authorization"), [""]);
    let ended = guest.fill("its ttl has ended; not sent to api.example:HTTPS");
    assert_eq!(credential_events(&guest), [(false, ended)]);
}

#[test]
fn a_command_runs_again_only_near_the_end_of_its_ttl() {
    let world = World::new();
    let guest = world.guest_with_key(COUNTER, "bearer=#true");
    for minutes in [0, 45, 10, 60, 55, 5] {
        world.sleep(minutes);
        guest.passes(URL);
    }
    let expected = [1, 1, 2, 3, 3].map(|number| format!("Bearer fake-{number}"));
    assert_eq!(received(&world.https, "authorization"), [&expected[..], &["".into()]].concat());
    // The failed fourth run is not repeated at once.
    assert_eq!(fs::read(world.host.home().join("runs")).unwrap().len(), 4);
    assert_eq!(guest.gateway.masker().mask("fake-2 fake-3"), "[secret] [secret]");
    let events = format!("{:?}", guest.events());
    assert!(events.contains("its command failed") && !events.contains("fake-"), "{events}");
}

#[test]
fn the_end_of_a_ttl_closes_what_the_credential_opened() {
    let world = World::new();
    let (closed, closings) = channel();
    world.https.on("/", move |seen, wire| {
        wire.get_mut().write_all(match &*seen.path {
            "/socket" => b"HTTP/1.1 101 Yes\r\nUpgrade: websocket\r\n\r\n\x81\x01!",
            "/stream" => b"HTTP/1.1 200 OK\r\n\r\n!\n",
            "/idle" => b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\n!",
            _ => b"HTTP/1.1 100 Continue\r\n\r\n",
        })?;
        wire.get_mut().flush()?;
        closed.send(false).unwrap();
        read_all(wire);
        closed.send(true).map_err(std::io::Error::other)
    });
    let guest = world.guest_with_key(COUNTER, "bearer=#true");
    let open = |path: &str, head: &str| {
        let stream = guest.send(&format!("GET {URL}{path} HTTP/1.1\r\n{head}\r\n"));
        assert_eq!(closings.recv_timeout(TIMEOUT), Ok(false));
        stream
    };
    let mut streams =
        [open("socket", "Upgrade: websocket\r\n"), open("stream", ""), open("idle", "")];
    streams.iter_mut().for_each(|stream| assert_has(&read_until(stream, "!"), "!"));
    let mut unanswered = open("slow", "");

    world.sleep(60);
    (0..4).for_each(|_| assert_eq!(closings.recv_timeout(TIMEOUT), Ok(true)));
    assert_eq!(read_all(&mut streams[0]), "");
    assert!(!read_all(&mut streams[1]).contains("0\r\n\r\n"), "a cut body must not look whole");
    assert_has(&read_until(&mut unanswered, "\n"), "ttl has ended");
    assert_has(&guest.last_event().detail, "closed a connection");
}

/// A jump of the clock between the requests would end the connection by itself, so the last seconds
/// before the renewal really pass.
#[test]
fn a_new_value_gets_a_connection_of_its_own() {
    let world = World::new();
    let inject = r#"inject "api.example" bearer=#true; ttl "670s""#;
    let key = format!("credential key {{ from {COUNTER}; {inject} }}");
    let guest = world.start(world.spec(r#"allow "api.example" @https"#, &key));
    world.sleep(10);
    let mut stream = connect(guest.port);
    for seconds in [0, 0, 3] {
        std::thread::sleep(Duration::from_secs(seconds));
        stream.write_all(guest.fill(&format!("GET {URL} HTTP/1.1\r\n\r\n")).as_bytes()).unwrap();
        assert_has(&read_until(&mut stream, "ok\n"), "200 OK");
    }
    let mut values = received(&world.https, "authorization");
    values.dedup();
    assert_eq!(values[values.len() - 1], "Bearer fake-2");
    assert_eq!(world.https.connections(), values.len());
}

#[test]
fn no_connection_is_used_again_after_the_host_has_slept() {
    let world = World::new();
    let guest = world.guest(r#"allow "api.example" @https"#);
    let mut stream = connect(guest.port);
    for (minutes, connections) in [(0, 1), (0, 1), (1, 2), (0, 2)] {
        world.sleep(minutes);
        stream.write_all(guest.fill(&format!("GET {URL} HTTP/1.1\r\n\r\n")).as_bytes()).unwrap();
        assert_has(&read_until(&mut stream, "ok\n"), "200 OK");
        assert_eq!(world.https.connections(), connections);
    }
}
