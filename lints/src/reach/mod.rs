//! The graph of what the agent can get at, directly or through something else.
//!
//! It is built from the grants before any rule runs, and holds the harmless ones too. The modules
//! here know where a grant leads: which path holds a secret, or which host takes uploads. The rules
//! read the graph, and say which paths are findings.

pub(crate) mod controls;
pub(crate) mod folders;
pub(crate) mod network;
pub(crate) mod pushes;
pub(crate) mod secrets;
mod steps;

use std::cmp::Reverse;

use envc_schema::Span;
use envc_schema::grants::{Actor, Grant};
use envc_schema::model::{HostAccess, HostPath, Privilege, Severity};
pub(crate) use steps::{Edge, Step};

use crate::binds::Route;
use crate::context::Context;
use crate::finding::{Hit, Topic};

/// Every path from the agent or the build, by what it ends at.
#[derive(Default)]
pub(crate) struct Reach<'a> {
    pub folders: Vec<Path<folders::Folder<'a>>>,
    pub privileges: Vec<Path<&'a Privilege>>,
    /// What the gateway or a firewall lets through, and each `forward`.
    pub connections: Vec<Path<HostAccess>>,
    /// The addresses that a container is given names for.
    pub aliases: Vec<Path<HostAccess>>,
    pub controls: Vec<Path<controls::Control>>,
    pub secrets: Vec<Path<secrets::Secret>>,
    pub exits: Vec<Path<network::Exit>>,
    pub pushes: Vec<Path<pushes::Push>>,
}

/// One way to a `T`.
#[derive(Clone)]
pub(crate) struct Path<T> {
    pub who: Actor,
    /// The line that grants the first step.
    pub cause: Span,
    pub topic: Topic,
    pub steps: Vec<Step>,
    pub to: T,
    /// How much is at stake, where that is known.
    pub risk: Option<Severity>,
    /// The names by which a waiver can pick a finding about it.
    pub subjects: Vec<String>,
}

/// Each part follows the paths of those before it further.
pub(crate) fn build(cx: &mut Context) {
    cx.reach.folders = folders::find(cx);
    cx.reach.privileges = controls::privileges(cx);
    cx.reach.connections = network::connections(cx);
    cx.reach.aliases = network::aliases(cx);
    cx.reach.controls = controls::find(cx);
    cx.reach.secrets = secrets::find(cx);
    cx.reach.exits = network::exits(cx);
    cx.reach.pushes = pushes::find(cx);
}

/// Those of `paths` that start at the agent, the riskiest first.
pub(crate) fn of_agent<T>(paths: &[Path<T>]) -> Vec<&Path<T>> {
    let mut own = Vec::from_iter(paths.iter().filter(|path| path.who == Actor::Agent));
    own.sort_by_key(|path| Reverse(path.risk));
    own
}

impl<T> Path<T> {
    fn new(cause: Span, to: T) -> Self {
        let (steps, subjects) = Default::default();
        Self { who: Actor::Agent, cause, topic: Topic::Line, steps, to, risk: None, subjects }
    }

    fn from(grant: &Grant, to: T) -> Self {
        Self { who: grant.who, ..Self::new(grant.cause, to) }
    }

    /// One that starts with the bind of `route`, and that a waiver can pick by either end of it.
    fn through(cx: &Context, route: &Route, target: &HostPath, to: T) -> Self {
        Self { subjects: cx.subjects(route, target), ..Self::new(route.bind.cause, to) }
    }

    /// The same steps, on the way to something else.
    fn leading_to<U>(&self, to: U) -> Path<U> {
        let Self { who, cause, topic, risk, .. } = *self;
        let (steps, subjects) = (self.steps.clone(), self.subjects.clone());
        Path { who, cause, topic, steps, to, risk, subjects }
    }

    fn then(mut self, edge: Edge, node: impl Into<String>) -> Self {
        self.steps.push((edge, node.into()));
        self
    }

    fn on(mut self, subject: impl ToString) -> Self {
        self.subjects.push(subject.to_string());
        self
    }

    fn risking(self, risk: Severity) -> Self {
        Self { risk: Some(risk), ..self }
    }

    /// The name of its last node.
    pub(crate) fn end(&self) -> String {
        self.steps.last().map(|(_, node)| node.clone()).unwrap_or_default()
    }

    /// A hit that is as severe as the path is risky.
    pub(crate) fn hit(&self, message: impl Into<String>) -> Hit {
        let Self { who, topic, risk: severity, .. } = *self;
        let (steps, subjects) = (self.steps.clone(), self.subjects.clone());
        Hit { who, topic, severity, steps, subjects, ..Hit::new(self.cause, message) }
    }

    /// A hit that says "the agent can …", or the same of a build step.
    pub(crate) fn can(&self, what: &str) -> Hit {
        let who = if self.who == Actor::Agent { "the agent" } else { "a build step" };
        self.hit(format!("{who} can {what}"))
    }
}
