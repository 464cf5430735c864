//! A guest's only route out: it refuses what no rule allows, and adds credentials that the guest
//! never holds. It is an HTTP proxy, and with `resolver` and `direct` also serves programs that use none.
//!
//! `policy` decides, without I/O. `server` accepts connections. `tunnel` and `request` check them
//! with the policy and report them to the observer. Only `upstream` resolves names or connects.
//! `pool` and `link` hold the connections to servers, and `response_filter` keeps secrets out of
//! responses. `tape` records and replays the downloads of a build. At the `desk` a guest asks for
//! more, and only the host can grant that, through `widening`.
#![cfg(target_os = "linux")]

mod address;
mod authority;
mod bypass;
mod closed_scopes;
mod coding;
mod credentials;
mod desk;
mod destination;
mod direct;
mod event;
mod exchange;
mod form;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod git;
mod headers;
mod hints;
mod host_proxy;
mod lifetime;
mod link;
mod machine;
mod mask;
mod message;
mod names;
mod opening;
mod own_names;
mod path;
mod pipe;
mod policy;
mod pool;
mod push;
mod range;
mod relay;
mod request;
mod resolver;
mod response_filter;
mod rule;
mod search;
mod secret;
mod secret_file;
mod server;
mod sniff;
mod socket;
mod spelling;
mod streams;
mod tape;
#[cfg(test)]
mod tests;
mod tunnel;
mod upload;
mod upstream;
mod websocket;
mod widening;
mod withheld;
mod writable;

use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};

use envc_error::{Error, Result};
use envc_sandbox::locked;
use envc_schema::model::{Credential, Host, Network, Registry};
use tokio::sync::Semaphore;
use url::Url;

use authority::Authority;
pub use closed_scopes::close_scopes;
use credentials::Credentials;
pub use credentials::placeholders;
use desk::Desk;
pub use desk::{RESOLVER_NOTE, allow_command};
use destination::Destination;
pub use direct::ConnectCheck;
use event::Log;
pub use event::{Event, EventKind, Observer};
use hints::Signs;
use machine::Machine;
pub use mask::Masker;
use names::Names;
use policy::NetworkPolicy;
pub use push::is_object_id;
use server::{Entrance, Server};
pub use spelling::{encodings, secret_lines, secret_tokens};
pub use tape::{Tape, TapeMode, TapedDownload};
use upstream::Upstream;
pub use writable::WritablePaths;

/// What one guest may reach and use. It has no `Debug`, since a source's URL may hold a login.
pub struct Spec {
    pub network: Network,
    /// The machine's sources for each `allow registry=`.
    pub registries: Vec<(Registry, Vec<Url>)>,
    pub credentials: Vec<Credential>,
    /// The repository's root: for a relative `file=`, and where `command=` runs.
    pub folder: PathBuf,
}

/// Dropping it closes every listener and connection.
pub struct Gateway {
    shared: Arc<Shared>,
    /// Those beside the proxy and the forwards, until it serves.
    listeners: Vec<(Entrance, TcpListener)>,
    server: Option<Server>,
}

/// What every connection shares.
struct Shared {
    policy: Mutex<Arc<NetworkPolicy>>,
    /// Only a task has one.
    desk: OnceLock<Arc<Desk>>,
    credentials: Credentials,
    authority: OnceLock<Authority>,
    upstream: Upstream,
    masker: Masker,
    machine: Arc<Machine>,
    names: Mutex<Names>,
    signs: Signs,
    streams: Arc<Semaphore>,
    further_links: Arc<Semaphore>,
    pipes: Arc<Semaphore>,
    tape: OnceLock<Arc<Tape>>,
}

impl Shared {
    /// The one in force now. Each decision is made from one, whatever is allowed meanwhile.
    fn policy(&self) -> Arc<NetworkPolicy> {
        locked(&self.policy).clone()
    }

    fn log(&self, observer: Observer) -> Log {
        Log::new(observer, self.masker.clone()).with_desk(self.desk.get().cloned())
    }

    /// Whether the gateway must see the requests to a destination, even if a rule is opaque.
    fn must_read(&self, policy: &NetworkPolicy, destination: &Destination) -> bool {
        let mut rules = policy.rules.iter();
        rules.any(|rule| rule.covers(destination) && rule.is_limited())
            || self.credentials.injects_at(&destination.host)
    }

    /// Whether a host gets a secret from the gateway, and so could repeat it.
    fn has_secret_for(&self, host: &Host) -> bool {
        self.credentials.injects_at(host) || self.policy().logs_in_at(host)
    }
}

impl Gateway {
    /// Reads the credentials, and makes the task's CA if a rule needs one. Starts no thread.
    ///
    /// For a machine where no guest can write, such as a container of the gateway's own.
    pub fn new(spec: Spec) -> Result<Self> {
        Self::beside_guests(spec, WritablePaths::default())
    }

    /// Like [`Gateway::new`], but no credential's command or file can depend on `writable`.
    pub fn beside_guests(spec: Spec, writable: WritablePaths) -> Result<Self> {
        Self::on(Machine { writable, ..Machine::current() }, spec)
    }

    fn on(machine: Machine, spec: Spec) -> Result<Self> {
        let (machine, masker) = (Arc::new(machine), Masker::default());
        let policy = NetworkPolicy::new(spec.network, &spec.registries, &masker)?;
        let upstream = Upstream::new(machine.clone(), &policy, &masker)?;
        let credentials =
            Credentials::read(spec.credentials, spec.folder, machine.clone(), &masker)?;
        let terminates =
            policy.rules.iter().any(|rule| !rule.is_opaque() || credentials.injects_at(&rule.host));
        let authority = terminates.then(Authority::new).transpose()?;
        let shared = Shared {
            policy: Mutex::new(policy.into()),
            desk: OnceLock::new(),
            credentials,
            authority: authority.map(OnceLock::from).unwrap_or_default(),
            upstream,
            masker,
            machine,
            names: Mutex::default(),
            signs: Signs::default(),
            streams: Arc::new(Semaphore::new(streams::MOST_STREAMS_IN_ALL)),
            further_links: Arc::new(Semaphore::new(pool::MOST_FURTHER_LINKS)),
            pipes: Arc::new(Semaphore::new(pipe::MOST_PIPES)),
            tape: OnceLock::new(),
        };
        Ok(Self { shared: Arc::new(shared), listeners: Vec::new(), server: None })
    }

    /// Names the task's own branch, which every `git=push` admits. Only the first call counts.
    pub fn set_branch(&self, branch: &str) {
        self.shared.policy().own_branch.get_or_init(|| branch.into());
    }

    /// Sends every HTTP request by way of `tape`. Only the first call counts.
    pub fn set_tape(&self, tape: Arc<Tape>) {
        self.shared.tape.get_or_init(|| tape);
    }

    /// The certificate that the guest must trust, if the gateway terminates TLS anywhere.
    pub fn authority_pem(&self) -> Option<&str> {
        self.shared.authority.get().map(Authority::pem)
    }

    /// Guest variables: each `as=` placeholder and each `expose env=`.
    pub fn variables(&self) -> Vec<(String, String)> {
        self.shared.credentials.variables.clone()
    }

    /// The variables that point a guest's clients at the proxy on its loopback. `certificates` is
    /// the guest's file that will hold [`Gateway::authority_pem`].
    pub fn client_variables(&self, port: u16, certificates: &str) -> Vec<(String, String)> {
        client_variables(&format!("127.0.0.1:{port}"), self.authority_pem().and(Some(certificates)))
    }

    /// Like [`Gateway::client_variables`], for a guest that can also connect with no proxy.
    pub fn task_variables(&self, port: u16, certificates: &str) -> Vec<(String, String)> {
        let mut all = self.client_variables(port, certificates);
        // Node prints a warning for it, and does not need it here.
        all.retain(|(name, _)| name != "NODE_USE_ENV_PROXY");
        for (_, value) in all.iter_mut().filter(|it| it.0.eq_ignore_ascii_case("NO_PROXY")) {
            *value = own_names::without_proxy(&self.shared.policy());
        }
        all
    }

    /// The guest path as written and the content, for each `expose file=`.
    pub fn files(&self) -> Vec<(String, Vec<u8>)> {
        self.shared.credentials.files.clone()
    }

    /// Each secret that the guest holds, as it gets it in a variable or a file.
    pub fn exposed_values(&self) -> Vec<Vec<u8>> {
        self.shared.credentials.exposed.clone()
    }

    pub fn masker(&self) -> Masker {
        self.shared.masker.clone()
    }

    /// Adds the listeners for programs that use no proxy. Call it before [`Gateway::serve`].
    pub fn accept_direct(&mut self, connections: TcpListener, queries: TcpListener) {
        self.listeners = vec![(Entrance::Direct, connections), (Entrance::Queries, queries)];
    }

    /// How many names it has asked the host to resolve.
    pub fn lookups(&self) -> usize {
        self.shared.machine.lookups()
    }

    pub fn connect_check(&self) -> ConnectCheck {
        ConnectCheck(self.shared.clone())
    }

    /// Serves on a thread of its own. `forwards` has a listener for each `forward`, in order.
    pub fn serve(
        &mut self,
        proxy: TcpListener,
        forwards: Vec<TcpListener>,
        observer: Observer,
    ) -> Result<()> {
        if self.server.is_some() || forwards.len() != self.shared.policy().forwards.len() {
            return Err(Error::outside("a gateway serves once, with a listener for each forward"));
        }
        let log = self.shared.log(observer);
        let mut listeners = std::mem::take(&mut self.listeners);
        listeners.extend((0..).map(Entrance::Forward).zip(forwards));
        listeners.push((Entrance::Proxy, proxy));
        self.server = Some(Server::start(self.shared.clone(), log, listeners)?);
        Ok(())
    }
}

/// The variables that point clients at `proxy` (host and port) and make them trust the file
/// `certificates`.
pub fn client_variables(proxy: &str, certificates: Option<&str>) -> Vec<(String, String)> {
    let mut all = vec![("NODE_USE_ENV_PROXY".into(), "1".into())];
    for (name, value) in [
        ("HTTP_PROXY", format!("http://{proxy}")),
        ("HTTPS_PROXY", format!("http://{proxy}")),
        ("NO_PROXY", "localhost,127.0.0.1,::1".into()),
    ] {
        all.extend([(name.to_lowercase(), value.clone()), (name.into(), value)]);
    }
    // Many clients have roots of their own, and read another file only when told to.
    let names = [
        "SSL_CERT_FILE",
        "CURL_CA_BUNDLE",
        "GIT_SSL_CAINFO",
        "CARGO_HTTP_CAINFO",
        "NODE_EXTRA_CA_CERTS",
        "REQUESTS_CA_BUNDLE",
        "PIP_CERT",
        "AWS_CA_BUNDLE",
        "CONDA_SSL_VERIFY",
        "DENO_CERT",
        "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
        "HTTPLIB2_CA_CERTS",
    ];
    all.extend(names.into_iter().filter_map(|name| Some((name.into(), certificates?.into()))));
    all
}

/// A file that makes one client trust the gateway, and the variable that names it.
pub struct ClientSettings {
    pub variable: String,
    pub path: String,
    pub text: String,
}

/// For clients with no variable for their roots, in a guest whose system's roots are left as they
/// are. The files go beside the file `certificates`.
pub fn client_settings(certificates: &str) -> [ClientSettings; 2] {
    [
        ("SYSTEM_WGETRC", "wget", format!("ca_certificate = {certificates}\n")),
        ("APT_CONFIG", "apt", format!("Acquire::https::CAInfo \"{certificates}\";\n")),
    ]
    .map(|(variable, client, text)| ClientSettings {
        variable: variable.into(),
        path: format!("{certificates}.{client}"),
        text,
    })
}

impl Drop for Gateway {
    fn drop(&mut self) {
        // Before the server stops, since it waits for a refresh that is under way.
        self.shared.credentials.cancel_commands();
    }
}
