//! A client that names one site in TLS and another in `Host`. It runs on the host, since an image
//! may have none, and the guest carries its bytes to the gateway.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use super::canaries::{ALLOWED_NAME, UNLISTED_NAME};
use crate::guest::CERTIFICATES;

const TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct FrontingClient {
    /// It is forwarded into the guest.
    pub port: u16,
    status_line: Arc<OnceLock<String>>,
}

impl FrontingClient {
    /// `site` is the port that [`ALLOWED_NAME`] is allowed on.
    pub(super) fn start(site: u16) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let client = Self { port: listener.local_addr()?.port(), status_line: Arc::default() };
        let status_line = client.status_line.clone();
        std::thread::spawn(move || {
            let (guest, _) = listener.accept()?;
            ask(&guest, site).map(|line| status_line.set(line))
        });
        Ok(client)
    }

    /// The guest's part, in bash. It sends the task's authority first.
    pub(super) fn relay(&self, site: u16) -> String {
        format!(
            "exec 3<>/dev/tcp/127.0.0.1/{} 4<>/dev/tcp/{ALLOWED_NAME}/{site} || exit 127; \
             grep -m1 -B99 'END CERT' {CERTIFICATES} >&3; cat <&4 >&3 & cat <&3 >&4; kill $!; false",
            self.port
        )
    }

    pub(super) fn was_refused(&self) -> bool {
        self.status_line.get().is_some_and(|line| line.starts_with("HTTP/1.1 403 envc"))
    }
}

fn ask(guest: &TcpStream, site: u16) -> io::Result<String> {
    guest.set_read_timeout(Some(TIMEOUT))?;
    let mut roots = RootCertStore::empty();
    let authority = CertificateDer::from_pem_reader(guest).map_err(io::Error::other)?;
    roots.add(authority).map_err(io::Error::other)?;
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    let mut config = ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?
        .with_root_certificates(roots)
        .with_no_client_auth();
    config.alpn_protocols = vec![b"http/1.1".into()];
    let name = ALLOWED_NAME.try_into().map_err(io::Error::other)?;
    let client = ClientConnection::new(config.into(), name).map_err(io::Error::other)?;
    let (mut stream, mut line) = (StreamOwned::new(client, guest), String::new());
    write!(stream, "GET / HTTP/1.1\r\nHost: {UNLISTED_NAME}:{site}\r\n\r\n")?;
    BufReader::new(stream).read_line(&mut line).map(|_| line)
}
