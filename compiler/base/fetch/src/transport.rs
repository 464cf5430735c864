//! One attempt at opening an address.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use envc_error::Error;
use reqwest::StatusCode;
use reqwest::blocking::{Client, RequestBuilder, Response};
use url::Url;

use crate::{Address, CONNECT_LIMIT, asked_pause, stall_limit};

const MOST_REDIRECTS: usize = 10;

pub(crate) enum Failure {
    Absent,
    /// Worth another attempt, after at least this pause.
    Passing(String, Duration),
    Lasting(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Lasting(error)
    }
}

impl Failure {
    /// Keeps only the innermost cause: the outer ones repeat the URL, login and all.
    pub(crate) fn interrupted(error: impl std::error::Error) -> Self {
        let mut cause: &dyn std::error::Error = &error;
        while let Some(inner) = cause.source() {
            cause = inner;
        }
        Self::Passing(cause.to_string(), Duration::ZERO)
    }
}

pub(crate) struct Transport {
    pub(crate) offline: bool,
    /// By proxy. Made on first use, since reading the machine's certificates takes time.
    clients: Mutex<BTreeMap<Option<Url>, Client>>,
}

impl Transport {
    pub(crate) fn new(offline: bool) -> Self {
        Self { offline, clients: Mutex::default() }
    }

    pub(crate) fn open(&self, address: &Address, accept: &str) -> Result<Box<dyn Read>, Failure> {
        if address.scheme() == "file" {
            let path = address.url.to_file_path().map_err(|()| Failure::Absent)?;
            return match File::open(path) {
                Ok(file) => Ok(Box::new(file)),
                Err(error) if error.kind() == io::ErrorKind::NotFound => Err(Failure::Absent),
                Err(error) => {
                    Err(Error::outside(format!("could not read {address}: {error}")).into())
                }
            };
        }
        if self.offline {
            let message = format!("{address} is not in the store, and --offline is set");
            let error = Error::outside(message).kind(envc_error::Kind::Offline);
            return Err(error.help("build once without --offline").into());
        }
        let response = self.follow(address, accept)?;
        let status = response.status();
        match status {
            StatusCode::OK => Ok(Box::new(response)),
            StatusCode::NOT_FOUND | StatusCode::GONE => Err(Failure::Absent),
            // Object stores answer 403 for a missing file.
            StatusCode::FORBIDDEN if !address.is_private => Err(Failure::Absent),
            _ if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS => Err(
                Failure::Passing(format!("the server answered {status}"), asked_pause(&response)),
            ),
            _ => Err(Error::outside(format!("{address} answered {status}"))
                .help("check the address, and the login if the source needs one")
                .into()),
        }
    }

    /// reqwest's own following gives the login to a second host that redirects to itself.
    fn follow(&self, address: &Address, accept: &str) -> Result<Response, Failure> {
        let refuse = |why: &str| {
            Error::outside(format!("{address} {why}"))
                .help("check the address, or use another source")
        };
        let (mut url, stall_limit) = (address.url.clone(), stall_limit()?);
        for _ in 0..MOST_REDIRECTS {
            let token = address.token.as_ref().filter(|_| url.origin() == address.url.origin());
            let request = |client: Client| {
                let request = client.get(url.clone()).header("accept", accept);
                token.into_iter().fold(request, RequestBuilder::bearer_auth).send()
            };
            let response = self
                .client(address.proxy.as_ref(), stall_limit)
                .and_then(request)
                .map_err(|error| Failure::interrupted(error.without_url()))?;
            let location =
                response.headers().get("location").filter(|_| response.status().is_redirection());
            let Some(mut next) = location.and_then(|to| url.join(to.to_str().ok()?).ok()) else {
                return Ok(response);
            };
            if next.scheme() != "https" && (next.scheme(), url.scheme()) != ("http", "http") {
                return Err(refuse("redirects to an address without TLS").into());
            }
            if next.origin() == address.url.origin() {
                let _ = next.set_username(address.url.username());
                let _ = next.set_password(address.url.password());
            }
            url = next;
        }
        Err(refuse("redirects without end").into())
    }

    fn client(&self, proxy: Option<&Url>, stall_limit: Duration) -> reqwest::Result<Client> {
        let mut clients = self.clients.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(client) = clients.get(&proxy.cloned()) {
            return Ok(client.clone());
        }
        let builder = || {
            let builder = Client::builder()
                .user_agent(concat!("envc/", env!("CARGO_PKG_VERSION")))
                .redirect(reqwest::redirect::Policy::none())
                .connect_timeout(CONNECT_LIMIT)
                .timeout(stall_limit);
            reqwest::Result::Ok(match proxy {
                Some(proxy) => builder.proxy(reqwest::Proxy::all(proxy.clone())?),
                None => builder,
            })
        };
        // A machine with no certificates can still use a plain HTTP mirror.
        let client = builder()?.build().or_else(|_| builder()?.tls_certs_only([]).build())?;
        clients.insert(proxy.cloned(), client.clone());
        Ok(client)
    }
}
