use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "host-namespace",
    severity: Error,
    properties: &[Property::RootCause],
    summary: "A namespace is shared with the host",
    why: "The guest then sees the host's processes, shared memory or network as its own, with \
        every service that listens on loopback.",
    fix: "Remove it. To reach one service of the host, use `forward`.",
    container_fix: ContainerFix::All(
        "Remove it. Publish the ports that are needed on loopback, and raise the size of shared \
        memory if there is too little.",
    ),
    details: "Reported when the network, PID or IPC namespace is the host's, also through an \
        external network named `host`. The user, UTS and cgroup namespaces give less away, and are \
        notes.",
    cases: r#"
        error: privileges { namespace pid=host }
        error: privileges { namespace network=host }
        error: devcontainer: "runArgs": ["--net", "host"]
        error: service: pid: host
        error: compose: agent: { image: registry.example/dev, networks: [outside] }
            networks:
              outside: { external: true, name: host }
        note: service: userns_mode: host
        note: devcontainer: "runArgs": ["--cgroupns=host"]
        passes: network { allow "host-net.example" }
        passes: devcontainer: "runArgs": ["--network=host-net"]
        passes: service: ipc: shareable
        passes: devcontainer: "runArgs": ["--userns=keep-id"]
    "#,
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    hits.extend(super::held(cx, |privilege| matches!(privilege, Privilege::HostNamespace(_))));
    for option in cx.each(|container| &container.security_options) {
        let namespace = match option.as_str() {
            "userns=host" => "user",
            "uts=host" => "UTS",
            "cgroupns=host" => "cgroup",
            _ => continue,
        };
        let hit = super::holds(option.span, &format!("the host's {namespace} namespace"));
        hits.push(hit.on(namespace).severity(Note).help("Remove it."));
    }
}
