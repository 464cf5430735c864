//! Programs that use no proxy: their lookups, and their connections.

use std::net::{Ipv4Addr, SocketAddr};

use envc_sandbox::network::preamble;
use simple_dns::rdata::RData;
use simple_dns::{CLASS, Name, Packet, Question, RCODE, TYPE};

use super::*;

fn exchange(resolver: &mut TcpStream, query: &[u8]) -> Vec<u8> {
    let mut length = u16::try_from(query.len()).unwrap().to_be_bytes();
    resolver.write_all(&[&length[..], query].concat()).unwrap();
    resolver.read_exact(&mut length).unwrap();
    let mut reply = vec![0; u16::from_be_bytes(length).into()];
    resolver.read_exact(&mut reply).unwrap();
    reply
}

pub(super) fn ask(
    resolver: &mut TcpStream,
    name: &str,
    kind: TYPE,
) -> Result<Option<Ipv4Addr>, RCODE> {
    let mut query = Packet::new_query(7);
    let name = Name::new_unchecked(name);
    query.questions.push(Question::new(name, kind.into(), CLASS::IN.into(), false));
    let reply = exchange(resolver, &query.build_bytes_vec().unwrap());
    let reply = Packet::parse(&reply).unwrap();
    assert_eq!(reply.id(), 7);
    match (reply.rcode(), reply.answers.first().map(|answer| &answer.rdata)) {
        (RCODE::NoError, Some(RData::A(record))) => Ok(Some(record.address.into())),
        (RCODE::NoError, None) => Ok(None),
        (code, _) => Err(code),
    }
}

fn address_of(guest: &Client, name: &str) -> Ipv4Addr {
    ask(&mut connect(guest.queries), name, TYPE::A).unwrap().unwrap()
}

#[test]
fn an_allowed_name_gets_a_stand_in_with_no_lookup() {
    let world = World::new();
    let guest =
        world.guest(r#"allow "near.example" port=22; allow "*.corp.example" "a.localhost""#);
    let names = ["near.example", "a.corp.example", "b.c.corp.example", "a.localhost"];
    let addresses = names.map(|name| address_of(&guest, name));
    assert!(addresses.iter().all(|address| address.octets()[..2] == [198, 19]), "{addresses:?}");
    assert_eq!(std::collections::BTreeSet::from(addresses).len(), names.len());
    assert_eq!(address_of(&guest, "NEAR.example"), addresses[0]);
    let resolver = &mut connect(guest.queries);
    for (name, kind) in [("near.example", TYPE::AAAA), ("_ssh._tcp.near.example", TYPE::SRV)] {
        assert_eq!(ask(resolver, name, kind), Ok(None));
    }
    for own in ["localhost", "envc", "app.localhost"] {
        assert_eq!(address_of(&guest, own), Ipv4Addr::LOCALHOST);
    }
    assert!(guest.events().is_empty() && world.lookups.lock().unwrap().is_empty());
}

#[test]
fn any_other_name_fails_and_is_logged_once() {
    let world = World::new();
    let guest = world.guest(r#"allow "*.corp.example"; deny "vault.corp.example""#);
    let resolver = &mut connect(guest.queries);
    for garbage in [&b""[..], b"\xff", &[0xff; 40], &[0; 12]] {
        assert!(exchange(resolver, garbage).is_empty());
    }
    for name in ["near.example", "corp.example", "vault.corp.example"] {
        for kind in [TYPE::A, TYPE::AAAA] {
            assert_eq!(ask(resolver, name, kind), Err(RCODE::NameError));
        }
    }
    let events = guest.events();
    let logged = events.iter().map(|it| (it.allowed, &*it.target, it.suggestion.as_deref()));
    let expected = [
        (false, "near.example", Some(r#"allow "near.example""#)),
        (false, "corp.example", Some(r#"allow "corp.example""#)),
        (false, "vault.corp.example", None),
    ];
    assert_eq!(Vec::from_iter(logged), expected);
    assert!(world.lookups.lock().unwrap().is_empty());
}

#[test]
fn a_direct_connection_is_judged_by_the_name_behind_its_address() {
    let world = World::new();
    let guest = world.guest(r#"allow "api.example" @http"#);
    let (stand_in, port) = (address_of(&guest, "api.example"), world.http.port);
    let request = |address: SocketAddr, host: &str| {
        let mut stream = connect(guest.direct);
        let text = format!("GET /a HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n");
        stream.write_all(&[preamble(address), text.into_bytes()].concat()).unwrap();
        read_all(&mut stream)
    };
    let (check, events) = (guest.gateway.connect_check(), guest.events.clone());
    let observer: crate::Observer = Arc::new(move |event| {
        events.lock().unwrap().push(event);
        true
    });

    let allowed = SocketAddr::from((stand_in, port));
    assert!(check.admits(allowed, observer.clone()) && guest.events().is_empty());
    assert_has(&request(allowed, "api.example"), "\r\n\r\nok\n");
    assert_has(&request(allowed, "other.example"), "403 envc");
    for (address, target) in [
        (SocketAddr::from((stand_in, world.https.port)), "api.example:HTTPS"),
        (SocketAddr::from((Ipv4Addr::LOCALHOST, port)), "127.0.0.1:HTTP"),
    ] {
        let before = guest.events().len();
        assert!(!check.admits(address, observer.clone()));
        assert_eq!(request(address, "api.example"), "");
        let [checked, arrived] = &guest.events()[before..] else { panic!("not two events") };
        assert!(checked == arrived && !checked.allowed && checked.suggestion.is_some());
        assert_eq!(checked.target, guest.fill(target));
    }
    assert_eq!((paths(&world.http), world.https.connections()), (vec!["GET /a".into()], 0));
}

#[test]
fn a_server_that_is_down_resets_the_connection_and_is_logged_as_a_failure() {
    // A socket that does not listen refuses connections, and keeps its port from other tests.
    let down = tokio::net::TcpSocket::new_v4().unwrap();
    down.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
    let (world, port) = (World::new(), down.local_addr().unwrap().port());
    let rule = format!(r#"allow "api.example" port={port} address="127.0.0.1""#);
    // Beside a rule with a limit, the server is dialled only after the first message.
    let limited = format!("{rule}; {rule} methods=GET");
    for (network, first) in [(&rule, ""), (&limited, "SSH-2.0-test\r\n")] {
        let guest = world.guest(network);
        let address = SocketAddr::from((address_of(&guest, "api.example"), port));
        let mut stream = connect(guest.direct);
        stream.write_all(&[preamble(address), first.into()].concat()).unwrap();
        let read = stream.read(&mut [0]).map_err(|cause| cause.kind());
        assert_eq!(read, Err(std::io::ErrorKind::ConnectionReset), "{network}");
        let event = guest.last_event();
        assert_eq!((event.kind, event.suggestion), (EventKind::Failure, None));
        assert_has(&event.detail, "Connection refused");
    }
}
