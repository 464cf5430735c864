use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "hook-manager-config-writable",
    severity: Warning,
    properties: &[],
    summary: "A hook manager's configuration is writable",
    why: "The installed hook reads this file each time and runs the commands in it on the host, so \
        read-only hooks do not help.",
    fix: "Use `mode=clone`: the agent works in a private repository and hands back a branch.",
    container_fix: super::PRIVATE_CLONE,
    details: "Reported when lefthook or pre-commit has a config file at the root. Every file that \
        lefthook would read counts, its `-local` forms too, even if absent.",
    cases: r#"
        warning: workspace mode=bind
            --- .pre-commit-config.yaml
        warning: workspace mode=bind { protect "lefthook.yml" }
            --- lefthook.yml
        warning: devcontainer: "name": "shop"
            --- lefthook.yml
        warning: service: volumes: [".:/src"]
            --- lefthook.yml
        passes: workspace mode=bind
        passes: workspace mode=bind
            --- tests/fixtures/lefthook.yml
        passes: workspace mode=bind { protect ".pre-commit-config.yaml" }
            --- .pre-commit-config.yaml
        passes: devcontainer: "workspaceMount": "type=volume,source=work,target=/work",
            "workspaceFolder": "/work"
            --- lefthook.yml
        passes: service: volumes: [".:/src:ro"]
            --- lefthook.yml
    "#,
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    if !cx.binds.any_writable() {
        return;
    }
    for (manager, files) in cx.checkout.hook_managers() {
        for file in files {
            hits.extend(cx.writes(&file, &format!("which lists {manager}'s commands"), manager));
        }
    }
}
