use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "egress-metadata",
    severity: Error,
    summary: "A cloud's metadata service is reachable",
    why: "On a cloud machine or a CI runner, this service hands the machine's own credentials \
        to whoever asks.",
    fix: "Remove the entry, or `deny` the link-local range.",
    container_fix: ContainerFix::All(
        "Remove the entry, and refuse the link-local range outside the guest.",
    ),
    details: "Reported when an `allow`, its `address=` or a `forward` overlaps a \
        link-local range or a known metadata name or address, and no `deny` covers \
        the overlap. So is a name that `extra_hosts` or `--add-host` gives to one, \
        and a firewall's rule for one.",
    fires: &[
        (Error, r#"network { allow "169.254.169.254" port=80 }"#),
        (Error, r#"network { allow "wiki.example" address="::ffff:169.254.0.1" }"#),
        (Error, r#"network { allow "Metadata.Google.Internal." }"#),
        (Error, r#"network { allow "169.0.0.0/8" }"#),
        (Error, r#"network { allow "fd20:ce::254" }"#),
        (Error, r#"devcontainer: "runArgs": ["--add-host=cloud:169.254.169.254"]"#),
        (Error, r#"service: extra_hosts: ["cloud:169.254.169.254"]"#),
    ],
    passes: &[
        r#"network { deny "169.254.169.254" }"#,
        r#"network { allow "169.0.0.0/8"; deny "169.254.0.0/16" }"#,
        r#"devcontainer: "capAdd": ["NET_ADMIN"],
"remoteUser": "dev",
"postStartCommand": "sh .devcontainer/firewall.sh",
"waitFor": "postStartCommand"
--- .devcontainer/firewall.sh
iptables -A OUTPUT -d 169.254.0.0/16 -j DROP
iptables -P OUTPUT DROP
ip6tables -P OUTPUT DROP"#,
        r#"service: extra_hosts: ["metadata.google.internal:127.0.0.1"]"#,
    ],
    check,
};

const NAMES: &str = "metadata.google.internal metadata instance-data";

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    for grant in cx.grants().into_iter().chain(super::aliases(cx)) {
        // The gateway refuses these addresses for any name that has no `address=`.
        for host in grant.hosts().filter(|host| **host != Host::Any) {
            let is_open = |listed: Host| {
                let overlap = if listed.covers(host) { host } else { &listed };
                listed.overlaps(host) && !cx.denies(&grant, overlap)
            };
            if [envc_schema::ranges::METADATA, NAMES]
                .into_iter()
                .flat_map(crate::hosts::entries)
                .any(is_open)
            {
                let hit =
                    grant.hit(&format!("reach a metadata service at `{host}`"), Edge::Connects);
                hits.push(
                    hit.then(Edge::Holds, Node::Credential("the machine's cloud identity".into())),
                );
            }
        }
    }
}
