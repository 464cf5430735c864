//! One grant, and the requests and addresses that it admits.

use std::net::IpAddr;

use envc_error::{Error, Result};
use envc_schema::model::{Allow, Forward, GitAccess, Host, HostAccess, Port, Registry, TlsMode};
use hyper::header::HeaderValue;
use url::Url;

use crate::address::Scope;
use crate::closed_scopes::ClosedScopes;
use crate::destination::{Destination, exact_host, single_address};
use crate::push::Push;
use crate::{Masker, form, git, headers, path};

const READING_METHODS: [&str; 3] = ["GET", "HEAD", "OPTIONS"];

#[derive(Clone)]
pub(crate) struct Rule {
    pub host: Host,
    pub port: Port,
    pub grant: String,
    pub kind: RuleKind,
}

#[derive(Clone)]
pub(crate) enum RuleKind {
    Host(HostAccess),
    Source(PackageSource),
    Forward,
}

/// One address of a package source.
#[derive(Clone)]
pub(crate) struct PackageSource {
    pub registry: Registry,
    pub login: Option<HeaderValue>,
    pub closed: ClosedScopes,
    /// Normalised, with no final slash.
    base: String,
    is_tls: bool,
}

/// What the rules look at in a request.
#[derive(Default)]
pub(crate) struct RequestSummary {
    pub method: String,
    /// Normalised, if it can be.
    pub path: Option<String>,
    pub query: Option<String>,
    pub content_types: Vec<String>,
    pub is_tls: bool,
    pub is_websocket: bool,
    pub has_body: bool,
    /// That of the body, if it is known.
    pub length: Option<u64>,
}

impl RequestSummary {
    /// Why a server might not treat the request as its method says, if there is a reason.
    pub(crate) fn disguise(&self) -> Option<&'static str> {
        let fields = self.query.as_deref().unwrap_or_default().split(['&', ';']);
        if fields.filter_map(|field| field.split('=').next()).any(|n| form::is_method(n.as_bytes()))
        {
            return Some("`_method` in a query could change the method");
        }
        let reads = READING_METHODS.contains(&self.method.as_str());
        (reads && self.has_body).then_some("a GET, HEAD or OPTIONS request cannot have a body")
    }
}

impl Rule {
    pub(crate) fn host(access: &HostAccess) -> Self {
        let grant = Allow::Host(access.clone()).to_string();
        let (host, port) = (access.host.clone(), access.port);
        Self { host, port, grant, kind: RuleKind::Host(access.clone()) }
    }

    pub(crate) fn source(registry: Registry, url: &Url, masker: &Masker) -> Result<Self> {
        let parts = || {
            let is_tls = url.scheme() == "https";
            let base = path::normalise(url.path()).filter(|_| is_tls || url.scheme() == "http")?;
            let base = base.trim_end_matches('/').into();
            let (login, closed) = (headers::login(url, masker), ClosedScopes::of(url));
            let source = PackageSource { registry, login, closed, base, is_tls };
            Some((exact_host(url.host_str()?)?, url.port_or_known_default()?, source))
        };
        // The address is not quoted: it may hold a password.
        let (host, port, source) = parts().ok_or_else(|| {
            Error::input(format!("a source of {registry} packages is not an http or https address"))
        })?;
        let grant = Allow::Registry(registry).to_string();
        Ok(Self { host, port: Port::Number(port), grant, kind: RuleKind::Source(source) })
    }

    pub(crate) fn forward(forward: &Forward) -> (Destination, Self) {
        let (host, port) = (forward.host.clone(), forward.host_port);
        let grant = format!("forward {}", forward.name);
        let rule =
            Self { host: host.clone(), port: Port::Number(port), grant, kind: RuleKind::Forward };
        (Destination { host, port }, rule)
    }

    pub(crate) fn covers(&self, destination: &Destination) -> bool {
        self.host.covers(&destination.host) && self.port.covers(Port::Number(destination.port))
    }

    pub(crate) fn access(&self) -> Option<&HostAccess> {
        if let RuleKind::Host(access) = &self.kind { Some(access) } else { None }
    }

    pub(crate) fn package_source(&self) -> Option<&PackageSource> {
        if let RuleKind::Source(source) = &self.kind { Some(source) } else { None }
    }

    /// Whether the gateway must see each request to enforce this.
    pub(crate) fn is_limited(&self) -> bool {
        self.judges_path() || self.judges_method()
    }

    pub(crate) fn is_opaque(&self) -> bool {
        self.access().is_some_and(|access| access.tls == Some(TlsMode::Opaque))
    }

    /// Its place among `rules`, of which it is one.
    pub(crate) fn index_in(&self, rules: &[&Self]) -> usize {
        rules.iter().take_while(|other| !std::ptr::eq(**other, self)).count()
    }

    pub(crate) fn judges_method(&self) -> bool {
        self.access().is_some_and(|access| !access.methods.is_empty())
    }

    pub(crate) fn judges_refs(&self) -> bool {
        self.access().is_some_and(|access| access.git.is_some())
    }

    pub(crate) fn judges_path(&self) -> bool {
        match &self.kind {
            RuleKind::Host(access) => access.path.is_some() || access.git.is_some(),
            RuleKind::Source(_) => true,
            RuleKind::Forward => false,
        }
    }

    pub(crate) fn admits(&self, asked: &RequestSummary) -> bool {
        let path = asked.path.as_deref();
        match &self.kind {
            RuleKind::Host(access) => {
                let is_within = |pattern: &String| {
                    path.is_some_and(|path| {
                        envc_schema::matches_glob(&path::respell(pattern), path)
                    })
                };
                access.path.as_ref().is_none_or(is_within)
                    && admits_method(&access.methods, asked)
                    && access.git.is_none_or(|granted| admits_git(granted, asked))
            }
            RuleKind::Source(source) => {
                let rest = path.and_then(|path| path.strip_prefix(&source.base));
                rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
                    && rest.is_some_and(|rest| source.closed.scope_in(rest).is_none())
                    && asked.is_tls == source.is_tls
                    && admits_method(&["GET".into(), "HEAD".into()], asked)
            }
            RuleKind::Forward => false,
        }
    }

    /// Call this only on a rule that admits the request which carries the push.
    pub(crate) fn admits_push(&self, push: &Push, own_branch: Option<&str>) -> bool {
        let patterns = self.access().map_or(&[][..], |access| &access.branches);
        let is_granted = |branch: &str| {
            Some(branch) == own_branch
                || patterns.iter().any(|pattern| envc_schema::matches_glob(pattern, branch))
        };
        !self.judges_refs()
            || (push.updates.iter().all(|update| update.branch().is_some_and(is_granted))
                && !push.options.iter().any(|option| git::reaches_further(option)))
    }

    /// The address to dial without asking DNS.
    pub(crate) fn pinned(&self, destination: &Destination) -> Option<IpAddr> {
        destination.address().or_else(|| single_address(self.access()?.address.as_ref()?))
    }

    pub(crate) fn admits_address(&self, address: IpAddr, scope: Scope) -> bool {
        let exact = Host::Range(address.to_canonical().into());
        let names = |host: &Host| matches!(host, Host::Range(_)) && host.covers(&exact);
        let widest = match &self.kind {
            RuleKind::Host(access) if access.address.as_ref().is_some_and(names) => return true,
            RuleKind::Host(_) => Scope::Public,
            // These have no `address=`, and are often on the local network.
            RuleKind::Source(_) | RuleKind::Forward => Scope::Private,
        };
        names(&self.host) || scope <= widest
    }
}

fn admits_method(methods: &[String], asked: &RequestSummary) -> bool {
    let writes = methods.iter().any(|method| !READING_METHODS.contains(&method.as_str()));
    let is_listed = methods.contains(&asked.method) && (writes || !asked.is_websocket);
    methods.is_empty() || (is_listed && asked.disguise().is_none())
}

fn admits_git(granted: GitAccess, asked: &RequestSummary) -> bool {
    git::classify(asked).is_some_and(|(needed, _)| needed <= granted)
        && !asked.is_websocket
        && asked.disguise().is_none()
}
