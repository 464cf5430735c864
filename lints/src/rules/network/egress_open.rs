use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "egress-open",
    severity: Error,
    summary: "The agent can reach any host",
    why: "Whatever the agent can read, it can send anywhere, and whatever is on the internet \
        can reach it as instructions or code.",
    fix: "List the hosts that the task needs. For packages, `allow registry=KIND` gives \
        downloads only.",
    details: "Reported for `allow \"*\"`, whatever is denied beside it, for ranges that add up to \
        every address, and for the host's network namespace. In a build step it is a \
        warning.",
    fires: &[
        (Error, r#"network { allow "*"; deny "paste.example" }"#),
        (Error, r#"network { allow "0.0.0.0/1" "128.0.0.0/1" }"#),
        (Error, r#"network { allow "::/0" methods=GET }"#),
        (Error, "privileges { namespace network=host }"),
        (Warning, r#"image { step fetch { run "make"; allow "*" } }"#),
    ],
    passes: &[
        "network { }",
        r#"network { deny "paste.example" }"#,
        r#"network { allow "api.example" }"#,
        r#"network { allow "*"; deny "*" }"#,
    ],
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    for grant in super::open_grants(cx) {
        let severity = if grant.actor == Node::Agent { Error } else { Warning };
        hits.push(grant.hit("reach any host", Edge::Sends).severity(severity));
    }
    if let Some(span) = cx.routed_network() {
        let hit = Hit::new(span, "the agent can reach all that the host can");
        let hit =
            hit.help("Remove `namespace network=host`, and list the hosts that the task needs.");
        hits.push(hit.then(Edge::Sends, Node::Destination("any host".into())));
    }
}
