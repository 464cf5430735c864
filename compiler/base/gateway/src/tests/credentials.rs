//! Secrets reach their server, and nothing else.

use super::*;
use crate::Masker;

const NETWORK: &str = r#"allow "api.example" "other.example" @https; allow "api.example" @http"#;
const URL: &str = "https://api.example:HTTPS/";
const BEARER: &str = r#"inject "api.example" bearer=#true"#;

fn spec_with(world: &World, nodes: &str) -> Spec {
    world.spec(NETWORK, &format!("credential key {{ {nodes} }}"))
}

pub(super) fn received(site: &Site, header: &str) -> Vec<String> {
    site.requests().iter().map(|seen| seen.header(header).unwrap_or_default()).collect()
}

pub(super) fn credential_events(guest: &Client) -> Vec<(bool, String)> {
    let events = guest.events().into_iter().filter(|event| event.kind == EventKind::Credential);
    events.map(|event| (event.allowed, event.detail)).collect()
}

#[test]
fn the_server_gets_the_secret_in_place_of_what_the_guest_sent() {
    for (way, header, value) in [
        ("header=X-Api-Key", "x-api-key", TOKEN),
        ("bearer=#true", "authorization", "Bearer fake-token-for-tests"),
        ("basic=me", "authorization", "Basic bWU6ZmFrZS10b2tlbi1mb3ItdGVzdHM="),
    ] {
        let world = World::new();
        let nodes = format!(r#"from env=TOKEN; inject "api.example" {way} as=KEY"#);
        let guest = world.start(spec_with(&world, &nodes));
        assert_eq!(guest.gateway.variables(), [("KEY".into(), "envc-placeholder-key".into())]);
        guest.passes(&format!("-H {header}:mine -H {header}:too -H Connection:{header} {URL}"));
        assert_eq!(received(&world.https, header), [value]);
        let sent = guest.fill(&format!("sent to api.example:HTTPS in {header}"));
        assert_eq!(guest.last_event().target, "key");
        assert_eq!(credential_events(&guest), [(true, sent)]);
        let masked = guest.gateway.masker().mask(value);
        assert!(masked.trim_end_matches('=').ends_with("[secret]"), "{masked}");
    }
}

#[test]
fn a_secret_goes_only_to_its_host_over_verified_tls() {
    let world = World::new();
    let guest = world.start(spec_with(&world, &format!("from env=TOKEN; {BEARER}")));
    for request in
        ["https://other.example:HTTPS/", "http://api.example:HTTP/", "-p http://api.example:HTTP/"]
    {
        guest.passes(request);
    }
    guest.passes(&format!("-X TRACE {URL}"));
    guest.is_refused(&format!("-H Host:other.example {URL}"), "the Host");
    assert_eq!(received(&world.https, "authorization"), [""; 2]);
    assert_eq!(received(&world.http, "authorization"), [""; 2]);
    assert_eq!(credential_events(&guest), []);

    let credential = format!("credential key {{ from env=TOKEN; {BEARER} }}");
    world.start(world.spec("", &credential)).is_refused(URL, "no rule allows");
    world.host.write("roots.pem", Authority::generate().pem);
    let guest = world.start(world.spec(NETWORK, &credential));
    assert_has(&guest.curl(URL), "invalid peer certificate");
    assert_eq!((credential_events(&guest), world.https.requests().len()), (vec![], 2));

    // Here the gateway reads the other host's requests, and so could add the header to them.
    let world = World::new();
    let read = r#"allow "other.example" @https path="/*""#;
    world.start(world.spec(read, &credential)).passes("https://other.example:HTTPS/");
    assert_eq!(received(&world.https, "authorization"), [""]);
}

#[test]
fn a_reflected_secret_is_dropped_from_the_head_and_the_trailers() {
    let world = World::new();
    world.https.on("/", |seen, wire| {
        let value = seen.header("authorization").unwrap();
        let head = format!("X-Echo: {value}\r\n{TOKEN}: 1\r\nX-Kept: 1\r\nTrailer: X-Late");
        let body = format!("3\r\nok\n\r\n0\r\nX-Late: {value}\r\n\r\n");
        let head = format!("HTTP/1.1 200 {value}\r\n{head}\r\nTransfer-Encoding: chunked");
        write!(wire.get_mut(), "{head}\r\n\r\n{body}")
    });
    let guest = world.start(spec_with(&world, &format!("from env=TOKEN; {BEARER}")));
    let shown = guest.curl(&format!("--raw -H TE:trailers {URL}"));
    assert!(shown.contains("X-Kept: 1") && !shown.contains(TOKEN), "{shown}");
}

#[test]
fn an_exposed_secret_is_given_to_the_guest_and_kept_out_of_events() {
    let world = World::new();
    world.host.write("key", format!("{TOKEN}\n"));
    let guest =
        world.start(spec_with(&world, r#"from file="key"; expose env=KEY; expose file="~/.key""#));
    assert_eq!(guest.gateway.variables(), [("KEY".into(), TOKEN.into())]);
    assert_eq!(guest.gateway.files(), [("~/.key".into(), format!("{TOKEN}\n").into())]);
    assert_eq!(guest.gateway.exposed_values(), [TOKEN.into(), Vec::from(format!("{TOKEN}\n"))]);
    guest.passes(&format!("http://api.example:HTTP/{TOKEN}"));
    assert_eq!(guest.last_event().detail, "GET /[secret]");
    guest.is_refused(&format!("https://{TOKEN}.example/"), "[secret].example");
    assert!(!format!("{:?} {:?}", guest.events(), guest.gateway.masker()).contains(TOKEN));
}

#[test]
fn files_are_read_as_editors_write_them() {
    let world = World::new();
    world.host.write("plain", format!("\u{feff}{TOKEN}\r\n"));
    world.host.write("a/auth.json", format!("\u{feff}{{\"auth\": [\"{TOKEN}\"]}}\n"));
    let wide = format!("\u{feff}{TOKEN}\r\n");
    world.host.write("wide", Vec::from_iter(wide.encode_utf16().flat_map(u16::to_le_bytes)));
    for source in [r#"file="plain""#, r#"file="~/wide""#, r#"file="a/auth.json" json="/auth/0""#] {
        let spec = spec_with(&world, &format!("from {source}; expose env=KEY"));
        assert_eq!(Gateway::on(world.machine(), spec).unwrap().variables()[0].1, TOKEN);
    }
}

#[test]
fn the_tokens_in_an_exposed_json_file_are_masked_one_by_one() {
    let world = World::new();
    world.host.write("auth", r#"{"auths": {"registry-1.corp.example": ["fake-token-000001"]}}"#);
    let spec = spec_with(&world, r#"from file="auth"; expose file="~/auth""#);
    let masker = Gateway::on(world.machine(), spec).unwrap().masker();
    let masked = masker.mask("registry-1.corp.example fake-token-000001");
    assert_eq!(masked, "registry-1.corp.example [secret]");
}

#[test]
fn a_missing_secret_is_an_error_that_quotes_nothing() {
    let world = World::new();
    world.host.write("broken.json", format!("{{\"a\": {TOKEN}"));
    world.host.write("other.json", format!("{{\"a\": \"{TOKEN}\"}}"));
    world.host.write("lines", format!("{TOKEN}\r\nX-Other: 1"));
    for (source, reason) in [
        ("env=UNSET", "UNSET is not set"),
        (r#"file="absent""#, "absent cannot be read"),
        (r#"file="~""#, "not a regular file"),
        (r#"file="broken.json" json="/a""#, "is not JSON"),
        (r#"file="other.json" json="/b""#, "has no string at /b"),
        (r#"file="lines""#, "one line of text"),
        (r#"command="echo""#, "it is empty"),
        (r#"command="echo $TOKEN; echo $TOKEN >&2; exit 3""#, "exit status: 3"),
        (r#"command="yes $TOKEN""#, "printed too much"),
    ] {
        let spec = spec_with(&world, &format!("from {source}; {BEARER}"));
        let error = format!("{:?}", Gateway::on(world.machine(), spec).err().unwrap());
        assert!(error.contains(reason) && !error.contains(TOKEN), "{error}");
    }
}

#[test]
fn a_command_is_ended_at_its_time_limit() {
    let ended =
        envc_host::command::output(Command::new("sleep").arg("600"), Duration::ZERO, || false);
    assert_has(&ended.unwrap_err(), "did not finish");
}

#[test]
fn masking_leaves_nothing_of_overlapping_or_escaped_secrets() {
    let masker = Masker::default();
    for secret in ["fake-one", "one-two", "fake/é", "BEGIN\nfake-line-of-a-key-file\nEND"] {
        masker.learn(secret);
    }
    let masked = masker.mask("é FAKE-one-two, fake%2F%C3%A9, fake-line-of-a-key-file END");
    assert_eq!(masked, "é [secret], [secret], [secret] END");
}
