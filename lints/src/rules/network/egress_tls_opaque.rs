use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "egress-tls-opaque",
    severity: Warning,
    properties: &[],
    summary: "TLS to a host passes the gateway unread",
    why: "The gateway sees only the name in the TLS handshake. Where many sites share a server, as \
        on a CDN, the agent can give the allowed name there and another site's in the request. \
        That is domain fronting. It reaches sites that no rule allows, and the log does not show it.",
    fix: "Remove `tls=opaque`. If a client pins its server's certificate or has one of its own, \
        check that the server hosts no other sites, and say so in a waiver.",
    container_fix: ContainerFix::Same,
    details: "Reported for each `allow` with `tls=opaque`, in `network` or in a build step. A \
        server with a private authority does not need it if the host trusts that authority.",
    cases: r#"
        warning: network { allow "api.example" tls=opaque }
        warning: network { allow "db.example" port=27017 tls=opaque }
        passes: network { allow "api.example" }
        passes: network { allow "db.example" port=27017 }
    "#,
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    for path in cx.reach.connections.iter().filter(|it| it.to.tls == Some(TlsMode::Opaque)) {
        hits.push(
            path.can(&format!("reach any site that shares a server with `{}`", path.to.host)),
        );
    }
}
