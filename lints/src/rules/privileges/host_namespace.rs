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
        "Remove it. Publish the ports that are needed on loopback, and raise the size of \
        shared memory if that is short.",
    ),
    details: "Reported when the network, PID or IPC namespace is the host's, also through an \
        external network named `host`. The user, UTS and cgroup namespaces give less away, and \
        are notes.",
    fires: &[
        (Error, "privileges { namespace pid=host }"),
        (Error, "privileges { namespace network=host }"),
        (Error, r#"devcontainer: "runArgs": ["--net", "host"]"#),
        (Error, "service: pid: host"),
        (
            Error,
            "compose: agent: { image: registry.example/dev, networks: [outside] }
networks:
  outside: { external: true, name: host }",
        ),
        (Note, "service: userns_mode: host"),
        (Note, r#"devcontainer: "runArgs": ["--cgroupns=host"]"#),
    ],
    passes: &[
        r#"network { allow "host-net.example" }"#,
        r#"devcontainer: "runArgs": ["--network=host-net"]"#,
        "service: ipc: shareable",
        r#"devcontainer: "runArgs": ["--userns=keep-id"]"#,
    ],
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
