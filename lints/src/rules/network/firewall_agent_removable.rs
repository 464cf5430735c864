use crate::firewall::{Firewall, can_change_filter};
use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "firewall-agent-removable",
    severity: Error,
    summary: "The agent can undo the firewall in its own guest",
    why: "The rules live where the agent does. One command as root removes them, and \
        the network is then open.",
    fix: "Set the rules in a sidecar whose network the agent joins. Or run the agent \
        as a user whose `sudo` is for one script that root owns.",
    container_fix: ContainerFix::Same,
    details: "Reported when a container has a firewall and `NET_ADMIN`, and the agent is \
        root, has `sudo` for every command, or can edit the script that `sudo` runs. \
        It is a warning if the script needs `sudo` and nothing shows how far that \
        goes. A proxy whose control page the agent can reach counts too.",
    fires: &[
        (
            Error,
            r#"devcontainer: "capAdd": ["NET_ADMIN"],
"remoteUser": "root",
"postStartCommand": "sh .devcontainer/firewall.sh",
"waitFor": "postStartCommand"
--- .devcontainer/firewall.sh
iptables -P OUTPUT DROP
ip6tables -P OUTPUT DROP"#,
        ),
        (
            Error,
            r#"devcontainer: "capAdd": ["NET_ADMIN"],
"remoteUser": "dev",
"postStartCommand": "sudo /usr/local/bin/firewall.sh",
"build": { "dockerfile": "Dockerfile" },
"waitFor": "postStartCommand"
--- .devcontainer/firewall.sh
iptables -P OUTPUT DROP
ip6tables -P OUTPUT DROP
--- .devcontainer/Dockerfile
FROM scratch
COPY firewall.sh /usr/local/bin/
RUN echo "dev ALL=(root) NOPASSWD: ALL" > /etc/sudoers.d/dev"#,
        ),
        (
            Error,
            r#"devcontainer: "capAdd": ["NET_ADMIN"],
"remoteUser": "dev",
"postStartCommand": "sudo sh .devcontainer/firewall.sh",
"waitFor": "postStartCommand"
--- .devcontainer/firewall.sh
iptables -P OUTPUT DROP
ip6tables -P OUTPUT DROP"#,
        ),
        (
            Error,
            r#"service: build: .
cap_add: [NET_ADMIN]
user: root
--- Dockerfile
FROM scratch
COPY firewall.sh /usr/local/bin/
ENTRYPOINT ["firewall.sh"]
--- firewall.sh
iptables -P OUTPUT DROP
ip6tables -P OUTPUT DROP"#,
        ),
        (
            Error,
            r#"compose: agent:
  image: registry.example/dev
  networks: [inner]
  environment: { HTTPS_PROXY: "http://proxy:8080" }
proxy:
  image: mitmproxy/mitmproxy
  command: mitmweb --web-host 0.0.0.0
  networks: [inner, default]
networks:
  inner: { internal: true }"#,
        ),
    ],
    passes: &[
        r#"devcontainer: "capAdd": ["NET_ADMIN"],
"remoteUser": "dev",
"postStartCommand": "sudo /usr/local/bin/firewall.sh",
"build": { "dockerfile": "Dockerfile" },
"waitFor": "postStartCommand"
--- .devcontainer/firewall.sh
iptables -P OUTPUT DROP
ip6tables -P OUTPUT DROP
--- .devcontainer/Dockerfile
FROM scratch
COPY firewall.sh /usr/local/bin/
RUN echo "dev ALL=(root) NOPASSWD: /usr/local/bin/firewall.sh" > /etc/sudoers.d/dev"#,
        r#"service: build: .
cap_add: [NET_ADMIN]
user: root
--- Dockerfile
FROM scratch
COPY firewall.sh /usr/local/bin/
ENTRYPOINT ["firewall.sh"]
--- firewall.sh
iptables -P OUTPUT DROP
ip6tables -P OUTPUT DROP
exec gosu dev "$@""#,
        r#"compose: agent:
  image: registry.example/dev
  network_mode: service:filter
filter:
  image: registry.example/filter
  user: filter
  cap_add: [NET_ADMIN]
  command: sh -c "iptables -P OUTPUT DROP; sleep infinity""#,
    ],
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    if let Some(firewall) = cx.firewall().filter(|firewall| firewall.closes())
        && can_change_filter(cx.environment)
    {
        hits.extend(way_to_root(cx, firewall).map(|hit| {
            let hit = hit.then(Edge::Controls, Node::Service("the firewall".into()));
            hit.then(Edge::Sends, Node::Destination("any host".into()))
        }));
    }
    for proxy in cx.service.proxies().filter_map(|host| cx.services.at(&host)) {
        let command = proxy.command_line().replace('=', " ");
        let is_open =
            ["--web-host 0.0.0.0", "web_host 0.0.0.0"].iter().any(|flag| command.contains(flag));
        if let Some(written) = proxy.environment.command.as_ref().filter(|_| is_open) {
            let hit = Hit::new(written.span, "the agent can reach the control page of its proxy")
                .on(&proxy.environment.name.value);
            let hit = hit.then(Edge::Controls, Node::Service("the proxy".into()));
            hits.push(hit.help("Have the control page listen on the proxy's loopback."));
        }
    }
}

fn way_to_root(cx: &Context, firewall: &Firewall) -> Option<Hit> {
    let hit =
        |how: &str| Hit::new(firewall.span, format!("the agent can remove the firewall: {how}"));
    let is_own = cx.service.startup.firewall.is_some();
    let runs_as_root = is_own && (firewall.uses_sudo || firewall.steps_down);
    let commands = cx.each(|container| &container.build.commands);
    if cx.is_root() && !(is_own && firewall.steps_down) {
        Some(hit("it is root"))
    } else if let Some(sudo) = cx.general_sudo() {
        Some(hit("it has `sudo` for any command").see(sudo, "`sudo` comes from here"))
    } else if let Some(script) =
        firewall.scripts.iter().find(|script| runs_as_root && script.is_editable)
    {
        Some(
            hit(&format!("it can edit `{}`", script.guest))
                .then(Edge::Writes, Node::Path(script.guest.clone())),
        )
    } else if is_own
        && firewall.uses_sudo
        && !commands.iter().any(|command| command.0.contains("NOPASSWD"))
    {
        Some(hit("it has `sudo`, with no limit in sight").severity(Warning))
    } else {
        None
    }
}
