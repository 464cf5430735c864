//! A connection to one repository, logged in.

use std::sync::Arc;
use std::time::Instant;

use envc_error::Error;
use envc_fetch::{Address, Http, HttpFailure, read_at_most};
use envc_store::Digest;
use reqwest::blocking::{RequestBuilder, Response};
use reqwest::{Method, StatusCode};
use serde_json::Value;
use url::Url;

use crate::credentials::Credential;
use crate::login::Challenge;
use crate::manifest::{SIZE_LIMIT, media};
use crate::reference::{is_loopback, is_private};
use crate::{Reference, quoted};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Pull,
    Push,
}

pub(crate) struct Session {
    pub http: Arc<Http>,
    /// Ends in `/v2/PATH/`, and holds the login.
    pub base: Address,
    /// A little before its token expires.
    renew_at: Option<Instant>,
}

impl Session {
    /// With `needs_login`, the repository is asked how to log in even if the registry is open.
    pub(crate) fn open<'c>(
        http: Arc<Http>,
        reference: &Reference,
        access: Access,
        needs_login: bool,
        credential: impl Fn() -> Result<Option<&'c Credential>, Error>,
    ) -> Result<Self, HttpFailure> {
        let Reference { registry, path, .. } = reference;
        let name =
            oci_spec::distribution::Reference::with_tag(registry.into(), path.into(), "".into());
        let at = |scheme: &str, rest: &str| {
            private_address(&format!("{scheme}://{}/v2/{rest}", name.resolve_registry()))
                .ok_or(HttpFailure::Rejected("its host or port is invalid".into()))
        };
        let greet = |scheme| send(http.request(Method::GET, &at(scheme, "")?)?);
        let mut scheme = if at("http", "").is_ok() { "http" } else { "https" };
        let mut greeting = greet(scheme)?;
        // This is how a server with TLS answers plain HTTP.
        if scheme == "http" && greeting.status() == StatusCode::BAD_REQUEST {
            scheme = "https";
            greeting = greet(scheme)?;
        }
        let base = at(scheme, &format!("{path}/"))?;
        let (actions, method, probe) = match access {
            Access::Pull => ("pull", Method::HEAD, "manifests/latest"),
            Access::Push => ("pull,push", Method::POST, "blobs/uploads/"),
        };
        if needs_login && greeting.status() != StatusCode::UNAUTHORIZED {
            let probe = at(scheme, &format!("{path}/{probe}"))?;
            greeting = send(http.request(method, &probe)?.body(""))?;
        }
        // A challenge from the target of a redirect is not the registry's, and gets no secret.
        let is_own = base.on_same_server(greeting.url().as_str()).is_some();
        let (base, renew_at) = match Challenge::of(&greeting).filter(|_| is_own) {
            Some(challenge) => {
                let scope = format!("repository:{path}:{actions}");
                challenge.answer(&http, base, credential()?, &scope)?
            }
            None if matches!(greeting.status().as_u16(), 429 | 500..) => {
                return Err(failure(greeting));
            }
            None => (base, None),
        };
        Ok(Self { http, base, renew_at })
    }

    pub(crate) fn is_expiring(&self) -> bool {
        self.renew_at.is_some_and(|time| time <= Instant::now())
    }

    /// A request for a path from the repository or from the registry.
    pub(crate) fn request(
        &self,
        method: Method,
        path: &str,
    ) -> Result<RequestBuilder, HttpFailure> {
        let elsewhere = HttpFailure::Rejected("it links to another host".into());
        Ok(self.http.request(method, &self.base.on_same_server(path).ok_or(elsewhere)?)?)
    }

    /// Asks for a manifest or an index.
    pub(crate) fn get(&self, path: &str) -> Result<Response, HttpFailure> {
        let request = self.request(Method::GET, path)?;
        with_content(send(request.header("accept", media::MANIFESTS.join(", ")))?)
    }

    /// Asks for a blob, from `start` on.
    pub(crate) fn blob(
        &self,
        method: Method,
        digest: Digest,
        start: u64,
    ) -> Result<Response, HttpFailure> {
        let request = self.request(method, &format!("blobs/{digest}"))?;
        with_content(send(match start {
            0 => request,
            _ => request.header("range", format!("bytes={start}-")),
        })?)
    }
}

/// `None` unless a secret may be sent there. The machine's proxy must not see one in the clear.
pub(crate) fn private_address(text: &str) -> Option<Address> {
    let url = Url::parse(text).ok().filter(is_private)?;
    let address = Address::parse(text)?;
    Some(if is_loopback(&url) { address.without_proxy() } else { address })
}

pub(crate) fn send(request: RequestBuilder) -> Result<Response, HttpFailure> {
    envc_fetch::send(request, |_, to| is_private(to), false)
}

pub(crate) fn successful(response: Response) -> Result<Response, HttpFailure> {
    if response.status().is_success() { Ok(response) } else { Err(failure(response)) }
}

fn with_content(response: Response) -> Result<Response, HttpFailure> {
    if matches!(response.status().as_u16(), 200 | 206) {
        Ok(response)
    } else {
        Err(failure(response))
    }
}

pub(crate) fn failure(response: Response) -> HttpFailure {
    HttpFailure::of_response(response, |response| {
        let bytes = body(response).unwrap_or_default();
        let answer: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        let message = answer["errors"][0]["message"].as_str();
        message.map(|text| format!(" ({})", quoted(text))).unwrap_or_default()
    })
}

pub(crate) fn body(response: Response) -> Result<Vec<u8>, HttpFailure> {
    read_at_most(response, SIZE_LIMIT)
}
