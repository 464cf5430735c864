//! Downloads through the gateway, beside the same curl with no proxy. The servers are on loopback.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::thread::spawn;

use super::{Toolchain, output, race, report_memory, shell};
use crate::{Result, succeed};

const PEER: &str = "Direct";

struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

pub(super) fn run(toolchain: &Toolchain) -> Result {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let (plain, secure) =
        (listener.local_addr()?.port(), TcpListener::bind("127.0.0.1:0")?.local_addr()?.port());
    spawn(move || {
        listener.incoming().flatten().for_each(|stream| _ = spawn(move || answer(&stream)))
    });
    let served = toolchain.fresh("served")?;
    let set_up = "head -c 1000000000 /dev/zero > 1000
        openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=bench -addext subjectAltName=IP:127.0.0.1 \\
            -addext basicConstraints=CA:FALSE -keyout server.pem -out server.pem 2> /dev/null";
    succeed(&mut shell(set_up, &served))?;
    let mut openssl = Command::new("openssl");
    openssl.args(["s_server", "-quiet", "-WWW", "-accept", &format!("127.0.0.1:{secure}")]);
    let _server = Server(openssl.current_dir(&served).stderr(Stdio::null()).spawn()?);

    let rules = format!(
        "network {{ allow \"127.0.0.1\" port={plain}; allow \"127.0.0.1\" port={secure} }}\nwaive egress-host-or-lan reason=Benchmark"
    );
    let project = toolchain.repository("gateway", 0, &rules)?;
    let task = |script: &str| {
        let mut command = toolchain.envc_in(&project, "run --yes -- sh -ec");
        command.arg(script).env("SSL_CERT_FILE", served.join("server.pem"));
        command
    };
    let script = |arguments: &str| {
        format!(
            "start=$(date +%s%N); curl -sfk --noproxy '' {arguments} > /dev/null; echo $(($(date +%s%N) - start))"
        )
    };
    let many = format!(
        "--parallel --parallel-immediate --parallel-max 200 'http://127.0.0.1:{plain}/5?[1-200]'"
    );
    for (work, script) in [
        ("1 GB over TLS", script(&format!("https://127.0.0.1:{secure}/1000"))),
        ("1 GB over plain HTTP", script(&format!("http://127.0.0.1:{plain}/1000"))),
        ("200 connections at once, 5 MB each", script(&many)),
    ] {
        let direct = || seconds(toolchain.outside(&project, &script)?);
        race(work, &|| seconds(task(&script)), PEER, &direct, 5)?;
        report_memory(&task(&script), "An idle task", &task("true"))?;
    }
    Ok(())
}

/// It prints the nanoseconds that it took.
fn seconds(mut command: Command) -> Result<f64> {
    Ok(output(&mut command)?.trim().parse::<f64>()? / 1e9)
}

/// With as many megabytes as the path says.
fn answer(mut stream: &TcpStream) -> io::Result<()> {
    let lines = BufReader::new(stream).lines().map_while(io::Result::ok);
    let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
    let path = head.first().and_then(|line| line.split(['/', '?', ' ']).nth(2));
    let (count, megabyte) = (path.and_then(|it| it.parse().ok()).unwrap_or(0), vec![0; 1_000_000]);
    let length = count * megabyte.len();
    write!(stream, "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n")?;
    (0..count).try_for_each(|_| stream.write_all(&megabyte))
}
