//! Every decision to allow or refuse, and the line that would change it. No I/O.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::OnceLock;

use envc_error::{Error, Result};
use envc_schema::model::{Allow, GitAccess, Host, HostAccess, Network, Port, Registry};
use ipnet::IpNet;
use url::Url;

use crate::address::{Scope, carried, scope, scope_from};
use crate::destination::Destination;
use crate::event::Refusal;
use crate::push::Push;
use crate::rule::{RequestSummary, Rule};
use crate::{Masker, git};

/// The values that `methods=` takes.
const METHODS: [&str; 7] = ["GET", "HEAD", "OPTIONS", "POST", "PUT", "PATCH", "DELETE"];

#[derive(Clone)]
pub(crate) struct NetworkPolicy {
    /// In the order in which they are tried.
    pub rules: Vec<Rule>,
    pub forwards: Vec<(Destination, Rule)>,
    /// A build step has none.
    pub own_branch: OnceLock<String>,
    /// The lines that the user has allowed since the start.
    pub added: Vec<String>,
    network: Network,
}

impl NetworkPolicy {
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
        rules.sort_by_key(rank);
        let forwards = network.forward.iter().map(|forward| Rule::forward(forward)).collect();
        Ok(Self { rules, forwards, own_branch: OnceLock::new(), added: Vec::new(), network })
    }

    /// The same with more rules. Every `deny` still wins.
    pub(crate) fn with(&self, more: &[HostAccess]) -> Self {
        let mut wider = self.clone();
        for rule in more.iter().map(Rule::host) {
            wider.added.push(rule.grant.clone());
            wider.rules.push(rule);
        }
        wider.rules.sort_by_key(rank);
        wider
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
        asked: &RequestSummary,
    ) -> Result<Vec<&Rule>, Refusal> {
        let covering = self.rules_for(destination)?;
        let admitting: Vec<_> = covering.iter().copied().filter(|r| r.admits(asked)).collect();
        if admitting.is_empty() {
            return Err(explain(destination, asked, &covering));
        }
        Ok(admitting)
    }

    /// The subset of `rules` that admits the push: at least one.
    pub(crate) fn rules_admitting_push<'a>(
        &self,
        destination: &Destination,
        asked: &RequestSummary,
        rules: &[&'a Rule],
        push: &Push,
    ) -> Result<Vec<&'a Rule>, Refusal> {
        let own = self.own_branch.get().map(String::as_str);
        let admitting: Vec<_> =
            rules.iter().copied().filter(|r| r.admits_push(push, own)).collect();
        if admitting.is_empty() {
            let mut access = access_to(destination, rules.first().copied());
            access.path = git::classify(asked).map(|(_, repository)| format!("{repository}/*"));
            return Err(explain_push(push, own, access));
        }
        Ok(admitting)
    }

    /// Whether a package source's login goes to this host.
    pub(crate) fn logs_in_at(&self, host: &Host) -> bool {
        let rules = self.rules.iter().filter(|rule| rule.host == *host);
        rules.filter_map(Rule::package_source).any(|source| source.login.is_some())
    }

    pub(crate) fn denies(&self, host: &Host, port: Port) -> bool {
        self.network.denies(host, port)
    }

    pub(crate) fn check_deny(&self, destination: &Destination) -> Result<(), Refusal> {
        let port = Port::Number(destination.port);
        let inner = destination.address().and_then(carried);
        let inner = inner.map(|address| Host::Range(IpAddr::V4(address).into()));
        if inner.iter().chain([&destination.host]).any(|host| self.denies(host, port)) {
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
        nearby: &[IpNet],
    ) -> Result<(), Refusal> {
        let scope = |address| scope_from(nearby, address);
        for address in addresses {
            self.check_deny(&Destination::at(*address, destination.port))?;
        }
        let Some(&address) = addresses.iter().find(|at| !rule.admits_address(**at, scope(**at)))
        else {
            return Ok(());
        };
        let named = Destination::at(address, destination.port).host;
        let what = match scope_from(&[], address) {
            Scope::Public => "on this machine or its network",
            _ => "not a public address",
        };
        let reason = format!("{destination} is at {named}, which is {what}");
        let access = rule.access().filter(|_| scope(address) == Scope::Private).map(|access| {
            let address = destination.address().is_none().then_some(named);
            let (host, port) = (destination.host.clone(), Port::Number(destination.port));
            HostAccess { host, port, address, ..access.clone() }
        });
        Err(Refusal::new(reason).suggest(access.and_then(line)))
    }
}

/// A source with a login comes first, so that the login is added. One without comes last, because
/// it drops the guest's own credentials, which another rule may let through.
fn rank(rule: &Rule) -> u8 {
    match rule.package_source() {
        Some(source) if source.login.is_some() => 0,
        None => 1,
        Some(_) => 2,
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
        let error = Error::input(format!("the gateway was given no source of {kind} packages"));
        return Err(error.help(format!("set {}", kind.source_variable())));
    }
    Ok(rules)
}

/// Why none of the rules for a host admits a request, with the narrowest line that would.
fn explain(destination: &Destination, asked: &RequestSummary, covering: &[&Rule]) -> Refusal {
    if let Some(disguise) = asked.disguise() {
        return Refusal::new(disguise);
    }
    let Some(path) = &asked.path else {
        return Refusal::new("no rule allows it, because the path is ambiguous");
    };
    let mut sources = covering.iter().filter_map(|rule| rule.package_source());
    if let Some(scope) = sources.find_map(|source| source.closed.scope_in(path)) {
        return Refusal::new(format!(
            ".npmrc sends `{scope}` to another registry, so it is not looked up in this one"
        ));
    }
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

/// `access` is to the push's repository.
fn explain_push(push: &Push, own: Option<&str>, access: HostAccess) -> Refusal {
    if let Some(option) = push.options.iter().find(|option| git::reaches_further(option)) {
        return Refusal::new(format!("the push option {option} would change more than a branch"));
    }
    if let Some(update) = push.updates.iter().find(|update| update.branch().is_none()) {
        let what = if update.deletes { "would be deleted" } else { "is not a branch" };
        return Refusal::new(format!("{} {what}, and `git=push` never allows that", update.name));
    }
    let branches = push.updates.iter().filter_map(|update| update.branch());
    let branches = Vec::from_iter(branches.filter(|it| Some(*it) != own).map(String::from));
    let mut reason = format!("no rule allows a push to {}", branches.join(" and "));
    reason.extend(own.map(|own| format!("; this task's branch is {own}")));
    // git takes more names than `branches=` does.
    let is_plain = |part: &str| {
        !part.starts_with('-')
            && !part.ends_with('.')
            && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-+".contains(&byte))
    };
    let is_writable = access.path.as_ref().is_some_and(|path| path.matches('*').count() == 1)
        && branches.iter().all(|name| name.split('/').all(is_plain) && !name.starts_with("refs/"));
    let access = HostAccess { git: Some(GitAccess::Push), branches, ..access };
    Refusal::new(reason).suggest(line(access).filter(|_| is_writable))
}

/// Plain access to a destination, at the address that a rule for the same host gives it.
pub(crate) fn access_to(destination: &Destination, sibling: Option<&Rule>) -> HostAccess {
    HostAccess {
        address: sibling.and_then(Rule::access).and_then(|access| access.address.clone()),
        ..HostAccess::plain(destination.host.clone(), Port::Number(destination.port))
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
    let settings: BTreeSet<_> = sources.map(|source| source.registry.source_variable()).collect();
    if settings.is_empty() {
        return String::new();
    }
    let settings = Vec::from_iter(settings).join(" or ");
    format!(" (if a package index serves its files there, list both addresses in {settings})")
}
