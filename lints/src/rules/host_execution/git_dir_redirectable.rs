use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "git-dir-redirectable",
    severity: Error,
    properties: &[],
    summary: "Git can be pointed at a directory that the agent controls",
    why: "A `commondir` file in `.git`, or a changed `.git` pointer file, makes the host's git \
        read hooks and config from elsewhere. Protecting the originals then does nothing.",
    fix: "Protect all of it with `protect \".git\"`, or use `mode=clone`.",
    container_fix: super::READ_ONLY_GIT,
    details: "Reported when `.git` is writable although its hooks and config are not, and when \
        `.git` is a writable pointer file.",
    cases: r#"
        error: workspace mode=bind { protect ".git/hooks" ".git/config" }
            --- .git/hooks/pre-commit
            --- .git/config
        error: workspace mode=bind
            mount ".git/hooks" at="/workspace/.git/hooks"
            mount ".git/config" at="/workspace/.git/config"
        error: workspace mode=bind
            --- .git
            gitdir: ../main/.git/worktrees/topic
        error: mount ".git/commondir" at="/c" writable=#true
        error: mount ".git/index" at="/index" writable=#true
        error: service: volumes: [".:/src", "./.git/hooks:/src/.git/hooks:ro", "./.git/config:/src/.git/config:ro"]
        error: devcontainer: "name": "shop"
            --- .git
            gitdir: ../main/.git/worktrees/topic
        passes: workspace mode=bind { protect ".git" }
        passes: workspace mode=bind
            mount ".git" at="/workspace/.git"
        passes: workspace mode=bind
        passes: devcontainer: "workspaceMount": "type=bind,source=${localWorkspaceFolder},target=/src",
            "mounts": ["type=bind,source=${localWorkspaceFolder}/.git,target=/src/.git,readonly"]
        passes: service: volumes: [".:/src", "./.git:/src/.git:ro"]
    "#,
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    let Some(git) = cx.git() else { return };
    let what = "which can redirect git";
    if git.entry != git.directory {
        return hits.extend(cx.writes(&git.entry, what, "git"));
    }
    // With both of these writable, the plainer finding says it all.
    let is_open = |name| cx.binds.is_wholly_writable(&git.common.join(name));
    if !(is_open("hooks") && is_open("config")) {
        for name in ["commondir", "config.worktree", "index", "info"] {
            hits.extend(cx.writes(&git.directory.join(name), what, "git"));
        }
    }
}
