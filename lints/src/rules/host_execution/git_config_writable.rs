use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "git-config-writable",
    severity: Error,
    properties: &[],
    summary: "The host's git configuration is writable",
    why: "Settings such as `core.fsmonitor` name commands, and git runs them on the host even for \
        `git status`, which shell prompts and editors run automatically.",
    fix: "Use `mode=clone`: the agent works in a private repository and hands back a branch. To \
        keep a bind, protect `.git` and every file that its config includes.",
    container_fix: super::READ_ONLY_GIT,
    details: "Covers `.git/config`, `config.worktree`, and each file that they include, under any \
        condition and whether or not it exists.",
    cases: r#"
        error: workspace mode=bind
        error: workspace mode=bind { protect ".git" }
            --- .git/config
            [include]
            path = ../team.gitconfig
        error: devcontainer: "name": "shop"
        error: service: volumes: [".:/src"]
        passes: workspace mode=bind { protect ".git" }
            --- .gitattributes
            *.md diff=prose
        passes: workspace mode=clone
        passes: devcontainer: "workspaceMount": "type=volume,source=work,target=/work",
            "workspaceFolder": "/work"
        passes: service: volumes: [".:/src:ro"]
    "#,
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    for config in cx.git().iter().flat_map(|git| &git.configs) {
        hits.extend(cx.writes(config, "which tells git what to run", "git"));
    }
}
