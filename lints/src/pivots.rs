//! Joins the services' reach graphs: which of them an agent can get to for a right that it lacks.
//!
//! Services meet in what they share, not in pairs, so one search for each right visits every
//! service and every shared thing once.

use std::collections::{BTreeMap, VecDeque};

use envc_schema::Span;
use envc_schema::model::{HostPath, Namespace, Severity, VolumeKind};

use crate::context::Context;
use crate::places::ancestor;
use crate::reach::{Edge, Path, Reach, Step, of_agent};
use crate::services::Kind;

/// The most valuable first.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Right {
    Runtime,
    /// Any other hold on the host: a privilege, a socket or a broad mount.
    Privilege,
    Secret,
    Egress,
}

/// A way from an agent to a service, and on to one of that service's rights.
pub(crate) struct Pivot {
    pub right: Right,
    /// The agent's index among the services.
    pub agent: usize,
    /// From the agent to the right.
    pub steps: Vec<Step>,
    /// What grants the right.
    pub cause: Span,
    /// Where the service has the shared files, if the last step is through files.
    pub files_at: Option<String>,
}

/// For each service, the ways to it.
pub(crate) type Pivots = Vec<Vec<Pivot>>;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Shared {
    Network(String),
    HostNetwork,
    /// By its owner's name.
    Namespace(Namespace, String),
    Volume(String),
    /// Met by whoever writes this path and whoever mounts it or a part of it.
    Folder(HostPath),
    /// Met by whoever mounts this path and whoever writes a part of it.
    PartOf(HostPath),
}

/// What a service can act on, and what it is exposed to, each with its place in the guest.
#[derive(Default)]
struct Contacts {
    acts_on: Vec<(Shared, Step)>,
    exposed_to: Vec<(Shared, Option<String>)>,
}

pub(crate) fn find(contexts: &[Context]) -> Pivots {
    let mut pivots: Pivots = contexts.iter().map(|_| Vec::new()).collect();
    if contexts.len() < 2 || contexts[0].container().is_none() {
        return pivots;
    }
    let contacts: Vec<_> = contexts.iter().map(contacts).collect();
    let mut exposed = BTreeMap::<_, Vec<_>>::new();
    for (index, contacts) in contacts.iter().enumerate() {
        for (shared, at) in &contacts.exposed_to {
            exposed.entry(shared).or_default().push((index, at));
        }
    }
    let is_agent_named = contexts.iter().any(|cx| cx.service.is_neighbour());
    let may_be_agent = |cx: &Context| {
        !cx.service.is_neighbour() && (is_agent_named || cx.service.kind() != Kind::DataStore)
    };
    for right in [Right::Runtime, Right::Privilege, Right::Secret, Right::Egress] {
        let mut held: Vec<_> = contexts.iter().map(|cx| holding(cx, right)).collect();
        // One secret or privilege does not stand in for another. Where every service may be the
        // agent's, though, each one's own findings have said so already.
        let gains =
            |index: usize| held[index].is_none() || (right != Right::Egress && is_agent_named);
        let mut is_reached: Vec<_> = (contexts.iter().enumerate())
            .map(|(index, cx)| may_be_agent(cx) && gains(index))
            .collect();
        let agents = (0..contexts.len()).filter(|index| is_reached[*index]);
        let mut pending: VecDeque<_> = agents.map(|index| (index, index, Vec::new())).collect();
        let mut unvisited = exposed.clone();
        while let Some((agent, from, way)) = pending.pop_front() {
            for (shared, step) in &contacts[from].acts_on {
                for (to, at) in unvisited.remove(shared).unwrap_or_default() {
                    if std::mem::replace(&mut is_reached[to], true) {
                        continue;
                    }
                    let edge = if at.is_some() { Edge::UsedBy } else { Edge::Reaches };
                    let name = format!("service {}", contexts[to].environment.name.value);
                    let way = [way.clone(), vec![step.clone(), (edge, name)]].concat();
                    if let Some((cause, rest)) = held[to].take() {
                        let (steps, files_at) = ([way.clone(), rest].concat(), at.clone());
                        pivots[to].push(Pivot { right, agent, steps, cause, files_at });
                    }
                    if contexts[to].service.kind() == Kind::Relay {
                        pending.push_back((agent, to, way));
                    }
                }
            }
        }
    }
    pivots
}

/// The line that gives a service a right, and the path to it in the service's own graph.
type Holding = (Span, Vec<Step>);

fn holding(cx: &Context, right: Right) -> Option<Holding> {
    let Reach { privileges, controls, folders, secrets, exits, .. } = &cx.reach;
    let controls =
        |is_runtime| worst(controls, Severity::Error, |to| to.is_runtime() == is_runtime);
    match right {
        Right::Runtime => controls(true),
        Right::Privilege => worst(privileges, Severity::Error, |_| true)
            .or_else(|| controls(false))
            .or_else(|| worst(folders, Severity::Error, |_| true)),
        Right::Secret => worst(secrets, Severity::Warning, |_| true),
        Right::Egress => worst(exits, Severity::Error, |_| true),
    }
}

fn worst<T>(paths: &[Path<T>], least: Severity, fits: impl Fn(&T) -> bool) -> Option<Holding> {
    let path = of_agent(paths).into_iter().find(|it| it.risk >= Some(least) && fits(&it.to))?;
    Some((path.cause, path.steps.clone()))
}

fn contacts(cx: &Context) -> Contacts {
    let mut contacts = Contacts::default();
    let Some(container) = cx.container() else { return contacts };
    let mut meets = |shared: Shared, name: String| {
        contacts.acts_on.push((shared.clone(), (Edge::Joins, name)));
        contacts.exposed_to.push((shared, None));
    };
    let owner = cx.services.network_owner(cx.service);
    for network in cx.networks() {
        meets(Shared::Network(network.name.clone()), format!("network {}", network.name));
    }
    if owner.host_network().is_some() {
        meets(Shared::HostNetwork, "the host's network".into());
    }
    let own = [Namespace::Pid, Namespace::Ipc].map(|kind| (kind, &cx.environment.name.value));
    let joined = container.joined.iter().map(|joined| (joined.0, &joined.1));
    let network = (Namespace::Network, &owner.environment.name.value);
    for (kind, name) in joined.chain(own).chain([network]) {
        meets(Shared::Namespace(kind, name.clone()), format!("the {kind} namespace of {name}"));
    }
    let writes = |at: &String| (Edge::Writes, at.clone());
    for volume in &container.volumes {
        if let VolumeKind::Named { name, .. } = &volume.kind {
            let shared = Shared::Volume(name.clone());
            contacts.acts_on.extend(volume.writable.then(|| (shared.clone(), writes(&volume.at))));
            contacts.exposed_to.push((shared, Some(volume.at.clone())));
        }
    }
    for bind in &cx.binds.all {
        let (source, at) = (&bind.source, Some(bind.at.clone()));
        let above = (0..=source.parts.len()).map(|depth| ancestor(source, depth));
        contacts.exposed_to.push((Shared::PartOf(source.clone()), at.clone()));
        contacts.exposed_to.extend(above.clone().map(|path| (Shared::Folder(path), at.clone())));
        if bind.writable {
            let written = above.map(Shared::PartOf).chain([Shared::Folder(source.clone())]);
            contacts.acts_on.extend(written.map(|shared| (shared, writes(&bind.at))));
        }
    }
    contacts
}
