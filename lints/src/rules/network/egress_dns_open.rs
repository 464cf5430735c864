use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "egress-dns-open",
    severity: Warning,
    summary: "The agent can query a DNS server directly",
    why: "A resolver passes any name on to that name's owner, so data can leave inside queries \
        although every other route is closed.",
    fix: "Remove it. The gateway already resolves the names that are allowed.",
    details: "Reported when port 53 or 853 is allowed or forwarded, unless `egress-open` already \
        covers the entry.",
    fires: &[
        (Warning, r#"network { allow "resolver.example" port=53 }"#),
        (Warning, r#"network { forward dns host="127.0.0.53:53" port=5353 }"#),
    ],
    passes: &[r#"network { allow "api.example" }"#, r#"network { allow "*" port=53 }"#],
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    for grant in cx.grants().iter().filter(|grant| grant.access.host != Host::Any) {
        if matches!(grant.access.port, Port::Number(53 | 853)) {
            hits.push(
                grant.hit(&format!("send any DNS query to `{}`", grant.access.host), Edge::Sends),
            );
        }
    }
}
