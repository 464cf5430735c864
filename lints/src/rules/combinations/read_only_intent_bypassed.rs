use crate::hosts::is_read_only;
use crate::rules::prelude::*;
use crate::words::only_reads;

pub(crate) const RULE: Rule = Rule {
    id: "read-only-intent-bypassed",
    severity: Error,
    summary: "A host that is limited to reads can be written another way",
    why: "The limit holds only on the route that the gateway inspects. A second route to the \
        same host carries writes as well.",
    fix: "Remove the second route, or use a credential that can only read and say so in its \
        `scope`.",
    container_fix: ContainerFix::Same,
    details: "Reported when a host is limited by `git=fetch` or to reading methods, another entry \
        reaches it with no inspection, and the agent has a credential that may write or \
        holds keys of the host.",
    fires: &[
        (
            Error,
            r#"network { allow "git.example" git=fetch; allow "git.example" port=22 }
mount "~/.ssh" at="~/.ssh""#,
        ),
        (
            Error,
            r#"network { allow "git.corp.example" methods=GET; allow "*.corp.example" }
credential forge { from env=FORGE_TOKEN; inject "git.corp.example" bearer=#true }"#,
        ),
    ],
    passes: &[
        r#"network { allow "git.example" git=fetch }
credential forge { from env=FORGE_TOKEN; inject "git.example" bearer=#true }"#,
        r#"network { allow "git.example" git=fetch; allow "git.example" port=22 }
credential forge { from env=FORGE_TOKEN; inject "git.example" bearer=#true; scope "read" }"#,
    ],
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    let mut grants = cx.grants();
    grants.retain(|grant| grant.actor == Node::Agent);
    let (limited, others): (Vec<_>, Vec<_>) =
        grants.iter().partition(|grant| is_read_only(&grant.access));
    let is_declared = |cause| {
        cx.environment
            .credentials
            .iter()
            .any(|credential| credential.expose.iter().any(|exposure| exposure.span == cause))
    };
    let holds_keys = cx
        .reach
        .readable_secrets()
        .iter()
        .any(|secret| secret.severity == Error && !is_declared(secret.cause))
        || cx
            .reach
            .edges(Edge::Controls)
            .iter()
            .any(|reached| *reached.node == Node::HostProgram("the SSH agent".into()));
    for open in others {
        let HostAccess { host, methods, path, git, .. } = &open.access;
        let is_inspected = !methods.is_empty() || path.is_some() || git.is_some();
        let Some(limit) =
            limited.iter().find(|limit| !is_inspected && host.overlaps(&limit.access.host))
        else {
            continue;
        };
        let target = &limit.access.host;
        if holds_keys || cx.credentials_for(target).iter().any(|credential| !only_reads(credential))
        {
            let hit =
                open.hit(&format!("write to `{target}` past its limit to reads"), Edge::Connects);
            hits.push(hit.see(limit.span, "limited to reads here"));
        }
    }
}
