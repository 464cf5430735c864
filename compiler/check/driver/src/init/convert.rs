//! A devcontainer or a Compose file as a definition. Nothing is made safer: what is dangerous
//! stays for `check` to find, and the rest of the model becomes a `todo`.

use std::collections::BTreeSet;

use envc_facts::secrets::{is_secret_name, may_hold_secret};
use envc_schema::model::*;
use envc_schema::syntax::quoted;
use envc_schema::{Sources, Span};

use super::draft::{Draft, has_secret};

/// `depth` is how far below the repository's root the definition will be.
pub(super) fn definition(
    from: &Definition,
    file: &str,
    depth: usize,
    sources: &Sources,
) -> Option<String> {
    let all = Vec::from_iter(
        from.environments.iter().filter_map(|it| Some((it, it.container.as_ref()?))),
    );
    let mut names = BTreeSet::new();
    let mut convert = |(environment, container): &(&Environment, &Container)| {
        let mut converter =
            Converter { environment, container, depth, sources, draft: Draft::default() };
        converter.image();
        converter.process();
        converter.variables();
        converter.storage();
        converter.network();
        converter.privileges();
        converter.leftovers();
        for (other, _) in all.iter().filter(|(_, it)| it.role == Role::Neighbour) {
            let name = &other.name.value;
            converter.draft.todo(format!(
                "The service `{name}` ran beside it: make it a `service`, or `forward` to one"
            ));
        }
        converter.draft.finish(&free_name(&environment.name, &mut names))
    };
    let blocks =
        Vec::from_iter(all.iter().filter(|(_, it)| it.role == Role::Agent).map(&mut convert));
    let several = if blocks.len() > 1 {
        "// Each service is an environment of its own. Delete those where no agent works.\n"
    } else {
        ""
    };
    let file = quoted(file);
    let heading =
        format!("// Converted from {file}, hazards and all: see `envc check`.\n{several}");
    (!blocks.is_empty()).then(|| format!("envc 1\n\n{heading}{}\n", blocks.join("\n\n")))
}

fn free_name(wanted: &str, taken: &mut BTreeSet<String>) -> String {
    let name = crate::slug(wanted);
    let name = name[..name.len().min(56)].trim_end_matches('-');
    let name = if name.is_empty() { "agent" } else { name };
    let mut names = [name.to_owned()].into_iter().chain((2..).map(|n| format!("{name}-{n}")));
    names.find(|it| taken.insert(it.clone())).unwrap_or_default()
}

struct Converter<'a> {
    environment: &'a Environment,
    container: &'a Container,
    depth: usize,
    sources: &'a Sources,
    draft: Draft,
}

impl Converter<'_> {
    fn image(&mut self) {
        let Build { commands, copies, downloads, arguments, variables, .. } = &self.container.build;
        match self.environment.image.base.as_deref() {
            Some(Base::From(image)) if !image.contains('$') => {
                self.draft.add(format!("image {{ from {} }}", quoted(image)))
            }
            _ => {
                self.draft.add("image { debian trixie }".into());
                self.draft.todo("Its base image is not known: keep `debian`, or write `from`");
            }
        }
        for (count, what, way) in [
            (commands.len(), "RUN", "`apt`, `conda` or a `step`"),
            (copies.len(), "COPY", "`copy`"),
            (downloads.len(), "ADD", "`download`"),
            (variables.len(), "ENV", "`env`"),
            (arguments.len(), "ARG", "plain values, or a credential with `during build`"),
        ] {
            if count > 0 {
                let (noun, them) =
                    if count == 1 { ("instruction", "it") } else { ("instructions", "them") };
                self.draft.todo(format!(
                    "The build has {count} `{what}` {noun}: rewrite {them} with {way}"
                ));
            }
        }
        for feature in &self.container.features {
            let way = "install what it adds with `apt`, `conda` or a `step`";
            self.draft.todo(format!("The Feature {}: {way}", feature.reference));
        }
    }

    fn process(&mut self) {
        let Environment { user, command, resources, .. } = self.environment;
        let name = if user.name.parse::<u32>().is_ok() { "agent" } else { &user.name };
        self.draft.add(match (user.uid, self.container.is_user_known) {
            (0, false) => "user root // unless the image names another".into(),
            (0, true) => "user root".into(),
            (uid, _) => format!("user {} uid={uid}", quoted(name)),
        });
        for hook in &self.container.hooks {
            match &hook.value {
                (Stage::Entrypoint, line) => self.draft.todo(format!(
                    "The entry point `{line}`: make it `setup`, or part of `command`"
                )),
                (_, line) => self.add_commands("setup", std::slice::from_ref(line), hook.span),
            }
        }
        if let Some(command) = command.as_ref().filter(|words| !words.is_empty()) {
            self.add_commands("command", command, command.span);
            if command[0].starts_with('-') {
                self.draft.todo(
                    "`command` holds only the arguments of the image's entry point: put that first",
                );
            }
        }
        let Resources { cpus, memory, processes, .. } = resources;
        let limits = [
            cpus.as_deref().map(|count| format!(" cpus={count}")),
            memory.as_deref().map(|bytes| format!(" memory=\"{}MiB\"", bytes.div_ceil(1 << 20))),
            processes.as_deref().map(|count| format!(" processes={count}")),
        ];
        if limits.iter().any(Option::is_some) {
            self.draft.add(format!("resources{}", String::from_iter(limits.into_iter().flatten())));
        }
    }

    /// A value from the host or from `.env` may have been spelled into them.
    fn add_commands(&mut self, node: &str, words: &[String], span: Span) {
        let overlaps = |other: Span| {
            other.file == span.file && other.start < span.end && span.start < other.end
        };
        if has_secret(&words.join(" ")) || self.container.passed.iter().any(|it| overlaps(it.span))
        {
            let place = self.place(span);
            return self.draft.todo(format!("The command at {place} holds a secret or a variable of the host: rewrite it as `{node}`"));
        }
        let words = Vec::from_iter(words.iter().map(|word| quoted(word)));
        self.draft.add(format!("{node} {}", words.join(" ")));
    }

    fn variables(&mut self) {
        let passed = &self.container.passed;
        let is_passed = |name: &String| passed.iter().any(|it| it.name == *name);
        for variable in self.environment.env.iter().filter(|it| !is_passed(&it.name)) {
            let Variable { name, value } = &variable.value;
            let value = &value.replace("${containerEnv:PATH}", "$PATH");
            if value.contains("${containerEnv:") {
                self.draft.todo(format!(
                    "{name} came from a variable of the image: give it a value with `env`"
                ));
            } else if has_secret(&format!("{name}={value}")) {
                self.expose(name, name);
                let place = self.place(variable.span);
                self.draft.todo(format!("The value of {name} at {place} may be a secret, and was not copied: set it on the host"));
            } else {
                self.draft.add(format!("env {}={}", quoted_if_odd(name), quoted(value)));
            }
        }
        for Passthrough { name, from } in passed.iter().map(|it| &it.value) {
            match [name, from].iter().any(|it| is_secret_name(it) || may_hold_secret(it)) {
                true => self.expose(name, from),
                false => self.draft.todo(format!(
                    "{name} came from the host's {from}: give it a value with `env`"
                )),
            }
        }
    }

    fn expose(&mut self, name: &str, from: &str) {
        let [from, guest] = [from, name].map(quoted_if_odd);
        let name = quoted(&free_name(name, &mut BTreeSet::new()));
        let body = format!("    from env={from}\n    expose env={guest}");
        self.draft.add(format!("credential {name} {{\n{body}\n}}"));
    }

    fn storage(&mut self) {
        let Environment { workspace, mounts, .. } = self.environment;
        // A Compose service names no workspace, but may bind the repository or a clone's place.
        let is_repository =
            |path: &HostPath| *workspace.mode == WorkspaceMode::Clone && *path == *workspace.source;
        let writable = || mounts.iter().filter(|mount| mount.writable);
        let own = writable()
            .find(|it| it.at == *workspace.at)
            .or(writable().find(|it| is_repository(&it.source)));
        let (source, mode) = own
            .map_or((&*workspace.source, *workspace.mode), |it| (&it.source, WorkspaceMode::Bind));
        let is_taken = own.is_none() && mounts.iter().any(|mount| mount.at == *workspace.at);
        let at = if is_taken { "/clone" } else { own.map_or(&workspace.at.value, |it| &it.at) };
        self.draft.add(format!("workspace {} at={} mode={mode}", self.path(source), quoted(at)));
        for mount in mounts.iter().filter(|mount| mount.at != at) {
            let rights = if mount.writable { " writable=#true" } else { "" };
            let (source, at) = (self.path(&mount.source), quoted(&mount.at));
            self.draft.add(format!("mount {source} at={at}{rights}"));
        }
        let bound = (*workspace.mode == WorkspaceMode::Bind).then_some(&workspace.at.value);
        for Volume { kind, at, .. } in self.container.volumes.iter().map(|it| &it.value) {
            let mut binds = mounts.iter().map(|it| &it.at).chain(bound);
            let covers = binds.any(|outer| std::path::Path::new(at).starts_with(outer));
            match kind {
                VolumeKind::Named { name, .. } => self.draft.todo(format!("The volume `{name}` at {at} outlived the container: `keep` it for one task, or build it into the image")),
                _ if covers => self.draft.todo(format!("A volume covered {at}: `hide` it, or use `mode=clone`")),
                _ => {}
            }
        }
    }

    fn network(&mut self) {
        let Container { networks, ports, joined, extra_hosts, .. } = self.container;
        let joins = joined.iter().any(|it| it.0 == Namespace::Network);
        if joins || networks.iter().any(|network| !network.is_internal) {
            self.draft.add(r#"network { allow "*" port="*" }"#.into());
        }
        for network in networks.iter().filter(|network| network.is_internal) {
            let way = "`allow` or `forward` what it needs";
            self.draft.todo(format!("It reached others on the network `{}`: {way}", network.name));
        }
        for PublishedPort { port, .. } in ports.iter().map(|it| &it.value) {
            match port.parse::<u16>() {
                Ok(port) => self.draft.add(format!("network {{ publish {port} }}")),
                Err(_) => {
                    self.draft.todo(format!("It published {port}: write each port after `publish`"))
                }
            }
        }
        for (kind, name) in joined.iter().map(|it| &it.value) {
            self.draft
                .todo(format!("It shared the {kind} namespace of `{name}`, which no task can"));
        }
        for (name, address) in extra_hosts.iter().map(|it| &it.value) {
            self.draft.todo(format!("The name {name} led to {address}: `forward` that service"));
        }
    }

    fn privileges(&mut self) {
        for privilege in &self.environment.privileges {
            let line = match &privilege.value {
                Privilege::Privileged => "privileged".into(),
                Privilege::Capability(name) => format!("capability {}", quoted_if_odd(name)),
                Privilege::HostNamespace(kind) => format!("namespace {kind}=host"),
                Privilege::SeccompUnconfined => "seccomp unconfined".into(),
                Privilege::Device(path) => format!("device {}", quoted(path)),
            };
            self.draft.add(format!("privileges {{ {line} }}"));
        }
    }

    fn leftovers(&mut self) {
        let it = self.container;
        let options =
            it.security_options.iter().filter(|option| option.value != "no-new-privileges=true");
        let texts = (options
            .map(|it| format!("The security option {} has no equivalent", it.value)))
        .chain(it.sysctls.iter().map(|it| format!("The sysctl {} has no equivalent", it.value)))
        .chain(it.allowances.iter().map(|it| format!("It could {}, which no task can", it.value)))
        .chain(it.sudo.map(|_| "Its user had sudo: install what it needs in the image".into()))
        .chain(
            it.read_only_root
                .map(|_| "Its root was read-only: a task's is writable, and thrown away".into()),
        )
        .chain(
            it.runtime
                .iter()
                .map(|it| format!("It ran under {}: consider `isolation vm`", it.value)),
        )
        .chain(it.host_commands.iter().map(|it| {
            format!("The command at {} ran on the host, where envc runs none", self.place(it.span))
        }))
        .chain(
            it.remote_includes
                .iter()
                .map(|it| format!("The include at {} was not read", self.place(it.span))),
        )
        .chain(it.unread.iter().map(|it| format!("At {}, {}", self.place(it.span), it.message)))
        .chain(it.extensions.first().map(|_| {
            "Editor extensions are not carried over: an emitted devcontainer has none".into()
        }));
        Vec::from_iter(texts).into_iter().for_each(|text| self.draft.todo(text));
    }

    fn path(&self, path: &HostPath) -> String {
        let is_inside = path.anchor == Anchor::Repository;
        let start =
            if is_inside && !(self.depth == 0 && path.parts.is_empty()) { "./" } else { "" };
        let up = "../".repeat(if is_inside { self.depth } else { 0 });
        quoted(&format!("{}{path}", if up.is_empty() && !path.escapes() { start } else { &up }))
    }

    fn place(&self, span: Span) -> String {
        let source = self.sources.get(span.file);
        format!("{}:{}", source.name, source.text[..span.start].matches('\n').count() + 1)
    }
}

fn quoted_if_odd(name: &str) -> String {
    let is_plain = name.starts_with(|c: char| c.is_ascii_uppercase())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if is_plain { name.into() } else { quoted(name) }
}
