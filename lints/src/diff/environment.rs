//! The facts of an environment. The model is taken apart field by field, so that a new field
//! does not compile until `diff` knows what it means.

use envc_schema::model::*;
use envc_schema::{Files, Span, Spanned};

use super::fact::{Fact, Grant, Restriction};
use super::files::{Real, binds, patterns};
use super::image::contents;
use crate::hosts::with_shared_branch;

pub(super) const AGENT: &str = "agent";

/// The default limits are shares of the machine, which a diff does not know. A written limit above
/// these is taken to lift the default.
const LARGE_MEMORY: u64 = 64 << 30;
const LARGE_DISK: u64 = 1 << 40;
const MANY_PROCESSES: u32 = 32_768;

pub(super) fn facts(environment: &Environment, real: Real, files: &dyn Files) -> Vec<Fact> {
    let Environment {
        name: _,
        description: _,
        image,
        isolation,
        user,
        env,
        services,
        setup,
        command,
        workspace,
        mounts: _,
        keep,
        network,
        credentials,
        handoff: handoff @ Handoff { branch, collect },
        audit: Audit { commands, reads, network: connections },
        resources: Resources { cpus, memory, processes, shm, disk, timeout },
        privileges,
        waivers,
        // No environment with one is built or run.
        todos: _,
        container: _,
        written: _,
        extent: _,
    } = environment;
    let mut facts = binds(environment, real);
    patterns(workspace, real, &mut facts);
    reach(network, handoff, &mut facts);
    contents(image, files, &mut facts);
    credentials.iter().for_each(|each| credential(each, &mut facts));
    facts.extend(privileges.iter().flat_map(privilege));
    facts.extend(waivers.iter().map(waiver));
    facts.extend(isolation.iter().map(|vm| {
        let restriction = Restriction::OneOf { kind: "isolation", which: None };
        Fact::restriction(restriction, "runs only in a VM".into(), vm.span)
    }));
    facts.push(match user.uid {
        0 => Fact::exact("run as root".into(), user.span).drawn("runs as", "root"),
        _ => Fact::setting("the user", (&user.name, user.uid), user.span)
            .told(format!("the user `{}`", user.name)),
    });
    facts.extend(
        keep.iter()
            .map(|path| Fact::exact(format!("keep `{}` between runs", path.value), path.span)),
    );
    facts.extend(
        collect
            .iter()
            .map(|path| Fact::exact(format!("hand `{}` to the host", path.value), path.span)),
    );
    for (what, switch) in
        [("run commands", commands), ("read files", reads), ("make connections", connections)]
    {
        let off = switch.iter().filter(|switch| !switch.value);
        facts.extend(off.map(|switch| Fact::exact(format!("{what} with no record"), switch.span)));
    }
    let size = |bytes: &u64| (*bytes as f64, format!("{} MiB", bytes.div_ceil(1 << 20)));
    facts.extend([
        up_to("use CPUs", cpus, |count| (*count, count.to_string())),
        up_to("use shared memory", shm, size),
        up_to("run", timeout, duration),
    ]);
    // Other formats have no defaults.
    let has_defaults = environment.container.is_none();
    let count = |count: &u32| (f64::from(*count), count.to_string());
    facts.extend(share("use memory", memory, size, has_defaults.then_some(LARGE_MEMORY)));
    facts.extend(share(
        "start processes",
        processes,
        count,
        has_defaults.then_some(MANY_PROCESSES),
    ));
    facts.extend(share("use disk space", disk, size, has_defaults.then_some(LARGE_DISK)));

    facts.extend(
        env.iter()
            .map(|v| Fact::setting(format!("the variable `{}`", v.name), &v.value.value, v.span)),
    );
    facts.extend(
        command.iter().map(|command| Fact::setting("the command", &command.value, command.span)),
    );
    facts.extend(setup.iter().map(|line| Fact::setting("a setup command", &line.value, line.span)));
    facts.extend(
        branch.iter().map(|branch| Fact::setting("the branch", &branch.value, branch.span)),
    );
    for service in services {
        let commands = (&service.run.value, service.ready.as_deref());
        facts.push(Fact::setting(
            format!("the service `{}`", service.name),
            commands,
            service.span,
        ));
    }
    facts
}

/// A limit that has a default, if `large` is given. The default may be more than any written one.
fn share<T: PartialOrd>(
    what: &str,
    limit: &Option<Spanned<T>>,
    measure: impl Fn(&T) -> (f64, String),
    large: Option<T>,
) -> Vec<Fact> {
    let fact = up_to(what, limit, measure);
    match (limit, large) {
        (None, Some(_)) => vec![fact.told(format!("{what} up to the default for the machine"))],
        (Some(limit), Some(large)) if limit.value > large => {
            vec![
                fact,
                Fact::exact(format!("{what} beyond the default for most machines"), limit.span),
            ]
        }
        _ => vec![fact],
    }
}

pub(super) fn duration(time: &Duration) -> (f64, String) {
    (time.0 as f64, time.to_string())
}

pub(super) fn up_to<T>(
    what: &str,
    limit: &Option<Spanned<T>>,
    measure: impl Fn(&T) -> (f64, String),
) -> Fact {
    let (most, shown) = limit.as_deref().map(measure).unzip();
    let text = shown
        .map_or(format!("{what} with no written limit"), |shown| format!("{what} up to {shown}"));
    Fact::grant(
        Grant::UpTo { kind: what.into(), most },
        text,
        limit.as_ref().map(|limit| limit.span),
    )
}

pub(super) fn waiver(waiver: &Spanned<Waiver>) -> Fact {
    let Waiver { rule, reason: _, on, until, file } = &waiver.value;
    let mut text = format!("pass the check despite `{rule}`");
    text.extend(on.iter().map(|on| format!(" on `{on}`")));
    text.extend(file.iter().map(|file| format!(" in `{file}`")));
    text += &until.map_or(", with no end".into(), |until| format!(" until {until}"));
    Fact::grant(Grant::Waiver(waiver.value.clone()), text, waiver.span)
}

fn reach(network: &Network, handoff: &Handoff, facts: &mut Vec<Fact>) {
    let Network { allow, deny, forward, publish } = network;
    let is_open = |allow: &&Spanned<Allow>| !matches!(&allow.value, Allow::Host(to) if network.denies(&to.host, to.port));
    facts.extend(allow.iter().filter(is_open).map(|allow| match &allow.value {
        Allow::Host(to) => {
            connect(AGENT, "", &allow.span.with(Allow::Host(with_shared_branch(to, handoff))))
        }
        Allow::Registry(_) => connect(AGENT, "", allow),
    }));
    for deny in deny {
        let port = if deny.port == Port::Any { String::new() } else { format!(":{}", deny.port) };
        facts.push(Fact::restriction(
            Restriction::Deny(deny.value.clone()),
            format!("denies `{}{port}`", deny.host),
            deny.span,
        ));
    }
    for Spanned { value: Forward { name: _, host, host_port, guest_port: _ }, span } in forward {
        let text = format!("connect to `{host}:{host_port}` through the host");
        facts.push(Fact::exact(text, *span).drawn("connects to", format!("{host}:{host_port}")));
    }
    facts.extend(
        publish.iter().map(|port| published(&port.to_string(), Some("127.0.0.1"), port.span)),
    );
}

pub(super) fn published(port: &str, address: Option<&str>, span: Span) -> Fact {
    let address = address.filter(|address| !["0.0.0.0", "::", ""].contains(address));
    let on = address.map_or("every address of the host".into(), |address| format!("`{address}`"));
    let grant = Grant::OneOf { kind: format!("port {port}"), which: address.map(Into::into) };
    Fact::grant(grant, format!("serve port {port} on {on}"), span)
        .drawn("serves", format!("port {port}"))
}

/// `lead` comes before the verb, as in "let a build step".
pub(super) fn connect(by: &'static str, lead: &str, allow: &Spanned<Allow>) -> Fact {
    let (target, limits) = match &allow.value {
        Allow::Registry(kind) => (format!("the {kind} registry"), Vec::new()),
        Allow::Host(HostAccess { host, port, methods, path, git, branches, address }) => {
            let mut methods = methods.clone();
            methods.sort();
            let limits = [
                (!methods.is_empty()).then(|| methods.join(" ")),
                path.as_ref().map(|path| format!("`{path}`")),
                git.map(|git| match git {
                    GitAccess::Fetch => "git fetch".into(),
                    GitAccess::Push if branches.is_empty() => {
                        "git push to the task's branch".into()
                    }
                    GitAccess::Push => {
                        format!("git push to the task's branch and `{}`", branches.join(" "))
                    }
                }),
                address.as_ref().map(|address| format!("at `{address}`")),
            ];
            let port = if *port == Port::Number(443) { String::new() } else { format!(":{port}") };
            let target = match format!("`{host}{port}`") {
                // Unlike a route, this leaves out private addresses.
                all if all == "`*:*`" && address.is_none() => "any public host and port".into(),
                target => target,
            };
            (target, limits.into_iter().flatten().collect())
        }
    };
    let limits =
        if limits.is_empty() { String::new() } else { format!(" ({})", limits.join(", ")) };
    let text = format!("{lead}connect to {target}{limits}");
    let fact = Fact::grant(Grant::Connect { by, allow: allow.value.clone() }, text, allow.span);
    if by == AGENT {
        fact.drawn("connects to", format!("{target}{limits}").replace('`', ""))
    } else {
        fact
    }
}

fn credential(credential: &Spanned<Credential>, facts: &mut Vec<Fact>) {
    let Credential { name, from, inject, expose, scope, ttl, during } = &credential.value;
    let origin = match &from.value {
        CredentialSource::Env(variable) => format!("`${variable}`"),
        CredentialSource::File { path, json: _ } => format!("`{path}`"),
        CredentialSource::Command(line) => {
            facts.push(host_command(line, from.span));
            "a command".into()
        }
    };
    let (source, ttl) = (source_key(from, *during), ttl.as_deref().copied());
    let life = ttl.map_or("with no end".into(), |ttl| format!("for {ttl}"));
    let what = format!(
        "the credential `{name}` from {origin}{}",
        if *during == Phase::Build { " in the build" } else { "" }
    );
    for injection in inject {
        let Injection { host, header, placeholder } = &injection.value;
        let grant = Grant::Credential { source: source.clone(), host: Some(host.clone()), ttl };
        facts.push(
            Fact::grant(grant, format!("use {what} at `{host}` {life}"), injection.span)
                .drawn("uses", format!("{name} at {host}")),
        );
        facts.push(Fact::setting(
            format!("how `{name}` is sent to `{host}`"),
            (header, placeholder),
            injection.span,
        ));
    }
    for exposure in expose {
        let grant = Grant::Credential { source: source.clone(), host: None, ttl };
        facts.push(
            Fact::grant(grant, format!("read {what} {life}"), exposure.span).drawn("holds", name),
        );
    }
    let scoped = |which: Option<String>, text, span| {
        Fact::grant(Grant::OneOf { kind: source.clone(), which }, text, span)
    };
    facts.extend(
        scope.iter().map(|s| {
            scoped(Some(s.value.clone()), format!("use `{name}` for `{}`", s.value), s.span)
        }),
    );
    if scope.is_empty() {
        facts.push(scoped(None, format!("use `{name}` with no stated scope"), credential.span));
    }
}

pub(super) fn source_key(from: &CredentialSource, during: Phase) -> String {
    format!("{from:?} during {during}")
}

/// The line is not quoted, since it may hold a secret.
pub(super) fn host_command(line: &str, span: Span) -> Fact {
    let program = line.split_whitespace().find(|word| !word.contains('=')).unwrap_or_default();
    let text = format!("have the host run a `{program}` command");
    Fact::grant(Grant::Exact(format!("host: {line}")), text, span)
        .drawn("has the host run", program)
}

fn privilege(privilege: &Spanned<Privilege>) -> Vec<Fact> {
    let what = match &privilege.value {
        Privilege::Privileged => "every privilege".into(),
        Privilege::Capability(name) => format!("the capability {name}"),
        Privilege::HostNamespace(namespace) => format!("the host's {namespace} namespace"),
        Privilege::SeccompUnconfined => "every system call".into(),
        Privilege::Device(path) => format!("the device `{path}`"),
    };
    let grant = Grant::Privilege(privilege.value.clone());
    let fact = Fact::grant(grant, format!("use {what}"), privilege.span)
        .drawn("holds", what.replace('`', ""));
    let is_routed = privilege.value == Privilege::HostNamespace(Namespace::Network);
    [fact].into_iter().chain(is_routed.then(|| route(privilege.span))).collect()
}

pub(super) fn route(span: Span) -> Fact {
    Fact::grant(Grant::Route { by: AGENT }, "connect to any host", span)
        .drawn("connects to", "any host")
}
