use crate::hosts::overlaps;
use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "egress-wildcard",
    severity: Warning,
    summary: "A destination is a wildcard",
    why: "A wildcard admits hosts and services that nobody has reviewed. Under a shared \
        suffix, an outsider can simply register one.",
    fix: "List exact hosts and ports.",
    container_fix: ContainerFix::Same,
    details: "Reported for `*.name`, for a public range of more than 256 addresses, and for \
        `port=\"*\"`. It is an error where anyone can get a name, going by the Public Suffix \
        List. A suffix that the policy's `egress` lists counts as your own.",
    fires: &[
        (Warning, r#"network { allow "*.vendor.example" }"#),
        (Error, r#"network { allow "*.github.io" }"#),
        (Error, r#"network { allow "*.com" }"#),
        (Error, r#"network { allow "*.amazonaws.com" }"#),
        (Warning, r#"network { allow "api.example" port="*" }"#),
        (Warning, r#"network { allow "44.0.0.0/9" }"#),
        (
            Warning,
            r#"devcontainer: "capAdd": ["NET_ADMIN"],
"remoteUser": "dev",
"postStartCommand": "sh .devcontainer/firewall.sh",
"waitFor": "postStartCommand"
--- .devcontainer/firewall.sh
iptables -A OUTPUT -d 44.0.0.0/9 -p tcp --dport 443 -j ACCEPT
iptables -P OUTPUT DROP
ip6tables -P OUTPUT DROP"#,
        ),
    ],
    passes: &[
        r#"network { allow "api.example" port=8443 }"#,
        r#"network { allow "*.corp.example" }
--- envc.policy.kdl
envc 1
policy { egress { allow "*.corp.example" } }"#,
        r#"devcontainer: "capAdd": ["NET_ADMIN"],
"remoteUser": "dev",
"postStartCommand": "sh .devcontainer/firewall.sh",
"waitFor": "postStartCommand"
--- .devcontainer/firewall.sh
iptables -A OUTPUT -d 203.0.113.7 -p tcp --dport 443 -j ACCEPT
iptables -P OUTPUT DROP
ip6tables -P OUTPUT DROP"#,
    ],
    check,
};

/// Open to all, though the Public Suffix List has only names below them, or none.
const SHARED: &str = "amazonaws.com googleapis.com windows.net azure.com githubusercontent.com";

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    let open = super::open_grants(cx);
    for grant in cx.grants().iter().filter(|grant| !open.iter().any(|open| open.span == grant.span))
    {
        let host = &grant.access.host;
        let any = |edge| grant.hit(&format!("reach any host in `{host}`"), edge);
        match host {
            Host::Below(name) if is_open_to_all(name) => {
                let can = format!("reach `{host}`, where anyone can get a name");
                hits.push(grant.hit(&can, Edge::Sends).severity(Error));
            }
            Host::Below(_) if !is_own(cx, host) => hits.push(any(Edge::Connects)),
            Host::Range(range)
                if range.max_prefix_len() - range.prefix_len() > 8 && !super::is_private(host) =>
            {
                hits.push(any(Edge::Sends));
            }
            _ if grant.access.port == Port::Any => {
                hits.push(grant.hit(&format!("reach every port of `{host}`"), Edge::Connects))
            }
            _ => {}
        }
    }
}

fn is_open_to_all(name: &str) -> bool {
    let below = format!("anyone.{name}");
    let is_public = psl::suffix(below.as_bytes())
        .is_some_and(|suffix| suffix.is_known() && suffix.as_bytes().len() >= name.len());
    is_public || overlaps(&Host::Name(name.into()), SHARED) || name.ends_with(".amazonaws.com")
}

fn is_own(cx: &Context, host: &Host) -> bool {
    let mut listed =
        cx.policies.iter().flat_map(|policy| &policy.egress).flat_map(|egress| &egress.value);
    listed.any(|allow| matches!(&allow.value, Allow::Host(own) if own.host != Host::Any && own.host.covers(host)))
}
