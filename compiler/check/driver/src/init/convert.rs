//! A devcontainer, a Compose file or a Dockerfile as a definition. Unless the safe form is asked
//! for, what is dangerous stays for `check` to find. What has no equivalent becomes a `todo`.

mod access;
mod commands;
mod dockerfile;
mod features;

use std::collections::BTreeSet;

use envc_facts::Checkout;
use envc_facts::secrets::{is_secret_name, may_hold_secret};
use envc_lints::StartupFirewall;
use envc_schema::model::*;
use envc_schema::shell::Script;
use envc_schema::syntax::quoted;
use envc_schema::{Sources, Span};

use super::databases::{Database, Server, localised};
use super::draft::{self, Draft, has_secret};
use commands::Installs;

pub(super) struct Request<'a> {
    /// How far below the repository's root the definition will be.
    pub depth: usize,
    pub is_safe: bool,
    pub sources: &'a Sources,
    pub checkout: &'a Checkout<'a>,
}

pub(super) fn definition(from: &Definition, file: &str, request: &Request) -> Option<String> {
    let all = Vec::from_iter(
        from.environments.iter().filter_map(|it| Some((it, it.container.as_ref()?))),
    );
    let mut agents = all.clone();
    agents.retain(|(_, container)| container.role == Role::Agent);
    if agents.iter().any(|(it, _)| Database::of(it).is_none()) {
        agents.retain(|(it, _)| Database::of(it).is_none());
    }
    let mut others = all;
    others.retain(|(other, _)| agents.iter().all(|(it, _)| it.name != other.name));
    let (mut names, mut blocks) = (BTreeSet::new(), Vec::new());
    for (environment, container) in agents {
        let mut converter = Converter {
            environment,
            container,
            request,
            user: user(environment, container, request.is_safe),
            firewall: envc_lints::startup_firewall(environment, request.checkout),
            databases: Vec::new(),
            injected: Vec::new(),
            image: dockerfile::ImageState::default(),
            draft: Draft::default(),
        };
        converter.image();
        converter.neighbours(&others);
        converter.process();
        converter.variables();
        converter.storage();
        converter.network();
        converter.privileges();
        converter.leftovers();
        blocks.push(converter.draft.finish(&free_name(&environment.name, &mut names)));
    }
    let several = if blocks.len() > 1 {
        "// Each service is an environment of its own. Delete those where no agent works.\n"
    } else {
        ""
    };
    let form = if request.is_safe { "in the safe form" } else { "hazards and all" };
    let file = quoted(file);
    let heading = format!("// Converted from {file}, {form}: see `envc check`.\n{several}");
    (!blocks.is_empty()).then(|| format!("envc 1\n\n{heading}{}\n", blocks.join("\n\n")))
}

/// The account that a well-known image has at uid 1000, and whether its editor logs in as that.
fn account_of(environment: &Environment) -> Option<(&'static str, bool)> {
    let Some(Base::From(image)) = environment.image.base.as_deref() else { return None };
    let name = image.rsplit('/').next()?;
    let (name, tag) = name.split_once([':', '@']).unwrap_or((name, ""));
    let is_for_editors =
        image.starts_with("mcr.microsoft.com/") && image.contains("/devcontainers/");
    let is_old = ["20.04", "22.04", "focal", "jammy"].iter().any(|old| tag.starts_with(*old));
    match (name, is_for_editors) {
        ("javascript-node" | "typescript-node", true) => Some(("node", true)),
        ("universal", true) => Some(("codespace", true)),
        (_, true) => Some(("vscode", true)),
        ("node", false) => Some(("node", false)),
        ("ubuntu", false) if !is_old => Some(("ubuntu", false)),
        _ => None,
    }
}

fn user(environment: &Environment, container: &Container, is_safe: bool) -> User {
    let User { name, uid } = &environment.user.value;
    let is_left_to_label =
        container.format == ContainerFormat::Devcontainer && !container.is_user_known;
    let (name, uid) = match account_of(environment) {
        Some((name, true)) if is_left_to_label => (name, 1000),
        account if *uid == 0 && is_safe => (account.map_or("agent", |it| it.0), 1000),
        Some((own, _)) if name == "1000" => (own, 1000),
        _ if name.parse::<u32>().is_ok() => ("agent", *uid),
        _ => (name.as_str(), *uid),
    };
    User { name: name.into(), uid }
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
    request: &'a Request<'a>,
    user: User,
    firewall: Option<StartupFirewall>,
    databases: Vec<Database>,
    /// The hosts that get a key.
    injected: Vec<&'static str>,
    image: dockerfile::ImageState,
    draft: Draft,
}

impl Converter<'_> {
    fn image(&mut self) {
        match self.environment.image.base.as_deref() {
            Some(Base::From(image)) if !image.contains('$') => {
                self.image.has_other_apt = dockerfile::is_unknown_release(image);
                self.draft.add(format!("image {{ from {} }}", quoted(image)));
            }
            _ => {
                self.draft.add("image { debian trixie }".into());
                self.draft.todo("Its base image is not known: keep `debian`, or write `from`");
            }
        }
        self.dockerfile();
        self.features();
    }

    fn install(&mut self, installs: &Installs) {
        self.draft.list("apt", &installs.apt);
        self.draft.list("conda", &installs.conda);
        for (registry, name) in &installs.tools {
            self.draft.add(format!("image {{ tool {registry}={} }}", quoted(name)));
            self.image.tools.push(name.clone());
        }
    }

    fn neighbours(&mut self, others: &[(&Environment, &Container)]) {
        let container = self.container;
        for (other, theirs) in others {
            let name = &other.name.value;
            let is_free = |new: &Database| self.databases.iter().all(|it| it.server != new.server);
            let Some(database) = Database::of(other).filter(is_free) else {
                self.draft.todo(format!(
                    "The service `{name}` ran beside it: make it a `service`, or `forward` to one"
                ));
                continue;
            };
            let is_shared =
                |it: &Attachment| theirs.networks.iter().any(|their| their.name == it.name);
            let is_joined = !container.joined.is_empty() || !theirs.joined.is_empty();
            if !is_joined && !container.networks.iter().any(|it| is_shared(&it.value)) {
                self.draft.note(format!("The service `{name}` was on another network."));
                continue;
            }
            self.draft.list("apt", &[database.package().to_owned()]);
            self.draft.note(format!(
                "The database `{name}` is now a `service` on 127.0.0.1, and starts empty in each task."
            ));
            if other.mounts.iter().any(|it| it.at.starts_with("/docker-entrypoint-initdb.d")) {
                self.draft
                    .todo(format!("Scripts filled the database `{name}`: run them in `setup`"));
            }
            if database.server == Server::Postgres && self.user.uid == 0 {
                self.draft.todo("PostgreSQL does not run as root: name another `user`");
            }
            self.databases.push(database);
        }
    }

    fn process(&mut self) {
        let Environment { command, resources, mounts, workspace, .. } = self.environment;
        let container = self.container;
        self.draft.add(match (self.user.uid, container.is_user_known) {
            (0, false) => "user root // unless the image names another".into(),
            (0, true) => "user root".into(),
            (uid, _) => format!("user {} uid={uid}", quoted(&self.user.name)),
        });
        let mut hooks = Vec::from_iter(&container.hooks);
        hooks.sort_by_key(|hook| hook.0);
        for hook in hooks {
            self.hook(hook.0, &hook.1, hook.span);
        }
        if let Some(command) = command.as_ref().filter(|words| !words.is_empty()) {
            let folder = self.image.folder.clone();
            let starts_elsewhere = container.format != ContainerFormat::Devcontainer
                && !["", "/", workspace.at.as_str()].contains(&folder.as_str())
                && mounts.iter().all(|mount| mount.at != folder);
            let mut words = command.value.clone();
            if self.has_listed_hosts() && self.is_firewall(command.span) {
                self.draft
                    .todo("`command` sets up the firewall, which `allow` replaces: take that out");
            } else if command[0].starts_with('-') {
                self.draft.todo(
                    "`command` holds only the arguments of the image's entry point: put that first",
                );
            } else if starts_elsewhere {
                let start = ["sh", "-c", r#"cd "$0" && exec "$@""#, folder.as_str()];
                words = start.into_iter().map(String::from).chain(words).collect();
            }
            self.add_commands("command", &words, command.span);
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

    fn hook(&mut self, stage: Stage, line: &str, span: Span) {
        let (script, place) = (Script::parse(line), self.place(span));
        if self.is_firewall(span) && self.has_listed_hosts() {
            let mut words = script.commands.iter().map(|it| it.words.join(" ").to_lowercase());
            if !words.all(|words| words.contains("firewall") || words.contains("iptables")) {
                self.draft.todo(format!(
                    "The command at {place} set up the firewall, which `allow` replaces: put the rest in `setup`"
                ));
            }
        } else if stage == Stage::Entrypoint {
            self.draft
                .todo(format!("The entry point `{line}`: make it `setup`, or part of `command`"));
        } else if let Some(installs) = Installs::of(&script, &self.image, &|_| None) {
            self.install(&installs);
        } else if self.user.uid != 0 && script.commands.iter().any(|it| it.uses(&["sudo"])) {
            self.draft.todo(format!(
                "The command at {place} uses sudo, which no task has: move that part to a `step`"
            ));
        } else {
            self.add_commands("setup", &[line.to_owned()], span);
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

    /// The Dockerfile's, and over them the container's, each with its place.
    fn literal_variables(&self) -> Vec<(String, String, Span)> {
        let mut all: Vec<(String, String, Span)> = Vec::new();
        for (name, value, span) in &self.image.variables {
            all.retain(|(known, ..)| known != name);
            all.push((name.clone(), value.replace("${PATH}", "$PATH"), *span));
        }
        for variable in &self.environment.env {
            let Variable { name, value } = &variable.value;
            let mut value = value.clone();
            for (known, earlier, _) in &all {
                value = value.replace(&format!("${{containerEnv:{known}}}"), earlier);
            }
            all.retain(|(known, ..)| known != name);
            all.push((name.clone(), value.replace("${containerEnv:PATH}", "$PATH"), variable.span));
        }
        all.retain(|(name, ..)| self.container.passed.iter().all(|it| it.name != *name));
        all
    }

    fn variables(&mut self) {
        let (container, mut local) = (self.container, Vec::new());
        for (name, value, span) in self.literal_variables() {
            let is_of_image = self.image.variables.iter().any(|it| it.2 == span);
            if value.contains("${containerEnv:") || (is_of_image && value.contains("${")) {
                self.draft.todo(format!(
                    "{name} came from a variable of the image: give it a value with `env`"
                ));
            } else if let Some(value) = localised(&Vec::from_iter(&self.databases), &name, &value) {
                self.draft.add(draft::variable(&name, &value));
                local.push((name, value));
            } else if has_secret(&format!("{name}={value}")) {
                self.credential(&name, &name);
                let place = self.place(span);
                self.draft.todo(format!("The value of {name} at {place} may be a secret, and was not copied: set it on the host"));
            } else {
                self.draft.add(draft::variable(&name, &value));
            }
        }
        for Passthrough { name, from } in container.passed.iter().map(|it| &it.value) {
            match [name, from].iter().any(|it| is_secret_name(it) || may_hold_secret(it)) {
                true => self.credential(name, from),
                false => self.draft.todo(format!(
                    "{name} came from the host's {from}: give it a value with `env`"
                )),
            }
        }
        self.agent_keys();
        for database in &self.databases {
            self.draft.add(database.service(&local));
        }
    }

    /// What the container could do and a task cannot. The safe form is meant to give it up.
    fn lose(&mut self, text: String) {
        if self.request.is_safe { self.draft.note(text) } else { self.draft.todo(text) }
    }

    fn leftovers(&mut self) {
        let it = self.container;
        let options =
            it.security_options.iter().filter(|option| option.value != "no-new-privileges=true");
        let lost = (options
            .map(|it| format!("The security option {} has no equivalent", it.value)))
        .chain(it.sysctls.iter().map(|it| format!("The sysctl {} has no equivalent", it.value)))
        .chain(it.allowances.iter().map(|it| format!("It could {}, which no task can", it.value)))
        .chain(it.host_commands.iter().map(|it| {
            format!("The command at {} ran on the host, where envc runs none", self.place(it.span))
        }));
        Vec::from_iter(lost).into_iter().for_each(|text| self.lose(text));
        if it.sudo.is_some() {
            self.draft.note("Its user had sudo. Install what a task needs in the image.");
        }
        if !it.extensions.is_empty() {
            self.draft.note("Editor extensions are not carried over.");
        }
        if it.read_only_root.is_some() {
            self.draft.todo("Its root was read-only: a task's is writable, and thrown away");
        }
        if let Some(runtime) = &it.runtime {
            self.draft.todo(format!("It ran under {}: consider `isolation vm`", runtime.value));
        }
        for include in &it.remote_includes {
            self.draft.todo(format!("The include at {} was not read", self.place(include.span)));
        }
        let is_known_image = account_of(self.environment).is_some();
        for unread in &it.unread {
            let text = format!("At {}, {}", self.place(unread.span), unread.message);
            let is_label = unread.message.contains("`devcontainer.metadata`");
            let is_feature = it.features.iter().any(|it| it.reference == unread.subject);
            if is_feature || (is_label && is_known_image) {
                self.draft.note(format!("{text}. None is carried over."));
            } else if is_label {
                self.lose(text);
            } else {
                self.draft.todo(text);
            }
        }
    }

    fn path(&self, path: &HostPath) -> String {
        let is_inside = path.anchor == Anchor::Repository;
        let start = if is_inside && !(self.request.depth == 0 && path.parts.is_empty()) {
            "./"
        } else {
            ""
        };
        let up = "../".repeat(if is_inside { self.request.depth } else { 0 });
        quoted(&format!("{}{path}", if up.is_empty() && !path.escapes() { start } else { &up }))
    }

    fn place(&self, span: Span) -> String {
        let source = self.request.sources.get(span.file);
        format!("{}:{}", source.name, source.text[..span.start].matches('\n').count() + 1)
    }
}
