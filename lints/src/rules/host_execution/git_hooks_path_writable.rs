use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "git-hooks-path-writable",
    severity: Error,
    properties: &[],
    summary: "Hooks outside `.git` are writable",
    why: "`core.hooksPath` and husky keep hooks in the working tree, where protecting `.git` does \
        not cover them. Git runs them on the host.",
    fix: "Use `mode=clone`: the agent works in a private repository and hands back a branch. Even \
        a protected hook often runs project scripts that are not.",
    container_fix: super::PRIVATE_CLONE,
    details: "Covers each value of `core.hooksPath` in the repository's config and its includes, \
        and a `.husky` folder at the root.",
    cases: r#"
        error: workspace mode=bind { protect ".git" }
            --- .git/config
            [core]
            hooksPath = tools/hooks
        error: workspace mode=bind
            --- .husky/pre-commit
        error: devcontainer: "name": "shop"
            --- .husky/pre-commit
        error: service: volumes: [".:/src"]
            --- .husky/pre-commit
        passes: workspace mode=bind
            --- .git/config
            [core]
            hooksPath = /dev/null
        passes: workspace mode=bind
            --- .git/config
            [core]
            hooksPath = /opt/hooks
        passes: workspace mode=bind { protect ".husky" }
            --- .husky/pre-commit
        passes: devcontainer: "workspaceMount": "type=volume,source=work,target=/work",
            "workspaceFolder": "/work"
            --- .husky/pre-commit
        passes: service: volumes: [".:/src:ro"]
            --- .husky/pre-commit
    "#,
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    let Some(git) = cx.git() else { return };
    let husky = Some(place(".husky")).filter(|folder| cx.checkout.exists(folder));
    for hooks in git.custom_hooks.iter().chain(&husky) {
        hits.extend(cx.writes(hooks, "where this repository keeps its hooks", "git"));
    }
}
