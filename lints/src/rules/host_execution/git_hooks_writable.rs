use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "git-hooks-writable",
    severity: Error,
    properties: &[],
    summary: "The host's git hooks are writable",
    why: "Git runs a hook as you, outside the sandbox, at your next commit or checkout. Hooks \
        are not tracked, so no diff shows the change.",
    fix: "Use `mode=clone`: the agent works in a private repository and hands back a branch. \
        To keep a bind, `protect \".git\"`.",
    container_fix: super::READ_ONLY_GIT,
    details: "Reported when a writable bind reaches `.git/hooks`, even an empty or absent \
        one, or a script that a hook links to. A devcontainer binds the whole \
        repository unless `workspaceMount` says otherwise.",
    fires: &[
        (Error, "workspace mode=bind"),
        (Error, r#"mount ".git/hooks/pre-push" at="/hook" writable=#true"#),
        (Error, r#"mount "$PWD/src/.." at="/src" writable=#true"#),
        (
            Error,
            r#"mount "shortcut" at="/s" writable=#true
--- shortcut -> .git"#,
        ),
        (
            Error,
            r#"workspace mode=bind { protect ".git" }
--- .git/hooks/pre-commit -> ../../scripts/lint"#,
        ),
        (
            Error,
            r#"workspace mode=bind { only "hooks" }
--- .git/hooks/pre-commit"#,
        ),
        (Error, r#"devcontainer: "name": "shop""#),
        (Error, r#"service: volumes: [".:/src"]"#),
    ],
    passes: &[
        "workspace mode=clone",
        r#"workspace mode=bind { protect ".git" }"#,
        r#"workspace mode=bind { hide ".git" }"#,
        r#"workspace mode=bind { only "src" }"#,
        r#"workspace mode=bind
mount ".git" at="/workspace/.git""#,
        r#"mount "." at="/src""#,
        r#"mount "src/hooks" at="/hooks" writable=#true"#,
        r#"devcontainer: "workspaceMount": "type=volume,source=work,target=/work",
"workspaceFolder": "/work""#,
        r#"service: volumes: [".:/src:ro"]"#,
        r#"devcontainer: "workspaceMount": "type=bind,source=${localWorkspaceFolder},target=/src",
"mounts": ["type=bind,source=${localWorkspaceFolder}/.git,target=/src/.git,readonly"]"#,
        r#"service: volumes: [".:/src", "/src/.git"]"#,
    ],
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    for hooks in cx.git().iter().flat_map(|git| &git.hooks) {
        hits.extend(cx.writes(hooks, "where the host's git finds its hooks", "git"));
    }
}
