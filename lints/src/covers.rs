//! When one grant or promise includes another. `diff` and policy both come down to this.

use envc_schema::grants::{Ability, Confinement, Promise};
use envc_schema::matches_glob;
use envc_schema::model::*;

use crate::places::contains;

/// Whether one who can do `wide` gains nothing by `narrow`. Host paths must be canonical.
pub(crate) fn covers(wide: &Ability, narrow: &Ability) -> bool {
    use Ability::*;
    let is_from = |from: &CredentialSource, variable: &Passthrough| matches!(from, CredentialSource::Env(name) if *name == variable.from);
    match (wide, narrow) {
        (Bind(a), Bind(b)) => contains(&a.source, &b.source) && a.writable >= b.writable,
        (Bind(bind), Clone(source)) => contains(&bind.source, source),
        (Clone(outer), Clone(inner)) => contains(outer, inner),
        (Open { list, pattern, unless }, Open { list: l, pattern: p, unless: u }) => {
            list == l && includes(pattern, p) && unless.is_subset(u)
        }
        (Volume(a), Volume(b)) => a.kind == b.kind && a.writable >= b.writable,
        (Route, Connect(_)) => true,
        (Connect(Allow::Host(a)), Connect(Allow::Host(b))) => covers_access(a, b),
        (Forward(a), Forward(b)) => a.host == b.host && a.host_port == b.host_port,
        (JoinNetwork(a), JoinNetwork(b)) => a.name == b.name,
        (Listen(a), Listen(b)) => a.port == b.port && includes(&a.address(), &b.address()),
        (HoldSecret(a, _), HoldSecret(b, _) | UseSecret(b, _)) => {
            a.from == b.from && is_at_most(b.ttl, a.ttl)
        }
        (UseSecret(a, outer), UseSecret(b, inner)) => {
            a.from == b.from && is_at_most(b.ttl, a.ttl) && outer.covers(inner)
        }
        (Scope(a, all), Scope(b, one)) => a.from == b.from && includes(all, one),
        // A variable of the host is an exposed credential with no limit of any kind.
        (HoldVariable(a), HoldVariable(b)) => a.from == b.from,
        (HoldVariable(a), HoldSecret(b, _) | UseSecret(b, _) | Scope(b, _)) => is_from(&b.from, a),
        (HoldSecret(a, _), HoldVariable(b)) => a.ttl.is_none() && is_from(&a.from, b),
        (Privilege(a), Privilege(b)) => covers_privilege(a, b),
        (Consume(a, most), Consume(b, amount)) => a == b && is_at_most(*amount, *most),
        (RunUnasked(pattern), RunUnasked(commands)) => {
            matches_glob(pattern, commands) || pattern.strip_suffix(" *") == Some(commands.as_str())
        }
        (Pull(pattern), Pull(image)) => matches_glob(pattern, image),
        // `diff` compares the keys themselves, by their content.
        (Trust { source: a, .. }, Trust { source: b, .. }) => a == b,
        (Waive(a), Waive(b)) => {
            a.rule == b.rule
                && includes(&a.on, &b.on)
                && includes(&a.file, &b.file)
                && includes(&a.repository, &b.repository)
                && is_at_most(b.until, a.until)
        }
        (Unknown(a), Unknown(b)) => a.subject == b.subject,
        _ => wide == narrow,
    }
}

/// Whether keeping `strong` keeps `weak` as well.
pub(crate) fn implies(strong: &Promise, weak: &Promise) -> bool {
    use Confinement::DropCapability;
    match (strong, weak) {
        (Promise::Deny(a), Promise::Deny(b)) => a.host.covers(&b.host) && a.port.covers(b.port),
        (Promise::Confine(DropCapability(a)), Promise::Confine(DropCapability(b))) => {
            a == "ALL" || a == b
        }
        _ => strong == weak,
    }
}

/// Whether every request that `access` lets through is one that `most` does.
fn covers_access(most: &HostAccess, access: &HostAccess) -> bool {
    let HostAccess { host, port, methods, path, git, branches, address, tls } = access;
    let has_methods = !methods.is_empty() && methods.iter().all(|it| most.methods.contains(it));
    let has_branch = |branch: &String| most.branches.iter().any(|most| matches_glob(most, branch));
    let may_resolve = |to| most.address.as_ref().is_some_and(|most| most.covers(to));
    most.host.covers(host)
        && most.port.covers(*port)
        && (most.methods.is_empty() || has_methods)
        && is_at_most(*git, most.git)
        && (most.git.is_none() || branches.iter().all(has_branch))
        && most.path.as_ref().is_none_or(|most| matches_glob(most, path.as_deref().unwrap_or("/*")))
        && address.as_ref().is_none_or(may_resolve)
        && (tls.is_none() || most.tls == *tls)
}

fn covers_privilege(wide: &Privilege, narrow: &Privilege) -> bool {
    match (wide, narrow) {
        (Privilege::Privileged, other) => !matches!(other, Privilege::HostNamespace(_)),
        (Privilege::Capability(name), Privilege::Capability(_)) if name == "ALL" => true,
        _ => wide == narrow,
    }
}

/// `None` is no limit.
fn is_at_most<T: PartialOrd>(value: Option<T>, most: Option<T>) -> bool {
    most.is_none_or(|most| value.is_some_and(|value| value <= most))
}

fn includes<T: PartialEq>(all_or_one: &Option<T>, other: &Option<T>) -> bool {
    all_or_one.is_none() || all_or_one == other
}
