//! One container of a pod, with what the pod sets for all of them.

use crate::formats::builder::ContainerBuilder;
use crate::formats::mounts::{MountSource, Storage};
use crate::formats::text::Text;
use crate::formats::tree::{Node, is_true};
use crate::model::{Anchor, HostPath, Namespace, Passthrough, Privilege, Stage, VolumeKind};
use crate::shell;

pub(super) fn lower(container: &Node, pod: &Node, builder: &mut ContainerBuilder) {
    // An image that is never pulled was built on the node.
    if let Some(image) = container.get("image")
        && container.string("imagePullPolicy").as_deref() != Some("Never")
    {
        builder.pull(image);
    }
    for (key, namespace) in [
        ("hostNetwork", Namespace::Network),
        ("hostPID", Namespace::Pid),
        ("hostIPC", Namespace::Ipc),
    ] {
        if let Some(flag) = pod.get(key).filter(|_| pod.is_on(key)) {
            builder.grant(Privilege::HostNamespace(namespace), flag.span);
        }
    }
    builder.each(pod.list("runtimeClassName"), ContainerBuilder::runtime);
    security(container, pod, builder);
    variables(container, builder);
    commands(container, builder);
    container.list("volumeMounts").iter().for_each(|entry| mount(entry, pod, builder));
    for port in container.list("ports") {
        if let Some(published) = port.get("hostPort") {
            let number = port.string("containerPort").unwrap_or_default();
            builder.publish(port.string("hostIP").as_deref(), &number, published.span);
        }
    }
    for alias in pod.list("hostAliases") {
        let address = alias.string("ip").unwrap_or_default();
        for name in alias.list("hostnames").iter().filter_map(Node::text) {
            builder.extra_host(&format!("{}={address}", name.value()), alias.span);
        }
    }
    if let Some(account) = pod.get("serviceAccountName")
        && (pod.get("automountServiceAccountToken").is_none()
            || pod.is_on("automountServiceAccountToken"))
    {
        let name = account.text().map(Text::value).unwrap_or_default();
        builder.allow(format!("act in the cluster as the service account `{name}`"), account.span);
    }
    limits(container, builder);
}

fn security(container: &Node, pod: &Node, builder: &mut ContainerBuilder) {
    let setting = |key: &str| {
        let keys = ["securityContext", key];
        container.at(&keys).or(pod.at(&keys))
    };
    let is = |key: &str, wanted: bool| {
        let word = |node: &&Node| node.text().map(|text| is_true(&text.value()));
        setting(key).filter(|node| word(node) == Some(wanted)).map(|node| node.span)
    };
    let kind = |key: &str| Some((setting(key)?.string("type")?, setting(key)?.span));
    builder.each(setting("privileged").map_or(&[], Node::items), ContainerBuilder::privileged);
    if let Some(capabilities) = setting("capabilities") {
        builder.each(capabilities.list("add"), ContainerBuilder::add_capability);
        builder.each(capabilities.list("drop"), ContainerBuilder::drop_capability);
    }
    if let Some(span) = is("runAsNonRoot", true) {
        builder.user("nonroot", span);
    }
    builder.each(setting("runAsUser").map_or(&[], Node::items), ContainerBuilder::user);
    if let Some(span) = is("allowPrivilegeEscalation", false) {
        builder.security_option("no-new-privileges", span);
    }
    builder.container.read_only_root = is("readOnlyRootFilesystem", true);
    for (key, loose, option) in [
        ("seccompProfile", "Unconfined", "seccomp=unconfined"),
        ("appArmorProfile", "Unconfined", "apparmor=unconfined"),
        ("seLinuxOptions", "spc_t", "label=type:spc_t"),
    ] {
        if let Some((_, span)) = kind(key).filter(|(kind, _)| kind == loose) {
            builder.security_option(option, span);
        }
    }
    builder.each(setting("procMount").map_or(&[], Node::items), |builder, mode, span| {
        if mode == "Unmasked" {
            builder.security_option("systempaths=unconfined", span);
        }
    });
    for sysctl in setting("sysctls").into_iter().flat_map(Node::items) {
        let [name, value] = ["name", "value"].map(|key| sysctl.string(key).unwrap_or_default());
        builder.sysctl(&format!("{name}={value}"), sysctl.span);
    }
}

fn variables(container: &Node, builder: &mut ContainerBuilder) {
    for entry in container.list("env") {
        let Some(name) = entry.string("name") else {
            builder.misshapen(entry.span, "variable");
            continue;
        };
        if let Some(secret) = entry.at(&["valueFrom", "secretKeyRef"]) {
            // Its key is often only `token`, so the variable's name says more.
            builder.add_variable(&name, secret.span.with(Text::unset(&name)));
        } else if let Some(value) = entry.get("value")
            && let Some(text) = value.text()
        {
            builder.add_variable(&name, value.span.with(text.clone()));
        }
    }
    for secret in container.list("envFrom").iter().filter_map(|source| source.get("secretRef")) {
        let name = secret.string("name").unwrap_or_default();
        let passed = Passthrough { name: "*".into(), from: format!("{name}.secret") };
        builder.container.passed.push(secret.span.with(passed));
    }
}

fn commands(container: &Node, builder: &mut ContainerBuilder) {
    let nodes = || container.list("command").iter().chain(container.list("args"));
    let words = Vec::from_iter(nodes().filter_map(|word| Some(word.text()?.value())));
    builder.environment.command = nodes().next().map(|first| first.span.with(words));
    if let Some(command) = container.at(&["lifecycle", "postStart", "exec", "command"]) {
        builder.hook(Stage::PostStart, shell::join(&command.command_words()), command.span);
    }
}

fn mount(entry: &Node, pod: &Node, builder: &mut ContainerBuilder) {
    let (Some(name), Some(at)) = (entry.string("name"), entry.string("mountPath")) else {
        return builder.misshapen(entry.span, "mount");
    };
    let volume = pod.list("volumes").iter().find(|it| it.string("name").as_ref() == Some(&name));
    let part = |key: &str| volume?.get(key);
    let named =
        |name: String, is_shared| MountSource::Volume(VolumeKind::Named { name, is_shared });
    let (mut span, writable) = (entry.span, !entry.is_on("readOnly"));
    let source = if let Some(host) = part("hostPath") {
        let Some(path) = host.get("path").and_then(|path| builder.setting(path)) else {
            return builder.misshapen(host.span, "mount");
        };
        span = path.span;
        if host.string("type").is_some_and(|kind| kind.ends_with("Device")) {
            return builder.device(&path, span);
        }
        let below = entry.string("subPath").unwrap_or_default();
        MountSource::Host(HostPath::parse(&path, &HostPath::new(Anchor::Root)).join(&below))
    } else if let Some(claim) = part("persistentVolumeClaim") {
        named(claim.string("claimName").unwrap_or(name), true)
    } else if let Some(secret) = part("secret") {
        let from = format!("{}.secret", secret.string("secretName").unwrap_or(name));
        builder.container.passed.push(entry.span.with(Passthrough { name: at.clone(), from }));
        MountSource::Volume(VolumeKind::Tmpfs)
    } else if volume.is_none() {
        // It comes from `volumeClaimTemplates`, and each pod has its own.
        named(name, false)
    } else {
        MountSource::Volume(VolumeKind::Anonymous)
    };
    builder.store(Storage { source, at, writable }, span);
}

fn limits(container: &Node, builder: &mut ContainerBuilder) {
    let limits = container.at(&["resources", "limits"]);
    for (name, _, amount) in limits.map(Node::entries).unwrap_or_default() {
        let text = amount.text().map(Text::value).unwrap_or_default();
        match (name, text.strip_suffix('m').and_then(|number| number.parse::<f64>().ok())) {
            ("cpu", Some(thousandths)) => {
                builder.environment.resources.cpus = Some(amount.span.with(thousandths / 1000.0));
            }
            ("cpu", None) => builder.limit("cpus", amount),
            ("memory", _) => builder.limit("memory", amount),
            ("nvidia.com/gpu", _) if text != "0" => builder.gpu(amount.span),
            _ => {}
        }
    }
}
