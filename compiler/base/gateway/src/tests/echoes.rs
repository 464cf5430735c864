//! A server that repeats a secret does not hand it to the guest.

use std::io::BufRead;

use envc_fixtures::{answer, gzip};
use envc_schema::model::Registry;
use flate2::read::ZlibEncoder;

use super::*;

const URL: &str = "https://api.example:HTTPS";
const STARS: &str = "********************";

fn guest(world: &World) -> Client {
    world.guest_with_key("env=TOKEN", "header=x-key")
}

fn compress(coding: &str, bytes: Vec<u8>) -> Vec<u8> {
    let mut packed = Vec::new();
    match coding {
        "gzip" => packed = gzip(&bytes),
        "deflate" => _ = ZlibEncoder::new(&*bytes, Default::default()).read_to_end(&mut packed),
        "zstd" => packed = zstd::encode_all(&*bytes, 1).unwrap(),
        // A stored block for each byte, and the last block (RFC 7932, section 9.2).
        "br" => {
            for (at, byte) in bytes.into_iter().enumerate() {
                packed.extend([0, 0, if at == 0 { 0x10 } else { 0x08 }, byte]);
            }
            packed.push(3);
        }
        _ => packed = bytes,
    }
    packed
}

#[test]
fn a_body_is_masked_under_each_coding_and_an_unknown_one_is_refused() {
    let world = World::new();
    world.https.answer("/", |seen| {
        let (codings, text) = (&seen.path[1..], format!("<{}>", seen.header("x-key").unwrap()));
        let body = codings.split(',').fold(text.into_bytes(), |body, it| compress(it, body));
        answer(200, &format!("Content-Encoding: {codings}\r\nConnection: content-encoding"), body)
    });
    let guest = guest(&world);
    for codings in ["identity", "gzip", "deflate", "br", "zstd", "gzip,zstd"] {
        assert_has(&guest.curl(&format!("--compressed {URL}/{codings}")), &format!("\n<{STARS}>"));
    }
    assert_eq!(world.https.requests()[0].header("accept-encoding").unwrap(), "gzip");
    for codings in ["compress", "gzip,gzip,gzip"] {
        guest.is_refused(&format!("{URL}/{codings}"), "could not be searched");
    }
}

#[test]
fn a_stream_flows_while_the_start_of_a_secret_waits() {
    for (coding, head) in
        [("", ""), ("gzip", "Content-Encoding: gzip\r\n"), ("gzip", "Transfer-Encoding: gzip\r\n")]
    {
        let world = World::new();
        // Each side waits for the other's piece, so a gateway that stalled would never finish.
        world.https.on("/", move |_, wire| {
            write!(wire.get_mut(), "HTTP/1.1 200 OK\r\n{head}Transfer-Encoding: chunked\r\n\r\n")?;
            let mut packer = flate2::write::GzEncoder::new(Vec::new(), Default::default());
            for piece in ["data: 1\n\n", &format!("no line end <{}", &TOKEN[..9]), &TOKEN[9..], ">"]
            {
                packer.write_all(piece.as_bytes()).and_then(|()| packer.flush())?;
                let packed = std::mem::take(packer.get_mut());
                let piece = if coding == "gzip" { &packed } else { piece.as_bytes() };
                let chunk = [format!("{:x}\r\n", piece.len()).as_bytes(), piece, b"\r\n"].concat();
                wire.get_mut().write_all(&chunk).and_then(|()| wire.get_mut().flush())?;
                wire.by_ref().lines().map_while(Result::ok).find(|line| line == "more");
            }
            Ok(())
        });
        let guest = guest(&world);
        let mut stream = guest.send(&format!("PUT {URL}/ HTTP/1.1\r\nContent-Length: 99\r\n\r\n"));
        for piece in ["data: 1\n\n", "no line end <", STARS, ">"] {
            let read = read_until(&mut stream, piece);
            assert!(read.ends_with(piece) && !read.contains("fake"), "{read}");
            stream.write_all(b"more\n").unwrap();
        }
        // The server broke off, which must not look like the body's end.
        assert!(!read_all(&mut stream).contains("0\r\n\r\n"));
    }
}

#[test]
fn ranges_work_and_give_no_part_of_a_secret() {
    let world = World::new();
    let file = format!("{0}{TOKEN}{0}", "0123456789".repeat(100));
    world.https.answer("/", move |seen| {
        let asked = seen.header("range").or(seen.header("x-range"));
        let Some(asked) = asked else { return answer(200, "", file.clone()) };
        let (first, last) = match asked["bytes=".len()..].split_once('-').unwrap() {
            ("", count) => (file.len() - count.parse::<usize>().unwrap(), usize::MAX),
            (first, last) => (first.parse().unwrap(), last.parse().unwrap_or(usize::MAX)),
        };
        let last = last.min(file.len() - 1);
        let head = format!("Content-Range: bytes {first}-{last}/{}", file.len());
        answer(206, &head, &file[first..=last])
    });
    let guest = guest(&world);
    let get = |range: &str| guest.curl(&format!("-r {range} {URL}/"));
    for (range, described, body) in [
        ("0-3", "0-3", "0123"),
        ("998-1003", "998-1003", "89****"),
        ("1018-1021", "1018-1021", "**01"),
        ("2017-", "2017-2019", "789"),
        ("-2", "2018-2019", "89"),
        ("2020-", "*", ""),
    ] {
        let shown = get(range);
        assert_has(&shown, &format!("bytes {described}/2020"));
        assert!(shown.ends_with(&format!("\r\n\r\n{body}")), "{shown}");
    }
    assert_has(&get("1000-1004,1005-1019"), &format!("9{STARS}0"));
    guest.is_refused(&format!("-H X-Range:bytes=1000-1004 {URL}/"), "not the range");
}

#[test]
fn earlier_values_are_masked_also_where_none_is_sent() {
    let world = World::new();
    for site in [&world.https, &world.http] {
        site.answer("/", |_| answer(200, "", "fake-value-1 fake-value-2 ZmFrZS12YWx1ZS0x."));
    }
    let source = r#"command="echo >> runs; echo fake-value-$(grep -c '' runs)""#;
    let guest = world.guest_with_key(source, "bearer=#true");
    world.sleep(60);
    for url in [URL, "http://api.example:HTTP"] {
        assert_has(&guest.curl(url), "\n************ ************ ****************.");
    }
}

#[test]
fn a_sources_login_is_masked_and_its_files_arrive_as_they_are() {
    let world = World::new();
    let archive = compress("gzip", (0..=250).cycle().take(1 << 20).collect());
    let sent = archive.clone();
    world.https.answer("/", move |seen| {
        match (&*seen.path, seen.header("authorization").unwrap()) {
            ("/a.tar.gz", _) => answer(200, "Content-Encoding: gzip", sent.clone()),
            (_, login) => answer(401, "", format!("{login}, me:{TOKEN}.")),
        }
    });
    let mut spec = world.spec("allow registry=python", "");
    let url = format!("https://me:{TOKEN}@near.example:{}/", world.https.port);
    spec.registries = vec![(Registry::Python, vec![url.parse().unwrap()])];
    let guest = world.start(spec);
    let shown = guest.curl("https://near.example:HTTPS/a");
    assert_has(&shown, &format!("Basic {}=, me:{STARS}.", "*".repeat(31)));
    assert_eq!(guest.run("curl", "-s https://near.example:HTTPS/a.tar.gz").stdout, archive);
}

#[test]
fn a_websockets_messages_are_masked_and_never_compressed() {
    let world = World::new();
    world.https.on("/", |seen, wire| {
        let head = "HTTP/1.1 101 Yes\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n";
        let zips = seen.path == "/zip" || seen.header("sec-websocket-extensions").is_some();
        let extension = if zips { "Sec-WebSocket-Extensions: permessage-deflate\r\n" } else { "" };
        write!(wire.get_mut(), "{head}{extension}\r\n")?;
        wire.get_mut().write_all(&[b"\x81\x15", TOKEN.as_bytes(), b"!"].concat())
    });
    let guest = guest(&world);
    let head = "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Extensions: a\r\n\r\n";
    let open = |path: &str| guest.send(&format!("GET {URL}{path} HTTP/1.1\r\n{head}"));
    assert_has(&read_until(&mut open("/"), "!"), &format!("\x15{STARS}!"));
    assert_has(&read_until(&mut open("/zip"), "\n"), "403 envc");
}
