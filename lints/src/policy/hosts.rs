//! A policy's `ban host=`, and its `egress` for an agent's settings.

use envc_schema::grants::Ability;
use envc_schema::model::*;
use envc_schema::{Span, Spanned};

use super::sources::{Origin, origins};
use super::unseen;
use crate::agents::hosts::{destinations, in_command, in_text};
use crate::agents::patterns::reaches_any_host;
use crate::context::Context;
use crate::finding::Hit;
use crate::hosts::{in_url, is_loopback, private_hosts};

pub(super) fn reaching(cx: &Context, banned: &Host) -> Vec<Hit> {
    let hit = |span: Span, how: &str| {
        Hit::new(span, format!("the policy bans `{banned}`, which {how}")).on(banned)
    };
    let mut hits = Vec::new();
    for path in cx.reach.connections.iter().chain(&cx.reach.aliases) {
        let is_open = |host: &Host| {
            let shared = if banned.covers(host) { host } else { banned };
            (host.overlaps(banned) && !cx.denies(path, shared)) || may_hold(host, banned)
        };
        if path.to.hosts().any(is_open) {
            let how = format!("this access to `{}` can reach", path.end());
            hits.push(hit(path.cause, &how).on(&path.to.host));
        }
    }
    for grant in cx.grants() {
        // The other formats name hosts in settings that no rule judges.
        if matches!(&grant.can, Ability::Other(text) if quotes_host(text, banned)) {
            hits.push(hit(grant.cause, "this setting names"));
        }
    }
    let open = cx.open_network().filter(|_| !cx.service.is_neighbour());
    hits.extend(open.map(|span| hit(span, "an open network can reach")));
    for (span, origin) in origins(cx) {
        match origin {
            Origin::Address(Some(to)) | Origin::Image(Some(to)) if to.host.overlaps(banned) => {
                hits.push(hit(span, "the image takes content from"));
            }
            Origin::Address(None) | Origin::Image(None) => {
                hits.push(hit(span, "this address may lead to"));
            }
            Origin::Anywhere => {
                let message =
                    format!("this build has an open network, and the policy bans `{banned}`");
                hits.push(unseen(span, message));
            }
            _ => {}
        }
    }
    let has_banned = |hosts: Vec<Host>| hosts.iter().any(|host| host.overlaps(banned));
    for Spanned { value, span } in cx.settings() {
        let how = match value {
            Setting::OpenNetwork(_) => "this lets the agent reach unasked",
            Setting::AllowCommand(pattern) if reaches_any_host(pattern) => {
                "this lets the agent reach unasked"
            }
            Setting::RemoteServer { .. } if destinations(value).is_none_or(has_banned) => {
                "this server's address may lead to"
            }
            Setting::Reaches { .. } => match destinations(value).map(has_banned) {
                Some(true) => "this lets the agent reach unasked",
                Some(false) => continue,
                None => {
                    let message =
                        format!("this address cannot be read, and the policy bans `{banned}`");
                    hits.push(unseen(*span, message));
                    continue;
                }
            },
            Setting::Server { .. } if has_banned(in_command(value)) => "this server is given",
            _ if has_banned(in_command(value)) => "this command names",
            // An address that has a setting of its own is among the literals too.
            Setting::Literal { value, .. }
                if has_banned(in_text(value)) && hits.iter().all(|it| it.span != *span) =>
            {
                "this setting names"
            }
            _ => continue,
        };
        // A remote server is among the grants too.
        hits.retain(|known| known.span != *span);
        hits.push(hit(*span, how));
    }
    if cx.job().is_some() {
        let message = format!("a job does not show its network, and the policy bans `{banned}`");
        hits.push(unseen(cx.environment.name.span, message));
    }
    hits
}

/// Settings do not limit requests as a gateway does, so only their hosts are compared.
pub(super) fn outside(cx: &Context, policy: &Policy, egress: &[Spanned<Allow>]) -> Vec<Hit> {
    let is_permitted = |host: &Host| {
        egress.iter().any(|most| match &most.value {
            Allow::Host(most) => most.host.covers(host),
            // Which host that is differs from machine to machine.
            Allow::Registry(_) => false,
        })
    };
    let mut hits = Vec::new();
    for Spanned { value, span } in cx.settings() {
        if policy.mcp.is_some() && matches!(value, Setting::RemoteServer { .. }) {
            continue;
        }
        let Some(hosts) = destinations(value) else {
            hits.push(unseen(*span, "this address cannot be compared with the policy's `egress`"));
            continue;
        };
        for host in hosts.iter().filter(|host| !is_loopback(host) && !is_permitted(host)) {
            let to = if *host == Host::Any { "any host".into() } else { format!("`{host}`") };
            let message = format!("the policy does not permit this access to {to}");
            hits.push(Hit::new(*span, message).on(host));
        }
    }
    hits
}

/// A range of public addresses may have the address of any name.
fn may_hold(host: &Host, banned: &Host) -> bool {
    matches!(host, Host::Range(_))
        && !matches!(banned, Host::Range(_))
        && !host.is_exact()
        && !private_hosts().any(|private| private.covers(host))
}

fn quotes_host(text: &str, banned: &Host) -> bool {
    let quoted = text.split('`').skip(1).step_by(2);
    let mut hosts = quoted.filter_map(|it| in_url(it).or_else(|| Host::parse(it).ok()));
    hosts.any(|host| host != Host::Any && host.overlaps(banned))
}
