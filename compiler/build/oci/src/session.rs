//! A connection to one repository, logged in.
//!
//! `oci-client` does the writing. Reading is done here, since it would take a manifest of any size
//! into memory, and its redirects cannot be controlled.

use std::io::Read;
use std::time::Duration;

use envc_error::{Context, Error};
use envc_fetch::{CONNECT_LIMIT, stall_limit};
use envc_store::Digest;
use oci_client::client::{ClientConfig, ClientProtocol};
use oci_client::secrets::RegistryAuth;
use reqwest::blocking::{Client, Response};
use reqwest::redirect::Policy;
use reqwest::{Method, StatusCode};
use tokio::runtime::Runtime;
use url::Url;

use crate::Reference;
use crate::credentials::Credential;
use crate::failure::Failure;
use crate::login::Challenge;
use crate::manifest::{SIZE_LIMIT, media};
use crate::redirect::follow;
use crate::reference::is_loopback;

const USER_AGENT: &str = concat!("envc/", env!("CARGO_PKG_VERSION"));

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Pull,
    Push,
}

pub(crate) struct Session {
    http: Client,
    /// Ends in `/v2/PATH/`.
    base: Url,
    auth: RegistryAuth,
    pub name: oci_client::Reference,
    pub oci: oci_client::Client,
    runtime: Runtime,
}

impl Session {
    /// With `was_refused`, the repository is asked how to log in even if the registry is open.
    pub(crate) fn open<'c>(
        reference: &Reference,
        access: Access,
        was_refused: bool,
        credential: impl Fn() -> Result<Option<&'c Credential>, Error>,
    ) -> Result<Self, Failure> {
        let Reference { registry, path, .. } = reference.clone();
        let name = oci_client::Reference::with_tag(registry, path.clone(), "latest".into());
        let url = |scheme: &str, rest: &str| {
            let url = Url::parse(&format!("{scheme}://{}/v2/{rest}", name.resolve_registry()));
            url.map_err(|error| Failure::Rejected(error.to_string()))
        };
        let is_local = is_loopback(&url("https", "")?);
        let http = http_client(is_local)?;
        let mut scheme = if is_local { "http" } else { "https" };
        let mut greeting = follow(http.get(url(scheme, "")?))?;
        // This is how a server with TLS answers plain HTTP.
        if is_local && greeting.status() == StatusCode::BAD_REQUEST {
            scheme = "https";
            greeting = follow(http.get(url(scheme, "")?))?;
        }
        let base = url(scheme, &format!("{path}/"))?;
        let (actions, method, probe) = match access {
            Access::Pull => ("pull", Method::HEAD, "manifests/latest"),
            Access::Push => ("pull,push", Method::POST, "blobs/uploads/"),
        };
        if was_refused && greeting.status() != StatusCode::UNAUTHORIZED {
            greeting = follow(http.request(method, format!("{base}{probe}")).body(""))?;
        }
        // A challenge from the target of a redirect is not the registry's, and gets no secret.
        let challenge =
            Challenge::of(&greeting).filter(|_| greeting.url().origin() == base.origin());
        let auth = match challenge {
            Some(challenge) => {
                challenge.answer(&http, credential()?, &format!("repository:{path}:{actions}"))?
            }
            None if matches!(greeting.status().as_u16(), 429 | 500..) => {
                return Err(Failure::of_response(greeting));
            }
            None => RegistryAuth::Anonymous,
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.could_not("start the network")?;
        let oci = runtime.block_on(oci_client(&base, &name, &auth, false))?;
        Ok(Self { http, base, auth, name, oci, runtime })
    }

    /// A client that sends each blob in one request.
    pub(crate) fn without_chunks(&self) -> Result<oci_client::Client, Failure> {
        self.runtime.block_on(oci_client(&self.base, &self.name, &self.auth, true))
    }

    /// Waits for `work` for as long as `has_moved` says, after each `limit`, that it has.
    pub(crate) fn wait_while<T>(
        &self,
        limit: Duration,
        has_moved: impl Fn() -> bool,
        work: impl Future<Output = T>,
    ) -> Result<T, Failure> {
        self.runtime.block_on(async {
            let mut work = std::pin::pin!(work);
            loop {
                match tokio::time::timeout(limit, &mut work).await {
                    Ok(done) => return Ok(done),
                    Err(_) if has_moved() => {}
                    Err(_) => return Err(Failure::passing("it stopped answering")),
                }
            }
        })
    }

    pub(crate) fn wait<T>(&self, work: impl Future<Output = T>) -> Result<T, Failure> {
        self.wait_while(stall_limit()?, || false, work)
    }

    /// Asks for a manifest or an index, at a path from the repository or from the registry.
    pub(crate) fn get(&self, path: &str) -> Result<Response, Failure> {
        self.read(Method::GET, path, ("accept", media::MANIFESTS.join(", ")))
    }

    /// Asks for a blob, from `start` on.
    pub(crate) fn blob(
        &self,
        method: Method,
        digest: Digest,
        start: u64,
    ) -> Result<Response, Failure> {
        let header = match start {
            0 => ("accept", "*/*".into()),
            _ => ("range", format!("bytes={start}-")),
        };
        self.read(method, &format!("blobs/{digest}"), header)
    }

    fn read(
        &self,
        method: Method,
        path: &str,
        header: (&str, String),
    ) -> Result<Response, Failure> {
        let url = self.base.join(path).ok().filter(|url| url.origin() == self.base.origin());
        let url = url.ok_or(Failure::Rejected("it links to another host".into()))?;
        let request = self.http.request(method, url).header(header.0, header.1);
        let response = follow(match &self.auth {
            RegistryAuth::Anonymous => request,
            RegistryAuth::Basic(user, password) => request.basic_auth(user, Some(password)),
            RegistryAuth::Bearer(token) => request.bearer_auth(token),
        })?;
        match response.status() {
            StatusCode::OK | StatusCode::PARTIAL_CONTENT => Ok(response),
            _ => Err(Failure::of_response(response)),
        }
    }
}

pub(crate) fn body(response: Response) -> Result<Vec<u8>, Failure> {
    let mut bytes = Vec::new();
    response.take(SIZE_LIMIT + 1).read_to_end(&mut bytes).map_err(|e| Failure::interrupted(&e))?;
    if bytes.len() as u64 > SIZE_LIMIT {
        return Err(Failure::Rejected(format!(
            "its answer is over the limit of {SIZE_LIMIT} bytes"
        )));
    }
    Ok(bytes)
}

fn http_client(is_local: bool) -> Result<Client, Error> {
    let builder = Client::builder()
        .user_agent(USER_AGENT)
        .redirect(Policy::none())
        .connect_timeout(CONNECT_LIMIT)
        .timeout(stall_limit()?);
    // Without certificates `oci-client` panics, so this must fail first.
    if is_local { builder.no_proxy() } else { builder }.build().map_err(|_| {
        Error::outside("could not read this machine's CA certificates")
            .help("install ca-certificates, or set SSL_CERT_FILE")
    })
}

async fn oci_client(
    base: &Url,
    name: &oci_client::Reference,
    auth: &RegistryAuth,
    use_monolithic_push: bool,
) -> Result<oci_client::Client, Failure> {
    // Only naming a proxy turns off the machine's, which must not see a password in the clear.
    let unused_proxy = is_loopback(base).then(|| base.origin().ascii_serialization());
    let client = oci_client::Client::try_from(ClientConfig {
        protocol: if base.scheme() == "http" {
            ClientProtocol::Http
        } else {
            ClientProtocol::Https
        },
        use_monolithic_push,
        connect_timeout: Some(CONNECT_LIMIT),
        user_agent: USER_AGENT,
        http_proxy: unused_proxy,
        no_proxy: Some("*,0.0.0.0/0,::/0".into()),
        ..ClientConfig::default()
    })?;
    if *auth != RegistryAuth::Anonymous {
        client.store_auth_if_needed(name.resolve_registry(), auth).await;
    }
    Ok(client)
}
