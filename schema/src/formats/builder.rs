//! One container as it is being described. Settings mean the same here in every format.

use std::collections::{BTreeMap, BTreeSet};

use super::dotenv::{self, Variables};
use super::mounts::Storage;
use super::reader::FileReader;
use super::text::Text;
use super::tree::{Node, Value, is_true};
use crate::model::*;
use crate::{Span, Spanned};

pub(super) struct ContainerBuilder {
    pub environment: Environment,
    pub container: Container,
    /// By guest path: of two mounts at one place, the later counts.
    pub storage: BTreeMap<String, Spanned<Storage>>,
    variables: BTreeMap<String, Vec<Spanned<Text>>>,
    sysctls: BTreeMap<String, Spanned<String>>,
    /// The image that the container's own is made from, if that is pulled.
    pub base: Option<Spanned<String>>,
}

impl ContainerBuilder {
    /// A container in which the agent works.
    pub(super) fn new(name: Spanned<String>, extent: Span, format: ContainerFormat) -> Self {
        let container = Container { format, role: Role::Agent, ..Container::default() };
        let (storage, variables, sysctls, base) = Default::default();
        Self { environment: blank(name, extent), container, storage, variables, sysctls, base }
    }

    pub(super) fn finish(mut self) -> Environment {
        self.place_storage();
        let Self { mut environment, mut container, variables, sysctls, base, .. } = self;
        container.sysctls = sysctls.into_values().collect();
        for (name, values) in &variables {
            for Spanned { value: text, span } in values {
                let variable = |value| span.with(Variable { name: name.clone(), value });
                let literal = text.literal();
                if text.reads.is_empty() && !text.has_stored() || !literal.is_empty() {
                    environment.env.push(variable(literal));
                }
                container.stored.extend(text.has_stored().then(|| variable(text.value())));
                for from in text.reads.iter().collect::<BTreeSet<_>>() {
                    let passed = Passthrough { name: name.clone(), from: from.clone() };
                    container.passed.push(span.with(passed));
                }
            }
        }
        environment.env.sort_by_key(|variable| variable.span);
        container.passed.sort_by_key(|passed| passed.span);
        let mut causes = BTreeSet::new();
        container.unread.retain(|unread| causes.insert(unread.subject.clone()));
        environment.image.base = base.map(|image| image.span.with(Base::From(image.value)));
        Environment { container: Some(container), ..environment }
    }

    pub(super) fn unread(&mut self, span: Span, subject: &str, message: String, help: &str) {
        let unread = Unread { message, subject: subject.into(), help: help.into() };
        self.container.unread.push(span.with(unread));
    }

    pub(super) fn unresolved(&mut self, span: Span, variable: &str) {
        let message = format!("this setting depends on the variable `{variable}`");
        self.unread(span, variable, message, "write the value, or give the variable a default");
    }

    pub(super) fn misshapen(&mut self, span: Span, what: &str) {
        let message = format!("this {what} has a form that envc does not know");
        self.unread(span, what, message, "compare it with the format's reference");
    }

    /// The text of `node`. A list or a map in its place is unread.
    pub(super) fn text<'n>(&mut self, node: &'n Node, what: &str) -> Option<&'n Text> {
        if node.text().is_none() {
            self.misshapen(node.span, what);
        }
        node.text()
    }

    /// The text of a setting that the verdict depends on. What it leaves open is unread.
    pub(super) fn setting(&mut self, node: &Node) -> Option<Spanned<String>> {
        let text = self.text(node, "setting")?;
        if let Some(variable) = text.first_unset() {
            self.unresolved(node.span, variable);
        }
        Some(node.span.with(text.value())).filter(|setting| !setting.is_empty())
    }

    /// Applies each of a list of settings.
    pub(super) fn each(&mut self, nodes: &[Node], apply: impl Fn(&mut Self, &str, Span)) {
        for node in nodes {
            if let Some(setting) = self.setting(node) {
                apply(self, setting.trim(), setting.span);
            }
        }
    }

    /// Sets `name=value`, or passes on the host's `name`, in place of any earlier value.
    pub(super) fn assign(&mut self, node: &Node, host: &Variables) {
        if let Some((name, value)) = self.assignment(node, host) {
            self.variables.insert(name, vec![value]);
        }
    }

    /// Reads `name=value`, or a `name` that takes its value from `host`.
    pub(super) fn assignment(
        &mut self,
        node: &Node,
        host: &Variables,
    ) -> Option<(String, Spanned<Text>)> {
        let text = self.text(node, "variable")?;
        let (name, value) = text.assignment();
        if let Some(variable) = name.first_unset() {
            self.unresolved(node.span, variable);
            return None;
        }
        // A whole assignment may come from an env file, and its value must not pass for a name.
        let name = name.value().split('=').next().unwrap_or_default().trim().to_owned();
        let value = value.or_else(|| dotenv::lookup(host, &name));
        let value = value.unwrap_or_else(|| Text::unset(&name));
        (!name.is_empty()).then_some((name, node.span.with(value)))
    }

    /// Sets a variable for some processes, while the agent can still read any earlier value.
    pub(super) fn add_variable(&mut self, name: &str, value: Spanned<Text>) {
        self.variables.entry(name.into()).or_default().push(value);
    }

    /// Records the host's variables whose values are spelled into a command or an option.
    pub(super) fn receives(&mut self, node: &Node) {
        match &node.value {
            Value::Null => {}
            Value::List(items) => items.iter().for_each(|item| self.receives(item)),
            Value::Map(_) => node.entries().iter().for_each(|(_, _, value)| self.receives(value)),
            Value::Text(text) => {
                for from in &text.reads {
                    let passed =
                        node.span.with(Passthrough { name: from.clone(), from: from.clone() });
                    if self.container.passed.last() != Some(&passed) {
                        self.container.passed.push(passed);
                    }
                }
            }
        }
    }

    pub(super) fn env_file(
        &mut self,
        path: Spanned<HostPath>,
        host: &Variables,
        is_raw: bool,
        reader: &mut FileReader,
    ) {
        match dotenv::read(&path, host, &Variables::new(), is_raw, path.span, reader) {
            Ok(variables) => {
                for name in variables.keys() {
                    let value = dotenv::lookup(&variables, name).unwrap_or_default();
                    self.variables.insert(name.clone(), vec![path.span.with(value)]);
                }
            }
            Err(unread) => self.container.unread.push(path.span.with(unread)),
        }
        self.container.inputs.push(path.value);
    }

    pub(super) fn pull(&mut self, node: &Node) {
        let Some(text) = node.text() else { return self.misshapen(node.span, "image") };
        let image = node.span.with(text.symbolic());
        self.container.build.images.push(image.clone());
        self.base = Some(image);
    }

    /// Records an image that is pulled besides the container's own.
    pub(super) fn draw_on(&mut self, node: &Node) {
        self.container.build.images.extend(node.text().map(|text| node.span.with(text.symbolic())));
    }

    /// Takes `user`, `uid` or either with `:group`.
    pub(super) fn user(&mut self, text: &str, span: Span) {
        let name = text.split(':').next().unwrap_or_default();
        if name.is_empty() {
            return;
        }
        // A name's number is in the image. All that matters is that it is not 0.
        let uid = if name == "root" { 0 } else { name.parse().unwrap_or(1000) };
        let name = if uid == 0 { "root" } else { name };
        self.environment.user = span.with(User { name: name.into(), uid });
        self.container.is_user_known = true;
    }

    pub(super) fn grant(&mut self, privilege: Privilege, span: Span) {
        self.environment.privileges.push(span.with(privilege));
    }

    pub(super) fn privileged(&mut self, flag: &str, span: Span) {
        if is_true(flag) {
            self.grant(Privilege::Privileged, span);
        }
    }

    pub(super) fn add_capability(&mut self, names: &str, span: Span) {
        for name in names.split(',') {
            self.grant(Privilege::Capability(capability(name)), span);
        }
    }

    pub(super) fn drop_capability(&mut self, name: &str, span: Span) {
        self.container.dropped_capabilities.push(span.with(capability(name)));
    }

    pub(super) fn security_option(&mut self, option: &str, span: Span) {
        let (written, option) = (option, option.to_lowercase());
        match option.split_once('=').or(option.split_once(':')).unwrap_or((&option, "true")) {
            ("seccomp", "unconfined") => self.grant(Privilege::SeccompUnconfined, span),
            // The name of a file keeps its case.
            ("seccomp", _) => {
                let profile = written.get("seccomp=".len()..).unwrap_or("true");
                self.container.security_options.push(span.with(format!("seccomp={profile}")));
            }
            ("disable", _) => self.security_option("label=disable", span),
            (name, value) => {
                let value =
                    if name == "no-new-privileges" && is_true(value) { "true" } else { value };
                self.container.security_options.push(span.with(format!("{name}={value}")));
            }
        }
    }

    /// Takes `host[:guest[:permissions]]`.
    pub(super) fn device(&mut self, mapping: &str, span: Span) {
        self.grant(Privilege::Device(mapping.split(':').next().unwrap_or(mapping).into()), span);
    }

    pub(super) fn gpu(&mut self, span: Span) {
        self.grant(Privilege::Device("/dev/nvidiactl".into()), span);
    }

    pub(super) fn runtime(&mut self, name: &str, span: Span) {
        if name == "nvidia" {
            self.gpu(span);
        }
        let is_usual = ["runc", "crun", "io.containerd.runc.v2", "nvidia"].contains(&name);
        self.container.runtime = (!is_usual).then(|| span.with(name.into()));
    }

    pub(super) fn allow(&mut self, what: String, span: Span) {
        self.container.allowances.push(span.with(what));
    }

    pub(super) fn add_group(&mut self, group: &Node) {
        if let Some(name) = group.text().map(Text::symbolic) {
            self.allow(format!("act as the group `{name}`"), group.span);
        }
    }

    /// Sets `cpus`, `memory` or `pids`. What is not a number above zero is no limit.
    pub(super) fn limit(&mut self, resource: &str, node: &Node) {
        let text = node.text().map(|text| text.value().to_lowercase()).unwrap_or_default();
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let power = unit.chars().next().and_then(|unit| "bkmgt".find(unit)).unwrap_or(0);
        let number = number.trim().parse::<f64>().ok().filter(|number| *number > 0.0);
        let amount = number.map(|number| number * (1_u64 << (10 * power)) as f64);
        let (resources, span) = (&mut self.environment.resources, node.span);
        match resource {
            "cpus" => resources.cpus = amount.map(|cpus| span.with(cpus)),
            "memory" => resources.memory = amount.map(|bytes| span.with(bytes as u64)),
            _ => resources.processes = amount.map(|count| span.with(count as u32)),
        }
    }

    pub(super) fn device_rule(&mut self, rule: &str, span: Span) {
        let message = format!("which devices the rule `{rule}` opens depends on the host");
        self.unread(span, rule, message, "name each device instead");
    }

    /// Whether `mode` makes the namespace the host's or another container's.
    pub(super) fn share(&mut self, namespace: Namespace, mode: &str, span: Span) -> bool {
        match mode.split_once(':') {
            None if mode == "host" => self.grant(Privilege::HostNamespace(namespace), span),
            Some(("service" | "container", name)) => {
                self.container.joined.push(span.with((namespace, name.into())));
            }
            Some(("ns", _)) => self.misshapen(span, "namespace"),
            _ => return false,
        }
        true
    }

    /// Applies the modes of the namespace that `docker run` calls `name`.
    pub(super) fn namespace(&mut self, name: &str, modes: &[Node]) {
        self.each(modes, |builder, mode, span| match name {
            "pid" => _ = builder.share(Namespace::Pid, mode, span),
            "ipc" => _ = builder.share(Namespace::Ipc, mode, span),
            _ => builder.security_option(&format!("{name}={mode}"), span),
        });
    }

    pub(super) fn network_mode(&mut self, mode: &str, span: Span) {
        if mode != "none" && !self.share(Namespace::Network, mode, span) {
            self.attach(mode, false, span);
        }
    }

    pub(super) fn attach(&mut self, name: &str, is_internal: bool, span: Span) {
        self.container.networks.push(span.with(Attachment { name: name.into(), is_internal }));
    }

    /// Takes `[[address:]host port:]port[/protocol]`. An unset port changes nothing that matters.
    pub(super) fn port(&mut self, node: &Node) {
        let Some(text) = node.text() else { return self.misshapen(node.span, "port") };
        let mapping = text.symbolic();
        let mut parts = mapping.split('/').next().unwrap_or_default().rsplitn(3, ':');
        let port = parts.next().unwrap_or_default();
        self.publish(parts.nth(1), port, node.span);
    }

    pub(super) fn publish(&mut self, address: Option<&str>, port: &str, span: Span) {
        let address = address.filter(|address| !address.is_empty() && !address.starts_with('$'));
        let host_address = address.map(|address| address.trim_matches(['[', ']']).into());
        if !port.is_empty() {
            self.container.ports.push(span.with(PublishedPort { host_address, port: port.into() }));
        }
    }

    pub(super) fn extra_host(&mut self, entry: &str, span: Span) {
        let Some((name, addresses)) = entry.split_once('=').or(entry.split_once(':')) else {
            return self.misshapen(span, "host entry");
        };
        for address in addresses.split(',') {
            let address = address.trim().trim_matches(['[', ']']);
            self.container.extra_hosts.push(span.with((name.into(), address.into())));
        }
    }

    pub(super) fn sysctl(&mut self, assignment: &str, span: Span) {
        let name = assignment.split('=').next().unwrap_or(assignment);
        self.sysctls.insert(name.into(), span.with(assignment.into()));
    }

    pub(super) fn log_driver(&mut self, driver: &str, span: Span) {
        self.container.no_logging = (driver == "none").then_some(span);
    }

    pub(super) fn hook(&mut self, stage: Stage, line: String, span: Span) {
        if !line.trim().is_empty() {
            self.container.hooks.push(span.with((stage, line)));
        }
    }
}

fn capability(name: &str) -> String {
    let name = name.trim().to_uppercase();
    name.strip_prefix("CAP_").unwrap_or(&name).into()
}

fn blank(name: Spanned<String>, extent: Span) -> Environment {
    let span = name.span;
    Environment {
        name,
        description: None,
        image: Image::default(),
        user: span.with(User { name: "root".into(), uid: 0 }),
        env: Vec::new(),
        services: Vec::new(),
        setup: Vec::new(),
        command: None,
        workspace: Workspace {
            source: span.with(HostPath::new(Anchor::Repository)),
            at: span.with("/workspace".into()),
            mode: span.with(WorkspaceMode::Clone),
            only: Vec::new(),
            hide: Vec::new(),
            protect: Vec::new(),
            submodules: false,
        },
        mounts: Vec::new(),
        keep: Vec::new(),
        logins: Vec::new(),
        instructions: Vec::new(),
        network: Network::default(),
        credentials: Vec::new(),
        handoff: Handoff::default(),
        audit: Audit::default(),
        resources: Resources::default(),
        privileges: Vec::new(),
        waivers: Vec::new(),
        todos: Vec::new(),
        container: None,
        agent: None,
        isolation: None,
        written: Vec::new(),
        extent,
    }
}
