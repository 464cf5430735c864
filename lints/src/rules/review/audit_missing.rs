use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "audit-missing",
    severity: Warning,
    summary: "What the agent does is not recorded",
    why: "Without a record that the agent cannot touch, nobody can say afterwards what it ran \
        or where it connected.",
    fix: "Leave `commands` and `network` on, and keep envc's state folder out of writable \
        mounts.",
    details: "Reported for `commands=#false` or `network=#false`, and when `~/.local/state/envc` \
        is writable.",
    fires: &[
        (Warning, "audit network=#false"),
        (Warning, r#"mount "~/.local/state" at="/state" writable=#true"#),
    ],
    passes: &["audit reads=#false"],
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    let Audit { commands, network, .. } = &cx.environment.audit;
    for (key, what, flag) in
        [("commands", "commands", commands), ("network", "connections", network)]
    {
        if let Some(flag) = flag.as_ref().filter(|flag| !flag.value) {
            hits.push(Hit::new(flag.span, format!("the agent's {what} are not recorded")).on(key));
        }
    }
    hits.extend(cx.writes(
        &place("~/.local/state/envc"),
        "which holds its log and its approvals",
        "envc",
    ));
}
