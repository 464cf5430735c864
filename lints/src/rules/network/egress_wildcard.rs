use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "egress-wildcard",
    severity: Warning,
    properties: &[],
    summary: "A destination is a wildcard",
    why: "A wildcard allows hosts and services that nobody has reviewed. Under a shared suffix, an \
        outsider can simply register one.",
    fix: "List exact hosts and ports.",
    container_fix: ContainerFix::Same,
    details: "Reported for `*.name`, for a public range of more than 256 addresses, and for \
        `port=\"*\"`. It is an error where anyone can get a name, going by the Public Suffix List. \
        A suffix that the policy's `egress` lists counts as your own. If a machine's or an \
        imported policy sets this rule's level, forbids it or limits waivers, the repository's list \
        does not count.",
    cases: r#"
        warning: network { allow "*.vendor.example" }
        error: network { allow "*.github.io" }
        error: network { allow "*.com" }
        error: network { allow "*.amazonaws.com" }
        warning: network { allow "api.example" port="*" }
        warning: network { allow "44.0.0.0/9" }
        warning: firewall: iptables -A OUTPUT -d 44.0.0.0/9 -p tcp --dport 443 -j ACCEPT
            iptables -P OUTPUT DROP
            ip6tables -P OUTPUT DROP
        passes: network { allow "api.example" port=8443 }
        passes: network { allow "*.corp.example" }
            --- policy { egress { allow "*.corp.example" } }
        passes: firewall: iptables -A OUTPUT -d 203.0.113.7 -p tcp --dport 443 -j ACCEPT
            iptables -P OUTPUT DROP
            ip6tables -P OUTPUT DROP
    "#,
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    for path in &cx.reach.connections {
        let host = &path.to.host;
        let exit = |to| cx.reach.exits.iter().find(|it| it.cause == path.cause && it.to == to);
        let any = format!("reach any host in `{host}`");
        hits.push(match (host, exit(Exit::Wildcard(path.to.clone()))) {
            _ if exit(Exit::AnyHost).is_some() => continue,
            (Host::Below(_), Some(exit)) => {
                exit.can(&format!("reach `{host}`, where anyone can get a name"))
            }
            (_, Some(exit)) => exit.can(&any),
            (Host::Below(_), None) if !is_own(cx, host) => path.can(&any),
            _ if path.to.port == Port::Any => path.can(&format!("reach every port of `{host}`")),
            _ => continue,
        });
    }
}

fn is_own(cx: &Context, host: &Host) -> bool {
    let lists = |policy: &Policy| {
        policy.egress.iter().flat_map(|egress| &egress.value).any(|allow| {
            matches!(&allow.value, Allow::Host(own) if own.host != Host::Any && own.host.covers(host))
        })
    };
    // A repository's list would otherwise be a waiver that the policies above it cannot refuse.
    let insists = |policy: &Policy| {
        policy.counted_waivers.is_some()
            || policy.waiver_limit.is_some()
            || policy.forbid.iter().any(|id| id.value == RULE.id)
            || policy.levels.iter().any(|level| level.rule == RULE.id)
    };
    let policies = cx.policies;
    policies.machine.iter().any(lists)
        || (policies.iter().any(lists)
            && policies.above_project().all(|it| lists(it) || !insists(it)))
}
