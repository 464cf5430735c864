//! The graph of what the agent can get at, directly or through something else.

use std::collections::BTreeMap;
use std::fmt;

use envc_schema::Span;
use envc_schema::model::Severity;
use petgraph::graph::{DiGraph, EdgeIndex, NodeIndex};
use petgraph::visit::{Bfs, EdgeRef, Walker};

use crate::finding::{Hit, Topic};
use crate::rules::Rule;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Node {
    Agent,
    /// What runs while the image is built.
    Build,
    /// A path in the guest.
    Path(String),
    /// A path on the host.
    HostPath(String),
    Socket(String),
    Credential(String),
    Service(String),
    Destination(String),
    HostProgram(String),
    Privilege(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Edge {
    Reads,
    Writes,
    Connects,
    /// Connects to where an outsider can collect what is sent.
    Sends,
    /// Leads from a secret to where it can be sent.
    SentTo,
    Pushes,
    /// Has the gateway use a credential that stays out of sight.
    Uses,
    Holds,
    Is,
    RunBy,
    Controls,
    Starts,
    Joins,
    Reaches,
    UsedBy,
}

/// An edge, with the line that made it, and the rule and the severity of the finding there.
#[derive(Clone, Copy)]
struct Link {
    edge: Edge,
    rule: &'static str,
    cause: Span,
    topic: Topic,
    severity: Severity,
}

/// One edge that the agent can take.
pub(crate) struct Reached<'a> {
    pub node: &'a Node,
    pub rule: &'static str,
    pub cause: Span,
    pub topic: Topic,
    pub severity: Severity,
    /// The way there from the agent, this edge included.
    pub steps: Vec<(Edge, Node)>,
}

#[derive(Default)]
pub(crate) struct Reach {
    graph: DiGraph<Node, Link>,
    nodes: BTreeMap<Node, NodeIndex>,
    /// For each edge, the one before it on the path that added it.
    previous: Vec<Option<EdgeIndex>>,
}

impl Reach {
    /// Adds a hit's path, and returns its edges.
    pub(crate) fn add(&mut self, rule: &Rule, hit: &Hit) -> Vec<EdgeIndex> {
        let (rule, severity) = (rule.id, hit.severity.unwrap_or(rule.severity));
        let mut from = self.node(&hit.actor);
        let mut trail = Vec::new();
        for (edge, node) in &hit.steps {
            let to = self.node(node);
            self.previous.push(trail.last().copied());
            trail.push(self.graph.add_edge(
                from,
                to,
                Link { edge: *edge, rule, cause: hit.span, topic: hit.topic, severity },
            ));
            from = to;
        }
        trail
    }

    fn node(&mut self, node: &Node) -> NodeIndex {
        *self.nodes.entry(node.clone()).or_insert_with(|| self.graph.add_node(node.clone()))
    }

    /// The edges of one kind that the agent can get to, the most severe first.
    pub(crate) fn edges(&self, kind: Edge) -> Vec<Reached<'_>> {
        let Some(&agent) = self.nodes.get(&Node::Agent) else { return Vec::new() };
        let mut edges: Vec<_> = Bfs::new(&self.graph, agent)
            .iter(&self.graph)
            .flat_map(|node| self.graph.edges(node))
            .filter(|edge| edge.weight().edge == kind)
            .collect();
        edges.sort_by_key(|edge| (std::cmp::Reverse(edge.weight().severity), edge.id()));
        let reached = edges.into_iter().filter_map(|edge| {
            let trail = self.trail_to(edge.id());
            let (start, _) = self.graph.edge_endpoints(*trail.first()?)?;
            let Link { rule, cause, topic, severity, .. } = *edge.weight();
            let steps = self.steps(&trail).map(|(edge, node)| (edge, node.clone())).collect();
            (start == agent).then(|| Reached {
                node: &self.graph[edge.target()],
                rule,
                cause,
                topic,
                severity,
                steps,
            })
        });
        reached.collect()
    }

    /// The secrets whose value the agent can read, the most severe first.
    pub(crate) fn readable_secrets(&self) -> Vec<Reached<'_>> {
        let mut held = self.edges(Edge::Holds);
        held.retain(|reached| matches!(reached.node, Node::Credential(_)));
        held
    }

    fn trail_to(&self, last: EdgeIndex) -> Vec<EdgeIndex> {
        let backwards = std::iter::successors(Some(last), |edge| self.previous[edge.index()]);
        let mut trail: Vec<_> = backwards.collect();
        trail.reverse();
        trail
    }

    fn steps(&self, trail: &[EdgeIndex]) -> impl Iterator<Item = (Edge, &Node)> {
        trail.iter().filter_map(|edge| {
            let (_, to) = self.graph.edge_endpoints(*edge)?;
            Some((self.graph[*edge].edge, &self.graph[to]))
        })
    }

    /// A path in words: where it starts, then each step.
    pub(crate) fn describe(&self, trail: &[EdgeIndex]) -> Vec<String> {
        let start = trail.first().and_then(|edge| self.graph.edge_endpoints(*edge));
        let start = start.map(|(from, _)| self.graph[from].to_string());
        start
            .into_iter()
            .chain(self.steps(trail).map(|(edge, node)| format!("{edge} {node}")))
            .collect()
    }
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Agent => write!(f, "agent"),
            Self::Build => write!(f, "build"),
            Self::HostPath(name) | Self::HostProgram(name) => write!(f, "{name} on the host"),
            Self::Path(name)
            | Self::Socket(name)
            | Self::Credential(name)
            | Self::Service(name)
            | Self::Destination(name)
            | Self::Privilege(name) => write!(f, "{name}"),
        }
    }
}

impl fmt::Display for Edge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Reads => "reads",
            Self::Writes => "writes",
            Self::Connects => "connects to",
            Self::Sends => "sends data to",
            Self::SentTo => "sent to",
            Self::Pushes => "pushes to",
            Self::Uses => "uses",
            Self::Holds => "holds",
            Self::Is => "which is",
            Self::RunBy => "run by",
            Self::Controls => "controls",
            Self::Starts => "starts",
            Self::Joins => "is in",
            Self::Reaches => "reaches",
            Self::UsedBy => "used by",
        })
    }
}
