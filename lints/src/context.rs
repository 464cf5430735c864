//! What a rule can ask about one environment.

use std::rc::Rc;

use envc_facts::{Checkout, Git, Survey};
use envc_schema::grants::{Ability, Actor, Grant};
use envc_schema::model::*;
use envc_schema::{Sources, Span, Spanned};

use crate::binds::{Bind, Binds, Route};
use crate::finding::Hit;
use crate::firewall::Firewall;
use crate::pivots::Pivot;
use crate::places::{canonical, contains, descent, place};
use crate::reach::{self, Path, Reach};
use crate::services::{Service, Services};
use crate::{Inputs, Policies};

pub(crate) struct Context<'a> {
    pub definition: &'a Definition,
    pub environment: &'a Environment,
    pub sources: &'a Sources,
    pub checkout: &'a Checkout<'a>,
    pub policies: &'a Policies,
    pub today: Date,
    pub target: Option<crate::Target>,
    pub services: &'a Services<'a>,
    /// This environment's place among `services`.
    pub index: usize,
    pub service: &'a Service<'a>,
    pub binds: &'a Binds<'a>,
    /// The repository's root, canonical.
    pub root: HostPath,
    pub reach: Reach<'a>,
    /// Whether the repository may be searched for what a bind gives.
    walks: bool,
}

impl<'a> Context<'a> {
    pub(crate) fn new(
        definition: &'a Definition,
        services: &'a Services<'a>,
        index: usize,
        inputs: &Inputs<'a>,
    ) -> Self {
        let walks = services.all[index].environment.agent.is_none();
        Self::build(definition, services, index, inputs, walks)
    }

    /// One that is quick to make, and knows nothing of the files in the repository.
    pub(crate) fn shallow(
        definition: &'a Definition,
        services: &'a Services<'a>,
        index: usize,
        inputs: &Inputs<'a>,
    ) -> Self {
        Self::build(definition, services, index, inputs, false)
    }

    fn build(
        definition: &'a Definition,
        services: &'a Services<'a>,
        index: usize,
        inputs: &Inputs<'a>,
        walks: bool,
    ) -> Self {
        let Inputs { sources, checkout, policies, today, target } = *inputs;
        let service = &services.all[index];
        let (environment, binds, root) =
            (service.environment, &service.binds, canonical(checkout.root()));
        let mut context = Self {
            definition,
            environment,
            sources,
            checkout,
            policies,
            today,
            target,
            services,
            index,
            service,
            binds,
            root,
            reach: Reach::default(),
            walks,
        };
        reach::build(&mut context);
        context
    }

    pub(crate) fn container(&self) -> Option<&'a Container> {
        self.service.container()
    }

    pub(crate) fn agent(&self) -> Option<&'a AgentSettings> {
        self.environment.agent.as_ref()
    }

    /// What an agent's own settings say. A guest has none.
    pub(crate) fn settings(&self) -> &'a [Spanned<Setting>] {
        self.agent().map_or(&[], |agent| &agent.settings)
    }

    pub(crate) fn job(&self) -> Option<&'a Job> {
        self.agent()?.job.as_ref()
    }

    /// The lock's entries for this environment, one for each platform.
    pub(crate) fn locked(&self) -> impl Iterator<Item = &envc_schema::lock::LockedEnvironment> {
        let name = &self.environment.name;
        let file = self.sources.get(name.span.file).path.file_name().unwrap_or_default();
        let entries = self.services.lock.iter().flatten().flat_map(|lock| &lock.environments);
        let wanted = &self.environment.image.platforms;
        // No build reads an entry for another platform, so it must not answer for one.
        let is_built = |&(_, platform): &&(&str, Platform)| {
            wanted.is_empty() || wanted.iter().any(|each| each.value == *platform)
        };
        let platforms =
            Vec::from_iter(Platform::ALL.iter().filter(is_built).map(|(name, _)| *name));
        entries.filter(move |entry| {
            entry.name == name.value
                && file == entry.file.as_str()
                && platforms.contains(&&*entry.platform)
        })
    }

    /// One of the container's lists. A KDL environment has none.
    pub(crate) fn each<T>(&self, list: impl Fn(&'a Container) -> &'a Vec<T>) -> &'a [T] {
        self.container().map_or(&[], |container| list(container))
    }

    /// Whether the definition says how a container is started, and not only how it is built.
    pub(crate) fn is_started_container(&self) -> bool {
        self.container().is_some_and(|container| container.format != ContainerFormat::Dockerfile)
    }

    /// The ways in which an agent gets to this service's rights.
    pub(crate) fn pivots(&self) -> &'a [Pivot] {
        self.services.pivots.get().map_or(&[], |pivots| &pivots[self.index])
    }

    /// A path as its owner would write it: from the repository's root if it is inside.
    pub(crate) fn name(&self, path: &HostPath) -> String {
        let path = canonical(&self.checkout.absolute(path));
        match descent(&self.root, &path) {
            Some(parts) => HostPath { anchor: Anchor::Repository, parts }.to_string(),
            // What lies beside the checkout has the same name on every machine only from there.
            None => match descent(&self.root.join(".."), &path) {
                Some(parts) if self.root.anchor == Anchor::Root && self.root.parts.len() > 2 => {
                    place("..").join(&parts.join("/")).to_string()
                }
                _ => path.to_string(),
            },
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
        let folders = entries.map(|(name, _)| bind.absolute.join(&name));
        let folders = folders.filter(|folder| folder != self.checkout.root());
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

    /// Whether the environment is a container from a file of this format.
    pub(crate) fn is_from(&self, format: envc_schema::model::ContainerFormat) -> bool {
        self.container().is_some_and(|container| container.format == format)
    }

    /// Surveys of the parts of the repository that are bound. Without a bind, nothing is walked.
    pub(crate) fn surveys(&self) -> Vec<Rc<Survey>> {
        if !self.walks {
            return Vec::new();
        }
        if self.binds.all.iter().any(|bind| contains(&bind.source, &self.root)) {
            return vec![self.checkout.survey(self.checkout.root())];
        }
        let bound =
            self.binds.all.iter().filter(|bind| bind.is_workspace || self.is_in_repository(bind));
        bound.map(|bind| self.checkout.survey(&bind.absolute)).collect()
    }

    /// A hit on the line that opens `route`, which a waiver can pick by either end of it.
    pub(crate) fn hit(&self, route: &Route, target: &HostPath, message: String) -> Hit {
        Hit { subjects: self.subjects(route, target), ..Hit::new(route.bind.cause, message) }
    }

    pub(crate) fn subjects(&self, route: &Route, target: &HostPath) -> Vec<String> {
        let Bind { written, at, .. } = route.bind;
        vec![self.name_reached(route, target), written.to_string(), at.clone()]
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
            self.hit(&route, target, message).run_on_host(&route.guest, program)
        };
        self.binds.writable(target).map(hit).collect()
    }

    pub(crate) fn grants(&self) -> impl Iterator<Item = &'a Grant> + use<'a> {
        self.service.grants.in_effect()
    }

    /// A `forward` relays one port as it is, past `deny` and without inspection.
    pub(crate) fn forward_at(&self, cause: Span) -> Option<&'a Forward> {
        let mut forwards = self.environment.network.forward.iter();
        forwards.find(|forward| forward.span == cause).map(|forward| &forward.value)
    }

    /// Whether a `deny` takes `host` out of a connection.
    pub(crate) fn denies(&self, path: &Path<HostAccess>, host: &Host) -> bool {
        path.who == Actor::Agent
            && self.environment.network.denies(host, path.to.port)
            && self.forward_at(path.cause).is_none()
    }

    /// Where the guest is given the host's network, directly or through a service that it joins.
    pub(crate) fn host_network(&self) -> Option<Span> {
        let span = self.services.network_owner(self.service).host_network()?;
        Some(self.service.joined_network().map_or(span, |joined| joined.span))
    }

    pub(crate) fn networks(&self) -> &'a [Spanned<Attachment>] {
        let owner = self.services.network_owner(self.service).container();
        owner.filter(|_| self.is_started_container()).map_or(&[], |owner| &owner.networks)
    }

    /// Where the guest is put on a network that leads outside past any gateway, if it is.
    pub(crate) fn routed_network(&self) -> Option<Span> {
        let owner = self.services.network_owner(self.service);
        // Nothing is known of a container that the definition does not describe.
        let span = owner.cause_of(&Ability::Route).or(owner.joined_network().map(|it| it.span))?;
        Some(self.service.joined_network().map_or(span, |joined| joined.span))
    }

    /// The same, unless a firewall refuses what it does not list.
    pub(crate) fn open_network(&self) -> Option<Span> {
        self.routed_network().filter(|_| self.closed_firewall().is_none())
    }

    /// The firewall, if it refuses what it does not list.
    pub(crate) fn closed_firewall(&self) -> Option<&'a Firewall> {
        self.firewall().filter(|firewall| firewall.closes())
    }

    /// The packet filter in the guest's network namespace.
    pub(crate) fn firewall(&self) -> Option<&'a Firewall> {
        let owner = self.services.network_owner(self.service);
        self.service.startup.firewall.as_ref().or(owner.startup.firewall.as_ref())
    }

    /// Where the agent is given `sudo` for any command with no password, if that can work.
    pub(crate) fn general_sudo(&self) -> Option<Span> {
        let container = self.container()?;
        let mut options = container.security_options.iter();
        let is_barred =
            options.any(|it| it.starts_with("no-new-privileges") && !it.ends_with("false"));
        let grants_all = |command: &str| {
            command.split("NOPASSWD:").skip(1).any(|rest| rest.trim_start().starts_with("ALL"))
        };
        let mut commands = container.build.commands.iter();
        let written = commands.find(|command| command.1 && grants_all(&command.0));
        // The images of the devcontainer project all set this up for their user.
        let mut images = container.build.images.iter();
        let stock = images.find(|image| {
            image.starts_with("mcr.microsoft.com/") && image.contains("/devcontainers/")
        });
        let span = written.map(|command| command.span).or(container.sudo);
        span.or(stock.map(|image| image.span)).filter(|_| !is_barred)
    }

    /// Whether the agent is root, or may be since the image's user is not known.
    pub(crate) fn is_root(&self) -> bool {
        self.environment.user.uid == 0
            || self.container().is_some_and(|container| !container.is_user_known)
    }

    /// Each value of a variable: some processes may be given another than the rest.
    pub(crate) fn values_of(
        &self,
        name: &'a str,
    ) -> impl Iterator<Item = &'a Spanned<Variable>> + use<'a> {
        self.service.variables().filter(move |variable| variable.name == name)
    }

    /// Whether the agent has a credential for `host` that is not declared to only read.
    pub(crate) fn may_write_at(&self, host: &Host) -> bool {
        self.environment.run_credentials().any(|credential| {
            let is_injected = credential.inject.iter().any(|inject| inject.host.overlaps(host));
            (is_injected || !credential.expose.is_empty()) && !crate::words::only_reads(credential)
        })
    }
}
