//! The settings of one Compose service.

use std::collections::{BTreeMap, BTreeSet};

use crate::Spanned;
use crate::formats::builder::ContainerBuilder;
use crate::formats::dockerfile::{self, ImageBuild, Recipe};
use crate::formats::dotenv::Variables;
use crate::formats::reader::FileReader;
use crate::formats::text::Text;
use crate::formats::tree::Node;
use crate::model::{HostPath, Namespace, Stage};

#[derive(Clone, Copy)]
pub(super) struct Service<'a> {
    pub name: &'a str,
    pub node: &'a Node,
    /// The whole project.
    pub root: &'a Node,
    pub variables: &'a Variables,
    pub folder: &'a HostPath,
    /// The services that some `volumes_from` names.
    pub lenders: &'a BTreeSet<String>,
}

impl Service<'_> {
    /// `None` past a limit.
    pub(super) fn lower(
        self,
        builder: &mut ContainerBuilder,
        reader: &mut FileReader,
    ) -> Option<()> {
        if let Some(provider) = self.node.get("provider") {
            // Compose runs this program on the host, in place of a container.
            let program = provider.get("type").unwrap_or(provider);
            let line = format!("{} compose up", program.command_line());
            builder.container.host_commands.push(program.span.with(line));
            builder.user("nobody", program.span);
            return Some(());
        }
        self.spend_on_references(reader)?;
        self.image(builder, reader)?;
        self.variables(builder, reader);
        self.storage(builder, reader)?;
        self.network(builder);
        self.privileges(builder);
        self.limits(builder);
        self.commands(builder);
        self.hooks(builder, reader)
    }

    /// Counts the declarations and the variables that the service repeats by naming them.
    pub(super) fn spend_on_references(self, reader: &mut FileReader) -> Option<()> {
        for section in ["volumes", "networks", "secrets", "configs", "environment"] {
            for entry in self.node.assignments_of(section) {
                let text = entry.get("source").unwrap_or(&entry).text();
                let text = text.map(Text::symbolic).unwrap_or_default();
                let name = text.split(':').next().unwrap_or_default();
                let declared = self.root.at(&[section, name]);
                let variable = declared.and_then(|secret| secret.string("environment"));
                let stored = self.variables.get(variable.as_deref().unwrap_or(name));
                let weight = declared.map_or(0, Node::weight) + stored.map_or(0, Text::weight);
                reader.spend(weight, entry.span)?;
            }
        }
        Some(())
    }

    fn image(self, builder: &mut ContainerBuilder, reader: &mut FileReader) -> Option<()> {
        let Some(build) = self.node.get("build") else {
            self.node.get("image").inspect(|image| builder.pull(image));
            return Some(());
        };
        build_allowances(build, builder);
        // These policies ask for the registry's image ahead of a build.
        let policy = self.node.string("pull_policy");
        if policy.is_some_and(|policy| !matches!(policy.as_str(), "build" | "never")) {
            self.node.get("image").inspect(|image| builder.draw_on(image));
        }
        // Without a `context`, it is the folder of the project.
        let context = build.get("context").or(build.text().map(|_| build)).cloned();
        let context = context.unwrap_or_else(|| Node::from_folder(self.folder.clone(), build.span));
        let folder = context.text().map_or_else(|| self.folder.clone(), Text::path);
        let recipe = match (build.get("dockerfile_inline"), build.get("dockerfile")) {
            (Some(inline), _) => Recipe::Inline(inline),
            (None, name) => {
                let path =
                    name.and_then(Node::text).map_or("Dockerfile".into(), |name| name.symbolic());
                let path = HostPath::parse(&path, &folder);
                Recipe::File(name.unwrap_or(&context).span.with(path))
            }
        };
        let request = ImageBuild {
            recipe,
            context: &context,
            target: build.get("target"),
            arguments: build.assignments_of("args"),
            contexts: build.assignments_of("additional_contexts"),
            host: self.variables,
        };
        dockerfile::build(&request, builder, reader)
    }

    fn variables(self, builder: &mut ContainerBuilder, reader: &mut FileReader) {
        for entry in self.node.list("env_file") {
            let node = entry.get("path").unwrap_or(entry);
            let Some(path) = node.text().map(|text| text.path()) else {
                builder.misshapen(entry.span, "env file");
                continue;
            };
            if entry.get("required").is_none() || entry.is_on("required") || reader.exists(&path) {
                let is_raw = entry.string("format").as_deref() == Some("raw");
                builder.env_file(node.span.with(path), self.variables, is_raw, reader);
            } else {
                reader.inputs.insert(path);
            }
        }
        for assignment in self.node.assignments_of("environment") {
            builder.assign(&assignment, self.variables);
        }
    }

    fn network(self, builder: &mut ContainerBuilder) {
        match self.node.get("network_mode").and_then(|mode| builder.setting(mode)) {
            Some(mode) => builder.network_mode(&mode, mode.span),
            None => self.attach_networks(builder),
        }
        for port in self.node.list("ports") {
            let address = port.string("host_ip");
            match port.string("target") {
                Some(target) => builder.publish(address.as_deref(), &target, port.span),
                None => builder.port(port),
            }
        }
        builder.each(&self.node.assignments_of("extra_hosts"), ContainerBuilder::extra_host);
        builder.each(&self.node.assignments_of("sysctls"), ContainerBuilder::sysctl);
    }

    fn attach_networks(self, builder: &mut ContainerBuilder) {
        let mut names: Vec<Spanned<String>> = match self.node.get("networks") {
            Some(map) if map.map().is_some() => {
                map.entries().iter().map(|(name, key, _)| key.with((*name).into())).collect()
            }
            Some(list) => list.items().iter().filter_map(|name| builder.setting(name)).collect(),
            None => Vec::new(),
        };
        if names.is_empty() {
            names.push(builder.environment.name.span.with("default".into()));
        }
        for name in names {
            let declared = self.root.at(&["networks", &name]);
            // An external network was made elsewhere, with settings that are not known.
            let is_internal =
                declared.is_some_and(|network| network.is_on("internal") && !is_external(network));
            let actual = declared.and_then(given_name);
            let actual = actual.as_ref().unwrap_or(&name);
            let driver = declared.and_then(|network| network.string("driver"));
            let driver = driver.filter(|driver| driver != "bridge");
            if declared.is_some_and(is_external) {
                // Docker's own network of this name is the host's.
                if builder.share(Namespace::Network, actual, name.span) {
                    continue;
                }
                builder.allow(format!("reach other projects on `{actual}`"), name.span);
            } else if let Some(driver) = driver {
                builder.allow(format!("use `{actual}` as a `{driver}` network"), name.span);
            }
            builder.attach(actual, is_internal, name.span);
        }
    }

    fn privileges(self, builder: &mut ContainerBuilder) {
        let node = self.node;
        builder.each(node.list("user"), ContainerBuilder::user);
        builder.each(node.list("privileged"), ContainerBuilder::privileged);
        builder.each(node.list("cap_add"), ContainerBuilder::add_capability);
        builder.each(node.list("cap_drop"), ContainerBuilder::drop_capability);
        builder.each(node.list("security_opt"), ContainerBuilder::security_option);
        builder.each(node.list("device_cgroup_rules"), ContainerBuilder::device_rule);
        builder.each(node.list_at(&["logging", "driver"]), ContainerBuilder::log_driver);
        builder.namespace("pid", node.list("pid"));
        builder.namespace("ipc", node.list("ipc"));
        builder.namespace("userns", node.list("userns_mode"));
        builder.namespace("uts", node.list("uts"));
        builder.namespace("cgroupns", node.list("cgroup"));
        let mut devices = BTreeMap::new();
        for device in node.list("devices") {
            if let Some(source) = builder.setting(device.get("source").unwrap_or(device)) {
                let target = source.split(':').nth(1).unwrap_or(&source).to_owned();
                devices.insert(device.string("target").unwrap_or(target), source);
            }
        }
        devices.values().for_each(|device| builder.device(device, device.span));
        let reserved = node.list_at(&["deploy", "resources", "reservations", "devices"]);
        if let Some(gpu) = node.list("gpus").first().or(reserved.first()) {
            builder.gpu(gpu.span);
        }
        if let Some((runtime, name)) = node.get("runtime").zip(node.string("runtime")) {
            builder.runtime(&name, runtime.span);
        }
        node.list("group_add").iter().for_each(|group| builder.add_group(group));
    }

    fn limits(self, builder: &mut ContainerBuilder) {
        let node = self.node;
        builder.container.read_only_root =
            node.get("read_only").filter(|_| node.is_on("read_only")).map(|flag| flag.span);
        for (resource, key) in [("cpus", "cpus"), ("memory", "mem_limit"), ("pids", "pids_limit")] {
            let deployed = node.at(&["deploy", "resources", "limits", resource]);
            if let Some(amount) = deployed.or(node.get(key)) {
                builder.limit(resource, amount);
            }
        }
    }

    fn commands(self, builder: &mut ContainerBuilder) {
        if let Some(entrypoint) = self.node.get("entrypoint") {
            // It replaces the image's command too.
            builder.container.hooks.clear();
            builder.environment.command = None;
            builder.receives(entrypoint);
            builder.hook(Stage::Entrypoint, entrypoint.command_line(), entrypoint.span);
        }
        if let Some(command) = self.node.get("command") {
            builder.receives(command);
            let words = command.span.with(command.command_words());
            builder.environment.command = Some(words).filter(|words| !words.is_empty());
        }
        self.node.at(&["healthcheck", "test"]).inspect(|test| builder.receives(test));
    }

    fn hooks(self, builder: &mut ContainerBuilder, reader: &mut FileReader) -> Option<()> {
        let watched = self.node.list_at(&["develop", "watch"]);
        watched.iter().for_each(|rule| unread_sync(rule, builder));
        let lifecycle = ["pre_start", "post_start", "pre_stop"].map(|key| self.node.list(key));
        let on_change = watched.iter().filter_map(|rule| rule.get("exec"));
        for hook in lifecycle.into_iter().flatten().chain(on_change) {
            builder.each(hook.list("privileged"), ContainerBuilder::privileged);
            if let Some(command) = hook.get("command") {
                builder.receives(command);
                builder.hook(Stage::PostStart, command.command_line(), command.span);
            }
            for entry in hook.assignments_of("environment") {
                if let Some((name, value)) = builder.assignment(&entry, self.variables) {
                    reader.spend(value.value.weight(), entry.span)?;
                    builder.add_variable(&name, value);
                }
            }
            hook.get("image").inspect(|image| builder.draw_on(image));
        }
        Some(())
    }
}

/// `compose watch` can copy any of the host's files into the container.
fn unread_sync(rule: &Node, builder: &mut ContainerBuilder) {
    let Some(node) = rule.get("path").filter(|_| rule.get("target").is_some()) else { return };
    if let Some(path) = node.text().map(Text::path).filter(HostPath::is_outside_repository) {
        let message = format!("`{path}` is copied in from outside the repository");
        builder.unread(node.span, &path.to_string(), message, "mount it read-only instead");
    }
}

/// What the build may use while it runs.
fn build_allowances(build: &Node, builder: &mut ContainerBuilder) {
    for key in ["ssh", "secrets", "entitlements", "network", "privileged"] {
        for entry in build.assignments_of(key) {
            let value = entry.get("source").unwrap_or(&entry).text().map(Text::symbolic);
            let is_default = |value: &String| match key {
                "network" => ["default", "none"].contains(&value.as_str()),
                "privileged" => !build.is_on(key),
                _ => false,
            };
            if let Some(value) = value.filter(|value| !is_default(value)) {
                builder.allow(format!("be built with `{key}: {value}`"), entry.span);
            }
        }
    }
}

pub(super) fn is_external(resource: &Node) -> bool {
    resource.is_on("external") || resource.get("external").is_some_and(|node| node.map().is_some())
}

/// The name of a network or volume, if it is not one that Compose makes up for the project.
pub(super) fn given_name(resource: &Node) -> Option<String> {
    resource.string("name").or_else(|| resource.get("external")?.string("name"))
}
