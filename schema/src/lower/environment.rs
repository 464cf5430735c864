//! The nodes inside `environment` and `template`.

use super::choices::{Choices, Layer, Layers};
use super::image::ImageDraft;
use super::reader::Reader;
use super::{access, login, names, policy};
use crate::model::*;
use crate::syntax::{Node, Value};
use crate::{Patterns, Problem, Span, Spanned};

const MAX_MOUNTS: usize = 128;

/// An environment before its single values are settled.
#[derive(Default)]
pub(super) struct Draft {
    description: Choices<String>,
    image: ImageDraft,
    isolation: Choices<Isolation>,
    user: Choices<User>,
    env: Choices<Variable>,
    services: Choices<Service>,
    setup: Vec<Spanned<String>>,
    command: Choices<Vec<String>>,
    workspace: WorkspaceDraft,
    mounts: Choices<Mount>,
    keep: Vec<Spanned<String>>,
    network: Network,
    forwards: Choices<Forward>,
    credentials: Choices<Credential>,
    logins: Choices<Login>,
    instructions: Vec<Spanned<HostPath>>,
    branch: Choices<String>,
    collect: Vec<Spanned<String>>,
    audit: [Choices<bool>; 3],
    resources: ResourcesDraft,
    privileges: Vec<Spanned<Privilege>>,
    waivers: Vec<Spanned<Waiver>>,
    todos: Vec<Spanned<String>>,
    written: Vec<Spanned<String>>,
}

impl Draft {
    pub(super) fn add(&mut self, node: &Node, layer: Layer, reader: &mut Reader) {
        self.record(node, "");
        let children = node.children.iter();
        match node.name.as_str() {
            "description" => {
                let text = reader.argument(node, "description", names::text);
                self.description.offer("`description`", layer, text);
            }
            "image" => children.for_each(|child| self.image.add(child, layer, reader)),
            "isolation" => {
                let kind = reader.keyword_argument(node).map(|kind| node.span.with(kind.value));
                self.isolation.offer("`isolation`", layer, kind);
            }
            "user" => self.user.offer("`user`", layer, user(node, reader)),
            "env" => {
                for variable in node.properties.iter().filter_map(|entry| variable(entry, reader)) {
                    self.env.offer(&format!("`{}`", variable.name), layer, Some(variable));
                }
            }
            "service" => {
                if let Some(service) = service(node, reader) {
                    let what = format!("service `{}`", service.name);
                    self.services.offer(&what, layer, Some(service));
                }
            }
            "setup" => self.setup.extend(reader.arguments(node, "command", names::text)),
            "command" => self.command.offer("`command`", layer, Some(command(node, reader))),
            "workspace" => self.workspace.add(node, layer, reader),
            "mount" => {
                if let Some(mount) = mount(node, reader) {
                    self.mounts.offer(&format!("the mount at `{}`", mount.at), layer, Some(mount));
                }
            }
            "keep" => self.keep.extend(reader.arguments(node, "path", names::guest_path)),
            "network" => children.for_each(|child| self.add_network(child, layer, reader)),
            "credential" => {
                if let Some(credential) = access::credential(node, reader) {
                    let what = format!("credential `{}`", credential.name);
                    self.credentials.offer(&what, layer, Some(credential));
                }
            }
            "login" => {
                if let Some(login) = login::login(node, reader) {
                    self.logins.offer(&format!("login `{}`", login.name), layer, Some(login));
                }
            }
            "instructions" => self.instructions.extend(login::instructions(node, reader)),
            "handoff" => {
                let branch = reader.property(node, "branch", names::branch);
                self.branch.offer("`branch`", layer, branch);
                let paths =
                    children.flat_map(|child| reader.arguments(child, "path", names::inner_path));
                self.collect.extend(paths);
            }
            "audit" => {
                for (key, choices) in ["commands", "reads", "network"].iter().zip(&mut self.audit) {
                    let flag = node.property(key).and_then(|value| reader.flag(value));
                    choices.offer(&format!("`audit {key}`"), layer, flag);
                }
            }
            "resources" => self.resources.add(node, layer, reader),
            "privileges" => {
                self.privileges.extend(children.flat_map(|child| access::privileges(child, reader)))
            }
            "waive" => self.waivers.extend(policy::waiver(node, reader)),
            "todo" => self.todos.extend(reader.argument(node, "text", names::text)),
            other => unreachable!("the grammar has no `{other}` in an environment"),
        }
    }

    fn record(&mut self, node: &Node, prefix: &str) {
        let path = format!("{prefix}{}", node.name.value);
        let prefix = format!("{path}.");
        self.written.push(node.span.with(path));
        node.children.iter().for_each(|child| self.record(child, &prefix));
    }

    fn add_network(&mut self, node: &Node, layer: Layer, reader: &mut Reader) {
        match node.name.as_str() {
            "allow" => self.network.allow.extend(access::allow(node, reader)),
            "deny" => self.network.deny.extend(access::deny(node, reader)),
            "forward" => {
                if let Some(forward) = access::forward(node, reader) {
                    let what = format!("the forward to guest port {}", forward.guest_port);
                    self.forwards.offer(&what, layer, Some(forward));
                }
            }
            "publish" => {
                let ports =
                    node.arguments.iter().filter_map(|port| access::port_number(port, reader));
                self.network.publish.extend(ports);
            }
            other => unreachable!("the grammar has no `{other}` in `network`"),
        }
    }

    pub(super) fn finish(
        self,
        name: Spanned<String>,
        extent: Span,
        layers: &Layers,
        reader: &mut Reader,
    ) -> Environment {
        let default_user = || name.span.with(User { name: "agent".into(), uid: 1000 });
        let [commands, reads, network] = self.audit.map(|flag| flag.one(layers, reader));
        let environment = Environment {
            description: self.description.one(layers, reader),
            image: self.image.finish(layers, reader),
            isolation: self.isolation.one(layers, reader),
            user: self.user.one(layers, reader).unwrap_or_else(default_user),
            env: self.env.all(layers, reader),
            services: self.services.all(layers, reader),
            setup: self.setup,
            command: self.command.one(layers, reader),
            workspace: self.workspace.finish(name.span, layers, reader),
            mounts: self.mounts.all(layers, reader),
            keep: self.keep,
            network: Network { forward: self.forwards.all(layers, reader), ..self.network },
            credentials: self.credentials.all(layers, reader),
            logins: self.logins.all(layers, reader),
            instructions: self.instructions,
            handoff: Handoff { branch: self.branch.one(layers, reader), collect: self.collect },
            audit: Audit { commands, reads, network },
            resources: self.resources.finish(layers, reader),
            privileges: self.privileges,
            waivers: self.waivers,
            todos: self.todos,
            container: None,
            agent: None,
            written: self.written,
            extent,
            name,
        };
        check_mount_points(&environment, reader);
        login::check_places(&environment, reader);
        check_patterns(&environment.workspace, reader);
        check_opaque(&environment.network.allow, environment.run_credentials(), reader);
        for (at, step) in environment.image.steps.iter().enumerate() {
            check_opaque(&step.allow, environment.build_credentials(), reader);
            let mut earlier = environment.image.steps[..at].iter();
            if step.record && earlier.any(|other| other.record && other.name == step.name) {
                let help = "rename one; the lock knows a recorded step by its name";
                reader.refuse(step.span, "two recorded steps have this name", help);
            }
        }
        environment
    }
}

/// TLS to a host with an `inject` always ends at the gateway. A wider rule still has other hosts.
fn check_opaque<'a>(
    rules: &[Spanned<Allow>],
    credentials: impl Iterator<Item = &'a Spanned<Credential>>,
    reader: &mut Reader,
) {
    let injections = Vec::from_iter(credentials.flat_map(|credential| &credential.inject));
    for rule in rules {
        if let Allow::Host(HostAccess { host, tls: Some(TlsMode::Opaque), .. }) = &rule.value
            && let Some(injection) = injections.iter().find(|it| it.host.covers(host))
        {
            let message = format!("`tls=opaque` cannot be combined with an `inject` for `{host}`");
            let help = "remove `tls=opaque`, or give the guest the secret with `expose`";
            let problem = Problem::at(rule.span, message).help(help);
            reader
                .report(problem.see(injection.span, "the gateway must read requests to add this"));
        }
    }
}

/// `run` compiles each list twice: as it is written, and for any case.
fn check_patterns(Workspace { only, hide, protect, .. }: &Workspace, reader: &mut Reader) {
    for (name, list) in [("only", only), ("hide", hide), ("protect", protect)] {
        let Some(longest) = list.iter().max_by_key(|pattern| pattern.len()) else { continue };
        let compile =
            |in_any_case| Patterns::compile(list.iter().map(|it| it.as_str()), in_any_case);
        if compile(false).and_then(|_| compile(true)).is_err() {
            let message = format!("the patterns of `{name}` are too large to compile");
            reader.refuse(longest.span, message, "write fewer or shorter ones");
        }
    }
}

/// Two mounts at one place would leave it to the runtime which of them the agent sees.
fn check_mount_points(environment: &Environment, reader: &mut Reader) {
    if let Some(mount) = environment.mounts.get(MAX_MOUNTS) {
        let help = "gather the files in fewer folders";
        return reader.refuse(mount.span, "an environment may have at most 128 mounts", help);
    }
    let mut taken = vec![environment.workspace.at.clone()];
    for mount in &environment.mounts {
        let at = environment.user.expand(&mount.at);
        if let Some(first) = taken.iter().find(|place| place.value == at) {
            let problem = Problem::at(mount.span, format!("something else is already at `{at}`"));
            reader
                .report(problem.see(first.span, "first mounted here").help("choose another `at=`"));
        }
        taken.push(mount.span.with(at));
    }
}

#[derive(Default)]
struct WorkspaceDraft {
    source: Choices<String>,
    at: Choices<String>,
    mode: Choices<WorkspaceMode>,
    only: Choices<Vec<Spanned<String>>>,
    hide: Vec<Spanned<String>>,
    protect: Vec<Spanned<String>>,
    submodules: Choices<bool>,
}

impl WorkspaceDraft {
    fn add(&mut self, node: &Node, layer: Layer, reader: &mut Reader) {
        self.source.offer("the workspace", layer, reader.argument(node, "path", names::line));
        let at = reader.property(node, "at", names::absolute_path);
        self.at.offer("the workspace's `at`", layer, at);
        let mode = node.property("mode").and_then(|value| reader.keyword(value));
        let mode = mode.map(|mode| node.span.with(mode.value));
        self.mode.offer("the workspace's `mode`", layer, mode);
        for child in &node.children {
            if child.name.value == "submodules" {
                let flag = child.arguments.first().and_then(|value| reader.flag(value));
                self.submodules.offer("`submodules`", layer, flag);
                continue;
            }
            let patterns = reader.arguments(child, "pattern", names::pattern);
            match child.name.as_str() {
                "only" => self.only.offer("`only`", layer, Some(child.span.with(patterns))),
                "hide" => self.hide.extend(patterns),
                "protect" => self.protect.extend(patterns),
                other => unreachable!("the grammar has no `{other}` in `workspace`"),
            }
        }
    }

    fn finish(self, name: Span, layers: &Layers, reader: &mut Reader) -> Workspace {
        let source = self.source.one(layers, reader).unwrap_or_else(|| name.with(".".into()));
        Workspace {
            source: source.span.with(HostPath::parse(&source, &reader.host_folder(name.file))),
            at: self.at.one(layers, reader).unwrap_or_else(|| name.with("/workspace".into())),
            mode: self.mode.one(layers, reader).unwrap_or(name.with(WorkspaceMode::Clone)),
            only: self.only.one(layers, reader).map(|list| list.value).unwrap_or_default(),
            hide: self.hide,
            protect: self.protect,
            submodules: self.submodules.one(layers, reader).is_some_and(|flag| flag.value),
        }
    }
}

#[derive(Default)]
struct ResourcesDraft {
    cpus: Choices<f64>,
    memory: Choices<u64>,
    processes: Choices<u32>,
    shm: Choices<u64>,
    disk: Choices<u64>,
    timeout: Choices<Duration>,
}

impl ResourcesDraft {
    fn add(&mut self, node: &Node, layer: Layer, reader: &mut Reader) {
        let cpus = node.property("cpus").and_then(|value| match value.value {
            Value::Float(cpus) if (0.01..=4096.0).contains(&cpus) => Some(value.span.with(cpus)),
            _ => {
                reader.integer::<u16>(value, 1..=4096).map(|cpus| cpus.span.with(cpus.value.into()))
            }
        });
        let processes =
            node.property("processes").and_then(|value| reader.integer(value, 1..=4_194_304));
        self.cpus.offer("`cpus`", layer, cpus);
        self.memory.offer("`memory`", layer, reader.property(node, "memory", parse_size));
        self.processes.offer("`processes`", layer, processes);
        self.shm.offer("`shm`", layer, reader.property(node, "shm", parse_size));
        self.disk.offer("`disk`", layer, reader.property(node, "disk", parse_size));
        self.timeout.offer("`timeout`", layer, reader.property(node, "timeout", Duration::parse));
    }

    fn finish(self, layers: &Layers, reader: &mut Reader) -> Resources {
        Resources {
            cpus: self.cpus.one(layers, reader),
            memory: self.memory.one(layers, reader),
            processes: self.processes.one(layers, reader),
            shm: self.shm.one(layers, reader),
            disk: self.disk.one(layers, reader),
            timeout: self.timeout.one(layers, reader),
        }
    }
}

fn user(node: &Node, reader: &mut Reader) -> Option<Spanned<User>> {
    let uid: Option<Spanned<u32>> =
        node.property("uid").and_then(|uid| reader.integer(uid, 0..=65_533));
    let name = reader.argument(node, "user name", names::user)?.value;
    let is_root = name == "root";
    if let Some(uid) = uid.as_ref().filter(|uid| is_root != (uid.value == 0)) {
        let help = "write `user root`, or give another user a uid above 0";
        reader.refuse(uid.span, "`root` must have uid 0, and no other user may", help);
    }
    let uid = uid.map_or(if is_root { 0 } else { 1000 }, |uid| uid.value);
    Some(node.span.with(User { name, uid }))
}

fn variable(
    (key, value): &(Spanned<String>, Spanned<Value>),
    reader: &mut Reader,
) -> Option<Spanned<Variable>> {
    let name = key.span.with(Value::String(key.value.clone()));
    let name = reader.parse(&name, "variable name", names::variable);
    let text = reader.text(value)?.value;
    Some(key.span.to(value.span).with(Variable { name: name?.value, value: text }))
}

fn service(node: &Node, reader: &mut Reader) -> Option<Spanned<Service>> {
    let [run, ready] = ["run", "ready"].map(|name| {
        let mut choices = Choices::default();
        for child in node.children.iter().filter(|child| child.name.value == name) {
            choices.offer(&format!("`{name}`"), 0, reader.argument(child, "command", names::text));
        }
        choices.one(&Layers::default(), reader)
    });
    reader.require_child(node, &["run"]);
    let name = reader.argument(node, "name", names::identifier)?.value;
    Some(node.span.with(Service { name, run: run?, ready }))
}

/// Several strings are a program and its arguments. One string with shell syntax is a script.
fn command(node: &Node, reader: &mut Reader) -> Spanned<Vec<String>> {
    let program = reader.argument(node, "command", names::text);
    let arguments = node.arguments.iter().skip(1).filter_map(|value| reader.text(value));
    let mut words: Vec<_> = program.into_iter().chain(arguments).map(|word| word.value).collect();
    let is_syntax = |c: char| !c.is_alphanumeric() && !"/._+-".contains(c);
    if matches!(&words[..], [line] if line.contains(is_syntax)) {
        words.splice(..0, ["/bin/sh".into(), "-c".into()]);
    }
    node.span.with(words)
}

fn mount(node: &Node, reader: &mut Reader) -> Option<Spanned<Mount>> {
    let at = reader.property(node, "at", names::guest_path);
    let writable = node.property("writable").and_then(|value| reader.flag(value));
    let source = reader.host_path(node.arguments.first()?)?.value;
    let writable = writable.is_some_and(|flag| flag.value);
    Some(node.span.with(Mount { source, at: at?.value, writable }))
}
