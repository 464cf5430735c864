//! Every decision to allow or refuse, and the line that would change it. No I/O.

use std::collections::BTreeSet;
use std::net::IpAddr;

use envc_error::Result;
use envc_schema::model::{Allow, Host, HostAccess, Network, Port, Registry};
use envc_sources::{no_source, setting_name};
use url::Url;

use crate::address::{Scope, carried, scope};
use crate::destination::Destination;
use crate::event::Refusal;
use crate::rule::{Asked, Rule};
use crate::{Masker, git};

/// Those that `methods=` takes.
const METHODS: [&str; 7] = ["GET", "HEAD", "OPTIONS", "POST", "PUT", "PATCH", "DELETE"];

pub(crate) struct Policy {
    /// In the order in which they are tried.
    pub rules: Vec<Rule>,
    pub forwards: Vec<(Destination, Rule)>,
    network: Network,
}

impl Policy {
    pub(crate) fn new(
        network: Network,
        registries: &[(Registry, Vec<Url>)],
        masker: &Masker,
    ) -> Result<Self> {
        let mut rules = Vec::new();
        for allow in &network.allow {
            match &allow.value {
                Allow::Host(access) => rules.push(Rule::host(access)),
                Allow::Registry(kind) => rules.extend(source_rules(*kind, registries, masker)?),
            }
        }
        // A source's login must be added, but its dropping of the guest's own must not narrow
        // what another rule grants.
        rules.sort_by_key(|rule| match rule.package_source() {
            Some(source) if source.login.is_some() => 0,
            None => 1,
            Some(_) => 2,
        });
        let forwards = network.forward.iter().map(|forward| Rule::forward(forward)).collect();
        Ok(Self { rules, forwards, network })
    }

    /// The rules that cover a destination: at least one.
    pub(crate) fn rules_for(&self, destination: &Destination) -> Result<Vec<&Rule>, Refusal> {
        self.check_deny(destination)?;
        let rules: Vec<_> = self.rules.iter().filter(|rule| rule.covers(destination)).collect();
        if !rules.is_empty() {
            return Ok(rules);
        }
        let sibling = self.rules.iter().find(|rule| rule.host == destination.host);
        let line = line(access_to(destination, sibling));
        let hint = source_hint(self.rules.iter().filter(|_| line.is_some()));
        Err(Refusal::new(format!("no rule allows {destination}{hint}")).suggest(line))
    }

    /// The rules that admit a request: at least one.
    pub(crate) fn rules_admitting(
        &self,
        destination: &Destination,
        asked: &Asked,
    ) -> Result<Vec<&Rule>, Refusal> {
        let covering = self.rules_for(destination)?;
        let admitting: Vec<_> = covering.iter().copied().filter(|r| r.admits(asked)).collect();
        if admitting.is_empty() {
            return Err(explain(destination, asked, &covering));
        }
        Ok(admitting)
    }

    pub(crate) fn check_deny(&self, destination: &Destination) -> Result<(), Refusal> {
        let port = Port::Number(destination.port);
        let inner = destination.address().and_then(carried);
        let inner = inner.map(|address| Host::Range(IpAddr::V4(address).into()));
        if inner.iter().chain([&destination.host]).any(|host| self.network.denies(host, port)) {
            return Err(Refusal::new(format!("a `deny` covers {destination}")));
        }
        Ok(())
    }

    /// Whether a verdict on this port can depend on a denied address.
    pub(crate) fn denies_addresses(&self, port: u16) -> bool {
        let mut denies = self.network.deny.iter();
        denies.any(|d| matches!(d.host, Host::Range(_)) && d.port.covers(Port::Number(port)))
    }

    /// Refuses a name if any address that it has is denied, or is one that the rule does not name.
    pub(crate) fn check_addresses(
        &self,
        rule: &Rule,
        destination: &Destination,
        addresses: &[IpAddr],
    ) -> Result<(), Refusal> {
        for address in addresses {
            self.check_deny(&Destination::at(*address, destination.port))?;
        }
        let Some(&address) = addresses.iter().find(|at| !rule.admits_address(**at)) else {
            return Ok(());
        };
        let named = Destination::at(address, destination.port).host;
        let reason = format!("{destination} is at {named}, which is not a public address");
        let access = rule.access().filter(|_| scope(address) == Scope::Private).map(|access| {
            let address = destination.address().is_none().then_some(named);
            let (host, port) = (destination.host.clone(), Port::Number(destination.port));
            HostAccess { host, port, address, ..access.clone() }
        });
        Err(Refusal::new(reason).suggest(access.and_then(line)))
    }
}

fn source_rules(
    kind: Registry,
    registries: &[(Registry, Vec<Url>)],
    masker: &Masker,
) -> Result<Vec<Rule>> {
    let urls = registries.iter().filter(|(other, _)| *other == kind).flat_map(|(_, urls)| urls);
    let rules = urls.map(|url| Rule::source(kind, url, masker)).collect::<Result<Vec<_>>>()?;
    if rules.is_empty() {
        return Err(no_source(kind));
    }
    Ok(rules)
}

/// Why none of the rules for a host admits a request, with the narrowest line that would.
fn explain(destination: &Destination, asked: &Asked, covering: &[&Rule]) -> Refusal {
    if let Some(disguise) = asked.disguise() {
        return Refusal::new(disguise);
    }
    let Some(path) = &asked.path else {
        return Refusal::new("no rule allows it, and servers read such a path in different ways");
    };
    let mut access = access_to(destination, covering.first().copied());
    access.path = Some(path.clone());
    let mut reason = "no rule allows this request".to_owned();
    if asked.is_websocket {
        reason = "a WebSocket can write, and no rule allows that here".into();
        access.methods = vec!["GET".into(), "POST".into()];
    } else if let Some((git, repository)) = git::classify(asked) {
        reason = format!("no rule allows git to {git} here");
        (access.git, access.path) = (Some(git), Some(format!("{repository}/*")));
    } else {
        access.methods = vec![asked.method.clone()];
        reason += &source_hint(covering.iter().copied().filter(|_| asked.method == "GET"));
    }
    // A `*` that the guest put in its path would be a wildcard in the line.
    let is_writable = METHODS.contains(&asked.method.as_str()) && !path.contains('*');
    Refusal::new(reason).suggest(line(access).filter(|_| is_writable))
}

/// Plain access to a destination, at the address that a rule for the same host gives it.
pub(crate) fn access_to(destination: &Destination, sibling: Option<&Rule>) -> HostAccess {
    HostAccess {
        host: destination.host.clone(),
        port: Port::Number(destination.port),
        methods: Vec::new(),
        path: None,
        git: None,
        branches: Vec::new(),
        address: sibling.and_then(Rule::access).and_then(|access| access.address.clone()),
    }
}

/// No line is suggested with an address that a rule should not name.
pub(crate) fn line(access: HostAccess) -> Option<String> {
    let is_special = |host: &Host| match host {
        Host::Range(range) => host.is_exact() && scope(range.addr()) == Scope::Special,
        _ => false,
    };
    (!is_special(&access.host)).then(|| Allow::Host(access).to_string())
}

fn source_hint<'a>(rules: impl Iterator<Item = &'a Rule>) -> String {
    let sources = rules.filter_map(Rule::package_source);
    let settings: BTreeSet<_> = sources.map(|source| setting_name(source.registry)).collect();
    if settings.is_empty() {
        return String::new();
    }
    let settings = Vec::from_iter(settings).join(" or ");
    format!(" (if a package index serves its files there, list both addresses in {settings})")
}
