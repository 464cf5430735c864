use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "egress-not-enforced",
    severity: Error,
    summary: "Network limits are declared, but there is a way round them",
    why: "The limits apply only to traffic that passes the gateway or the proxy. With a direct \
        route, a program can just not use it.",
    fix: "Remove `namespace network=host`, so that the gateway is the only route.",
    details: "Reported when an environment shares the host's network and also has `allow`, `deny` \
        or a proxy variable.",
    fires: &[
        (
            Error,
            r#"network { allow "api.example" }
privileges { namespace network=host }"#,
        ),
        (
            Error,
            r#"env HTTPS_PROXY="http://proxy.example:3128"
privileges { namespace network=host }"#,
        ),
    ],
    passes: &[r#"env HTTPS_PROXY="http://proxy.example:3128"
network { allow "proxy.example" port=3128 }"#],
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    let Some(span) = cx.routed_network() else { return };
    let Environment { network, env, .. } = cx.environment;
    let proxies = env
        .iter()
        .filter(|variable| ["http_proxy", "https_proxy"].contains(&&*variable.name.to_lowercase()));
    let mut limits = (network.allow.iter().map(|allow| allow.span))
        .chain(network.deny.iter().map(|deny| deny.span))
        .chain(proxies.map(|variable| variable.span));
    if let Some(limit) = limits.next() {
        let hit =
            Hit::new(span, "the network limits are not enforced").see(limit, "this has no effect");
        hits.push(hit.then(Edge::Connects, Node::Destination("any host".into())));
    }
}
