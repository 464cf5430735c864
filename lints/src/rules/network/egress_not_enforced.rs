use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "egress-not-enforced",
    severity: Error,
    properties: &[],
    summary: "Network limits are declared, but the agent can bypass them",
    why: "The limits apply only to traffic that passes the gateway or the proxy. With a direct \
        route, a program can ignore both.",
    fix: "Remove `namespace network=host`, so that the gateway is the only route.",
    container_fix: ContainerFix::All(
        "Take the direct route away: put the container on an `internal` network only, with the \
        proxy as its one way out.",
    ),
    details: "Reported when an environment shares the host's network and also has `allow` or \
        `deny`; when a proxy variable is all that limits a routed network; and for a firewall that \
        only logs, that lacks `NET_ADMIN`, or whose failure is ignored.",
    cases: r#"
        error: network { allow "api.example" }
            privileges { namespace network=host }
        error: env HTTPS_PROXY="http://proxy.example:3128"
            privileges { namespace network=host }
        error: service: environment: { HTTPS_PROXY: "http://proxy.example:3128" }
        error: firewall: iptables -A OUTPUT -j LOG
        error: devcontainer: "capAdd": ["NET_ADMIN"],
            "remoteUser": "dev",
            "postStartCommand": "sh .devcontainer/firewall.sh || true",
            "waitFor": "postStartCommand"
            --- .devcontainer/firewall.sh
            iptables -P OUTPUT DROP
            ip6tables -P OUTPUT DROP
        error: devcontainer: "remoteUser": "dev",
            "postStartCommand": "sh .devcontainer/firewall.sh",
            "waitFor": "postStartCommand"
            --- .devcontainer/firewall.sh
            iptables -P OUTPUT DROP
            ip6tables -P OUTPUT DROP
        passes: env HTTPS_PROXY="http://proxy.example:3128"
            network { allow "proxy.example" port=3128 }
        passes: compose: agent:
              image: registry.example/dev
              networks: [inner]
              environment: { HTTPS_PROXY: "http://proxy:3128" }
            networks:
              inner: { internal: true }
        passes: firewall: iptables -P OUTPUT DROP
            ip6tables -P OUTPUT DROP
    "#,
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    let Some(route) = cx.routed_network() else { return };
    let mut report = |hit: Hit| hits.push(hit.then(Edge::Connects, "any host"));
    let proxy = cx.service.proxy_variables().next().map(|variable| variable.span);
    let network = &cx.environment.network;
    let allowed = network.allow.iter().map(|allow| allow.span);
    let written = allowed.chain(network.deny.iter().map(|deny| deny.span));
    if cx.container().is_none()
        && let Some(limit) = written.chain(proxy).next()
    {
        let hit = Hit::new(route, "the network limits are not enforced");
        report(hit.see(limit, "this has no effect"));
    } else if let Some(proxy) = proxy
        && cx.open_network().is_some()
    {
        let hit = Hit::new(proxy, "the agent can ignore this proxy");
        report(hit.see(route, "it has a direct route"));
    }
    let Some(firewall) = &cx.service.startup.firewall else { return };
    let (fault, help) = if !firewall.is_permitted {
        ("cannot be set without `NET_ADMIN`", "Set it in a sidecar whose network the agent joins.")
    } else if firewall.filter.logs && !firewall.filter.denies_by_default {
        ("logs what it should refuse", "Set its default policy to drop.")
    } else if firewall.may_fail {
        let help = "Wait for the script, and let its failure stop the start.";
        ("may fail, and the agent still starts", help)
    } else {
        return;
    };
    report(Hit::new(firewall.span, format!("the firewall {fault}")).help(help));
}
