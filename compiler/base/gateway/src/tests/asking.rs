//! A guest that asks for more, and a user who allows it while the gateway serves.

use envc_error::Error;
use envc_schema::model::{Allow, HostAccess};
use simple_dns::{RCODE, TYPE};

use super::direct::ask;
use super::*;
use crate::allow_command;
use crate::desk::MOST_REQUESTS;

const ASK: &str = "http://envc.internal/ask -d";

fn task(world: &World, network: &str) -> Client {
    world.start_as(Some("fix-1"), world.spec(network, ""))
}

fn access(world: &World, line: &str) -> Vec<HostAccess> {
    let Allow::Host(access) = world.spec(line, "").network.allow.remove(0).value else { panic!() };
    vec![access]
}

#[test]
fn an_added_rule_applies_at_once_with_its_limits_and_only_once_it_is_recorded() {
    let world = World::new();
    let guest = task(&world, r#"deny "other.example""#);
    let resolver = &mut connect(guest.queries);
    assert_eq!(ask(resolver, "api.example", TYPE::A), Err(RCODE::NameError));
    assert_has(&guest.curl("http://envc.internal/"), "  envc allow fix-1 api.example\n");
    let command = guest.fill("run `envc allow fix-1 api.example:HTTPS`");
    assert_has(&guest.curl("https://api.example:HTTPS/"), &command);

    let more = access(&world, r#"allow "*.example" @https methods=GET"#);
    assert!(guest.gateway.widen(&more, || Err(Error::outside("the disk is full"))).is_err());
    guest.is_refused("https://api.example:HTTPS/", "no rule allows");

    guest.gateway.widen(&more, || Ok(())).unwrap();
    assert!(matches!(ask(resolver, "api.example", TYPE::A), Ok(Some(_))));
    guest.passes("https://api.example:HTTPS/a");
    guest.is_refused("-X POST https://api.example:HTTPS/b", "no rule allows this request");
    guest.is_refused("https://other.example:HTTPS/c", "a `deny` covers");
    assert_eq!(paths(&world.https), ["GET /a"]);
}

#[test]
fn a_request_is_logged_once_within_bounds_and_grants_nothing() {
    let world = World::new();
    let guest = task(&world, r#"deny "other.example""#);
    let form = format!("{ASK} host=api.example:HTTPS&reason=%1B[2J%0A{}", "a".repeat(400));
    // By the proxy, and through a tunnel.
    for way in [form.clone(), format!("-p {form}")] {
        assert_has(&guest.curl(&way), "HTTP/1.1 202 ");
    }
    let [event] = &guest.events()[..] else { panic!("{:?}", guest.events()) };
    assert_eq!((event.kind, event.allowed, event.detail.len()), (EventKind::Ask, false, 300));
    assert!(event.detail.starts_with("?[2J?aaa"));
    guest.is_refused("https://api.example:HTTPS/", "no rule allows");
    guest.is_refused(&format!("{ASK} host=other.example"), "a `deny` covers");
    for bad in ["host=*", "reason=none", "host=a.example&wait=soon"] {
        assert_has(&guest.curl(&format!("{ASK} {bad}")), "HTTP/1.1 400 ");
    }
    for number in 1..=MOST_REQUESTS {
        let form = format!("host={number}.example");
        let head = "POST http://envc.internal/ask HTTP/1.1\r\nConnection: close\r\nContent-Length:";
        let answer = read_all(&mut guest.send(&format!("{head} {}\r\n\r\n{form}", form.len())));
        assert_has(&answer, if number < MOST_REQUESTS { " 202 " } else { " 429 " });
    }
    assert!(guest.gateway.added().is_empty() && world.lookups.lock().unwrap().is_empty());
}

#[test]
fn a_request_can_wait_for_the_user() {
    let world = World::new();
    let guest = task(&world, "");
    let form = "host=api.example&wait=100";
    let head = "POST http://envc.internal/ask HTTP/1.1\r\nConnection: close\r\nContent-Length:";
    let mut waiting = guest.send(&format!("{head} {}\r\n\r\n{form}", form.len()));
    let start = std::time::Instant::now();
    while guest.events().is_empty() {
        assert!(start.elapsed() < TIMEOUT);
        std::thread::sleep(Duration::from_millis(5));
    }
    guest.gateway.widen(&access(&world, r#"allow "api.example""#), || Ok(())).unwrap();
    assert_has(&read_all(&mut waiting), "api.example:443 is now allowed");
}

#[test]
fn a_command_is_safe_to_paste() {
    let command = |line| allow_command("t", line);
    assert_eq!(
        command(r#"allow "a.example" port=80 methods="GET POST" path="/$(b);c=d""#).unwrap(),
        "envc allow t a.example:80 --methods 'GET POST' --path '/$(b);c=d'"
    );
    assert_eq!(
        command(r#"allow "2001:db8::1" port=22 tls=opaque"#).unwrap(),
        "envc allow t '[2001:db8::1]:22' --tls opaque"
    );
    for line in [r#"allow "--yes""#, r#"allow "a.example" path="/';b""#, "allow registry=npm"] {
        assert_eq!(command(line), None);
    }
}
