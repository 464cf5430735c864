//! Lowers the model to grants and promises. Each struct is taken apart with no `..`, so that a new
//! field does not compile until it is lowered.

use super::Actor::{Agent, Build as Builder};
use super::*;
use crate::model::*;

impl Environment {
    pub fn grants(&self) -> Grants {
        let Self {
            name,
            description: _,
            image,
            isolation,
            user,
            env,
            services,
            setup,
            command,
            workspace,
            mounts,
            keep,
            network,
            credentials,
            logins,
            instructions,
            handoff: Handoff { branch, collect },
            audit,
            resources,
            privileges,
            waivers,
            // No environment with one is built or run.
            todos: _,
            container,
            agent,
            written: _,
            extent: _,
        } = self;
        let mut out = Lowering { environment: self, default: name.span, grants: Grants::default() };
        if let Some(agent) = agent {
            out.agent(agent);
            out.grant_each(waivers, Ability::Waive);
            return out.grants;
        }
        out.workspace(workspace, mounts);
        out.network(network, branch.as_deref());
        out.image(image);
        credentials.iter().for_each(|credential| out.credential(credential));
        privileges.iter().for_each(|privilege| out.privilege(privilege));
        out.grant_each(waivers, Ability::Waive);
        out.promise_each(isolation, Promise::Isolation);
        out.promise_each([user], Promise::User);
        if user.uid == 0 {
            out.grant(Agent, Ability::Root, user.span);
            out.promise(Promise::Root, user.span);
        }
        out.grant_each(keep, Ability::Keep);
        out.promise_each(keep, Promise::Keep);
        out.grant_each(logins, Ability::HoldLogin);
        out.promise_each(logins, Promise::Login);
        out.grant_each(instructions, Ability::ReadCopy);
        out.promise_each(instructions, Promise::Instructions);
        out.grant_each(collect, Ability::Collect);
        out.promise_each(collect, Promise::Collect);
        out.audit(audit);
        out.resources(resources);
        out.promise_each(env, Promise::Variable);
        out.promise_each(command, Promise::Command);
        out.promise_each(services, Promise::Service);
        out.promise_each(setup, Promise::Setup);
        out.promise_each(branch, Promise::Branch);
        container.iter().for_each(|container| out.container(container));
        out.grants
    }
}

struct Lowering<'a> {
    environment: &'a Environment,
    /// The span of what holds although nothing is written.
    default: Span,
    grants: Grants,
}

impl Lowering<'_> {
    fn workspace(&mut self, workspace: &Workspace, mounts: &[Spanned<Mount>]) {
        let Workspace { source, at, mode, only, hide, protect, submodules } = workspace;
        let checkout = Checkout { source: source.value.clone(), at: at.value.clone() };
        match mode.value {
            WorkspaceMode::Bind => {
                let Checkout { source, at } = checkout.clone();
                self.promise(Promise::Bind(checkout), mode.span);
                let bind = Bind { source, at, writable: true, is_workspace: true };
                self.grant(Agent, Ability::Bind(bind), mode.span);
            }
            // A container's workspace folder is only a place, unless something is mounted there.
            WorkspaceMode::Clone if self.environment.container.is_some() => {}
            WorkspaceMode::Clone => {
                let span = self.written("workspace").or(self.written("handoff"));
                self.promise(Promise::Clone(checkout), span.unwrap_or(self.default));
            }
        }
        let user = &self.environment.user;
        self.grant_each(mounts, |Mount { source, at, writable }| {
            Ability::Bind(Bind { source, at: user.expand(&at), writable, is_workspace: false })
        });
        self.promise_each(mounts, Promise::Mount);
        if mode.value == WorkspaceMode::Clone && self.environment.container.is_none() {
            self.grant_each([source], Ability::Clone);
        }
        if *submodules {
            self.grant(Agent, Ability::Submodules, mode.span);
            let span = self.written("workspace.submodules").unwrap_or(mode.span);
            self.promise(Promise::Submodules, span);
        }
        if only.is_empty() {
            let all = Ability::Open { list: PatternList::Only, pattern: None, unless: [].into() };
            self.grant(Agent, all, self.default);
        }
        self.patterns(PatternList::Only, only, Promise::Only);
        self.patterns(PatternList::Hide, hide, Promise::Hide);
        self.patterns(PatternList::Protect, protect, Promise::Protect);
    }

    /// In `only` a plain pattern opens, and in the others one with `!`. The later one wins.
    fn patterns(
        &mut self,
        list: PatternList,
        patterns: &[Spanned<String>],
        promise: fn(String) -> Promise,
    ) {
        let opens = |pattern: &str| pattern.starts_with('!') != (list == PatternList::Only);
        for (index, pattern) in patterns.iter().enumerate().filter(|(_, it)| opens(it)) {
            let later = patterns[index..].iter().map(|later| later.value.clone());
            let unless = later.filter(|later| !opens(later)).collect();
            let open = Ability::Open { list, pattern: Some(pattern.value.clone()), unless };
            self.grant(Agent, open, pattern.span);
        }
        self.promise_each(patterns, promise);
    }

    fn network(&mut self, network: &Network, branch: Option<&String>) {
        let Network { allow, deny, forward, publish } = network;
        self.grant_each(allow, |mut allow| {
            // A hand-off branch that all tasks share would be a way round a limit on `branches=`.
            if let Allow::Host(HostAccess { git: Some(GitAccess::Push), branches, .. }) = &mut allow
                && let Some(shared) = branch.filter(|name| !name.contains("{task}"))
                && !branches.contains(shared)
            {
                branches.push(shared.clone());
            }
            Ability::Connect(allow)
        });
        self.grant_each(forward, Ability::Forward);
        self.grant_each(publish, |port| {
            let host_address = Some("127.0.0.1".into());
            Ability::Listen(PublishedPort { host_address, port: port.to_string() })
        });
        self.promise(Promise::ClosedNetwork, self.default);
        self.promise_each(allow, Promise::Allow);
        self.promise_each(deny, Promise::Deny);
        self.promise_each(forward, Promise::Forward);
        self.promise_each(publish, Promise::Publish);
    }

    fn image(&mut self, image: &Image) {
        // What is installed permits nothing by itself.
        let Image {
            base,
            platforms: _,
            repositories,
            apt: _,
            conda: _,
            tools: _,
            downloads: _,
            copies: _,
            dependencies: _,
            steps,
            cache,
            max_age,
        } = image;
        let trust = |source: Option<&String>, key: &RepositoryFile| Ability::Trust {
            source: source.cloned(),
            key: key.clone(),
        };
        // A container lists its base among the images of its build.
        for base in base.iter().filter(|_| self.environment.container.is_none()) {
            let reference = match &base.value {
                Base::Distribution { distribution, suite, key } => {
                    key.iter().for_each(|key| self.grant(Builder, trust(None, key), key.span));
                    format!("{distribution}:{suite}")
                }
                Base::From(reference) => reference.clone(),
            };
            self.grant(Builder, Ability::Pull(reference), base.span);
        }
        for Spanned { value: AptRepository { url, suite: _, components: _, key }, span } in
            repositories
        {
            self.grant(Builder, trust(Some(url), key), *span);
        }
        if let Some(Spanned { value: Cache { reference, signer }, span }) = cache {
            self.grant(Builder, trust(Some(reference), signer), *span);
            self.grant(Builder, Ability::Pull(reference.clone()), *span);
        }
        self.consume(Resource::PackageAge, max_age, |age| age.0 as f64);
        for step in steps {
            let Step { name: _, inputs: _, run: _, user: _, allow, discard: _, record: _ } =
                &step.value;
            for Spanned { value, span } in allow {
                self.grant(Builder, Ability::Connect(value.clone()), *span);
            }
        }
    }

    fn credential(&mut self, credential: &Spanned<Credential>) {
        let Credential { name, from, inject, expose, scope, ttl, during } = &credential.value;
        let who = Actor::from(*during);
        let secret = || Secret {
            name: name.clone(),
            from: from.value.clone(),
            ttl: ttl.as_deref().copied(),
        };
        let lifetime = ttl.as_ref().map_or(credential.span, |ttl| ttl.span);
        self.grant(who, Ability::Borrow(secret()), lifetime);
        if let CredentialSource::Command(line) = &from.value {
            self.grant(who, Ability::RunOnHost(line.clone()), from.span);
        }
        for Spanned { value: Injection { host, header: _, placeholder: _ }, span } in inject {
            self.grant(who, Ability::UseSecret(secret(), host.clone()), *span);
        }
        for Spanned { value, span } in expose {
            self.grant(who, Ability::HoldSecret(secret(), value.clone()), *span);
        }
        for Spanned { value, span } in scope {
            self.grant(who, Ability::Scope(secret(), Some(value.clone())), *span);
        }
        if scope.is_empty() {
            self.grant(who, Ability::Scope(secret(), None), credential.span);
        }
        if who != Agent {
            return;
        }
        self.promise_each([credential], Promise::Credential);
        self.promise_each(ttl.iter().filter(|_| !expose.is_empty()), Promise::EndExposure);
        if let (CredentialSource::Command(_), Some(ttl)) = (&from.value, ttl) {
            self.promise(Promise::Renew(ttl.value), from.span);
        }
    }

    fn privilege(&mut self, privilege: &Spanned<Privilege>) {
        self.grant_each([privilege], Ability::Privilege);
        if privilege.value == Privilege::HostNamespace(Namespace::Network) {
            self.grant(Agent, Ability::Route, privilege.span);
        }
        // One who owns a VM has all that its kernel can give, and nothing of the host's.
        let is_own = self.environment.owns_its_vm().is_some() && !privilege.is_of_host();
        let promise = if is_own { Promise::GuestPrivilege } else { Promise::HostPrivilege };
        self.promise_each([privilege], promise);
    }

    fn audit(&mut self, Audit { commands, reads, network }: &Audit) {
        for (switch, record, promise) in [
            (commands, Record::Commands, Promise::RecordCommands),
            (reads, Record::Reads, Promise::RecordReads),
            (network, Record::Connections, Promise::RecordConnections),
        ] {
            match switch.clone().unwrap_or(self.default.with(true)) {
                Spanned { value: true, span } => self.promise(promise, span),
                Spanned { value: false, span } => {
                    self.grant(Agent, Ability::Unrecorded(record), span)
                }
            }
        }
    }

    fn resources(&mut self, Resources { cpus, memory, processes, shm, disk, timeout }: &Resources) {
        self.consume(Resource::Cpus, cpus, |count| *count);
        self.consume(Resource::SharedMemory, shm, |bytes| *bytes as f64);
        self.consume(Resource::Time, timeout, |time| time.0 as f64);
        self.consume(Resource::Memory, memory, |bytes| *bytes as f64);
        self.consume(Resource::Processes, processes, |count| f64::from(*count));
        self.consume(Resource::Disk, disk, |bytes| *bytes as f64);
        self.promise_each(memory, Promise::Memory);
        self.promise_each(cpus, Promise::Cpus);
        self.promise_each(processes, Promise::Processes);
        self.promise_each(shm, Promise::SharedMemory);
        self.promise_each(disk, Promise::Disk);
        self.promise_each(timeout, Promise::Timeout);
    }

    fn container(&mut self, container: &Container) {
        let Container {
            format: _,
            role: _,
            is_user_known: _,
            sudo,
            volumes,
            dropped_read_only: _,
            passed,
            stored: _,
            networks,
            joined,
            ports,
            extra_hosts,
            security_options,
            dropped_capabilities,
            sysctls: _,
            allowances,
            read_only_root,
            runtime,
            no_logging,
            host_commands,
            hooks: _,
            wait_for: _,
            features: _,
            extensions: _,
            build,
            remote_includes,
            inputs: _,
            unread,
        } = container;
        self.grant_each(&sudo.map(|span| span.with(())), |()| Ability::Sudo);
        self.grant_each(&no_logging.map(|span| span.with(Record::Output)), Ability::Unrecorded);
        self.grant_each(allowances, Ability::Other);
        self.grant_each(volumes, Ability::Volume);
        self.grant_each(host_commands, Ability::RunOnHost);
        self.grant_each(ports, Ability::Listen);
        let read_only_root = read_only_root.map(|span| span.with(Confinement::ReadOnlyRoot));
        self.promise_each(&read_only_root, Promise::Confine);
        self.promise_each(runtime, |name| Promise::Confine(Confinement::Runtime(name)));
        for option in security_options {
            match option.as_str() {
                "no-new-privileges=false" => {}
                "no-new-privileges=true" => {
                    self.promise(Promise::Confine(Confinement::NoNewPrivileges), option.span)
                }
                _ => self.grant_each([option], Ability::SecurityOption),
            }
        }
        let dropped = |name| Promise::Confine(Confinement::DropCapability(name));
        self.promise_each(dropped_capabilities, dropped);
        self.grant_each(passed, Ability::HoldVariable);
        for network in networks {
            if !network.is_internal {
                self.grant(Agent, Ability::Route, network.span);
            }
            self.grant_each([network], Ability::JoinNetwork);
        }
        self.grant_each(joined, |(namespace, other)| Ability::JoinNamespace(namespace, other));
        self.grant_each(extra_hosts, |(name, address)| Ability::Resolve { name, address });
        let include = |url| Ability::Other(format!("take any setting from `{url}`"));
        self.grant_each(remote_includes, include);
        self.grant_each(unread, Ability::Unknown);
        for Spanned { value, span } in &build.images {
            self.grant(Builder, Ability::Pull(value.clone()), *span);
        }
    }

    fn agent(&mut self, AgentSettings { settings, job: _, is_on_demand: _ }: &AgentSettings) {
        for Spanned { value, span } in settings {
            let can = match value {
                Setting::ApprovalsOff(Approved::Commands) => Ability::RunUnasked("*".into()),
                Setting::ApprovalsOff(approved) => Ability::Other(approved.describe().into()),
                Setting::AllowCommand(pattern) => Ability::RunUnasked(pattern.clone()),
                Setting::OpenNetwork(by) => Ability::Other(format!("reach any host through {by}")),
                Setting::Runs { what: _, line } => Ability::RunOnHost(line.clone()),
                Setting::Server { name: _, words } => Ability::RunOnHost(crate::shell::join(words)),
                Setting::RemoteServer { name, url: _, shown } => {
                    Ability::Other(format!("use the MCP server `{name}` at `{shown}`"))
                }
                Setting::Fetches { what, name, is_pinned } => {
                    let version = if *is_pinned { "a fixed version" } else { "any version" };
                    Ability::Other(format!("run {version} of the {what} `{name}`"))
                }
                // The agent has its repository in any case.
                Setting::Folder { path, .. } if !path.is_outside_repository() => continue,
                Setting::Folder { path, writable } => {
                    let (source, at, writable) = (path.clone(), path.to_string(), *writable);
                    Ability::Bind(Bind { source, at, writable, is_workspace: false })
                }
                Setting::SandboxOff => Ability::Other("run with its own sandbox off".into()),
                Setting::SandboxException(can)
                | Setting::Other(can)
                | Setting::Reaches { can, .. } => Ability::Other(can.clone()),
                Setting::Passes { name, to } => Ability::Other(format!("give `{name}` to {to}")),
                Setting::Unread(unread) => Ability::Unknown(unread.clone()),
                // These permit nothing. `diff` reads them from the model.
                Setting::Literal { .. } | Setting::Ineffective { .. } | Setting::Restriction(_) => {
                    continue;
                }
            };
            self.grant(Agent, can, *span);
        }
    }

    fn consume<T>(&mut self, what: Resource, limit: &Option<Spanned<T>>, amount: fn(&T) -> f64) {
        let span = limit.as_ref().map_or(self.default, |limit| limit.span);
        self.grant(Agent, Ability::Consume(what, limit.as_deref().map(amount)), span);
    }

    fn written(&self, path: &str) -> Option<Span> {
        self.environment.written.iter().find(|node| node.value == path).map(|node| node.span)
    }

    fn grant(&mut self, who: Actor, can: Ability, cause: Span) {
        self.grants.given.push(Grant { who, can, cause });
    }

    fn grant_each<'v, T: Clone + 'v>(
        &mut self,
        values: impl IntoIterator<Item = &'v Spanned<T>>,
        can: impl Fn(T) -> Ability,
    ) {
        values.into_iter().for_each(|it| self.grant(Agent, can(it.value.clone()), it.span));
    }

    fn promise(&mut self, promise: Promise, span: Span) {
        self.grants.promises.push(span.with(promise));
    }

    fn promise_each<'v, T: Clone + 'v>(
        &mut self,
        values: impl IntoIterator<Item = &'v Spanned<T>>,
        promise: impl Fn(T) -> Promise,
    ) {
        values.into_iter().for_each(|it| self.promise(promise(it.value.clone()), it.span));
    }
}
