//! What a rule can ask about one environment.

use std::rc::Rc;

use envc_facts::{Checkout, Git, Survey};
use envc_schema::model::*;
use envc_schema::{Sources, Span, Spanned};

use crate::binds::{Bind, Binds, Route};
use crate::finding::Hit;
use crate::places::{canonical, contains, descent};
use crate::reach::{Edge, Node, Reach};
use crate::{Inputs, Policies};

pub(crate) struct Context<'a> {
    pub definition: &'a Definition,
    pub environment: &'a Environment,
    pub sources: &'a Sources,
    pub checkout: &'a Checkout<'a>,
    pub policies: &'a Policies,
    pub today: Date,
    pub binds: Binds<'a>,
    /// The repository's root, canonical.
    pub root: HostPath,
    /// What the rules before this one found.
    pub reach: Reach,
}

/// One way out through the network that no `deny` closes.
pub(crate) struct Grant {
    pub actor: Node,
    pub span: Span,
    pub access: HostAccess,
    /// A single port that is relayed as it is, past `deny` and without inspection.
    pub is_forward: bool,
}

impl<'a> Context<'a> {
    pub(crate) fn new(
        definition: &'a Definition,
        environment: &'a Environment,
        inputs: &Inputs<'a>,
    ) -> Self {
        let Inputs { sources, checkout, policies, today } = *inputs;
        let (binds, root) = (Binds::new(environment, checkout), canonical(checkout.root()));
        let reach = Reach::default();
        Self { definition, environment, sources, checkout, policies, today, binds, root, reach }
    }

    /// A path as its owner would write it: from the repository's root if it is inside.
    pub(crate) fn name(&self, path: &HostPath) -> String {
        let path = canonical(&self.checkout.absolute(path));
        match descent(&self.root, &path) {
            Some(parts) => HostPath { anchor: Anchor::Repository, parts }.to_string(),
            None => path.to_string(),
        }
    }

    pub(crate) fn is_in_repository(&self, bind: &Bind) -> bool {
        contains(&self.root, &bind.source)
    }

    /// Git's files, if any bind could lead to them.
    pub(crate) fn git(&self) -> Option<&'a Git> {
        (!self.binds.all.is_empty()).then(|| self.checkout.git())
    }

    /// The `.git` of each repository directly inside a bind, this one aside.
    pub(crate) fn other_repositories(&self, bind: &Bind) -> Vec<HostPath> {
        if self.checkout.exists(&bind.absolute.join(".git")) {
            return Vec::new();
        }
        let entries = self.checkout.list(&bind.absolute).into_iter();
        let folders = entries
            .map(|(name, _)| bind.absolute.join(&name))
            .filter(|folder| folder != self.checkout.root());
        folders.map(|folder| folder.join(".git")).filter(|git| self.checkout.exists(git)).collect()
    }

    /// The folders that someone opens on the host, if anything there could be written.
    pub(crate) fn project_roots(&self) -> Vec<HostPath> {
        if !self.binds.any_writable() {
            return Vec::new();
        }
        let workspace = self.checkout.absolute(&self.environment.workspace.source);
        let mut roots = vec![self.checkout.root().clone(), workspace];
        roots.dedup();
        roots
    }

    /// Surveys of the parts of the repository that are bound. Without a bind, nothing is walked.
    pub(crate) fn surveys(&self) -> Vec<Rc<Survey>> {
        if self.binds.all.iter().any(|bind| contains(&bind.source, &self.root)) {
            return vec![self.checkout.survey(self.checkout.root())];
        }
        let bound =
            self.binds.all.iter().filter(|bind| bind.is_workspace || self.is_in_repository(bind));
        bound.map(|bind| self.checkout.survey(&bind.absolute)).collect()
    }

    /// A hit on the line that opens `route`, which a waiver can pick by either end of it.
    pub(crate) fn hit(&self, route: &Route, target: &HostPath, message: String) -> Hit {
        let Bind { cause, written, at, .. } = route.bind;
        Hit::new(*cause, message).on(self.name_reached(route, target)).on(written).on(at)
    }

    /// The target, or the part of it that the route gives.
    pub(crate) fn name_reached(&self, route: &Route, target: &HostPath) -> String {
        self.name(if route.is_partial { &route.bind.source } else { target })
    }

    /// A hit for each way to write `target`, which is `what` and which `program` acts on.
    pub(crate) fn writes(&self, target: &HostPath, what: &str, program: &str) -> Vec<Hit> {
        let hit = |route: Route| {
            let message =
                format!("the agent can write `{}`, {what}", self.name_reached(&route, target));
            self.hit(&route, target, message)
                .then(Edge::Writes, Node::Path(route.guest))
                .then(Edge::RunBy, Node::HostProgram(program.into()))
        };
        self.binds.writable(target).map(hit).collect()
    }

    /// The destinations of the agent and of build steps.
    pub(crate) fn grants(&self) -> Vec<Grant> {
        let Environment { network, image, .. } = self.environment;
        let grant = |actor: Node, allow: &Spanned<Allow>| match &allow.value {
            Allow::Host(access) => {
                Some(Grant { actor, span: allow.span, access: access.clone(), is_forward: false })
            }
            Allow::Registry(_) => None,
        };
        let own = network.allow.iter().filter_map(|allow| grant(Node::Agent, allow));
        let own = own.filter(|grant| !network.denies(&grant.access.host, grant.access.port));
        let steps = image.steps.iter().flat_map(|step| &step.allow);
        let forwards = network.forward.iter().map(|forward| {
            let (host, port) = (forward.host.clone(), Port::Number(forward.host_port));
            let access = HostAccess {
                host,
                port,
                methods: Vec::new(),
                path: None,
                git: None,
                address: None,
            };
            Grant { actor: Node::Agent, span: forward.span, access, is_forward: true }
        });
        own.chain(forwards).chain(steps.filter_map(|allow| grant(Node::Build, allow))).collect()
    }

    /// Whether a `deny` takes `host` out of a grant.
    pub(crate) fn denies(&self, grant: &Grant, host: &Host) -> bool {
        grant.actor == Node::Agent
            && !grant.is_forward
            && self.environment.network.denies(host, grant.access.port)
    }

    /// Where the guest is put on a network that the gateway does not control, if it is.
    pub(crate) fn routed_network(&self) -> Option<Span> {
        let shared = Privilege::HostNamespace(Namespace::Network);
        self.environment
            .privileges
            .iter()
            .find(|privilege| privilege.value == shared)
            .map(|p| p.span)
    }

    pub(crate) fn variable(&self, name: &str) -> Option<&'a Spanned<Variable>> {
        self.environment.env.iter().find(|variable| variable.name == name)
    }

    /// The agent's credentials that could be presented to `host`.
    pub(crate) fn credentials_for(&self, host: &Host) -> Vec<&'a Spanned<Credential>> {
        let fits = |credential: &&Spanned<Credential>| {
            credential.during == Phase::Run
                && (!credential.expose.is_empty()
                    || credential.inject.iter().any(|inject| inject.host.overlaps(host)))
        };
        self.environment.credentials.iter().filter(fits).collect()
    }
}

impl Grant {
    /// A hit that says "the agent can …", or the same of a build step.
    pub(crate) fn hit(&self, can: &str, edge: Edge) -> Hit {
        let who = if self.actor == Node::Agent { "the agent" } else { "a build step" };
        Hit::new(self.span, format!("{who} can {can}"))
            .on(&self.access.host)
            .by(self.actor.clone())
            .then(edge, Node::Destination(self.destination()))
    }

    pub(crate) fn destination(&self) -> String {
        match (&self.access.host, self.access.port) {
            (Host::Any, _) => "any host".into(),
            (host, Port::Number(443)) => host.to_string(),
            (host, port) if host.to_string().contains(':') => format!("[{host}]:{port}"),
            (host, port) => format!("{host}:{port}"),
        }
    }

    /// The host, and the address that it may resolve to.
    pub(crate) fn hosts(&self) -> impl Iterator<Item = &Host> {
        std::iter::once(&self.access.host).chain(&self.access.address)
    }
}

/// Who gets a credential.
pub(crate) fn holder(credential: &Credential) -> Node {
    if credential.during == Phase::Run { Node::Agent } else { Node::Build }
}
