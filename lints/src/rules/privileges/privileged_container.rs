use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "privileged-container",
    severity: Error,
    summary: "The container is privileged",
    why: "A privileged container has every capability and the host's devices. It can mount the \
        host's disk, so it is no sandbox.",
    fix: "Remove `privileged`. For work that needs it, build a VM.",
    details: "Reported for `privileged`.",
    fires: &[(Error, "privileges { privileged }")],
    passes: &["privileges { }"],
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    for privilege in cx
        .environment
        .privileges
        .iter()
        .filter(|privilege| privilege.value == Privilege::Privileged)
    {
        let hit = super::holds(privilege.span, "every privilege");
        hits.push(hit.then(Edge::Controls, Node::HostProgram("the kernel".into())));
    }
}
