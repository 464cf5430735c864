use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "git-hooks-writable",
    severity: Error,
    properties: &[],
    summary: "The host's git hooks are writable",
    why: "Git runs a hook as you, outside the sandbox, at your next commit or checkout. Hooks are \
        not tracked, so no diff shows the change.",
    fix: "Use `mode=clone`: the agent works in a private repository and hands back a branch. To \
        keep a bind, `protect \".git\"`.",
    container_fix: super::READ_ONLY_GIT,
    details: "Reported when a writable bind reaches `.git/hooks`, even an empty or absent one, or \
        a script that a hook links to. A devcontainer binds the whole repository unless \
        `workspaceMount` says otherwise.",
    cases: r#"
        error: workspace mode=bind
        error: mount ".git/hooks/pre-push" at="/hook" writable=#true
        error: mount "$PWD/src/.." at="/src" writable=#true
        error: mount "shortcut" at="/s" writable=#true
            --- shortcut -> .git
        error: workspace mode=bind { protect ".git" }
            --- .git/hooks/pre-commit -> ../../scripts/lint
        error: workspace mode=bind { only "hooks" }
            --- .git/hooks/pre-commit
        error: devcontainer: "name": "shop"
        error: service: volumes: [".:/src"]
        passes: workspace mode=clone
        passes: workspace mode=bind { protect ".git" }
        passes: workspace mode=bind { hide ".git" }
        passes: workspace mode=bind { only "src" }
        passes: workspace mode=bind
            mount ".git" at="/workspace/.git"
        passes: mount "." at="/src"
        passes: mount "src/hooks" at="/hooks" writable=#true
        passes: devcontainer: "workspaceMount": "type=volume,source=work,target=/work",
            "workspaceFolder": "/work"
        passes: service: volumes: [".:/src:ro"]
        passes: devcontainer: "workspaceMount": "type=bind,source=${localWorkspaceFolder},target=/src",
            "mounts": ["type=bind,source=${localWorkspaceFolder}/.git,target=/src/.git,readonly"]
        passes: service: volumes: [".:/src", "/src/.git"]
    "#,
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    for hooks in cx.git().iter().flat_map(|git| &git.hooks) {
        hits.extend(cx.writes(hooks, "where the host's git finds its hooks", "git"));
    }
}
