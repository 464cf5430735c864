use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "egress-open",
    severity: Error,
    properties: &[],
    summary: "The agent can reach any host",
    why: "The agent can send anything that it reads to anyone, and can take instructions or code \
        from anywhere on the internet.",
    fix: "List the hosts that the task needs. For packages, `allow registry=KIND` gives downloads \
        only.",
    container_fix: ContainerFix::Each {
        devcontainer: "Add `--network=none` to `runArgs`, or move to Compose with an `internal` \
        network whose only way out is a proxy that lists the hosts.",
        compose: "Put the service on an `internal: true` network only, with a proxy that lists the \
        hosts as its one way out.",
    },
    details: "Reported for `allow \"*\"`, even with `deny` entries beside it, for ranges that add \
        up to every address, and for the host's network namespace. In a build step it is a \
        warning. A container's network is open unless it is `none` or `internal`, or a start-up \
        script sets a firewall that refuses by default. Where such a script could not be read, it \
        is a warning.",
    cases: r#"
        error: network { allow "*"; deny "paste.example" }
        error: network { allow "0.0.0.0/1" "128.0.0.0/1" }
        error: network { allow "::/0" methods=GET }
        error: privileges { namespace network=host }
        warning: image { step fetch { run "make"; allow "*" } }
        error: devcontainer: "name": "shop"
        error: service: user: dev
        error: firewall: iptables -A OUTPUT -d 203.0.113.7 -j DROP
        error: compose: agent:
              image: registry.example/dev
              network_mode: service:db
            db:
              image: postgres
        warning: devcontainer: "postStartCommand": "sudo /opt/firewall.sh"
        error: devcontainer: "capAdd": ["NET_ADMIN"],
            "postStartCommand": "sh start.sh",
            "waitFor": "postStartCommand"
            --- start.sh
            iptables -A OUTPUT -j WEB
            iptables -A WEB -p tcp --dport 443 -j ACCEPT
            iptables -P OUTPUT DROP
            ip6tables -P OUTPUT DROP
        passes: network { }
        passes: network { deny "paste.example" }
        passes: network { allow "api.example" }
        passes: network { allow "*"; deny "*" }
        passes: devcontainer: "runArgs": ["--network=none"]
        passes: firewall: iptables -P OUTPUT DROP
            ip6tables -P OUTPUT DROP
        passes: entrypoint: iptables -P OUTPUT DROP
            ip6tables -P OUTPUT DROP
        passes: compose: agent:
              image: registry.example/dev
              networks: [inner]
            networks:
              inner: { internal: true }
        passes: dockerfile: FROM registry.example/dev
            USER dev
    "#,
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    for path in &cx.reach.exits {
        let as_host = || path.can("reach all that the host can");
        hits.push(match path.to {
            Exit::AnyHost => path.can("reach any host"),
            Exit::HostNetwork if cx.container().is_some() => as_host(),
            Exit::HostNetwork => as_host()
                .help("Remove `namespace network=host`, and list the hosts that the task needs."),
            Exit::Route { unread: Some(script) } => path
                .can("reach any host, unless a script that was not read stops it")
                .see(script, "the script is run here"),
            Exit::Route { unread: None } => {
                let hit = path.can("reach any host, as nothing limits the network");
                match cx.container().map(|container| container.format) {
                    Some(ContainerFormat::Kubernetes) => hit.help(
                        "Select the pod with a NetworkPolicy whose only egress is to a proxy that \
                         lists the hosts.",
                    ),
                    Some(ContainerFormat::Launcher) => hit.help(
                        "Add `--network=none`, or use an `--internal` network whose only way out \
                         is a proxy that lists the hosts.",
                    ),
                    _ => hit,
                }
            }
            _ => continue,
        });
    }
}
