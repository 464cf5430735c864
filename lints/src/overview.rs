//! What each environment's agent can reach, harmless or not, for a report over many repositories.

use envc_schema::Span;
use envc_schema::grants::{Ability, Actor, Secret};
use envc_schema::model::{Allow, CredentialSource, Date, Definition, Host};
use jiff::tz::TimeZone;

use crate::Inputs;
use crate::agents::hosts::{destinations, in_command};
use crate::context::Context;
use crate::reach::secrets::Origin;
use crate::reach::{Path, of_agent};
use crate::rules::{date_of, is_in_future};
use crate::services::Services;
use crate::words::privilege_name;

pub struct Overview {
    pub name: String,
    pub span: Span,
    pub form: Form,
    pub reach: Vec<Reached>,
    /// The date of the oldest locked packages. `None` if the lock does not vouch for one.
    pub packages_from: Option<Date>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Definition,
    Container,
    /// An agent's own settings or a CI job, neither of which has a guest.
    Unconfined,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ReachedKind {
    Host,
    Credential,
    Mount,
    Privilege,
}

pub struct Reached {
    pub kind: ReachedKind,
    /// The same in every repository that reaches the same thing.
    pub name: String,
    /// Such as "writes".
    pub how: String,
    /// The secrets and the programs of the host that a mount gives.
    pub leads_to: Vec<String>,
    pub cause: Span,
}

/// One for each environment that an agent runs in, so none for a database beside it.
pub fn overview(definition: &Definition, inputs: &Inputs) -> Vec<Overview> {
    let services = Services::new(definition, inputs.sources, inputs.checkout);
    let own = (0..definition.environments.len()).filter(|at| !services.all[*at].is_neighbour());
    let describe = |index| {
        let cx = &Context::new(definition, &services, index, inputs);
        let form = match (cx.agent(), cx.container()) {
            (Some(_), _) => Form::Unconfined,
            (None, Some(_)) => Form::Container,
            (None, None) => Form::Definition,
        };
        let mut reach = from_graph(cx);
        reach.extend(from_grants(cx));
        reach.extend(from_settings(cx));
        let name = &cx.environment.name;
        let packages_from = packages_from(cx);
        Overview { name: name.value.clone(), span: name.span, form, reach, packages_from }
    };
    own.map(describe).collect()
}

fn reached(kind: ReachedKind, how: &str, name: impl ToString, cause: Span) -> Reached {
    let mut name = name.to_string();
    if kind == ReachedKind::Mount && name == "." {
        name = "the repository".into();
    }
    Reached { kind, name, how: how.into(), leads_to: Vec::new(), cause }
}

fn from_graph(cx: &Context) -> Vec<Reached> {
    use ReachedKind::*;
    let (graph, mut all) = (&cx.reach, Vec::new());
    for path in of_agent(&graph.connections) {
        let is_push = |push: &Path<_>| push.cause == path.cause && push.end() == path.end();
        let how: String = match (path.to.git, &path.to.methods[..]) {
            _ if graph.pushes.iter().any(is_push) => "pushes to".into(),
            (Some(_), _) => "uses git at".into(),
            (None, []) => "connects to".into(),
            (None, methods) => format!("sends {} to", methods.join(", ")),
        };
        all.push(reached(Host, &how, path.end(), path.cause));
    }
    for path in of_agent(&graph.exits) {
        // An exit through a connection is that connection again.
        if !all.iter().any(|known| known.name == path.end()) {
            all.push(reached(Host, "sends data to", path.end(), path.cause));
        }
    }
    let (controls, secrets) = (of_agent(&graph.controls), of_agent(&graph.secrets));
    for path in &secrets {
        let name = match path.to.origin {
            // Its grant says where it comes from.
            Origin::ExposedFile | Origin::ExposedVariable => continue,
            Origin::Passed => format!("${}", path.to.what),
            _ => path.end(),
        };
        all.push(reached(Credential, "reads", name, path.cause));
    }
    for path in of_agent(&graph.folders) {
        let mut leads_to = ends(&controls, path.cause);
        leads_to.extend(ends(&secrets, path.cause));
        leads_to.dedup();
        let how = match path.to.bind.writable {
            _ if path.to.bind.written.to_string().ends_with(".sock") => "connects to",
            true => "writes",
            false => "reads",
        };
        all.push(Reached { leads_to, ..reached(Mount, how, &path.to.bind.written, path.cause) });
    }
    all.extend(controls.iter().map(|path| reached(Privilege, "controls", path.end(), path.cause)));
    for path in of_agent(&graph.privileges) {
        all.push(reached(Privilege, "holds", privilege_name(path.to).replace('`', ""), path.cause));
    }
    all
}

fn ends<T>(paths: &[&Path<T>], cause: Span) -> Vec<String> {
    paths.iter().filter(|path| path.cause == cause).map(|path| path.end()).collect()
}

/// What the graph has no path for, since it leads no further.
fn from_grants(cx: &Context) -> Vec<Reached> {
    use ReachedKind::{Credential, Mount, Privilege};
    let grants = cx.grants().filter(|grant| grant.who == Actor::Agent);
    let each = grants.filter_map(|grant| {
        let (kind, how, name): (_, String, String) = match &grant.can {
            Ability::Connect(Allow::Registry(kind)) => {
                (ReachedKind::Host, "installs from".into(), format!("the {kind} registry"))
            }
            Ability::UseSecret(secret, Host::Any) => (Credential, "uses".into(), source(secret)),
            Ability::UseSecret(secret, at) => (Credential, format!("uses at {at}"), source(secret)),
            Ability::HoldSecret(secret, _) => (Credential, "reads".into(), source(secret)),
            Ability::Clone(source) => (Mount, "reads a clone of".into(), source.to_string()),
            Ability::ReadCopy(path) => (Mount, "reads a copy of".into(), path.to_string()),
            Ability::Root => (Privilege, "runs as".into(), "root".into()),
            Ability::Sudo => (Privilege, "can become".into(), "root".into()),
            Ability::RunOnHost(_) => (Privilege, "depends on".into(), "a host command".into()),
            Ability::Unknown(_) => (Privilege, "may have".into(), "what envc cannot see".into()),
            _ => return None,
        };
        Some(reached(kind, &how, name, grant.cause))
    });
    each.collect()
}

fn from_settings(cx: &Context) -> Vec<Reached> {
    let mut all = Vec::new();
    for setting in cx.settings() {
        let mut add = |how: &str, name: String| {
            all.push(reached(ReachedKind::Host, how, name, setting.span));
        };
        let hosts = destinations(&setting.value);
        if hosts.is_none() {
            add("connects to", "an address that envc cannot read".into());
        }
        for host in hosts.into_iter().flatten() {
            add(
                "connects to",
                if host == Host::Any { "any host".into() } else { host.to_string() },
            );
        }
        for host in in_command(&setting.value) {
            add("runs a command that names", host.to_string());
        }
    }
    all
}

/// Each definition has its own name for a credential. A command may hold a secret, so it is not shown.
fn source(secret: &Secret) -> String {
    match &secret.from {
        CredentialSource::Env(variable) => format!("${variable}"),
        CredentialSource::File { path, .. } => path.to_string(),
        CredentialSource::Command(_) => format!("{}, from a command", secret.name),
    }
}

fn packages_from(cx: &Context) -> Option<Date> {
    let base = cx.environment.image.base.as_ref().filter(|_| cx.container().is_none())?;
    let dates = cx.locked().map(|entry| {
        let date = TimeZone::UTC.to_datetime(date_of(entry, base)?).date();
        (!is_in_future(date, cx.today)).then_some(date)
    });
    // `None` is the least, so one platform of unknown age makes the whole unknown.
    dates.min().flatten()
}
