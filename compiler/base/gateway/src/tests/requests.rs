//! Rules that judge each request.

use std::io::BufRead;

use super::*;

const MANUAL: &str = r#"allow "api.example" @https methods="GET HEAD" path="/manual/*""#;
const UPGRADE: &str = "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n";

#[test]
fn each_request_on_a_connection_is_judged() {
    let world = World::new();
    let guest = world.guest(MANUAL);
    let shown = guest.curl("-w <%{num_connects}> https://api.example:HTTPS/manual/a?q=1 https://api.example:HTTPS/admin https://api.example:HTTPS/manual/b");
    assert_eq!(shown.matches("<0>").count(), 2, "{shown}");
    assert_eq!(paths(&world.https), ["GET /manual/a?q=1", "GET /manual/b"]);
    let verdicts: Vec<_> = guest.events().into_iter().map(|e| (e.allowed, e.detail)).collect();
    let refusal = "GET /admin: no rule allows this request";
    let expected = [(true, "GET /manual/a"), (false, refusal), (true, "GET /manual/b")];
    assert_eq!(verdicts, expected.map(|(allowed, detail)| (allowed, detail.into())));
}

#[test]
fn a_suggested_line_allows_the_refused_request() {
    let world = World::new();
    let request = "-d text https://api.example:HTTPS/manual/a";
    let line = world.guest(MANUAL).is_refused(request, "no rule").suggestion.unwrap();
    assert_has(&line, r#"methods="POST" path="/manual/a""#);
    world.guest(&format!("{MANUAL}\n{line}")).passes(request);
    assert_eq!(world.https.requests()[0].body, b"text");
    let wildcard = world.guest(MANUAL).is_refused("https://api.example:HTTPS/*", "no rule");
    assert_eq!(wildcard.suggestion, None);
}

#[test]
fn the_path_that_was_judged_is_the_one_that_is_sent() {
    let world = World::new();
    let guest = world.guest(MANUAL);
    for path in [r"/manual/..\x", "/manual/../x", "/manual/%2e%2e/x", "/manual//../x", "/manualx"] {
        guest.is_refused(&format!("https://api.example:HTTPS{path}"), "no rule allows this");
    }
    for path in ["/manual/..;/x", "/manual/..%2fx", "/manual/%252e%252e/x"] {
        guest.is_refused(&format!("https://api.example:HTTPS{path}"), "the path is ambiguous");
    }
    guest.passes("https://api.example:HTTPS//x/../%6danual/./a%2fb");
    assert_eq!(paths(&world.https), ["GET /manual/a%2Fb"]);
}

#[test]
fn nothing_in_a_request_overrides_its_host_method_or_path() {
    let world = World::new();
    let guest = world.guest(MANUAL);
    let url = "https://api.example:HTTPS/manual/a";
    guest.is_refused(&format!("-H Host:other.example {url}"), "the Host other.example is not");
    guest.is_refused(&format!("-H Host:api.example:1 {url}"), "the Host api.example:1 is not");
    guest.is_refused(&format!("-X get {url}"), "no rule");
    guest.is_refused(&format!("{url}?a=1&%5Fmethod=DELETE"), "`_method`");
    guest.is_refused(&format!("-X GET -d _method=DELETE {url}"), "cannot have a body");
    let overrides = "X-HTTP-Method-Override X_HTTP_Method X-Method-Override X-Original-URL \
        X-Forwarded-Host Proxy-Authorization Upgrade";
    let options: String = overrides.split(' ').map(|name| format!("-H {name}:DELETE ")).collect();
    guest.passes(&format!("{options}-H X-Kept:1 {url}"));
    let [seen] = &world.https.requests()[..] else { panic!("more than one request passed") };
    assert!(seen.headers.iter().all(|(_, value)| value != "DELETE"), "{seen:?}");
    assert_eq!(seen.header("x-kept").unwrap(), "1");
}

#[test]
fn a_form_cannot_override_the_method() {
    let world = World::new();
    let guest = world.guest(r#"allow "api.example" @http methods=POST"#);
    let url = "http://api.example:HTTP/";
    let padded = format!("-d {}_method=PUT", "%20".repeat(2000));
    for form in ["-d _method=DELETE", "-d a=1&%5Fmethod=PUT", "-F a=1 -F _method=PUT", &padded] {
        guest.is_refused(&format!("{form} {url}"), "`_method` in a form");
    }
    assert_eq!(world.http.connections(), 0);
    // Past the part that is read first, and with no type, the request is broken off.
    fs::write(guest.home.path().join("long"), format!("a={}&_method=PUT", "x".repeat(2 << 20)))
        .unwrap();
    for form in ["-d @long", "-H Content-Type: -d _method=PUT"] {
        guest.curl(&format!("{form} {url}"));
        assert_has(&guest.last_event().detail, "`_method` in a form");
    }
    assert!(world.http.requests().iter().all(|seen| !seen.body.ends_with(b"PUT")));
    for body in ["-d payment_method=a&b=_method=c", "-F a=_method", r#"--json {"a":"&_method="}"#] {
        guest.passes(&format!("{body} {url}"));
    }
    let wider = r#"allow "api.example" @http methods=POST; allow "api.example" @http"#;
    world.guest(wider).passes(&format!("-d _method=DELETE {url}"));
    assert_eq!(world.http.requests().pop().unwrap().body, b"_method=DELETE");
}

#[test]
fn limits_hold_for_every_way_of_asking() {
    let world = World::new();
    let guest = world.guest(&format!("{MANUAL}\n{}", MANUAL.replace("@https", "@http")));
    for way in ["http://api.example:HTTP", "-p http://api.example:HTTP"] {
        guest.passes(&format!("{way}/manual/a"));
        guest.is_refused(&format!("-X DELETE {way}/manual/a"), "no rule");
        guest.is_refused(&format!("-H Host:other.example {way}/manual/a"), "the Host");
    }
    assert_eq!(paths(&world.http), ["GET /manual/a"; 2]);
    for (path, status) in [("/manual/a", "200 OK"), ("/admin", "403 envc")] {
        let request = format!("GET https://api.example:HTTPS{path} HTTP/1.1\r\n\r\n");
        assert_has(&read_until(&mut guest.send(&request), "\n"), status);
    }
}

#[test]
fn a_body_cannot_carry_a_second_request() {
    let world = World::new();
    let guest = world.guest(r#"allow "api.example" @http methods=POST"#);
    let hidden = "DELETE /b HTTP/1.1\r\n\r\n";
    let chunked = format!("{:x}\r\n{hidden}\r\n0\r\n\r\n", hidden.len());
    for rest in [
        format!("Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n{chunked}"),
        format!("Connection: content-length\r\nContent-Length: {}\r\n\r\n{hidden}", hidden.len()),
    ] {
        let request = format!("POST http://api.example:HTTP/a HTTP/1.1\r\n{rest}");
        read_until(&mut guest.send(&request), "ok\n");
    }
    let bodies: Vec<_> = world.http.requests().into_iter().map(|seen| seen.body).collect();
    assert_eq!(bodies, [hidden.as_bytes(); 2]);
}

#[test]
fn a_server_must_prove_its_name_to_the_hosts_roots() {
    let world = World::new();
    let stranger = Site::https(&Authority::generate(), &["api.example"]);
    let guest = world.guest(r#"allow "*.example" port="*" address="127.0.0.1" methods=GET"#);
    for url in [&format!("api.example:{}", stranger.port), "unlisted.example:HTTPS"] {
        let shown = guest.curl(&format!("https://{url}/"));
        assert_has(&shown, "502 envc");
        assert_has(&shown, "invalid peer certificate");
    }
    assert!(stranger.requests().is_empty() && world.https.requests().is_empty());
}

#[test]
fn bodies_stream_in_both_directions() {
    let world = World::new();
    // Each side waits for the other's piece, so a gateway that buffered would never finish.
    world.https.on("/", |_, wire| {
        let mut wait_for = |piece: &str, answer: &str| {
            wire.by_ref().lines().map_while(Result::ok).find(|line| line == piece).unwrap();
            wire.get_mut().write_all(answer.as_bytes()).and_then(|()| wire.get_mut().flush())
        };
        wait_for("one", "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nfirst\r\n")?;
        wait_for("two", "6\r\nsecond\r\n0\r\n\r\n")
    });
    let guest = world.guest(r#"allow "api.example" @https methods=POST"#);
    let head = "POST https://api.example:HTTPS/ HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n";
    let mut stream = guest.send(&format!("{head}3\r\none\r\n"));
    assert_has(&read_until(&mut stream, "first"), "first");
    stream.write_all(b"3\r\ntwo\r\n").unwrap();
    assert_has(&read_until(&mut stream, "second"), "second");
}

#[test]
fn large_uploads_arrive_whole() {
    let world = World::new();
    let guest = world.guest(r#"allow "api.example" @https methods=PUT"#);
    let content: Vec<_> = (0..=250).cycle().take(5 << 20).collect();
    fs::write(guest.home.path().join("big"), &content).unwrap();
    guest.passes("-T big https://api.example:HTTPS/a -T big https://api.example:HTTPS/b");
    assert!(world.https.requests().iter().map(|seen| &seen.body).eq([&content; 2]));
}

#[test]
fn websockets_work_only_where_the_guest_may_write() {
    let world = World::new();
    world.https.on("/", |_, wire| {
        write!(wire.get_mut(), "HTTP/1.1 101 Switching Protocols\r\n{UPGRADE}")?;
        wire.get_mut().flush()?;
        let frame = read_until(wire, "\n");
        write!(wire.get_mut(), "echo {frame}")
    });
    let request = "GET https://api.example:HTTPS/a/info/refs HTTP/1.1\r\n";
    for limit in [r#"methods="GET HEAD""#, "git=fetch", "git=push"] {
        let guest = world.guest(&format!(r#"allow "api.example" @https {limit}"#));
        assert_has(&read_until(&mut guest.send(&format!("{request}{UPGRADE}")), "\n"), "403 envc");
        // Nor may the server switch unasked.
        assert_has(&read_until(&mut guest.send(&format!("{request}\r\n")), "\n"), "502 envc");
    }
    for limit in [r#"methods="GET POST""#, r#"path="/a/*""#] {
        let guest = world.guest(&format!(r#"allow "api.example" @https {limit}"#));
        let mut stream = guest.send(&format!("{request}{UPGRADE}"));
        assert_has(&read_until(&mut stream, "\r\n\r\n").to_lowercase(), "upgrade: websocket");
        stream.write_all(b"frame\n").unwrap();
        assert_eq!(read_until(&mut stream, "\n"), "echo frame\n");
    }
    let upgrades = world.https.requests().into_iter().filter_map(|seen| seen.header("upgrade"));
    assert_eq!(upgrades.count(), 2);
}
