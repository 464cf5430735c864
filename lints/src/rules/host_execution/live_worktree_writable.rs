use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "live-worktree-writable",
    severity: Note,
    properties: &[],
    summary: "The agent edits the host's working tree directly",
    why: "Build scripts and tests change under you before anyone has reviewed them, and whatever \
        you run next in this folder runs the agent's version.",
    fix: "Use `mode=clone`: the agent works in a private repository and hands back a branch.",
    container_fix: super::PRIVATE_CLONE,
    details: "Reported for a workspace with `mode=bind`, and for a writable mount of the \
        repository's root or a folder above it.",
    cases: r#"
        note: workspace mode=bind { protect ".git" }
        note: mount "." at="/src" writable=#true
        note: devcontainer: "name": "shop"
        note: service: volumes: [".:/src"]
        passes: workspace mode=clone
        passes: mount "out" at="/out" writable=#true
        passes: devcontainer: "workspaceMount": "type=volume,source=work,target=/work",
            "workspaceFolder": "/work"
        passes: service: volumes: [".:/src:ro"]
    "#,
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    for root in cx.project_roots() {
        for route in cx.binds.writable(&root).filter(|route| !route.is_partial) {
            let message = "the agent's edits reach the host before any review".into();
            hits.push(cx.hit(&route, &root, message).run_on_host(&route.guest, "your build"));
        }
    }
}
