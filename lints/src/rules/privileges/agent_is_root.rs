use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "agent-is-root",
    severity: Warning,
    summary: "The agent runs as root",
    why: "Root can change every tool and setting in the guest, and turns a small gap in the \
        sandbox into a large one.",
    fix: "Remove `user root`, and install what the agent needs in `image`.",
    details: "Reported when the agent's uid is 0. Build steps may run as root.",
    fires: &[(Warning, "user root")],
    passes: &["user dev uid=1001", r#"image { step install { user root; run "make install" } }"#],
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    let user = &cx.environment.user;
    if user.uid == 0 {
        hits.push(super::holds(user.span, "root's rights in the guest").on(&user.name));
    }
}
