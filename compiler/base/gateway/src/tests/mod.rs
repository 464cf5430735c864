//! Real clients against loopback servers. No test asks DNS, or dials anything but loopback.

mod asking;
mod credentials;
mod decisions;
mod direct;
mod echoes;
mod git;
mod host_proxy;
mod http2;
mod lifetimes;
mod limits;
mod masking;
mod peers;
mod pushes;
mod registries;
mod requests;
mod splices;
mod tapes;
mod termination;
mod tunnels;
mod verdicts;
mod writable;

use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Command, Output};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use envc_fixtures::{Authority, FakeHost, Site};
use envc_schema::{Loader, MemoryFiles, Repository, Sources};
use tempfile::TempDir;

use crate::machine::Machine;
use crate::{Event, EventKind, Gateway, Spec, WritablePaths};

const TOKEN: &str = "fake-token-for-tests";
/// Only so that a fault fails a test and does not hang it.
const TIMEOUT: Duration = Duration::from_secs(120);

/// The host, and two sites. Its resolver knows only `near.example`.
struct World {
    host: FakeHost,
    authority: Authority,
    https: Site,
    http: Site,
    lookups: Arc<Mutex<Vec<String>>>,
    /// Minutes that its clock has jumped ahead.
    slept: Arc<AtomicU64>,
    writable: WritablePaths,
}

/// A gateway that is serving, seen from the guest.
struct Client {
    gateway: Gateway,
    port: u16,
    direct: u16,
    queries: u16,
    forwards: Vec<u16>,
    events: Arc<Mutex<Vec<Event>>>,
    can_log: Arc<AtomicBool>,
    home: TempDir,
    ports: (u16, u16),
}

impl World {
    fn new() -> Self {
        let (mut host, authority) = (FakeHost::default(), Authority::generate());
        host.write("roots.pem", &authority.pem);
        let roots = host.home().join("roots.pem").display().to_string();
        let path = std::env::var("PATH").unwrap();
        host.variables.extend([("SSL_CERT_FILE", roots), ("PATH", path), ("TOKEN", TOKEN.into())]);
        let names = ["api.example", "other.example", "near.example", "far.example", "127.0.0.1"];
        let (https, http) = (Site::https(&authority, &names), Site::http());
        let (lookups, slept, writable) = Default::default();
        Self { host, authority, https, http, lookups, slept, writable }
    }

    fn sleep(&self, minutes: u64) {
        self.slept.fetch_add(minutes, Ordering::SeqCst);
    }

    fn machine(&self) -> Machine {
        let lookups = self.lookups.clone();
        let resolver = move |name: &str| {
            lookups.lock().unwrap().push(name.into());
            match name {
                "near.example" => Ok(vec![[127, 0, 0, 1].into()]),
                _ => Err(std::io::Error::other("no such name")),
            }
        };
        let slept = self.slept.clone();
        let clock = move || SystemTime::now() + Duration::from_mins(slept.load(Ordering::SeqCst));
        Machine {
            host: envc_host::HostEnvironment { variables: self.host.variables() },
            resolver: Box::new(resolver),
            clock: Box::new(clock),
            writable: self.writable.clone(),
            ..Machine::current()
        }
    }

    /// `@https` and `@http` in `network` stand for a site's port and address.
    fn spec(&self, network: &str, credentials: &str) -> Spec {
        let at = |site: &Site| format!(r#"port={} address="127.0.0.1""#, site.port);
        let network = network.replace("@https", &at(&self.https)).replace("@http", &at(&self.http));
        Spec { folder: self.host.home().into(), ..spec(&network, credentials) }
    }

    fn guest(&self, network: &str) -> Client {
        self.start(self.spec(network, ""))
    }

    /// With one credential for `api.example`, which lasts an hour.
    fn guest_with_key(&self, source: &str, way: &str) -> Client {
        let network = r#"allow "api.example" @https; allow "api.example" @http"#;
        let key =
            format!(r#"credential key {{ from {source}; inject "api.example" {way}; ttl "1h" }}"#);
        self.start(self.spec(network, &key))
    }

    fn start(&self, spec: Spec) -> Client {
        self.start_as(None, spec)
    }

    fn start_as(&self, task: Option<&str>, spec: Spec) -> Client {
        let listen = || TcpListener::bind("127.0.0.1:0").unwrap();
        let port_of = |listener: &TcpListener| listener.local_addr().unwrap().port();
        let (proxy, forwards) =
            (listen(), Vec::from_iter(spec.network.forward.iter().map(|_| listen())));
        let (direct, queries) = (listen(), listen());
        let mut guest = Client {
            gateway: Gateway::on(self.machine(), spec).unwrap(),
            port: port_of(&proxy),
            direct: port_of(&direct),
            queries: port_of(&queries),
            forwards: forwards.iter().map(port_of).collect(),
            events: Arc::default(),
            can_log: Arc::new(true.into()),
            home: tempfile::tempdir().unwrap(),
            ports: (self.https.port, self.http.port),
        };
        if let Some(task) = task {
            guest.gateway.belong_to_task(task).unwrap();
        }
        let roots = [&self.authority.pem, guest.gateway.authority_pem().unwrap_or_default()];
        fs::write(guest.home.path().join("roots.pem"), roots.concat()).unwrap();
        let (events, can_log) = (guest.events.clone(), guest.can_log.clone());
        let observer = move |event| {
            events.lock().unwrap().push(event);
            can_log.load(Ordering::SeqCst)
        };
        guest.gateway.accept_direct(direct, queries);
        guest.gateway.serve(proxy, forwards, Arc::new(observer)).unwrap();
        guest
    }
}

fn spec(network: &str, credentials: &str) -> Spec {
    let mut files = MemoryFiles::default();
    let body = format!("image {{ debian trixie }}\nnetwork {{\n{network}\n}}\n{credentials}");
    files.write("/repo/.git/HEAD", "");
    files.write("/repo/envc.kdl", format!("envc 1\nenvironment agent {{\n{body}\n}}\n"));
    let repository = Repository::around(&files, Path::new("/repo"));
    let loader = Loader { repository: &repository, rules: &[] };
    let definition = loader.definition(Path::new("/repo/envc.kdl"), &mut Sources::new("/repo"));
    let environment = definition.unwrap().environments.remove(0);
    let credentials = environment.credentials.into_iter().map(|spanned| spanned.value).collect();
    Spec { network: environment.network, registries: vec![], credentials, folder: "/".into() }
}

impl Client {
    /// `:HTTPS` and `:HTTP` in a text stand for the sites' ports.
    fn fill(&self, text: &str) -> String {
        let text = text.replace(":HTTPS", &format!(":{}", self.ports.0));
        text.replace(":HTTP", &format!(":{}", self.ports.1))
    }

    fn run(&self, program: &str, arguments: &str) -> Output {
        let (proxy, home) = (format!("http://127.0.0.1:{}", self.port), self.home.path());
        let mut command = Command::new(program);
        command.args(self.fill(arguments).split(' ')).current_dir(home).env_clear();
        command.env("PATH", std::env::var("PATH").unwrap()).env("HOME", home);
        command.envs([("https_proxy", &proxy), ("http_proxy", &proxy)]);
        command
            .envs(["CURL_CA_BUNDLE", "GIT_SSL_CAINFO"].map(|name| (name, home.join("roots.pem"))));
        command.env("GIT_CONFIG_NOSYSTEM", "1").output().unwrap()
    }

    /// All that curl shows: heads, bodies and errors. It speaks HTTP/2 only when told to.
    fn curl(&self, arguments: &str) -> String {
        let output = self.run("curl", &format!("-sSig --http1.1 --path-as-is -m 120 {arguments}"));
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into()
    }

    #[track_caller]
    fn passes(&self, arguments: &str) {
        assert_has(&self.curl(arguments), "\r\n\r\nok\n");
    }

    #[track_caller]
    fn is_refused(&self, arguments: &str, reason: &str) -> Event {
        let before = self.events().len();
        let shown = self.curl(arguments);
        assert_has(&shown, "HTTP/1.1 403 envc: ");
        assert_has(&shown, reason);
        let event = self.events().split_off(before).pop().unwrap();
        assert!(!event.allowed && event.kind == EventKind::Connect && event.grant.is_none());
        assert_has(&event.detail, reason);
        event
    }

    fn events(&self) -> Vec<Event> {
        self.events.lock().unwrap().clone()
    }

    fn last_event(&self) -> Event {
        self.events().pop().unwrap()
    }

    fn send(&self, text: &str) -> TcpStream {
        let mut stream = connect(self.port);
        stream.write_all(self.fill(text).as_bytes()).unwrap();
        stream
    }

    #[track_caller]
    fn tunnel(&self, authority: &str) -> TcpStream {
        let mut stream = self.send(&format!("CONNECT {authority} HTTP/1.1\r\n\r\n"));
        assert_has(&read_until(&mut stream, "\r\n\r\n"), "HTTP/1.1 200 ");
        stream
    }
}

fn connect(port: u16) -> TcpStream {
    let stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    stream.set_read_timeout(Some(TIMEOUT)).unwrap();
    stream
}

/// Or until the connection ends.
fn read_until(stream: &mut impl Read, end: &str) -> String {
    let (mut read, mut byte) = (Vec::new(), [0]);
    while !read.ends_with(end.as_bytes()) {
        match stream.read(&mut byte) {
            Ok(1) => read.extend(byte),
            Err(cause) if cause.kind() == std::io::ErrorKind::WouldBlock => panic!("it hangs"),
            _ => break,
        }
    }
    String::from_utf8_lossy(&read).into()
}

fn read_all(stream: &mut impl Read) -> String {
    read_until(stream, "this never comes")
}

fn paths(site: &Site) -> Vec<String> {
    site.requests().into_iter().map(|seen| format!("{} {}", seen.method, seen.path)).collect()
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}
