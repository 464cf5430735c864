use crate::pivots::{Pivot, Right};
use crate::rules::prelude::*;
use crate::services::Kind;

pub(crate) const RULE: Rule = Rule {
    id: "neighbour-pivot",
    severity: Error,
    properties: &[Property::EveryService],
    summary: "A service that the agent reaches has rights that the agent lacks",
    why: "The agent can make this service act for it, and so gains the service's rights.",
    fix: "Give the two separate networks and volumes, or take the right away from the service.",
    container_fix: ContainerFix::Same,
    details: "Follows shared networks, namespaces and writable files, also through relays, to a \
        service with a runtime's API, privileges, secrets or an open network. It is an error if \
        that service takes commands, relays traffic or runs the shared files, and a warning if its \
        kind is not known. A data store's secrets and network do not count, and neither does the \
        network of the agent's own proxy.",
    cases: r#"
        error: neighbour: networks: [inner]
            image: docker:dind
            privileged: true
        warning: neighbour: networks: [inner, default]
            image: registry.example/tool
        error: compose: agent:
              image: registry.example/dev
              networks: [inner]
              volumes: ["./jobs:/out"]
            helper:
              networks: [default]
              image: registry.example/tool
              command: sh /jobs/next.sh
              volumes: ["./jobs:/jobs:ro"]
            networks:
              inner: { internal: true }
        error: devcontainer: "dockerComposeFile": "compose.yaml",
            "service": "agent"
            --- .devcontainer/compose.yaml
            services:
              agent: { image: dev }
              helper: { image: registry.example/mcp-gateway, volumes: ["/var/run/docker.sock:/var/run/docker.sock"] }
        error: devcontainer: "dockerComposeFile": "compose.yaml",
            "service": "agent"
            --- .devcontainer/compose.yaml
            services:
              agent: { image: dev, ipc: host }
              helper: { image: openssh, volumes: ["/etc:/host-etc"] }
        passes: compose: agent:
              image: registry.example/dev
              networks: [inner]
              environment: { HTTPS_PROXY: "http://helper:3128" }
            helper:
              networks: [inner, default]
              image: ubuntu/squid
            networks:
              inner: { internal: true }
        passes: neighbour: networks: [inner]
            image: postgres
            environment: [POSTGRES_PASSWORD]
        passes: neighbour: networks: [default]
            image: docker:dind
            privileged: true
        passes: devcontainer: "dockerComposeFile": "compose.yaml",
            "service": "agent"
            --- .devcontainer/compose.yaml
            services:
              agent: { image: dev }
              helper: { image: postgres }
    "#,
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    let judged = cx.pivots().iter().filter_map(|pivot| Some((severity(cx, pivot)?, pivot)));
    // The rights come most valuable first, and one tells the story.
    let Some((severity, pivot)) = judged.min_by_key(|(severity, _)| std::cmp::Reverse(*severity))
    else {
        return;
    };
    let right = match pivot.right {
        Right::Runtime => "controls a container runtime",
        Right::Privilege => "has privileges on the host",
        Right::Secret => "holds a secret",
        Right::Egress => "has a way out to the network",
    };
    let [from, to] =
        [cx.services.all[pivot.agent].environment, cx.environment].map(|of| &of.name.value);
    let message = format!("from `{from}`, the agent reaches `{to}`, which {right}");
    hits.push(super::through(cx, pivot, message).severity(severity));
}

fn severity(cx: &Context, pivot: &Pivot) -> Option<Severity> {
    let is_this = |host: Host| host.to_string() == cx.environment.name.to_lowercase();
    let is_declared_proxy = cx.services.all[pivot.agent].proxies().any(is_this);
    let runs_files =
        pivot.files_at.as_ref().is_some_and(|at| cx.service.command_line().contains(at));
    match (cx.service.kind(), pivot.right) {
        _ if runs_files => Some(Error),
        (Kind::SocketProxy, _) if pivot.files_at.is_none() => None,
        // Such a proxy is there to hold the route, and the secrets that it adds.
        (_, Right::Egress | Right::Secret) if is_declared_proxy => None,
        (Kind::DataStore, Right::Egress | Right::Secret) => None,
        (Kind::Relay, _) => Some(Error),
        _ => Some(Warning),
    }
}
