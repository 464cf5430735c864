//! The HTTP client of package sources and image registries.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::net::SocketAddr;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use envc_error::{Context, Error, Kind};
use reqwest::blocking::{Client, RequestBuilder, Response};
use reqwest::header::{AUTHORIZATION, HeaderValue, LOCATION};
use reqwest::{Method, StatusCode};
use url::Url;

use crate::address::Proxy;
use crate::pauses::{Pauses, SHORTEST_PAUSE, asked_for};
use crate::timeouts::{CONNECT_TIMEOUT, STALLS_WHILE_BUSY};
use crate::{Address, FetchSettings, authorization, public_addresses, set_login};

const MOST_REDIRECTS: usize = 10;

/// Why one attempt failed.
pub enum HttpFailure {
    NotFound,
    /// The login is missing, wrong or has expired.
    Unauthorized(StatusCode),
    Temporary {
        cause: String,
        /// Zero for a fault. Otherwise the server is busy, and has not acted on the request.
        retry_after: Duration,
    },
    /// The server understood, and another attempt would end the same way.
    Rejected(String),
    /// Not about the connection, such as a full disk or a wrong hash.
    Other(Error),
}

impl From<Error> for HttpFailure {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl From<reqwest::Error> for HttpFailure {
    fn from(error: reqwest::Error) -> Self {
        Self::interrupted(error.without_url())
    }
}

impl HttpFailure {
    pub fn temporary(cause: impl Into<String>) -> Self {
        Self::Temporary { cause: cause.into(), retry_after: Duration::ZERO }
    }

    /// Keeps only the innermost cause: the outer ones repeat the URL, login and all.
    pub fn interrupted(error: impl std::error::Error) -> Self {
        let mut cause: &dyn std::error::Error = &error;
        while let Some(inner) = cause.source() {
            cause = inner;
        }
        Self::temporary(cause.to_string())
    }

    /// For an answer that is no success. `reason` gives what follows its status in a message.
    pub fn of_response(response: Response, reason: impl FnOnce(Response) -> String) -> Self {
        let status = response.status();
        let retry_after = asked_for(response.headers()).unwrap_or_default();
        let cause = format!("the server answered {status}{}", reason(response));
        match status.as_u16() {
            404 => Self::NotFound,
            401 | 403 => Self::Unauthorized(status),
            429 | 503 => Self::Temporary { cause, retry_after: retry_after.max(SHORTEST_PAUSE) },
            408 | 500.. => Self::Temporary { cause, retry_after },
            _ => Self::Rejected(cause),
        }
    }
}

/// A name, and the addresses that it was checked to have.
type Resolved = Option<(String, Vec<SocketAddr>)>;

pub struct Http {
    pub offline: bool,
    pub stall_timeout: Duration,
    settings: FetchSettings,
    pub(crate) pauses: Pauses,
    /// By proxy, use of TLS and fixed name. Made on first use, since reading certificates takes time.
    clients: Mutex<BTreeMap<(Proxy, bool, Resolved), Client>>,
}

impl Http {
    pub fn new(settings: &FetchSettings) -> Self {
        let FetchSettings { offline, stall_timeout, .. } = *settings;
        let pauses = Pauses::new(stall_timeout * STALLS_WHILE_BUSY);
        Self {
            offline,
            stall_timeout,
            settings: settings.clone(),
            pauses,
            clients: Mutex::default(),
        }
    }

    /// One attempt at a small file that the caller can do without.
    pub fn peek(&self, address: &Address, accept: &str, limit: u64) -> Option<Vec<u8>> {
        Some(self.peek_page(address, accept, limit)?.0)
    }

    /// The same, with the address that answered in the end.
    pub fn peek_page(&self, address: &Address, accept: &str, limit: u64) -> Option<(Vec<u8>, Url)> {
        let (body, url) = self.open_located(address, accept).ok()?;
        Some((crate::read_at_most(body, limit).ok()?, url))
    }

    /// One attempt at a file of a package source.
    pub(crate) fn open(
        &self,
        address: &Address,
        accept: &str,
    ) -> Result<Box<dyn Read>, HttpFailure> {
        Ok(self.open_located(address, accept)?.0)
    }

    /// The same, with the address that answered in the end.
    pub(crate) fn open_located(
        &self,
        address: &Address,
        accept: &str,
    ) -> Result<(Box<dyn Read>, Url), HttpFailure> {
        if address.scheme() == "file" {
            return match File::open(address.url.to_file_path().map_err(|()| HttpFailure::NotFound)?)
            {
                Err(error) if error.kind() == io::ErrorKind::NotFound => Err(HttpFailure::NotFound),
                file => {
                    let file = file.could_not(format_args!("read {address}"))?;
                    Ok((Box::new(file), address.url.clone()))
                }
            };
        }
        if self.offline {
            let message = format!("{address} is not in the store, and --offline is set");
            let error = Error::outside(message).kind(Kind::Offline);
            return Err(error.help("build once without --offline").into());
        }
        let request = self.request(Method::GET, address)?.header("accept", accept);
        let client_for = |url: &Url| match address.is_projects {
            true => self.checked_client(address, url).map(Some),
            false => Ok(None),
        };
        let response = send_with(request, |from, _| from.scheme() == "http", true, &client_for)?;
        match response.status() {
            StatusCode::OK => {
                let url = response.url().clone();
                Ok((Box::new(response), url))
            }
            StatusCode::GONE => Err(HttpFailure::NotFound),
            StatusCode::FORBIDDEN if address.is_optional => Err(HttpFailure::NotFound),
            _ => Err(HttpFailure::of_response(response, |_| String::new())),
        }
    }

    /// A request with the address's login, for [`send`].
    pub fn request(&self, method: Method, address: &Address) -> Result<RequestBuilder, Error> {
        self.settings.hosts.check_source(&address.url)?;
        let timeout = self.stall_timeout;
        tracing::debug!("waiting for {method} {address}, which may stall for up to {timeout:?}");
        let (client, mut url) = (self.client(address, None)?, address.url.clone());
        let Some(header) = authorization(&url) else {
            let request = client.request(method, url);
            return Ok(address.token.iter().fold(request, RequestBuilder::bearer_auth));
        };
        let mut header = HeaderValue::from_str(&header).map_err(|_| {
            Error::input(format!("the token for {address} has a character that cannot be sent"))
                .help("check the token for a line break")
        })?;
        header.set_sensitive(true);
        set_login(&mut url, "", "");
        Ok(client.request(method, url).header(AUTHORIZATION, header))
    }

    /// For `url`, which a project's `address` is or leads to. The client keeps to the addresses
    /// that were checked, so that the name cannot lead elsewhere a moment later.
    fn checked_client(&self, address: &Address, url: &Url) -> Result<Client, Error> {
        self.settings.hosts.check_download(url)?;
        if self.settings.names_server_of(url) {
            return self.client(address, None);
        }
        let (host, port) = (url.host_str().unwrap_or_default(), url.port_or_known_default());
        let found = public_addresses(host).ok_or_else(|| {
            Error::input(format!("{address} is not fetched: it leads to {host}, which is private"))
                .help("publish it to a package source, or keep the file in the repository")
        })?;
        self.settings.hosts.check_addresses(&found, port.unwrap_or_default())?;
        // With none, only a proxy can reach it. Port 0 stands for that of the URL.
        let sockets = found.into_iter().map(|ip| SocketAddr::new(ip, 0)).collect();
        self.client(address, Some((host.into(), sockets)))
    }

    fn client(&self, address: &Address, resolved: Resolved) -> Result<Client, Error> {
        let (proxy, is_tls) = (&address.proxy, address.scheme() == "https");
        let mut clients = self.clients.lock().unwrap_or_else(PoisonError::into_inner);
        let key = (proxy.clone(), is_tls, resolved.clone());
        if let Some(client) = clients.get(&key) {
            return Ok(client.clone());
        }
        let builder = || {
            let builder = Client::builder()
                .user_agent(concat!("envc/", env!("CARGO_PKG_VERSION")))
                .redirect(reqwest::redirect::Policy::none())
                .connect_timeout(CONNECT_TIMEOUT)
                .timeout(self.stall_timeout);
            let builder = match &resolved {
                Some((name, sockets)) => builder.resolve_to_addrs(name, sockets),
                None => builder,
            };
            Ok(match proxy {
                Proxy::FromEnvironment => builder,
                Proxy::None => builder.no_proxy(),
                Proxy::Named(url) => {
                    builder.proxy(reqwest::Proxy::all(url.as_str()).map_err(|_| {
                        Error::input(format!("the proxy for {address} is not an address"))
                            .help("write it as in http://proxy.example:3128")
                    })?)
                }
            })
        };
        let client = match builder()?.build() {
            // A machine with no certificates can still use a plain HTTP mirror.
            Err(_) if !is_tls => builder()?.tls_certs_only([]).build(),
            built => built,
        };
        let client = client.map_err(|_| {
            Error::outside("could not read this machine's CA certificates")
                .help("install ca-certificates, or set SSL_CERT_FILE")
        })?;
        Ok(clients.entry(key).or_insert(client).clone())
    }
}

/// Sends a request, and follows redirects unless its body is a stream. One may lead to plain HTTP
/// only if `allows_plain` says so of where it comes from and where it goes. The login goes only to
/// the first server, and after a detour by another only if `restores_login`.
///
/// reqwest's own following would give the login to a second host that redirects to itself.
pub fn send(
    request: RequestBuilder,
    allows_plain: fn(&Url, &Url) -> bool,
    restores_login: bool,
) -> Result<Response, HttpFailure> {
    send_with(request, allows_plain, restores_login, &|_| Ok(None))
}

/// `client_for` may refuse each address on the way, or give another client for it.
fn send_with(
    request: RequestBuilder,
    allows_plain: fn(&Url, &Url) -> bool,
    restores_login: bool,
    client_for: &dyn Fn(&Url) -> Result<Option<Client>, Error>,
) -> Result<Response, HttpFailure> {
    let (client, request) = request.build_split();
    let mut request = request?;
    let (origin, mut login) =
        (request.url().origin(), request.headers().get(AUTHORIZATION).cloned());
    for _ in 0..MOST_REDIRECTS {
        let again = request.try_clone();
        let chosen = client_for(request.url())?;
        let response = chosen.as_ref().unwrap_or(&client).execute(request)?;
        let location = response.headers().get(LOCATION).and_then(|value| value.to_str().ok());
        let location = location.filter(|_| response.status().is_redirection());
        let next = location.and_then(|location| response.url().join(location).ok());
        let Some((again, next)) = again.zip(next) else { return Ok(response) };
        let is_allowed_plain = next.scheme() == "http" && allows_plain(again.url(), &next);
        if next.scheme() != "https" && !is_allowed_plain {
            return Err(HttpFailure::Rejected("it redirects to an address without TLS".into()));
        }
        login = login.filter(|_| restores_login || next.origin() == origin);
        let login = login.clone().filter(|_| next.origin() == origin);
        // Building it moves a login that the new address itself holds into a header.
        let next = client.get(next).build()?;
        request = again;
        request.url_mut().clone_from(next.url());
        request.headers_mut().remove(AUTHORIZATION);
        request.headers_mut().extend(next.headers().clone());
        request.headers_mut().extend(login.map(|login| (AUTHORIZATION, login)));
    }
    Err(HttpFailure::Rejected("it redirects without end".into()))
}
