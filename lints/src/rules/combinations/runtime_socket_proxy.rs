use crate::pivots::Right;
use crate::rules::prelude::*;
use crate::services::Kind;

pub(crate) const RULE: Rule = Rule {
    id: "runtime-socket-proxy",
    severity: Error,
    properties: &[Property::EveryService],
    summary: "A service that the agent reaches relays the runtime's socket",
    why: "Read access to the runtime's API is enough to export other containers' files and \
        variables. One write request starts a privileged container.",
    fix: "Put the proxy on a network that the agent is not on.",
    container_fix: ContainerFix::Same,
    details: "Reported when the agent shares a network with a service that has the runtime's \
        socket and relays it. A known proxy that answers only ping, version and events is a note. \
        Any other setting, or a filter that envc does not know, is an error.",
    cases: r#"
        error: neighbour: networks: [inner]
            image: tecnativa/docker-socket-proxy
            volumes: ["/var/run/docker.sock:/var/run/docker.sock"]
            environment: { CONTAINERS: 1, POST: 0 }
        note: neighbour: networks: [inner]
            image: tecnativa/docker-socket-proxy
            volumes: ["/var/run/docker.sock:/var/run/docker.sock"]
            environment: { VERSION: 1 }
        error: devcontainer: "dockerComposeFile": "compose.yaml",
            "service": "agent"
            --- .devcontainer/compose.yaml
            services:
              agent: { image: dev }
              helper: { image: alpine/socat, command: "tcp-listen:2375,fork unix:/run/docker.sock", volumes: ["/var/run/docker.sock:/var/run/docker.sock"] }
        passes: neighbour: networks: [default]
            image: tecnativa/docker-socket-proxy
            volumes: ["/var/run/docker.sock:/var/run/docker.sock"]
            environment: { CONTAINERS: 1 }
        passes: devcontainer: "dockerComposeFile": "compose.yaml",
            "service": "agent"
            --- .devcontainer/compose.yaml
            services:
              agent: { image: dev }
              helper: { image: tecnativa/docker-socket-proxy, network_mode: none, volumes: ["/var/run/docker.sock:/var/run/docker.sock"] }
    "#,
    check,
};

/// Proxies that refuse each part of the API unless a variable of its name is set.
const KNOWN: &[&str] = &["tecnativa/docker-socket-proxy", "linuxserver/socket-proxy"];
const HARMLESS: &[&str] =
    &["PING", "VERSION", "EVENTS", "DISABLE_IPV6", "LOG_LEVEL", "TZ", "SOCKET_PATH"];

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    let through_network =
        cx.pivots().iter().find(|pivot| pivot.right == Right::Runtime && pivot.files_at.is_none());
    let Some(pivot) = through_network.filter(|_| cx.service.kind() == Kind::SocketProxy) else {
        return;
    };
    let is_set = |value: &str| !["", "0", "false"].contains(&value);
    let set = cx.environment.env.iter().filter(|it| is_set(&it.value.value)).map(|it| &it.name);
    let passed = cx.each(|container| &container.passed).iter().map(|passed| &passed.name);
    let mut opened = set.chain(passed).filter(|name| !HARMLESS.contains(&name.as_str()));
    let is_known = KNOWN.iter().any(|image| cx.service.images().contains(image));
    let (filter, severity) = match opened.next() {
        _ if !is_known => ("with a filter that is not known".into(), Error),
        Some(name) => (format!("with `{name}` allowed"), Error),
        None => ("for its version and events only".into(), Note),
    };
    let name = &cx.environment.name.value;
    let message = format!("the agent reaches the runtime's API through `{name}`, {filter}");
    hits.push(super::through(cx, pivot, message).severity(severity));
}
