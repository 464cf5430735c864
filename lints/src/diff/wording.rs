//! The words for each ability. A new one does not compile until it has some.

use envc_schema::grants::*;
use envc_schema::model::*;

use crate::words::privilege_name;

/// What follows "can", and the verb and the node that draw it.
pub(super) fn describe(who: Actor, can: &Ability) -> (String, Option<(&'static str, String)>) {
    use Ability::*;
    let plain = |text: String| (text, None);
    let drawn = |text: String, verb, node: &str| (text, Some((verb, node.replace('`', ""))));
    let access = |writable| if writable { ("write", "writes") } else { ("read", "reads") };
    match can {
        Bind(bind) => {
            let is_socket = bind.source.to_string().ends_with(".sock");
            let (can, does) =
                if is_socket { ("connect to", "connects to") } else { access(bind.writable) };
            let is_checkout = bind.source == HostPath::new(Anchor::Repository);
            let name =
                if is_checkout { "the checkout".into() } else { format!("`{}`", bind.source) };
            drawn(format!("{can} {name} on the host"), does, &name)
        }
        Clone(source) => {
            drawn(format!("read a private clone of `{source}`"), "works in", "a private clone")
        }
        Submodules => plain("read the submodules".into()),
        Open { pattern: None, .. } => plain("see the whole workspace".into()),
        Open { list, pattern: Some(pattern), .. } => {
            let can = if *list == PatternList::Protect { "change" } else { "see" };
            plain(format!("{can} `{}`", pattern.trim_start_matches('!')))
        }
        Volume(volume) => {
            let (can, does) = access(volume.writable);
            let name = match &volume.kind {
                VolumeKind::Named { name, is_shared: true } => {
                    format!("the shared volume `{name}`")
                }
                VolumeKind::Named { name, .. } => format!("the volume `{name}`"),
                VolumeKind::Anonymous | VolumeKind::Tmpfs => format!("`{}`", volume.at),
            };
            drawn(format!("{can} {name}"), does, &name)
        }
        Keep(path) => plain(format!("keep `{path}` between runs")),
        Collect(path) => plain(format!("copy `{path}` out to the host")),
        Connect(allow) => match (who, destination(allow)) {
            (Actor::Agent, to) => drawn(format!("connect to {to}"), "connects to", &to),
            (Actor::Build, to) => plain(format!("let a build step connect to {to}")),
        },
        Forward(forward) => {
            let to = format!("`{}:{}`", forward.host, forward.host_port);
            drawn(format!("connect to {to} through the host"), "connects to", &to)
        }
        Route => drawn("connect to any host".into(), "connects to", "any host"),
        JoinNetwork(network) => {
            plain(format!("reach whatever is on the network `{}`", network.name))
        }
        JoinNamespace(kind, other) => {
            drawn(format!("use the {kind} namespace of `{other}`"), "joins", other)
        }
        Resolve { name, address } => plain(format!("resolve the name `{name}` to `{address}`")),
        Listen(published) => {
            let on = published
                .address()
                .map_or("every address of the host".into(), |it| format!("`{it}`"));
            let port = format!("port {}", published.port);
            drawn(format!("serve {port} on {on}"), "serves", &port)
        }
        Borrow(secret) => plain(format!("have {}", credential(who, secret, ""))),
        UseSecret(secret, host) => {
            let text = format!("use {}", credential(who, secret, &format!(" at `{host}`")));
            drawn(text, "uses", &format!("{} at {host}", secret.name))
        }
        HoldSecret(secret, _) => {
            drawn(format!("read {}", credential(who, secret, "")), "holds", &secret.name)
        }
        Scope(secret, Some(scope)) => plain(format!("use `{}` for `{scope}`", secret.name)),
        Scope(secret, None) => plain(format!("use `{}` with no stated scope", secret.name)),
        HoldLogin(login) => {
            let (name, files, hosts) = (&login.name, login.file_list(), login.host_list());
            drawn(
                format!("read and replace the login `{name}` in `{files}`, for `{hosts}`"),
                "holds",
                name,
            )
        }
        ReadCopy(path) => {
            drawn(format!("read a copy of `{path}` from the host"), "reads", &path.to_string())
        }
        HoldVariable(Passthrough { from, .. }) => {
            drawn(format!("read the host's `${from}`"), "holds", &format!("${from}"))
        }
        // The line is not quoted, since it may hold a secret.
        RunOnHost(line) => {
            let commands = envc_schema::shell::Script::parse(line).commands;
            let program = commands.iter().find_map(|it| it.wrappers.first().or(it.words.first()));
            let program = program.map_or("shell", String::as_str);
            drawn(format!("have the host run a `{program}` command"), "has the host run", program)
        }
        RunUnasked(pattern) if pattern == "*" => plain(Approved::Commands.describe().into()),
        RunUnasked(pattern) => plain(format!("run `{pattern}` without asking")),
        Root => drawn("run as root".into(), "runs as", "root"),
        Sudo => plain("become root through sudo".into()),
        Privilege(privilege) => {
            let name = privilege_name(privilege);
            let name = name.trim_start_matches("access to ");
            drawn(format!("use {name}"), "holds", name)
        }
        SecurityOption(option) => plain(format!("run under `{option}`")),
        Unrecorded(Record::Commands) => plain("run commands without a log".into()),
        Unrecorded(Record::Reads) => plain("read files without a log".into()),
        Unrecorded(Record::Connections) => plain("make connections without a log".into()),
        Unrecorded(Record::Output) => plain("run without a log".into()),
        Consume(resource, None) => plain(format!("{} with no written limit", verb_of(*resource))),
        Consume(resource, Some(most)) => {
            plain(format!("{} up to {}", verb_of(*resource), amount(*resource, *most)))
        }
        Pull(pattern) if pattern == "*" => plain("allow any image".into()),
        Pull(pattern) => plain(format!("allow the images `{pattern}`")),
        Trust { source, key } => {
            let source = source.as_ref().map_or("the distribution".into(), |it| format!("`{it}`"));
            plain(format!("install from {source} whatever is signed by the key in `{}`", key.path))
        }
        Waive(Waiver { rule, reason: _, on, until, file, repository }) => {
            let mut text = format!("pass the check despite `{rule}`");
            text.extend(on.iter().map(|on| format!(" on `{on}`")));
            text.extend(file.iter().map(|file| format!(" in `{file}`")));
            text.extend(repository.iter().map(|name| format!(" in the repository `{name}`")));
            plain(
                text + &until.map_or(", with no expiry".into(), |until| format!(" until {until}")),
            )
        }
        Other(text) => plain(text.clone()),
        Unknown(unread) => plain(format!("do what envc cannot see: {}", unread.message)),
    }
}

pub(super) fn verb_of(resource: Resource) -> &'static str {
    match resource {
        Resource::Cpus => "use CPUs",
        Resource::Memory => "use memory",
        Resource::Processes => "start processes",
        Resource::SharedMemory => "use shared memory",
        Resource::Disk => "use disk space",
        Resource::Time => "run",
        Resource::PackageAge => "let packages age",
        Resource::SecretLifetime => "let credentials last",
        Resource::WaiverLifetime => "let waivers last",
    }
}

fn amount(resource: Resource, most: f64) -> String {
    use Resource::*;
    match resource {
        Cpus | Processes => most.to_string(),
        Memory | SharedMemory | Disk => format!("{} MiB", (most as u64).div_ceil(1 << 20)),
        Time | PackageAge | SecretLifetime | WaiverLifetime => Duration(most as u64).to_string(),
    }
}

fn credential(who: Actor, Secret { name, from, ttl }: &Secret, place: &str) -> String {
    let origin = match from {
        CredentialSource::Env(variable) => format!("`${variable}`"),
        CredentialSource::File { path, json: _ } => format!("`{path}`"),
        CredentialSource::Command(_) => "a command".into(),
    };
    let phase = if who == Actor::Build { " in the build" } else { "" };
    let life = ttl.map_or("with no expiry".into(), |ttl| format!("for {ttl}"));
    format!("the credential `{name}` from {origin}{phase}{place} {life}")
}

fn destination(allow: &Allow) -> String {
    let HostAccess { host, port, methods, path, git, branches, address, tls } = match allow {
        Allow::Registry(kind) => return format!("the {kind} registry"),
        Allow::Host(access) => access,
    };
    let mut methods = methods.clone();
    methods.sort();
    let limits = [
        (!methods.is_empty()).then(|| methods.join(" ")),
        path.as_ref().map(|path| format!("`{path}`")),
        git.map(|git| match git {
            GitAccess::Fetch => "git fetch".into(),
            GitAccess::Push if branches.is_empty() => "git push to the task's branch".into(),
            GitAccess::Push => {
                format!("git push to the task's branch and `{}`", branches.join(" "))
            }
        }),
        address.as_ref().map(|address| format!("at `{address}`")),
        tls.map(|tls| format!("{tls} TLS")),
    ];
    let target = match (host, port) {
        // Unlike a route, this leaves out private addresses.
        (Host::Any, Port::Any) if address.is_none() => "any public host and port".into(),
        (_, Port::Number(443)) => format!("`{host}`"),
        _ => format!("`{host}:{port}`"),
    };
    let limits = Vec::from_iter(limits.into_iter().flatten()).join(", ");
    if limits.is_empty() { target } else { format!("{target} ({limits})") }
}
