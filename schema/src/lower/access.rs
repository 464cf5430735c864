//! The nodes that grant access: destinations, credentials and privileges.

use super::choices::{Choices, Layers};
use super::names;
use super::reader::Reader;
use crate::Spanned;
use crate::model::*;
use crate::syntax::{Node, Value};

pub(super) fn allow(node: &Node, reader: &mut Reader) -> Vec<Spanned<Allow>> {
    if let Some(kind) = node.property("registry") {
        if node.properties.len() > 1 || !node.arguments.is_empty() {
            let help = "put hosts and their limits in an `allow` of their own";
            reader.refuse(node.span, "`registry=` cannot be combined with other values", help);
        }
        let allow = reader.keyword(kind).map(|kind| node.span.with(Allow::Registry(kind.value)));
        return Vec::from_iter(allow);
    }
    if node.arguments.is_empty() {
        reader.refuse(node.span, "`allow` names no destination", "give a host, or `registry=`");
    }
    let access = HostAccess {
        host: Host::Any,
        port: port(node, reader).unwrap_or(Port::Number(443)),
        methods: reader.property(node, "methods", names::methods).map_or(vec![], |it| it.value),
        path: reader.property(node, "path", names::request_path).map(|path| path.value),
        git: node.property("git").and_then(|value| reader.keyword(value)).map(|git| git.value),
        branches: reader.property(node, "branches", names::branches).map_or(vec![], |it| it.value),
        address: reader.property(node, "address", names::address).map(|address| address.value),
        tls: node.property("tls").and_then(|value| reader.keyword(value)).map(|tls| tls.value),
    };
    let limit = ["methods", "path", "git"].into_iter().find(|key| node.property(key).is_some());
    if let Some(key) = limit.filter(|_| access.tls.is_some()) {
        let help = "the gateway cannot limit requests that it does not read, so remove one of them";
        reader.refuse(node.span, format!("`tls=opaque` cannot be combined with `{key}=`"), help);
    }
    if access.git.is_some() && !access.methods.is_empty() {
        let help = "remove `methods=`, or write two `allow` nodes";
        reader.refuse(node.span, "`git=` cannot be combined with `methods=`", help);
    }
    if let Some(list) = node.property("branches").filter(|_| access.git != Some(GitAccess::Push)) {
        let help = "add `git=push`, or remove `branches=`";
        reader.refuse(list.span, "`branches=` applies only to `git=push`", help);
    }
    let hosts = reader.arguments(node, "host", Host::parse).into_iter();
    hosts
        .map(|host| {
            let span = if node.arguments.len() == 1 { node.span } else { host.span };
            span.with(Allow::Host(HostAccess { host: host.value, ..access.clone() }))
        })
        .collect()
}

pub(super) fn deny(node: &Node, reader: &mut Reader) -> Vec<Spanned<Deny>> {
    let port = port(node, reader).unwrap_or(Port::Any);
    let hosts = reader.arguments(node, "host", Host::parse).into_iter();
    hosts.map(|host| host.span.with(Deny { host: host.value, port })).collect()
}

fn port(node: &Node, reader: &mut Reader) -> Option<Port> {
    let value = node.property("port")?;
    if value.value == Value::String("*".into()) {
        return Some(Port::Any);
    }
    port_number(value, reader).map(|number| Port::Number(number.value))
}

pub(super) fn port_number(value: &Spanned<Value>, reader: &mut Reader) -> Option<Spanned<u16>> {
    reader.integer(value, 1..=65_535)
}

pub(super) fn forward(node: &Node, reader: &mut Reader) -> Option<Spanned<Forward>> {
    let name = reader.argument(node, "name", names::identifier);
    let endpoint = reader.property(node, "host", names::endpoint);
    let guest_port = port_number(node.property("port")?, reader)?.value;
    let (host, host_port) = endpoint?.value;
    Some(node.span.with(Forward { name: name?.value, host, host_port, guest_port }))
}

pub(super) fn credential(node: &Node, reader: &mut Reader) -> Option<Spanned<Credential>> {
    let (mut from, mut ttl, mut during) =
        (Choices::default(), Choices::default(), Choices::default());
    let (mut inject, mut expose, mut scope) = (vec![], vec![], vec![]);
    for child in &node.children {
        match child.name.as_str() {
            "from" => from.offer("`from`", 0, source(child, reader)),
            "inject" => inject.extend(injection(child, reader)),
            "expose" => expose.extend(exposure(child, reader)),
            "scope" => scope.extend(reader.arguments(child, "scope", names::line)),
            "ttl" => ttl.offer("`ttl`", 0, reader.argument(child, "lifetime", Duration::parse)),
            "during" => during.offer("`during`", 0, reader.keyword_argument(child)),
            other => unreachable!("the grammar has no `{other}` in `credential`"),
        }
    }
    reader.require_child(node, &["from"]);
    reader.require_child(node, &["inject", "expose"]);
    let layers = Layers::default();
    let (from, ttl) = (from.one(&layers, reader), ttl.one(&layers, reader));
    let during = during.one(&layers, reader).map_or(Phase::Run, |phase| phase.value);
    let name = reader.argument(node, "name", names::identifier)?.value;
    Some(node.span.with(Credential { name, from: from?, inject, expose, scope, ttl, during }))
}

fn source(node: &Node, reader: &mut Reader) -> Option<Spanned<CredentialSource>> {
    let json = reader.property(node, "json", names::json_pointer);
    let key = reader.exactly_one(node, &["env", "file", "command"])?;
    if let Some(json) = json.as_ref().filter(|_| key != "file") {
        reader.refuse(json.span, "`json=` applies only to `file=`", "remove it");
    }
    Some(node.span.with(match key {
        "env" => CredentialSource::Env(reader.property(node, key, names::variable)?.value),
        "command" => CredentialSource::Command(reader.property(node, key, names::text)?.value),
        _ => CredentialSource::File {
            path: reader.host_path(node.property(key)?)?.value,
            json: json.map(|pointer| pointer.value),
        },
    }))
}

fn injection(node: &Node, reader: &mut Reader) -> Option<Spanned<Injection>> {
    let host = reader.argument(node, "host", Host::parse);
    let placeholder = reader.property(node, "as", names::variable).map(|name| name.value);
    let header = match reader.exactly_one(node, &["header", "bearer", "basic"])? {
        "header" => Header::Named(reader.property(node, "header", names::header)?.value),
        "basic" => Header::Basic { user: reader.property(node, "basic", names::line)?.value },
        _ => {
            let bearer = reader.flag(node.property("bearer")?)?;
            if !bearer.value {
                let help = "write `bearer=#true`, `header=` or `basic=`";
                reader.refuse(bearer.span, "`inject` needs a header to set", help);
            }
            Header::Bearer
        }
    };
    Some(node.span.with(Injection { host: host?.value, header, placeholder }))
}

fn exposure(node: &Node, reader: &mut Reader) -> Option<Spanned<Exposure>> {
    Some(node.span.with(match reader.exactly_one(node, &["env", "file"])? {
        "env" => Exposure::Env(reader.property(node, "env", names::variable)?.value),
        _ => Exposure::File(reader.property(node, "file", names::guest_path)?.value),
    }))
}

pub(super) fn privileges(node: &Node, reader: &mut Reader) -> Vec<Spanned<Privilege>> {
    let arguments = node.arguments.iter();
    match node.name.as_str() {
        "privileged" => vec![node.span.with(Privilege::Privileged)],
        "capability" => arguments.filter_map(|value| capability(value, reader)).collect(),
        "namespace" => {
            if node.properties.is_empty() {
                let help = "give `network=host`, `pid=host` or `ipc=host`";
                reader.refuse(node.span, "`namespace` needs a namespace to share", help);
            }
            let shared = Namespace::ALL.iter().filter_map(|&(key, namespace)| {
                reader.one_of(node.property(key)?, "namespace mode", &["host"])?;
                Some(node.span.with(Privilege::HostNamespace(namespace)))
            });
            shared.collect()
        }
        "seccomp" => arguments
            .filter_map(|value| reader.one_of(value, "seccomp mode", &["unconfined"]))
            .map(|_| node.span.with(Privilege::SeccompUnconfined))
            .collect(),
        "device" => {
            let devices = reader.arguments(node, "device", names::device).into_iter();
            devices.map(|path| path.span.with(Privilege::Device(path.value))).collect()
        }
        other => unreachable!("the grammar has no `{other}` in `privileges`"),
    }
}

fn capability(value: &Spanned<Value>, reader: &mut Reader) -> Option<Spanned<Privilege>> {
    let written = reader.text(value)?.to_uppercase();
    let name = Value::String(written.strip_prefix("CAP_").unwrap_or(&written).into());
    let valid: Vec<_> = names::CAPABILITIES.split(' ').collect();
    let before = reader.problems.len();
    let name = reader.one_of(&value.span.with(name), "capability", &valid);
    for problem in &mut reader.problems[before..] {
        problem.help.get_or_insert_with(|| "write one that `man 7 capabilities` lists".into());
    }
    Some(value.span.with(Privilege::Capability(name?)))
}
