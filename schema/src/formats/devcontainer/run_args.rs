//! `runArgs`: the flags of `docker run`, and those that Podman adds.

use crate::formats::builder::ContainerBuilder;
use crate::formats::dotenv::Variables;
use crate::formats::mounts::Storage;
use crate::formats::reader::FileReader;
use crate::formats::text::Text;
use crate::formats::tree::{Node, is_true};

/// Flags that take no value, unless it follows `=`.
const SWITCHES: &str = "detach disable-content-trust env-host http-proxy init interactive \
    no-healthcheck no-hosts oom-kill-disable privileged publish-all quiet read-only read-only-tmpfs \
    replace rm sig-proxy tty use-api-socket";

/// Flags whose value grants nothing that the rules judge. The reference CLI replaces `entrypoint`.
const HARMLESS: &str = "attach blkio-weight blkio-weight-device cgroup-parent cpu-count \
    cpu-percent cpu-period cpu-quota cpu-rt-period cpu-rt-runtime cpu-shares cpus cpuset-cpus \
    cpuset-mems detach-keys device-read-bps device-read-iops device-write-bps device-write-iops \
    dns dns-opt dns-option dns-search domainname entrypoint expose gidmap group-add health-cmd \
    health-interval health-retries health-start-interval health-start-period health-timeout \
    hostname ip ip6 isolation kernel-memory link-local-ip log-opt mac-address memory \
    memory-reservation memory-swap memory-swappiness name net-alias network-alias oom-score-adj \
    pids-limit platform pull restart shm-size stop-signal stop-timeout storage-opt tz uidmap \
    ulimit umask workdir";

const JUDGED: &str = "add-host annotation cap-add cap-drop cgroupns cidfile device \
    device-cgroup-rule env env-file gpus ipc label label-file link log-driver mount net network \
    pid publish runtime security-opt sysctl tmpfs user userns uts volume volumes-from";

const SHORT: &[(char, &str)] = &[
    ('a', "attach"),
    ('c', "cpu-shares"),
    ('d', "detach"),
    ('e', "env"),
    ('h', "hostname"),
    ('i', "interactive"),
    ('l', "label"),
    ('m', "memory"),
    ('p', "publish"),
    ('P', "publish-all"),
    ('q', "quiet"),
    ('t', "tty"),
    ('u', "user"),
    ('v', "volume"),
    ('w', "workdir"),
];

/// Applies the flags, and attaches the default network unless one of them chooses another.
pub(in crate::formats) fn apply(
    arguments: &[Node],
    builder: &mut ContainerBuilder,
    reader: &mut FileReader,
) {
    let mut has_network = false;
    for (name, value) in flags(arguments, builder) {
        let is_given = value.text().is_some_and(|text| !text.value().is_empty());
        has_network |= matches!(name, "net" | "network") && is_given;
        flag(name, &value, builder, reader);
    }
    if !has_network {
        builder.attach("default", false, builder.environment.name.span);
    }
}

/// Whether the word after `flag` is its value. A flag that is not known is taken to have one.
pub(in crate::formats) fn takes_next(flag: &str) -> bool {
    let is_switch = |name: &str| SWITCHES.split(' ').any(|switch| switch == name);
    if flag.contains('=') {
        return false;
    }
    match flag.strip_prefix("--") {
        Some(long) => !is_switch(long),
        None => {
            let mut names = flag.char_indices().skip(1).map(long_name);
            names.find(|(name, _)| !is_switch(name)).is_some_and(|(_, end)| end == flag.len())
        }
    }
}

/// Each flag by its long name, with its value. What is not a known flag is unread.
fn flags(arguments: &[Node], builder: &mut ContainerBuilder) -> Vec<(&'static str, Node)> {
    let known = |list: &'static str, name: &str| list.split(' ').find(|flag| *flag == name);
    let is_flag = |node: &&Node| node.text().is_some_and(|text| text.value().starts_with('-'));
    let (mut flags, mut arguments) = (Vec::new(), arguments.iter().peekable());
    while let Some(node) = arguments.next() {
        let Some(text) = node.text().filter(|_| is_flag(&node)) else {
            if builder.setting(node).is_some() {
                builder.misshapen(node.span, "argument");
            }
            continue;
        };
        let word = text.written();
        // Each name comes with the length of the word up to its end.
        let names: Vec<(&str, usize)> = match word.strip_prefix("--") {
            Some(long) => long.split('=').take(1).map(|name| (name, name.len() + 2)).collect(),
            None => word.char_indices().skip(1).map(long_name).collect(),
        };
        for (name, end) in names {
            let has_equals = word[end..].starts_with('=');
            let attached = || Node::from_text(text.after(end + usize::from(has_equals)), node.span);
            if let Some(name) = known(SWITCHES, name) {
                if !has_equals {
                    flags.push((name, Node::from_text("true", node.span)));
                    continue;
                }
                flags.push((name, attached()));
            } else if let Some(name) = known(JUDGED, name).or(known(HARMLESS, name)) {
                let value =
                    if end < word.len() { Some(attached()) } else { arguments.next().cloned() };
                flags.extend(value.map(|value| (name, value)));
            } else {
                let shown = word[..end].split_whitespace().next().unwrap_or_default();
                let message =
                    format!("`{shown}` is not a flag that envc can read as it is written");
                let help = "give each flag and each value an item of its own";
                builder.unread(node.span, shown, message, help);
                arguments.next_if(|next| !is_flag(next));
            }
            break;
        }
    }
    flags
}

/// The long name of the short flag at `at`, and where that flag ends. An unknown one has no name.
fn long_name((at, letter): (usize, char)) -> (&'static str, usize) {
    let name = SHORT.iter().find(|(short, _)| *short == letter).map_or("", |flag| flag.1);
    (name, at + letter.len_utf8())
}

fn flag(name: &str, node: &Node, builder: &mut ContainerBuilder, reader: &mut FileReader) {
    let (value, span) = (node.items(), node.span);
    let is_on = node.text().is_some_and(|text| is_true(&text.value()));
    match name {
        "privileged" => builder.each(value, ContainerBuilder::privileged),
        "cap-add" => builder.each(value, ContainerBuilder::add_capability),
        "cap-drop" => builder.each(value, ContainerBuilder::drop_capability),
        "security-opt" => builder.each(value, ContainerBuilder::security_option),
        "device" => builder.each(value, ContainerBuilder::device),
        "device-cgroup-rule" => builder.each(value, ContainerBuilder::device_rule),
        "add-host" => builder.each(value, ContainerBuilder::extra_host),
        "sysctl" => builder.each(value, ContainerBuilder::sysctl),
        "log-driver" => builder.each(value, ContainerBuilder::log_driver),
        "user" => builder.each(value, ContainerBuilder::user),
        "net" | "network" => builder.each(value, |builder, mode, span| {
            let named = mode.split(',').find_map(|field| field.strip_prefix("name="));
            builder.network_mode(named.unwrap_or(mode), span);
        }),
        "pid" | "ipc" | "userns" | "uts" | "cgroupns" => builder.namespace(name, value),
        "gpus" => builder.gpu(span),
        "runtime" => builder.runtime(&node.text().map(Text::symbolic).unwrap_or_default(), span),
        "group-add" => builder.add_group(node),
        "read-only" => builder.container.read_only_root = is_on.then_some(span),
        "cpus" | "memory" | "pids-limit" => builder.limit(name, node),
        "publish" => builder.port(node),
        "publish-all" if is_on => builder.publish(None, "1-65535", span),
        "volume" => builder.mount(node.text().and_then(Storage::short), node),
        "mount" => builder.mount(node.text().and_then(Storage::fields), node),
        "tmpfs" => builder.mount(node.text().and_then(Storage::tmpfs), node),
        "use-api-socket" => builder.each(value, ContainerBuilder::api_socket),
        "volumes-from" => builder.each(value, |builder, container, span| {
            let message = format!("the mounts of `{container}` are not in this file");
            builder.unread(span, container, message, "list them under `mounts` instead");
        }),
        "env" => builder.assign(node, &Variables::new()),
        "env-host" if is_on => builder.add_variable("*", span.with(Text::unset("*"))),
        "env-file" => {
            if let Some(path) = node.text().map(Text::path) {
                builder.env_file(span.with(path), &Variables::new(), true, reader);
            }
        }
        // The tools read settings back from labels of their own.
        "label" if node.text().is_some_and(|text| text.value().starts_with("devcontainer.")) => {
            builder.misshapen(span, "label");
        }
        "annotation" | "cidfile" | "label-file" | "link" => {
            let message = format!("what `--{name}` does depends on the host");
            builder.unread(span, &format!("--{name}"), message, "remove it, or waive this");
        }
        "hostname" | "domainname" | "dns-search" | "health-cmd" => builder.receives(node),
        _ => {}
    }
}
