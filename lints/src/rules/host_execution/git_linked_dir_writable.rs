use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "git-linked-dir-writable",
    severity: Error,
    properties: &[],
    summary: "The git directory of a worktree, submodule or other repository is writable",
    why: "Each git directory has its own hooks and config, and the host's git uses them when it \
        enters that worktree, submodule or repository.",
    fix: "Use `mode=clone`, mount it read-only, or protect each `.git` inside it.",
    container_fix: super::PRIVATE_CLONE,
    details: "Covers a worktree's own and common directories, `.git/worktrees`, `.git/modules`, \
        every `.git` below the root, and the `.git` of another repository that is bound.",
    cases: r#"
        error: workspace mode=bind { protect "/.git" }
            --- vendor/lib/.git/HEAD
        error: workspace mode=bind
            --- .git/modules/lib/config
        error: mount "../main/.git" at="/git" writable=#true
            --- .git
            gitdir: ../main/.git/worktrees/topic
            --- ../main/.git/worktrees/topic/commondir
            ../..
        error: workspace "~/src/other" mode=bind
        error: mount "/srv/other" at="/other" writable=#true
            --- /srv/other/.git/HEAD
        error: mount "vendor/lib/.git/hooks" at="/hooks" writable=#true
        error: devcontainer: "name": "shop"
            --- vendor/lib/.git/HEAD
        error: service: volumes: [".:/src"]
            --- vendor/lib/.git/HEAD
        passes: workspace mode=bind { protect ".git" }
            --- vendor/lib/.git/HEAD
        passes: workspace mode=bind { protect ".git" }
            --- .git
            gitdir: ../main/.git/worktrees/topic
        passes: devcontainer: "workspaceMount": "type=volume,source=work,target=/work",
            "workspaceFolder": "/work"
            --- vendor/lib/.git/HEAD
        passes: service: volumes: [".:/src:ro"]
            --- vendor/lib/.git/HEAD
    "#,
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    let Some(git) = cx.git() else { return };
    let mut linked = ["worktrees", "modules"].map(|name| git.common.join(name)).to_vec();
    linked.retain(|directory| cx.checkout.exists(directory));
    if git.entry != git.directory {
        linked.extend([git.directory.clone(), git.common.clone()]);
    }
    linked.extend(cx.surveys().iter().flat_map(|survey| survey.nested_git.clone()));
    for bind in cx.binds.all.iter().filter(|bind| bind.writable) {
        if bind.source == cx.root || contains(&cx.root.join(".git"), &bind.source) {
            continue;
        }
        let own = bind.absolute.join(".git");
        if bind.source.parts.iter().any(|part| part.eq_ignore_ascii_case(".git")) {
            linked.push(bind.absolute.clone());
        } else if (bind.is_workspace && !cx.is_in_repository(bind)) || cx.checkout.exists(&own) {
            linked.push(own);
        }
        linked.extend(cx.other_repositories(bind));
    }
    for directory in linked {
        hits.extend(cx.writes(&directory, "another git directory that the host uses", "git"));
    }
}
