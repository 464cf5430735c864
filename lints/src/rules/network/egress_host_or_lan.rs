use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "egress-host-or-lan",
    severity: Warning,
    summary: "The host or its private network is reachable",
    why: "Services on a laptop or an office network often trust whoever can connect.",
    fix: "Use `forward` for the one service that is needed, and waive it by name once \
        reviewed.",
    details: "Reported for a private or loopback address, an `address=`, and names for the host \
        such as `host.docker.internal`. With `port=\"*\"` it is an error. A `forward` of one \
        port is a note.",
    fires: &[
        (Warning, r#"network { allow "wiki.example" address="10.1.2.3" }"#),
        (Warning, r#"network { allow "host.docker.internal" port=8080 }"#),
        (Error, r#"network { allow "192.168.0.0/16" port="*" }"#),
        (Note, r#"network { forward search host="127.0.0.1:7700" port=7700 }"#),
    ],
    passes: &[
        r#"network { allow "wiki.example" }"#,
        "network { publish 5173 }",
        r#"network { allow "203.0.113.7" }"#,
    ],
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    for grant in cx.grants() {
        let is_near =
            |host: &Host| *host != Host::Any && crate::hosts::overlaps(host, super::PRIVATE);
        if !grant.is_forward && !grant.hosts().any(is_near) {
            continue;
        }
        let hit = grant
            .hit(&format!("reach `{}` on the host's side", grant.destination()), Edge::Connects);
        hits.push(
            match cx.environment.network.forward.iter().find(|forward| forward.span == grant.span) {
                Some(forward) => hit.on(&forward.name).severity(Note).help(
                    "Check that the service \
                is safe for the agent to use, then waive this by its name.",
                ),
                None if grant.access.port == Port::Any => hit.severity(Error),
                None => hit,
            },
        );
    }
}
