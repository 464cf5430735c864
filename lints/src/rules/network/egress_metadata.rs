use crate::reach::secrets::Origin;
use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "egress-metadata",
    severity: Error,
    properties: &[],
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

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    for (path, host) in cx.reach.secrets_in(Origin::Metadata) {
        hits.push(path.can(&format!("reach a metadata service at `{host}`")));
    }
}
