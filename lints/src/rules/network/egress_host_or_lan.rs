use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "egress-host-or-lan",
    severity: Warning,
    properties: &[],
    summary: "The host or its private network is reachable",
    why: "Services on a laptop or an office network often trust whoever can connect.",
    fix: "Use `forward` for the one service that is needed, and waive it by name once reviewed.",
    container_fix: ContainerFix::All(
        "Run what the agent needs as a service of the project, or open the one port of the host \
        that it uses.",
    ),
    details: "Reported for a private or loopback address, an `address=`, and names for the host \
        such as `host.docker.internal`. With `port=\"*\"` it is an error. A `forward` of one port \
        is a note. In other formats it covers `extra_hosts`, `--add-host` and a firewall's rules. \
        An `internal` network is a note, since it still reaches the host at its gateway.",
    cases: r#"
        warning: network { allow "wiki.example" address="10.1.2.3" }
        warning: network { allow "wiki.example" address="198.18.0.1" }
        warning: network { allow "host.docker.internal" port=8080 }
        error: network { allow "192.168.0.0/16" port="*" }
        note: network { forward search host="127.0.0.1:7700" port=7700 }
        warning: devcontainer: "runArgs": ["--add-host=host.docker.internal:host-gateway"]
        error: firewall: iptables -A OUTPUT -d "$HOST_NETWORK" -j ACCEPT
            iptables -P OUTPUT DROP
            ip6tables -P OUTPUT DROP
        warning: service: extra_hosts: ["wiki:10.1.2.3"]
        note: compose: agent:
              image: registry.example/dev
              networks: [inner]
            networks:
              inner: { internal: true }
        passes: network { allow "wiki.example" }
        passes: network { publish 5173 }
        passes: network { allow "203.0.113.7" }
        passes: firewall: iptables -A OUTPUT -o lo -j ACCEPT
            iptables -P OUTPUT DROP
            ip6tables -P OUTPUT DROP
        passes: service: extra_hosts: ["ads.example:127.0.0.1"]
    "#,
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    if let Some(network) = cx.networks().first()
        && cx.routed_network().is_none()
    {
        let message = "the agent can still reach the host at an internal network's gateway";
        let help = "Keep the host's services on loopback, or isolate the network's gateway.";
        let hit = Hit::new(network.span, message).on(&network.name).about(Topic::Network);
        hits.push(hit.severity(Note).help(help).then(Edge::Connects, "the host"));
    }
    let is_near = |host: &Host| {
        *host != Host::Any && crate::hosts::private_hosts().any(|near| near.overlaps(host))
    };
    for path in cx.reach.connections.iter().chain(&cx.reach.aliases) {
        let hit = path.can(&format!("reach `{}` on the host or its private network", path.end()));
        hits.push(match cx.forward_at(path.cause) {
            Some(forward) => hit.on(&forward.name).severity(Note).help(
                "Check that the service is safe for the agent to use, then waive this by its name.",
            ),
            None if !path.to.hosts().any(is_near) => continue,
            None if path.to.port == Port::Any => hit.severity(Error),
            None => hit,
        });
    }
}
