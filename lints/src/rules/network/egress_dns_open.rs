use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "egress-dns-open",
    severity: Warning,
    properties: &[],
    summary: "The agent can query a DNS server directly",
    why: "A resolver forwards each query to the DNS server of the name's owner. Data can leave \
        inside those queries even if every other route is closed.",
    fix: "Remove it. The gateway already resolves the names that are allowed.",
    container_fix: ContainerFix::All(
        "Allow only a resolver that answers for the listed names, or write their addresses to \
        `/etc/hosts` and close port 53.",
    ),
    details: "Reported when port 53 or 853 is allowed or forwarded, unless `egress-open` already \
        covers the entry. It is also reported for a firewall that allows queries to any resolver.",
    cases: r#"
        warning: network { allow "resolver.example" port=53 }
        warning: network { forward dns host="127.0.0.53:53" port=5353 }
        warning: firewall: iptables -A OUTPUT -p udp --dport 53 -j ACCEPT
            iptables -P OUTPUT DROP
            ip6tables -P OUTPUT DROP
        passes: network { allow "api.example" }
        passes: network { allow "*" port=53 }
        passes: firewall: iptables -P OUTPUT DROP
            ip6tables -P OUTPUT DROP
        passes: devcontainer: "name": "shop"
    "#,
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    hits.extend(cx.reach.exits.iter().filter_map(|path| match &path.to {
        Exit::Dns(None) => Some(path.hit("the firewall lets the agent send any DNS query")),
        Exit::Dns(Some(host)) => Some(path.can(&format!("send any DNS query to `{host}`"))),
        _ => None,
    }));
}
