use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "confinement-disabled",
    severity: Warning,
    summary: "The system call filter is off",
    why: "The filter keeps the guest away from the rarely used parts of the kernel, where most \
        escapes begin.",
    fix: "Remove `seccomp unconfined`.",
    details: "Reported for `seccomp unconfined`.",
    fires: &[(Warning, "privileges { seccomp unconfined }")],
    passes: &["privileges { capability CHOWN }"],
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    for privilege in &cx.environment.privileges {
        if privilege.value == Privilege::SeccompUnconfined {
            hits.push(super::holds(privilege.span, "the use of every system call"));
        }
    }
}
