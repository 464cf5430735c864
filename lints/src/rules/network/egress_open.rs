use crate::reach::network::Exit;
use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "egress-open",
    severity: Error,
    properties: &[],
    summary: "The agent can reach any host",
    why: "Whatever the agent can read, it can send anywhere, and whatever is on the internet \
        can reach it as instructions or code.",
    fix: "List the hosts that the task needs. For packages, `allow registry=KIND` gives \
        downloads only.",
    container_fix: ContainerFix::Each {
        devcontainer: "Add `--network=none` to `runArgs`, or move to Compose with an `internal` \
        network whose only way out is a proxy that lists the hosts.",
        compose: "Put the service on an `internal: true` network only, with a proxy that lists \
        the hosts as its one way out.",
    },
    details: "Reported for `allow \"*\"`, whatever is denied beside it, for ranges that \
        add up to every address, and for the host's network namespace. In a build \
        step it is a warning. A container's network is open unless it is `none` or \
        `internal`, or a start-up script sets a firewall that refuses by default. \
        Where such a script could not be read, it is a warning.",
    fires: &[
        (Error, r#"network { allow "*"; deny "paste.example" }"#),
        (Error, r#"network { allow "0.0.0.0/1" "128.0.0.0/1" }"#),
        (Error, r#"network { allow "::/0" methods=GET }"#),
        (Error, "privileges { namespace network=host }"),
        (Warning, r#"image { step fetch { run "make"; allow "*" } }"#),
        (Error, r#"devcontainer: "name": "shop""#),
        (Error, "service: user: dev"),
        (
            Error,
            r#"devcontainer: "capAdd": ["NET_ADMIN"],
"remoteUser": "dev",
"postStartCommand": "sh .devcontainer/firewall.sh",
"waitFor": "postStartCommand"
--- .devcontainer/firewall.sh
iptables -A OUTPUT -d 203.0.113.7 -j DROP"#,
        ),
        (
            Error,
            "compose: agent:
  image: registry.example/dev
  network_mode: service:db
db:
  image: postgres",
        ),
        (Warning, r#"devcontainer: "postStartCommand": "sudo /opt/firewall.sh""#),
        (
            Error,
            r#"devcontainer: "capAdd": ["NET_ADMIN"],
"postStartCommand": "sh start.sh",
"waitFor": "postStartCommand"
--- start.sh
iptables -A OUTPUT -j WEB
iptables -A WEB -p tcp --dport 443 -j ACCEPT
iptables -P OUTPUT DROP
ip6tables -P OUTPUT DROP"#,
        ),
    ],
    passes: &[
        "network { }",
        r#"network { deny "paste.example" }"#,
        r#"network { allow "api.example" }"#,
        r#"network { allow "*"; deny "*" }"#,
        r#"devcontainer: "runArgs": ["--network=none"]"#,
        r#"devcontainer: "capAdd": ["NET_ADMIN"],
"remoteUser": "dev",
"postStartCommand": "sh .devcontainer/firewall.sh",
"waitFor": "postStartCommand"
--- .devcontainer/firewall.sh
iptables -P OUTPUT DROP
ip6tables -P OUTPUT DROP"#,
        r#"service: build: .
cap_add: [NET_ADMIN]
user: dev
--- Dockerfile
FROM scratch
COPY firewall.sh /usr/local/bin/
ENTRYPOINT ["firewall.sh"]
--- firewall.sh
iptables -P OUTPUT DROP
ip6tables -P OUTPUT DROP"#,
        "compose: agent:
  image: registry.example/dev
  networks: [inner]
networks:
  inner: { internal: true }",
        "dockerfile: FROM registry.example/dev
USER dev",
    ],
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    hits.extend(cx.reach.exits.iter().filter_map(|path| {
        match path.to {
            Exit::AnyHost => Some(path.can("reach any host")),
            Exit::HostNetwork if cx.container().is_some() => {
                Some(path.can("reach all that the host can"))
            }
            Exit::HostNetwork => {
                Some(path.can("reach all that the host can").help(
                    "Remove `namespace network=host`, and list the hosts that the task needs.",
                ))
            }
            Exit::Route { unread: Some(script) } => Some(
                path.can("reach any host, unless a script that was not read stops it")
                    .see(script, "the script is run here"),
            ),
            Exit::Route { unread: None } => {
                Some(path.can("reach any host, as nothing limits the network"))
            }
            _ => None,
        }
    }));
}
