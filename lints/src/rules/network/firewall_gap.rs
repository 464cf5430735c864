use crate::firewall::runs_at_every_start;
use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "firewall-gap",
    severity: Warning,
    properties: &[],
    summary: "A firewall leaves a protocol, a port or a moment open",
    why: "A default deny is only as good as its widest hole. Anything can be tunnelled \
        over one open port, or over IPv6.",
    fix: "Refuse by default for every protocol and port, in a script that runs at each \
        start and ends before the agent begins.",
    container_fix: ContainerFix::Same,
    details: "Reported for a start-up script whose iptables, nft or ufw commands refuse by \
        default, if it leaves out IPv6, opens a port to every destination, runs \
        later than `waitFor`, or runs only when the container is first made. \
        A rule under a condition is taken to run, unless the condition is plainly false. If \
        the IPv4 default deny depends on one, `analysis-incomplete` says so.",
    cases: r#"
        warning: firewall: iptables -P OUTPUT DROP
        warning: firewall: iptables -A OUTPUT -p tcp --dport 22 -j ACCEPT
            iptables -P OUTPUT DROP
            ip6tables -P OUTPUT DROP
        warning: devcontainer: "capAdd": ["NET_ADMIN"],
            "remoteUser": "dev",
            "postStartCommand": "sh .devcontainer/firewall.sh"
            --- .devcontainer/firewall.sh
            iptables -P OUTPUT DROP
            ip6tables -P OUTPUT DROP
        warning: devcontainer: "capAdd": ["NET_ADMIN"],
            "remoteUser": "dev",
            "postCreateCommand": "sh .devcontainer/firewall.sh",
            "waitFor": "postCreateCommand"
            --- .devcontainer/firewall.sh
            iptables -P OUTPUT DROP
            ip6tables -P OUTPUT DROP
        warning: entrypoint: nft add chain ip filter output '{ type filter hook output priority 0; policy drop; }'
        warning: devcontainer: "capAdd": ["NET_ADMIN"],
            "postStartCommand": "sh start.sh",
            "waitFor": "postStartCommand"
            --- start.sh
            iptables -A OUTPUT -p tcp --dport "$PORT" -j ACCEPT
            iptables -P OUTPUT DROP
            ip6tables -P OUTPUT DROP
        passes: devcontainer: "capAdd": ["NET_ADMIN"],
            "remoteUser": "dev",
            "postStartCommand": "sh .devcontainer/firewall.sh",
            "waitFor": "postStartCommand",
            "runArgs": ["--sysctl", "net.ipv6.conf.all.disable_ipv6=1"]
            --- .devcontainer/firewall.sh
            iptables -P OUTPUT DROP
        passes: firewall: iptables -A OUTPUT -m state --state ESTABLISHED -j ACCEPT
            iptables -A OUTPUT -d 203.0.113.7 -p tcp --dport 22 -j ACCEPT
            iptables -P OUTPUT DROP
            ip6tables -P OUTPUT DROP
        passes: entrypoint: nft add chain inet filter output '{ type filter hook output priority 0; policy drop; }'
    "#,
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    let Some(firewall) = cx.closed_firewall() else { return };
    let Some(container) = cx.services.network_owner(cx.service).container() else { return };
    let gap = |subject: &str, fault: &str, help: &str| {
        Hit::new(firewall.span, format!("the firewall {fault}")).on(subject).help(help)
    };
    for path in &cx.reach.exits {
        if let Exit::Port(port) = &path.to {
            let hit = path.hit(format!("the firewall leaves port {port} open to every host"));
            hits.push(hit.help("Name the hosts that the port is for, or close it."));
        }
    }
    let is_ipv6_off =
        container.sysctls.iter().any(|sysctl| sysctl.value == "net.ipv6.conf.all.disable_ipv6=1");
    if !firewall.filter.covers_ipv6 && !is_ipv6_off {
        let help =
            "Add `ip6tables -P OUTPUT DROP`, or set the sysctl `net.ipv6.conf.all.disable_ipv6=1`.";
        hits.push(gap("IPv6", "covers only IPv4", help).then(Edge::Connects, "any host over IPv6"));
    }
    let awaited = container.wait_for.as_ref().map_or(Stage::UpdateContent, |stage| stage.value);
    let help = "Run it in `postStartCommand`, and set `waitFor` to that.";
    if !runs_at_every_start(firewall.stage) {
        hits.push(gap("restart", "is gone once the container restarts", help));
    } else if firewall.stage > awaited {
        hits.push(gap("waitFor", "is not waited for, so the agent can start first", help));
    }
}
