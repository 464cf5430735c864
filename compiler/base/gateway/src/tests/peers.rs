//! Servers and clients for what the fixtures' sites do not speak: HTTP/2, and other protocols in TLS.

use std::sync::atomic::AtomicUsize;

use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::TlsConnector;

use super::*;

pub(super) struct Peer {
    pub port: u16,
    connections: Arc<AtomicUsize>,
}

impl Peer {
    /// Gives each connection to `handler`, until the test's process ends.
    pub(super) fn start<F>(handler: impl Fn(tokio::net::TcpStream) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Option<()>> + Send + 'static,
    {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let (port, connections) = (listener.local_addr().unwrap().port(), Arc::default());
        let count: Arc<AtomicUsize> = Arc::clone(&connections);
        std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime.unwrap().block_on(async {
                let listener = tokio::net::TcpListener::from_std(listener).unwrap();
                while let Ok((stream, _)) = listener.accept().await {
                    count.fetch_add(1, Ordering::SeqCst);
                    stream.set_nodelay(true).unwrap();
                    tokio::spawn(handler(stream));
                }
            });
        });
        Self { port, connections }
    }

    pub(super) fn connections(&self) -> usize {
        self.connections.load(Ordering::SeqCst)
    }

    pub(super) fn rule(&self) -> String {
        format!(r#"allow "api.example" port={} address="127.0.0.1""#, self.port)
    }

    pub(super) fn authority(&self) -> String {
        format!("api.example:{}", self.port)
    }
}

/// For `api.example`, under an authority that the host trusts from now on.
pub(super) fn server_config(world: &World, protocols: &[&str]) -> Arc<ServerConfig> {
    let issuer = crate::authority::Authority::new().unwrap();
    world.host.write("roots.pem", [world.authority.pem.as_str(), issuer.pem()].concat());
    let host = envc_schema::model::Host::Name("api.example".into());
    issuer.config_for(&host, protocols.iter().map(|it| it.as_bytes().to_vec()).collect()).unwrap()
}

pub(super) fn roots(pem: &str) -> RootCertStore {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(pem.as_bytes()).unwrap()).unwrap();
    roots
}

pub(super) fn plain(guest: &Client, authority: &str) -> tokio::net::TcpStream {
    let stream = guest.tunnel(authority);
    stream.set_nonblocking(true).and_then(|()| stream.set_nodelay(true)).unwrap();
    tokio::net::TcpStream::from_std(stream).unwrap()
}

/// It trusts only the gateway.
pub(super) async fn secured(
    guest: &Client,
    authority: &str,
    protocols: &[&str],
) -> tokio_rustls::client::TlsStream<tokio::net::TcpStream> {
    let mut config = ClientConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots(guest.gateway.authority_pem().unwrap()))
        .with_no_client_auth();
    config.alpn_protocols = protocols.iter().map(|it| it.as_bytes().to_vec()).collect();
    let (name, stream) = ("api.example".try_into().unwrap(), plain(guest, authority));
    TlsConnector::from(Arc::new(config)).connect(name, stream).await.unwrap()
}

pub(super) async fn in_time(test: impl Future<Output = ()>) {
    tokio::time::timeout(TIMEOUT, test).await.expect("it hangs");
}

/// The gateway may log a failure after the client has seen it.
#[track_caller]
pub(super) fn wait_for_event(guest: &Client, part: &str) -> Event {
    let start = std::time::Instant::now();
    loop {
        if let Some(event) = guest.events().into_iter().find(|it| it.detail.contains(part)) {
            return event;
        }
        assert!(start.elapsed() < TIMEOUT, "no {part:?} in {:#?}", guest.events());
        std::thread::sleep(Duration::from_millis(5));
    }
}
