//! Where the agent and the build can connect, and which of those places can pass data on.

use envc_schema::Span;
use envc_schema::grants::{Ability, Actor};
use envc_schema::model::Severity::{Error, Note, Warning};
use envc_schema::model::*;
use ipnet::IpNet;

use super::controls::Control;
use super::{Edge, Path};
use crate::context::Context;
use crate::finding::Topic;
use crate::hosts::{has_path_limit, is_forge, is_loopback, is_read_only, overlaps, private_hosts};

/// A place where an outsider can collect what is sent.
#[derive(PartialEq)]
pub(crate) enum Exit {
    /// Entries that, alone or together, take in every host.
    AnyHost,
    HostNetwork,
    /// A network that nothing limits, unless a script that was not read does.
    Route {
        unread: Option<Span>,
    },
    /// A range or a suffix in which an outsider can have a host.
    Wildcard(HostAccess),
    SharedHost(Host),
    /// One resolver, or any that a firewall lets through.
    Dns(Option<Host>),
    RemovedFirewall,
    /// A port that a firewall leaves open to every host.
    Port(String),
}

const COLLECTORS: &str = "pastebin.com paste.ee dpaste.org transfer.sh 0x0.st file.io webhook.site \
    *.pipedream.net *.ngrok.io *.ngrok.app *.ngrok-free.app *.trycloudflare.com dns.google \
    cloudflare-dns.com *.cloudflare-dns.com dns.quad9.net 1.1.1.1 8.8.8.8";
const SHARED: &str = "gist.github.com s3.amazonaws.com storage.googleapis.com www.googleapis.com \
    content.dropboxapi.com ghcr.io quay.io slack.com hooks.slack.com discord.com api.telegram.org";
const MODELS: &str = "api.anthropic.com api.openai.com generativelanguage.googleapis.com";
/// Open to all, though the Public Suffix List has only names below them, or none.
const OPEN_SUFFIXES: &str =
    "amazonaws.com googleapis.com windows.net azure.com githubusercontent.com";

pub(super) fn connections(cx: &Context) -> Vec<Path<HostAccess>> {
    let of = |who| {
        cx.grants().filter(move |grant| grant.who == who).filter_map(|grant| {
            let access = match &grant.can {
                Ability::Connect(Allow::Host(access)) => access.clone(),
                Ability::Forward(to) => {
                    HostAccess::plain(to.host.clone(), Port::Number(to.host_port))
                }
                _ => return None,
            };
            Some(connection(Path::from(grant, access)))
        })
    };
    let filtered = cx.closed_firewall().into_iter().flat_map(|firewall| {
        let allowed = firewall.filter.allowed.iter().cloned();
        allowed.map(|(host, port)| Path::new(firewall.span, HostAccess::plain(host, port)))
    });
    of(Actor::Agent).chain(filtered.map(connection)).chain(of(Actor::Build)).collect()
}

pub(super) fn aliases(cx: &Context) -> Vec<Path<HostAccess>> {
    let all = cx.grants().filter_map(|grant| {
        let Ability::Resolve { address, .. } = &grant.can else { return None };
        // A name for loopback only takes that name out of use.
        let host =
            Host::parse(address).ok().filter(|it| !is_loopback(it) && address != "0.0.0.0")?;
        Some(connection(Path::from(grant, HostAccess::plain(host, Port::Number(443)))))
    });
    all.collect()
}

fn connection(path: Path<HostAccess>) -> Path<HostAccess> {
    let host = path.to.host.to_string();
    let name = match path.to.port {
        _ if path.to.host == Host::Any => "any host".into(),
        Port::Number(443) => host.clone(),
        port if host.contains(':') => format!("[{host}]:{port}"),
        port => format!("{host}:{port}"),
    };
    path.on(host).then(Edge::Connects, name)
}

impl Path<HostAccess> {
    /// The same connection, used to send or to push.
    pub(super) fn used<T>(&self, edge: Edge, to: T, risk: Severity) -> Path<T> {
        let steps = vec![(edge, self.end())];
        Path { steps, ..self.leading_to(to).risking(risk) }
    }
}

pub(super) fn exits(cx: &Context) -> Vec<Path<Exit>> {
    let connections = || cx.reach.connections.iter();
    let sends = |path: Path<Exit>, to: &str| path.then(Edge::Sends, to);
    let mut all = to_any_host(cx);
    let open = Vec::from_iter(all.iter().map(|path| path.cause));
    all.extend(route(cx).map(|path| sends(path, "any host")));
    for path in connections().filter(|path| !open.contains(&path.cause)) {
        let risk = wildcard_risk(&path.to.host);
        all.extend(risk.map(|risk| path.used(Edge::Sends, Exit::Wildcard(path.to.clone()), risk)));
    }
    for path in connections().filter(|path| path.who == Actor::Agent) {
        let (to, risk) = (Exit::SharedHost(path.to.host.clone()), upload_risk(cx, &path.to));
        all.extend(risk.map(|risk| path.used(Edge::Sends, to, risk)));
    }
    let firewall = cx.closed_firewall();
    if let Some(firewall) = firewall.filter(|firewall| firewall.filter.allows_dns) {
        let path = Path::new(firewall.span, Exit::Dns(None)).risking(Warning);
        all.push(sends(path, "any name's DNS server"));
    }
    for path in connections().filter(|path| path.to.host != Host::Any) {
        if matches!(path.to.port, Port::Number(53 | 853)) {
            all.push(path.used(Edge::Sends, Exit::Dns(Some(path.to.host.clone())), Warning));
        }
    }
    for path in cx.reach.controls.iter().filter(|it| matches!(it.to, Control::Firewall { .. })) {
        all.push(sends(path.leading_to(Exit::RemovedFirewall), "any host"));
    }
    if let Some(firewall) = firewall {
        for port in &firewall.filter.open_ports {
            let path =
                Path::new(firewall.span, Exit::Port(port.clone())).on(format!("port {port}"));
            all.push(sends(path.risking(Warning), &format!("any host on port {port}")));
        }
    }
    all
}

fn to_any_host(cx: &Context) -> Vec<Path<Exit>> {
    let connections = || cx.reach.connections.iter();
    let ranges = connections().filter_map(|path| match path.to.host {
        Host::Range(range) => Some(range),
        _ => None,
    });
    let mut whole = IpNet::aggregate(&ranges.collect());
    whole.retain(|range| range.prefix_len() == 0);
    let open = connections().filter(|path| match &path.to.host {
        Host::Range(range) => !path.to.host.is_exact() && whole.iter().any(|it| it.contains(range)),
        host => *host == Host::Any,
    });
    let risk = |who| if who == Actor::Agent { Error } else { Warning };
    open.map(|path| path.used(Edge::Sends, Exit::AnyHost, risk(path.who))).collect()
}

fn route(cx: &Context) -> Option<Path<Exit>> {
    let span = cx.open_network()?;
    if cx.host_network().is_some() {
        return Some(Path::new(span, Exit::HostNetwork).risking(Error));
    }
    let unread = cx.service.startup.unread.first().map(|(script, _)| *script);
    let path = Path { topic: Topic::Network, ..Path::new(span, Exit::Route { unread }) };
    Some(path.risking(if unread.is_some() { Warning } else { Error }))
}

fn wildcard_risk(host: &Host) -> Option<Severity> {
    match host {
        Host::Below(name) => is_open_to_all(name).then_some(Error),
        Host::Range(range) if range.max_prefix_len() - range.prefix_len() > 8 => {
            (!private_hosts().any(|private| private.covers(host))).then_some(Warning)
        }
        _ => None,
    }
}

fn is_open_to_all(name: &str) -> bool {
    let below = format!("anyone.{name}");
    let is_public = psl::suffix(below.as_bytes())
        .is_some_and(|suffix| suffix.is_known() && suffix.as_bytes().len() >= name.len());
    is_public
        || overlaps(&Host::Name(name.into()), OPEN_SUFFIXES)
        || name.ends_with(".amazonaws.com")
}

/// What is at stake if the host takes uploads for any account.
fn upload_risk(cx: &Context, access: &HostAccess) -> Option<Severity> {
    let (host, name) = (&access.host, access.host.to_string());
    let is_shared = is_forge(host)
        || overlaps(host, SHARED)
        || name.starts_with("registry.")
        || name.starts_with("upload.")
        || (name.starts_with("s3.") && name.ends_with(".amazonaws.com"));
    let mut injections = cx.environment.run_credentials().flat_map(|it| &it.inject);
    let is_wide = *host == Host::Any || (matches!(host, Host::Range(_)) && !host.is_exact());
    // Wider entries and plain DNS are exits of another kind.
    if is_wide || access.port == Port::Number(53) {
        None
    } else if overlaps(host, COLLECTORS) {
        Some(Error)
    } else if is_read_only(access) || has_path_limit(access) {
        None
    } else if is_shared {
        Some(Warning)
    } else {
        (overlaps(host, MODELS) && !injections.any(|it| it.host.covers(host))).then_some(Note)
    }
}
