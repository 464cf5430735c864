//! What the guest can reach: files, hosts, secrets and privileges. The two forms differ here.

use std::collections::BTreeSet;

use envc_schema::Span;
use envc_schema::model::*;
use envc_schema::shell::Script;
use envc_schema::syntax::{block, quoted};

use super::commands::Reach;
use super::{Converter, free_name};
use crate::init::draft::quoted_if_odd;

const BEARER: &str = "bearer=#true";
const GITHUB: &str = "api.github.com";
/// A variable, the host that its secret is for, and how a request carries it.
const KEYS: [(&str, &str, &str); 7] = [
    ("ANTHROPIC_API_KEY", "api.anthropic.com", "header=x-api-key"),
    ("CLAUDE_CODE_OAUTH_TOKEN", "api.anthropic.com", BEARER),
    ("GEMINI_API_KEY", "generativelanguage.googleapis.com", "header=x-goog-api-key"),
    ("GH_TOKEN", GITHUB, BEARER),
    ("GITHUB_TOKEN", GITHUB, BEARER),
    ("OPENAI_API_KEY", "api.openai.com", BEARER),
    ("OPENROUTER_API_KEY", "openrouter.ai", BEARER),
];
/// An agent's package, and the key that takes the place of its login.
const AGENTS: [(&str, &str); 3] = [
    ("@anthropic-ai/claude-code", "ANTHROPIC_API_KEY"),
    ("@google/gemini-cli", "GEMINI_API_KEY"),
    ("@openai/codex", "OPENAI_API_KEY"),
];
/// A label in the name of a public package source.
const SOURCES: [(&str, Registry); 6] = [
    ("crates", Registry::Cargo),
    ("npmjs", Registry::Npm),
    ("pypi", Registry::Python),
    ("pythonhosted", Registry::Python),
    ("rubygems", Registry::Gem),
    ("yarnpkg", Registry::Npm),
];

impl Converter<'_> {
    pub(super) fn credential(&mut self, name: &str, from: &str) {
        let (source, guest) = (quoted_if_odd(from), quoted_if_odd(name));
        let mut lines = vec![format!("from env={source}")];
        match KEYS.into_iter().find(|(known, ..)| *known == name) {
            _ if !self.request.is_safe => lines.push(format!("expose env={guest}")),
            Some((_, host, _)) if self.injected.contains(&host) => {
                return self.draft.note(format!("{name} is left out, as {host} gets another key."));
            }
            Some((_, host, way)) => {
                self.injected.push(host);
                self.draft.add(format!("network {{ {} }}", narrowest(host)));
                lines.push(format!("inject {} {way} as={guest}", quoted(host)));
                lines.extend((host != GITHUB).then(|| String::from(r#"scope "inference""#)));
                lines.push(r#"ttl "8h""#.into());
            }
            None => {
                return self.draft.todo(format!(
                    "{name} is left out: if it is needed, `inject` it for its host in a `credential`"
                ));
            }
        }
        let name = quoted(&free_name(name, &mut BTreeSet::new()));
        self.draft.add(block(&format!("credential {name}"), &lines));
    }

    /// The safe form mounts no login, so an agent needs a key.
    pub(super) fn agent_keys(&mut self) {
        for (package, key) in AGENTS {
            let is_installed = self.image.tools.iter().any(|tool| tool.starts_with(package));
            let has_key = KEYS.iter().any(|it| it.0 == key && self.injected.contains(&it.1));
            if self.request.is_safe && is_installed && !has_key {
                self.credential(key, key);
            }
        }
    }

    pub(super) fn storage(&mut self) {
        let Environment { workspace, mounts, .. } = self.environment;
        // A Compose service names no workspace, but may bind the repository or a clone's place.
        let is_repository =
            |path: &HostPath| *workspace.mode == WorkspaceMode::Clone && *path == *workspace.source;
        let writable = || mounts.iter().filter(|mount| mount.writable);
        let own = writable()
            .find(|it| it.at == *workspace.at)
            .or(writable().find(|it| is_repository(&it.source)));
        let (source, mode) = own
            .map_or((&*workspace.source, *workspace.mode), |it| (&it.source, WorkspaceMode::Bind));
        let is_taken = own.is_none() && mounts.iter().any(|mount| mount.at == *workspace.at);
        let at = if is_taken { "/clone" } else { own.map_or(&workspace.at.value, |it| &it.at) };
        let is_safe = self.request.is_safe;
        let is_inside = |path: &HostPath| path.anchor == Anchor::Repository && !path.escapes();
        let mode = if is_safe { WorkspaceMode::Clone } else { mode };
        let source = if is_safe && !is_inside(source) { &workspace.source.value } else { source };
        self.draft.add(format!("workspace {} at={} mode={mode}", self.path(source), quoted(at)));
        for mount in mounts.iter().filter(|mount| mount.at != at) {
            if is_safe && (mount.writable || !is_inside(&mount.source)) {
                self.draft
                    .note(format!("The mount of {} at {} is left out.", mount.source, mount.at));
                continue;
            }
            let rights = if mount.writable { " writable=#true" } else { "" };
            let (source, at) = (self.path(&mount.source), quoted(&mount.at));
            self.draft.add(format!("mount {source} at={at}{rights}"));
        }
        let bound = (*workspace.mode == WorkspaceMode::Bind).then_some(&workspace.at.value);
        let container = self.container;
        for Volume { kind, at, .. } in container.volumes.iter().map(|it| &it.value) {
            let mut binds = mounts.iter().map(|it| &it.at).chain(bound);
            let covers = binds.any(|outer| std::path::Path::new(at).starts_with(outer));
            match kind {
                VolumeKind::Named { name, .. } => self.lose(format!("The volume `{name}` at {at} outlived the container: `keep` it for one task, or build it into the image")),
                _ if covers && !is_safe => self.draft.todo(format!("A volume covered {at}: `hide` it, or use `mode=clone`")),
                _ => {}
            }
        }
    }

    /// Whether `allow` lines take the place of the open network.
    pub(super) fn has_listed_hosts(&self) -> bool {
        self.request.is_safe || self.firewall.as_ref().is_some_and(|it| it.always_closes)
    }

    pub(super) fn is_firewall(&self, hook: Span) -> bool {
        self.firewall.as_ref().is_some_and(|it| it.span == hook)
    }

    pub(super) fn network(&mut self) {
        let Container { networks, ports, joined, extra_hosts, .. } = self.container;
        let joins = joined.iter().any(|it| it.0 == Namespace::Network);
        if joins || networks.iter().any(|network| !network.is_internal) {
            match self.has_listed_hosts() {
                true => self.list_hosts(),
                false => self.draft.add(r#"network { allow "*" port="*" }"#.into()),
            }
        }
        for network in networks.iter().filter(|network| network.is_internal) {
            let way = "`allow` or `forward` what it needs";
            let text = format!("It reached others on the network `{}`: {way}", network.name);
            if self.databases.is_empty() { self.draft.todo(text) } else { self.draft.note(text) }
        }
        for PublishedPort { port, .. } in ports.iter().map(|it| &it.value) {
            match port.parse::<u16>() {
                Ok(port) => self.draft.add(format!("network {{ publish {port} }}")),
                Err(_) => {
                    self.draft.todo(format!("It published {port}: write each port after `publish`"))
                }
            }
        }
        for (kind, name) in joined.iter().map(|it| &it.value) {
            if self.databases.iter().all(|database| database.host != *name) {
                self.lose(format!("It shared the {kind} namespace of `{name}`, which no task can"));
            }
        }
        for (name, address) in extra_hosts.iter().map(|it| &it.value) {
            self.lose(format!("The name {name} led to {address}: `forward` that service"));
        }
    }

    fn list_hosts(&mut self) {
        let (is_safe, mut lines) = (self.request.is_safe, Vec::new());
        if let Some(firewall) = &self.firewall {
            for (host, port) in &firewall.allowed {
                match (host, port) {
                    (Host::Name(name), Port::Number(443)) if is_safe => lines.push(narrowest(name)),
                    (Host::Name(name), _) if name.contains('.') => lines.push(allow(host, *port)),
                    (Host::Below(_), _) => lines.push(allow(host, *port)),
                    _ => self.draft.todo(format!(
                        "The firewall let it reach {host}: `allow` or `forward` what it needs there"
                    )),
                }
            }
            for port in &firewall.open_ports {
                match port.parse::<u16>() {
                    _ if is_safe => {
                        self.draft.note(format!("Port {port} is no longer open to every host."))
                    }
                    Ok(number) => lines.push(allow(&Host::Any, Port::Number(number))),
                    Err(_) => self.draft.todo(format!("The firewall left port {port} open")),
                }
            }
        }
        for hook in self.container.hooks.iter().filter(|_| is_safe) {
            lines.extend(Reach::of(&Script::parse(&hook.1), &|_| None).allow);
        }
        lines.iter().for_each(|line| self.draft.add(format!("network {{ {line} }}")));
        self.draft
            .note("It reaches only what is allowed. `envc suggest` shows what a task lacked.");
    }

    pub(super) fn privileges(&mut self) {
        let environment = self.environment;
        let replaces_firewall = self.firewall.is_some() && self.has_listed_hosts();
        for privilege in &environment.privileges {
            let line = match &privilege.value {
                Privilege::Capability(name)
                    if replaces_firewall && (name == "NET_ADMIN" || name == "NET_RAW") =>
                {
                    continue;
                }
                Privilege::Privileged => "privileged".into(),
                Privilege::Capability(name) => format!("capability {}", quoted_if_odd(name)),
                Privilege::HostNamespace(kind) => format!("namespace {kind}=host"),
                Privilege::SeccompUnconfined => "seccomp unconfined".into(),
                Privilege::Device(path) => format!("device {}", quoted(path)),
            };
            match self.request.is_safe {
                true => self.draft.note(format!("The privilege `{line}` is left out.")),
                false => self.draft.add(format!("privileges {{ {line} }}")),
            }
        }
    }
}

fn allow(host: &Host, port: Port) -> String {
    let host = quoted(&host.to_string());
    match port {
        Port::Number(443) => format!("allow {host}"),
        Port::Number(number) => format!("allow {host} port={number}"),
        Port::Any => format!("allow {host} port=\"*\""),
    }
}

/// Without uploads, where a host takes them for any account.
fn narrowest(host: &str) -> String {
    match SOURCES.into_iter().find(|(label, _)| host.rsplit('.').nth(1) == Some(*label)) {
        Some((_, registry)) => format!("allow registry={registry}"),
        None if host == "github.com" => format!("allow {} git=fetch", quoted(host)),
        None if host == GITHUB => format!("allow {} methods=\"GET HEAD\"", quoted(host)),
        None => format!("allow {}", quoted(host)),
    }
}
