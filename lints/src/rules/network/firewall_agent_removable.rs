use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "firewall-agent-removable",
    severity: Error,
    properties: &[],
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
    cases: r#"
        error: devcontainer: "capAdd": ["NET_ADMIN"],
            "remoteUser": "root",
            "postStartCommand": "sh .devcontainer/firewall.sh",
            "waitFor": "postStartCommand"
            --- .devcontainer/firewall.sh
            iptables -P OUTPUT DROP
            ip6tables -P OUTPUT DROP
        error: devcontainer: "capAdd": ["NET_ADMIN"],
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
            RUN echo "dev ALL=(root) NOPASSWD: ALL" > /etc/sudoers.d/dev
        error: devcontainer: "capAdd": ["NET_ADMIN"],
            "remoteUser": "dev",
            "postStartCommand": "sudo sh .devcontainer/firewall.sh",
            "waitFor": "postStartCommand"
            --- .devcontainer/firewall.sh
            iptables -P OUTPUT DROP
            ip6tables -P OUTPUT DROP
        error: service: build: .
            cap_add: [NET_ADMIN]
            user: root
            --- Dockerfile
            FROM scratch
            COPY firewall.sh /usr/local/bin/
            ENTRYPOINT ["firewall.sh"]
            --- firewall.sh
            iptables -P OUTPUT DROP
            ip6tables -P OUTPUT DROP
        error: compose: agent:
              image: registry.example/dev
              networks: [inner]
              environment: { HTTPS_PROXY: "http://proxy:8080" }
            proxy:
              image: mitmproxy/mitmproxy
              command: mitmweb --web-host 0.0.0.0
              networks: [inner, default]
            networks:
              inner: { internal: true }
        passes: devcontainer: "capAdd": ["NET_ADMIN"],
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
            RUN echo "dev ALL=(root) NOPASSWD: /usr/local/bin/firewall.sh" > /etc/sudoers.d/dev
        passes: service: build: .
            cap_add: [NET_ADMIN]
            user: root
            --- Dockerfile
            FROM scratch
            COPY firewall.sh /usr/local/bin/
            ENTRYPOINT ["firewall.sh"]
            --- firewall.sh
            iptables -P OUTPUT DROP
            ip6tables -P OUTPUT DROP
            exec gosu dev "$@"
        passes: compose: agent:
              image: registry.example/dev
              network_mode: service:filter
            filter:
              image: registry.example/filter
              user: filter
              cap_add: [NET_ADMIN]
              command: sh -c "iptables -P OUTPUT DROP; sleep infinity"
    "#,
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    hits.extend(cx.reach.controls.iter().filter_map(|path| match &path.to {
        Control::Firewall { how, sudo } => {
            let hit = path.can(&format!("remove the firewall: {how}"));
            let see = sudo.map(|span| span.with("`sudo` comes from here".into()));
            Some(Hit { see, ..hit.then(Edge::Sends, "any host") })
        }
        Control::Proxy => {
            let hit = path.can("reach the control page of its proxy");
            Some(hit.help("Have the control page listen on the proxy's loopback."))
        }
        _ => None,
    }));
}
