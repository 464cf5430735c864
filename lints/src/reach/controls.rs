//! The privileges that the agent holds, and the programs that it can give orders to.

use std::borrow::Cow;
use std::sync::LazyLock;

use envc_schema::grants::Ability;
use envc_schema::model::Severity::{Error, Note, Warning};
use envc_schema::model::*;
use envc_schema::{Span, matches_glob};

use super::{Edge, Path};
use crate::binds::Route;
use crate::context::Context;
use crate::firewall::can_change_filter;
use crate::hosts::{in_url, is_loopback};
use crate::places::{contains, descent, file_name, is_raw_device, place};
use crate::words::{has_word, privilege_name};

pub(crate) enum Control {
    /// A program of the host, through its socket.
    Socket(Socket, &'static str),
    /// The same, where only some hosts keep that socket.
    PossibleSocket(Socket, &'static str),
    RuntimeApi {
        at: String,
        variable: Option<String>,
    },
    /// The firewall in its own guest.
    Firewall {
        how: String,
        sudo: Option<Span>,
    },
    Proxy,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Socket {
    Runtime,
    KeyAgent,
    Bus,
    Display,
}

const SSH_AGENT: &str = "the SSH agent";

impl Control {
    pub(crate) fn is_runtime(&self) -> bool {
        matches!(self, Self::Socket(Socket::Runtime, _) | Self::RuntimeApi { .. })
    }

    pub(crate) fn is_ssh_agent(&self) -> bool {
        matches!(self, Self::Socket(_, SSH_AGENT) | Self::PossibleSocket(_, SSH_AGENT))
    }
}

const ESCAPES: &str = "ALL SYS_ADMIN SYS_MODULE SYS_RAWIO DAC_READ_SEARCH BPF MAC_ADMIN";
const USUAL: &str = "AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL MKNOD NET_BIND_SERVICE \
    NET_RAW SETFCAP SETGID SETPCAP SETUID SYS_CHROOT /dev/net/tun /dev/null /dev/zero /dev/random \
    /dev/urandom";

// The places of each program's sockets. A bare name counts in any folder, and `*` in the last part
// is any text.
static RUNTIMES: Table = LazyLock::new(|| {
    entries(&[
        (
            "Docker",
            "/run/docker.sock /run/docker /run/user/$UID/docker.sock ~/.docker/run ~/.docker/desktop \
         ~/.colima ~/.rd/docker.sock ~/.orbstack/run /pipe/docker_engine /pipe/dockerDesktopLinuxEngine \
         /run/docker.sock.raw /run/host-services/docker.proxy.sock docker-host.sock \
         *docker_sock* docker.sock \
         docker.sock.raw balena-engine.sock",
        ),
        ("Podman", "/run/podman /run/user/$UID/podman podman.sock *podman_sock*"),
        ("containerd", "/run/containerd /run/k3s/containerd containerd.sock"),
        ("CRI-O", "/run/crio crio.sock"),
        ("BuildKit", "/run/buildkit /run/user/$UID/buildkit buildkitd.sock"),
        ("libvirt", "/run/libvirt /run/user/$UID/libvirt libvirt-sock"),
        ("Incus", "/run/incus /var/lib/incus/unix.socket /var/snap/lxd/common/lxd/unix.socket"),
    ])
});
static KEY_AGENTS: Table = LazyLock::new(|| {
    entries(&[
        (
            SSH_AGENT,
            "$SSH_AUTH_SOCK /run/host-services/ssh-auth.sock /run/user/$UID/keyring /run/user/$UID/gcr \
         /run/user/$UID/openssh_agent ~/.1password /tmp/ssh-* /tmp/com.apple.launchd.* \
         /pipe/openssh-ssh-agent ssh-agent* ssh-auth.sock ssh_auth_sock* ssh_agent* *_ssh_auth_sock",
        ),
        ("the GPG agent", "/run/user/$UID/gnupg ~/.gnupg/S.gpg-agent s.gpg-agent* gpg_agent*"),
    ])
});
static BUSES: Table = LazyLock::new(|| {
    entries(&[
        ("D-Bus", "/run/dbus /run/user/$UID/bus"),
        ("systemd", "/run/systemd/private /run/user/$UID/systemd"),
        ("your terminal sessions", "/tmp/tmux-* /run/screen"),
        ("your editor", "$VSCODE_IPC_HOOK_CLI vscode-ipc-*"),
    ])
});
static BUS_PROXIES: Table =
    LazyLock::new(|| entries(&[("what a D-Bus proxy lets through", "/run/user/$UID/*bus-proxy*")]));
static X11: Table =
    LazyLock::new(|| entries(&[("the X11 display", "/tmp/.X11-unix ~/.Xauthority")]));
static OTHER_DISPLAYS: Table = LazyLock::new(|| {
    entries(&[
        ("the Wayland display", "/run/user/$UID/wayland-* /mnt/wslg"),
        ("audio", "/run/user/$UID/pulse /run/user/$UID/pipewire-*"),
    ])
});

type Table = LazyLock<Vec<Entry>>;

/// One place of a program's sockets.
struct Entry {
    program: &'static str,
    path: HostPath,
    folder: HostPath,
    pattern: String,
}

fn entries(table: &[(&'static str, &str)]) -> Vec<Entry> {
    let mut all = Vec::new();
    for &(program, places) in table {
        for path in places.split_whitespace().map(place) {
            all.push(Entry { program, folder: path.join(".."), pattern: file_name(&path), path });
        }
    }
    all
}

/// Those that count against the host's kernel. A VM's kernel is the guest's own.
pub(super) fn privileges<'a>(cx: &Context<'a>) -> Vec<Path<&'a Privilege>> {
    let mut all = Vec::from_iter(cx.grants().filter_map(|grant| {
        let Ability::Privilege(privilege) = &grant.can else { return None };
        let name = privilege_name(privilege).replace('`', "");
        let path = Path::from(grant, privilege).then(Edge::Holds, name);
        (cx.environment.vm_only().is_none() || privilege.is_of_host()).then(|| match privilege {
            Privilege::Privileged => path.risking(Error),
            Privilege::HostNamespace(namespace) => path.on(namespace).risking(Error),
            Privilege::SeccompUnconfined => path.risking(Warning),
            Privilege::Capability(name) | Privilege::Device(name) => {
                let is_in = |list: &str| list.split(' ').any(|entry| entry == name);
                match name.as_str() {
                    _ if is_in(USUAL) => path,
                    _ if is_in(ESCAPES) || is_raw_device(name) => path.risking(Error),
                    "SYS_PTRACE" => path.risking(Note),
                    _ => path.risking(Warning),
                }
                .on(name)
            }
        })
    }));
    // What gives the most comes first.
    all.sort_by_key(|it| {
        (*it.to != Privilege::Privileged, matches!(it.to, Privilege::HostNamespace(_)))
    });
    all
}

pub(super) fn find(cx: &Context) -> Vec<Path<Control>> {
    let mut all = sockets(cx, Socket::Runtime, &RUNTIMES, Error);
    all.extend(runtime_apis(cx));
    all.extend(key_agents(cx));
    let buses = sockets(cx, Socket::Bus, &BUSES, Error);
    let mut proxies = sockets(cx, Socket::Bus, &BUS_PROXIES, Note);
    proxies.retain(|proxy| !buses.iter().any(|bus| bus.cause == proxy.cause));
    all.extend(buses.into_iter().chain(proxies));
    all.extend(sockets(cx, Socket::Display, &X11, Error));
    all.extend(sockets(cx, Socket::Display, &OTHER_DISPLAYS, Warning));
    all.extend(firewall(cx).map(|it| it.then(Edge::Controls, "the firewall")));
    for proxy in cx.service.proxies().filter_map(|host| cx.services.at(&host)) {
        let command = proxy.command_line().replace('=', " ");
        let is_open =
            ["--web-host 0.0.0.0", "web_host 0.0.0.0"].iter().any(|it| command.contains(it));
        if let Some(written) = proxy.environment.command.as_ref().filter(|_| is_open) {
            let path = Path::new(written.span, Control::Proxy).on(&proxy.environment.name.value);
            all.push(path.then(Edge::Controls, "the proxy").risking(Error));
        }
    }
    all
}

fn sockets(
    cx: &Context,
    kind: Socket,
    table: &'static [Entry],
    risk: Severity,
) -> Vec<Path<Control>> {
    let mut all = Vec::new();
    for entry in table {
        let program = entry.program;
        for socket in instances(cx, entry) {
            for route in cx.binds.routes(&socket) {
                let (to, risk) = match is_only_possible(&socket, &route) {
                    true => (Control::PossibleSocket(kind, program), Note),
                    false => (Control::Socket(kind, program), risk),
                };
                let path = Path::through(cx, &route, &socket, to).risking(risk);
                all.push(through_socket(path, route.guest, program));
            }
        }
    }
    all
}

fn through_socket(path: Path<Control>, at: String, program: &str) -> Path<Control> {
    path.then(Edge::Connects, at).then(Edge::Controls, format!("{program} on the host"))
}

/// Only some hosts keep these sockets in a home or in `/tmp`. A mount of the folder around one is
/// an error of another rule in any case.
fn is_only_possible(socket: &HostPath, route: &Route) -> bool {
    let source = &route.bind.source;
    let is_whole_home = socket.anchor == Anchor::Home && contains(source, &place("~"));
    let is_key_agent =
        ["ssh-*", "com.apple.launchd.*", "s.gpg-agent"].contains(&file_name(socket).as_str());
    is_whole_home || (is_key_agent && !route.is_partial && route.guest != route.bind.at)
}

/// The paths that an entry stands for, given what is bound.
fn instances<'a>(cx: &Context<'a>, entry: &'a Entry) -> Vec<Cow<'a, HostPath>> {
    let Entry { path, folder, pattern, .. } = entry;
    let is_bare = path.anchor == Anchor::Repository;
    let bound = cx.binds.all.iter().filter_map(|bind| {
        let path = match is_bare {
            true => Cow::Borrowed(&bind.source),
            false => Cow::Owned(folder.join(descent(folder, &bind.source)?.first()?)),
        };
        let is_match = |name: String| matches_glob(pattern, &name);
        // Of a bare variable, only its name and its place in the guest say what it holds.
        let is_named = match &bind.source.anchor {
            Anchor::Variable(name) if is_bare && path.parts.is_empty() => {
                is_match(name.to_lowercase()) || is_match(file_name(&place(&bind.at)))
            }
            _ => is_match(file_name(&path)),
        };
        is_named.then_some(path)
    });
    bound.chain((!is_bare).then_some(Cow::Borrowed(path))).collect()
}

fn key_agents(cx: &Context) -> Vec<Path<Control>> {
    let mut all = sockets(cx, Socket::KeyAgent, &KEY_AGENTS, Error);
    let is_named = |at: &String| cx.values_of("SSH_AUTH_SOCK").any(|it| it.value.value == *at);
    for bind in cx.binds.all.iter().filter(|it| is_named(&it.at) || is_key_socket(&it.source)) {
        let is_stub = cx.is_in_repository(bind) || bind.source == place("/dev/null");
        if !is_stub && !all.iter().any(|path| path.cause == bind.cause) {
            let path = Path::new(bind.cause, Control::Socket(Socket::KeyAgent, SSH_AGENT));
            let path = path.on(&bind.written).on(&bind.at).risking(Error);
            all.push(through_socket(path, bind.at.clone(), SSH_AGENT));
        }
    }
    all
}

/// A socket in a folder of SSH, or of a program that keeps its keys.
fn is_key_socket(source: &HostPath) -> bool {
    let name = file_name(source);
    (name.ends_with(".sock") || name.starts_with("socket"))
        && has_word(&source.to_string(), &["ssh", "1password", "secretive", "bitwarden"])
}

fn runtime_apis(cx: &Context) -> impl Iterator<Item = Path<Control>> {
    let by_port = (cx.reach.connections.iter())
        .filter(|path| matches!(path.to.port, Port::Number(2375 | 2376)))
        .map(|path| path.leading_to(Control::RuntimeApi { at: path.end(), variable: None }));
    let variables = ["DOCKER_HOST", "CONTAINER_HOST"].into_iter().flat_map(|it| cx.values_of(it));
    let by_variable = variables.filter_map(|variable| {
        let Variable { name, value } = &variable.value;
        let host = in_url(value).filter(|_| !value.starts_with("npipe:"))?;
        let is_own =
            (is_loopback(&host) && cx.host_network().is_none()) || cx.services.at(&host).is_some();
        let to = Control::RuntimeApi { at: host.to_string(), variable: Some(name.clone()) };
        let path = Path::new(variable.span, to).on(name);
        (!is_own).then(|| path.then(Edge::Connects, host.to_string()))
    });
    let paths = by_port.chain(by_variable);
    paths.map(|path| path.then(Edge::Controls, "a container runtime").risking(Error))
}

/// The way to root's rights, if those can change the guest's own firewall.
fn firewall(cx: &Context) -> Option<Path<Control>> {
    let firewall = cx.closed_firewall().filter(|_| can_change_filter(cx.environment))?;
    let path = |how: &str, sudo| {
        Path::new(firewall.span, Control::Firewall { how: how.into(), sudo }).risking(Error)
    };
    let is_own = cx.service.startup.firewall.is_some();
    let runs_as_root = is_own && (firewall.uses_sudo || firewall.steps_down);
    let mut commands = cx.each(|container| &container.build.commands).iter();
    if cx.is_root() && !(is_own && firewall.steps_down) {
        Some(path("it is root", None))
    } else if let Some(sudo) = cx.general_sudo() {
        Some(path("it has `sudo` for any command", Some(sudo)))
    } else if let Some(script) = firewall.scripts.iter().find(|it| runs_as_root && it.is_editable) {
        let path = path(&format!("it can edit `{}`", script.guest), None);
        Some(path.then(Edge::Writes, &script.guest))
    } else if is_own && firewall.uses_sudo && !commands.any(|it| it.0.contains("NOPASSWD")) {
        Some(path("it has `sudo`, and nothing limits that to one command", None).risking(Warning))
    } else {
        None
    }
}
