//! Large transfers that stay in the kernel, and those that must not.

use std::net::{Shutdown, SocketAddrV4};
use std::thread;
use std::time::Instant;

use envc_sandbox::network::preamble;

use super::*;
use crate::pipe::{MOST_PIPES, WORTH_SPLICING};

const LENGTH: usize = WORTH_SPLICING as usize + 1_000_003;
/// More than hyper reads ahead.
const START: usize = 1 << 20;

/// Its period is prime, so a piece that is lost or repeated shows.
fn content() -> Vec<u8> {
    let mut bytes = Vec::from_iter(1..=251_u8).repeat(LENGTH / 251 + 1);
    bytes.truncate(LENGTH);
    bytes
}

fn server(serve: fn(TcpStream)) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        listener.incoming().flatten().for_each(|stream| _ = thread::spawn(move || serve(stream)));
    });
    port
}

fn download(mut stream: TcpStream) {
    let asked = read_until(&mut stream, "\r\n\r\n");
    let mut body = content();
    match asked.split(' ').nth(1) {
        Some("/files/cut" | "/files/stall") => body.truncate(START),
        Some("/files/secret") => body[LENGTH - TOKEN.len()..].copy_from_slice(TOKEN.as_bytes()),
        _ => body.extend(b"HTTP/1.1 200 Smuggled\r\nContent-Length: 0\r\n\r\n"),
    }
    // The gateway must keep the length, though the server calls it a header of one hop.
    let head = format!(
        "HTTP/1.1 200 OK\r\nConnection: content-length\r\nContent-Length: {LENGTH}\r\n\r\n"
    );
    let head = if asked.contains("/hop") { head } else { head.replace("content-length", "a") };
    _ = stream.write_all(&[head.as_bytes(), &body[..]].concat());
    if !asked.contains("/cut") {
        read_all(&mut stream);
    }
}

fn rule(port: u16) -> String {
    format!(r#"allow "127.0.0.1" port={port} path="/files/*""#)
}

fn ask(stream: &mut TcpStream, host: &str, port: u16, path: &str) -> String {
    write!(stream, "GET http://{host}:{port}{path} HTTP/1.1\r\n\r\n").unwrap();
    read_until(stream, "\r\n\r\n")
}

fn take(stream: &mut TcpStream, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    stream.read_exact(&mut bytes).unwrap();
    bytes
}

#[track_caller]
fn wait_for_pipes(guest: &Client, count: usize) {
    let start = Instant::now();
    while MOST_PIPES - guest.gateway.shared.pipes.available_permits() != count {
        assert!(start.elapsed() < TIMEOUT, "there are never {count} pipes");
        thread::sleep(Duration::from_millis(5));
    }
}

#[test]
fn a_spliced_body_is_intact_and_later_requests_are_judged() {
    let (world, port, content) = (World::new(), server(download), content());
    let guest = world.guest(&rule(port));
    let mut direct = connect(guest.direct);
    direct.write_all(&preamble(SocketAddrV4::new([127, 0, 0, 1].into(), port).into())).unwrap();
    for mut stream in [connect(guest.port), guest.tunnel(&format!("127.0.0.1:{port}")), direct] {
        // Otherwise the buffer could grow to hold a whole body, and its pipe would never be seen.
        rustix::net::sockopt::set_socket_recv_buffer_size(&stream, 256 << 10).unwrap();
        for path in ["/files/a", "/files/hop"] {
            assert_has(&ask(&mut stream, "127.0.0.1", port, path), "HTTP/1.1 200 OK");
            wait_for_pipes(&guest, 1);
            assert!(take(&mut stream, LENGTH) == content);
        }
        let refusal = ask(&mut stream, "127.0.0.1", port, "/private");
        assert!(refusal.starts_with("HTTP/1.1 403 envc"), "{refusal}");
        assert!(!guest.last_event().allowed);
        wait_for_pipes(&guest, 0);
    }
}

#[test]
fn either_side_can_break_a_spliced_body_off() {
    let (world, port) = (World::new(), server(download));
    let guest = world.guest(&rule(port));
    let (mut stream, mut body) = (connect(guest.port), Vec::new());
    assert_has(&ask(&mut stream, "127.0.0.1", port, "/files/cut"), &LENGTH.to_string());
    stream.read_to_end(&mut body).unwrap();
    assert!(body == content()[..START]);

    let mut stream = connect(guest.port);
    ask(&mut stream, "127.0.0.1", port, "/files/stall");
    assert!(take(&mut stream, START) == body);
    wait_for_pipes(&guest, 1);
    drop(stream);
    wait_for_pipes(&guest, 0);
}

#[test]
fn a_body_is_copied_when_no_pipe_is_free() {
    let (world, port) = (World::new(), server(download));
    let guest = world.guest(&rule(port));
    guest.gateway.shared.pipes.forget_permits(MOST_PIPES);
    let mut stream = connect(guest.port);
    ask(&mut stream, "127.0.0.1", port, "/files/a");
    assert!(take(&mut stream, LENGTH) == content());
}

#[test]
fn a_large_body_from_a_host_with_a_secret_is_masked() {
    let (world, port) = (World::new(), server(download));
    let network = format!(
        r#"allow "api.example" @https; allow "api.example" port={port} address="127.0.0.1""#
    );
    let key = r#"credential key { from env=TOKEN; inject "api.example" bearer=#true }"#;
    let guest = world.start(world.spec(&network, key));
    let mut stream = connect(guest.port);
    assert_has(&ask(&mut stream, "api.example", port, "/files/secret"), "200 OK");
    assert!(take(&mut stream, LENGTH).ends_with("*".repeat(TOKEN.len()).as_bytes()));
}

#[test]
fn tunnels_and_forwards_are_spliced_both_ways() {
    let port = server(|mut stream| {
        let mut all = Vec::new();
        stream.read_to_end(&mut all).unwrap();
        stream.write_all(&all).unwrap();
        stream.write_all(&all).unwrap();
    });
    let (world, content) = (World::new(), content());
    let guest = world.guest(&format!(
        r#"allow "127.0.0.1" port={port}; forward echo host="127.0.0.1:{port}" port=1"#
    ));
    for mut stream in [guest.tunnel(&format!("127.0.0.1:{port}")), connect(guest.forwards[0])] {
        stream.write_all(&content).unwrap();
        wait_for_pipes(&guest, 1);
        // As on a copied connection, an urgent byte is dropped and those after it pass.
        rustix::net::send(&stream, b"!", rustix::net::SendFlags::OOB).unwrap();
        stream.write_all(b"end").unwrap();
        stream.shutdown(Shutdown::Write).unwrap();
        let mut echo = Vec::new();
        stream.read_to_end(&mut echo).unwrap();
        assert!(echo == [&content[..], &b"end"[..]].concat().repeat(2));
        wait_for_pipes(&guest, 0);
    }
}
