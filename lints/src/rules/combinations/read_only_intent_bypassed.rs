use crate::hosts::{is_inspected, is_read_only};
use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "read-only-intent-bypassed",
    severity: Error,
    properties: &[],
    summary: "A second route bypasses a host's read-only limit",
    why: "The limit holds only on the route that it is written for. A second route to the same \
        host carries writes as well.",
    fix: "Remove the second route, or use a credential that can only read and say so in its \
        `scope`.",
    container_fix: ContainerFix::Same,
    details: "Reported when a host is limited by `git=fetch` or to reading methods, another entry \
        reaches it with no limit, and the agent has a credential that may write or holds keys \
        of the host.",
    cases: r#"
        error: network { allow "git.example" git=fetch; allow "git.example" port=22 }
            mount "~/.ssh" at="~/.ssh"
        error: network { allow "git.corp.example" methods=GET; allow "*.corp.example" }
            credential forge { from env=FORGE_TOKEN; inject "git.corp.example" bearer=#true }
        passes: network { allow "git.example" git=fetch }
            credential forge { from env=FORGE_TOKEN; inject "git.example" bearer=#true }
        passes: network { allow "git.example" git=fetch; allow "git.example" port=22 }
            credential forge { from env=FORGE_TOKEN; inject "git.example" bearer=#true; scope "read" }
    "#,
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    let (limited, others): (Vec<_>, Vec<_>) =
        reach::of_agent(&cx.reach.connections).into_iter().partition(|it| is_read_only(&it.to));
    // A declared credential is judged by its scope.
    let is_declared = |origin| [Origin::ExposedFile, Origin::ExposedVariable].contains(&origin);
    let mut secrets = reach::of_agent(&cx.reach.secrets).into_iter();
    let holds_keys = secrets.any(|path| path.risk == Some(Error) && !is_declared(path.to.origin))
        || cx.reach.controls.iter().any(|path| path.to.is_ssh_agent());
    for open in others {
        if let Some(limit) = limited.iter().find(|limit| open.to.host.overlaps(&limit.to.host))
            && !is_inspected(&open.to)
            && (holds_keys || cx.may_write_at(&limit.to.host))
        {
            let host = &limit.to.host;
            let what = format!("write to `{host}`, although another entry allows only reads");
            hits.push(open.can(&what).see(limit.cause, "limited to reads here"));
        }
    }
}
