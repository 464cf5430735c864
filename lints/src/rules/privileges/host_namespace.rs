use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "host-namespace",
    severity: Error,
    summary: "A namespace is shared with the host",
    why: "The guest then sees the host's processes, shared memory or network as its own, with \
        every service that listens on loopback.",
    fix: "Remove it. To reach one service of the host, use `forward`.",
    details: "Reported for `namespace` with `network`, `pid` or `ipc` set to `host`.",
    fires: &[
        (Error, "privileges { namespace pid=host }"),
        (Error, "privileges { namespace network=host }"),
    ],
    passes: &[r#"network { allow "host-net.example" }"#],
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    for privilege in &cx.environment.privileges {
        if let Privilege::HostNamespace(namespace) = privilege.value {
            hits.push(
                super::holds(privilege.span, &format!("the host's {namespace} namespace"))
                    .on(namespace),
            );
        }
    }
}
