//! The fields of each kind of grant and promise.

use std::fmt::Debug;

use envc_schema::grants::{Ability, Bind, Checkout, Confinement, Promise, Secret};
use envc_schema::model::{Allow, HostAccess, Port};
use serde_json::{Value, json};

/// The name of a variant, in lower case with `-` between its words.
pub(super) fn kind(variant: &impl Debug) -> String {
    let mut name = String::new();
    for letter in format!("{variant:?}").chars().take_while(char::is_ascii_alphanumeric) {
        if letter.is_ascii_uppercase() && !name.is_empty() {
            name.push('-');
        }
        name.push(letter.to_ascii_lowercase());
    }
    name
}

/// `null` where the kind and the description say all.
pub(super) fn of_grant(can: &Ability) -> Value {
    let secret = |it: &Secret| json!({ "credential": it.name, "ttl": it.ttl });
    match can {
        Ability::Bind(Bind { source, at, writable, .. }) => {
            json!({ "source": source.to_string(), "at": at, "writable": writable })
        }
        Ability::Clone(source) => json!({ "source": source.to_string() }),
        Ability::Volume(volume) => json!({ "at": volume.at, "writable": volume.writable }),
        Ability::Keep(path) | Ability::Collect(path) => json!({ "path": path }),
        Ability::Connect(allow) => destination(allow),
        Ability::Forward(to) => json!({ "host": to.host, "port": to.host_port }),
        Ability::JoinNetwork(it) => json!({ "name": it.name, "internal": it.is_internal }),
        Ability::Listen(it) => json!({ "address": it.address(), "port": it.port }),
        Ability::Borrow(it) | Ability::HoldSecret(it, _) => secret(it),
        Ability::UseSecret(it, host) => json!({ "credential": it.name, "host": host }),
        Ability::Scope(it, scope) => json!({ "credential": it.name, "scope": scope }),
        Ability::HoldVariable(it) => json!({ "name": it.name, "from": it.from }),
        Ability::RunUnasked(pattern) => json!({ "pattern": pattern }),
        Ability::Privilege(privilege) => json!({ "privilege": privilege }),
        Ability::SecurityOption(option) => json!({ "option": option }),
        Ability::Unrecorded(record) => json!({ "record": kind(record) }),
        Ability::Consume(what, most) => json!({ "resource": kind(what), "limit": most }),
        Ability::Pull(image) => json!({ "image": image }),
        Ability::Trust { source, key } => json!({ "source": source, "key": key.path }),
        Ability::Waive(waiver) => json!(waiver),
        _ => Value::Null,
    }
}

pub(super) fn of_promise(promise: &Promise, shows_values: bool) -> Value {
    match promise {
        Promise::Variable(it) if !shows_values => json!({ "name": it.name }),
        Promise::Command(_) | Promise::Setup(_) | Promise::Service(_) if !shows_values => {
            Value::Null
        }
        Promise::Variable(it) => json!(it),
        Promise::Command(words) => json!(words),
        Promise::Service(it) => json!(it),
        Promise::Isolation(it) => json!(it),
        Promise::User(it) => json!(it),
        Promise::HostPrivilege(it) | Promise::GuestPrivilege(it) => json!(it),
        Promise::Allow(allow) => destination(allow),
        Promise::Deny(it) => json!({ "host": it.host, "port": number(it.port) }),
        Promise::Forward(it) => json!(it),
        Promise::Publish(port) => json!(port),
        Promise::Credential(it) => json!(it.name),
        Promise::Renew(time) | Promise::EndExposure(time) | Promise::Timeout(time) => json!(time),
        Promise::Clone(Checkout { source, at }) | Promise::Bind(Checkout { source, at }) => {
            json!({ "source": source.to_string(), "at": at })
        }
        Promise::Mount(it) => {
            json!({ "source": it.source.to_string(), "at": it.at, "writable": it.writable })
        }
        Promise::Only(text)
        | Promise::Hide(text)
        | Promise::Protect(text)
        | Promise::Branch(text)
        | Promise::Collect(text)
        | Promise::Keep(text)
        | Promise::Setup(text) => json!(text),
        Promise::Cpus(count) => json!(count),
        Promise::Processes(count) => json!(count),
        Promise::Memory(bytes) | Promise::SharedMemory(bytes) | Promise::Disk(bytes) => {
            json!(bytes)
        }
        Promise::Confine(it @ (Confinement::Runtime(name) | Confinement::DropCapability(name))) => {
            json!({ "how": kind(it), "name": name })
        }
        Promise::Confine(it) => json!({ "how": kind(it) }),
        _ => Value::Null,
    }
}

fn destination(allow: &Allow) -> Value {
    match allow {
        Allow::Registry(registry) => json!({ "registry": registry }),
        Allow::Host(HostAccess { host, port, methods, path, git, branches, address, tls }) => {
            json!({
                "host": host, "port": number(*port), "methods": methods, "path": path, "git": git,
                "branches": branches, "address": address, "tls": tls,
            })
        }
    }
}

fn number(port: Port) -> Option<u16> {
    if let Port::Number(number) = port { Some(number) } else { None }
}
