use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "egress-metadata",
    severity: Error,
    properties: &[],
    summary: "A cloud's metadata service is reachable",
    why: "On a cloud machine or a CI runner, this service hands the machine's own credentials to \
        whoever asks.",
    fix: "Remove the entry, or `deny` the link-local range.",
    container_fix: ContainerFix::All(
        "Remove the entry, and refuse the link-local range outside the guest.",
    ),
    details: "Reported when an `allow`, its `address=` or a `forward` overlaps a link-local range \
        or a known metadata name or address, and no `deny` covers the overlap. Also reported when \
        `extra_hosts` or `--add-host` gives a name to such an address, or a firewall's rule allows \
        one.",
    cases: r#"
        error: network { allow "169.254.169.254" port=80 }
        error: network { allow "wiki.example" address="::ffff:169.254.0.1" }
        error: network { allow "Metadata.Google.Internal." }
        error: network { allow "169.0.0.0/8" }
        error: network { allow "fd20:ce::254" }
        error: devcontainer: "runArgs": ["--add-host=cloud:169.254.169.254"]
        error: service: extra_hosts: ["cloud:169.254.169.254"]
        passes: network { deny "169.254.169.254" }
        passes: network { allow "169.0.0.0/8"; deny "169.254.0.0/16" }
        passes: firewall: iptables -A OUTPUT -d 169.254.0.0/16 -j DROP
            iptables -P OUTPUT DROP
            ip6tables -P OUTPUT DROP
        passes: service: extra_hosts: ["metadata.google.internal:127.0.0.1"]
    "#,
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    for (path, host) in cx.reach.secrets_in(Origin::Metadata) {
        hits.push(path.can(&format!("reach a metadata service at `{host}`")));
    }
}
