use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "editor-config-writable",
    severity: Warning,
    properties: &[],
    summary: "Editor settings are writable",
    why: "Workspace settings name tasks, interpreters and tools, which the editor starts on the \
        host for a folder that you already trust.",
    fix: "Use `mode=clone`, or create the folder and protect it.",
    container_fix: ContainerFix::All(
        "Work on a clone in a volume, or create the folder and mount it read-only over the bind.",
    ),
    details: "Covers `.vscode`, even if absent, and an existing `.idea` or `*.code-workspace`, at \
        the root of the repository or the workspace. It is an error if a task already runs on \
        opening the folder.",
    cases: r#"
        warning: workspace mode=bind
        error: workspace mode=bind
            --- .vscode/tasks.json
            {"tasks": [{"runOptions": {"runOn": "folderOpen"}}]}
        warning: workspace mode=bind { protect ".vscode" }
        warning: workspace mode=bind { protect ".vscode" }
            --- .vscode/settings.json
            --- app.code-workspace
        warning: devcontainer: "name": "shop"
        warning: service: volumes: [".:/src"]
        passes: workspace mode=bind { protect "/.vscode" }
            --- .vscode/settings.json
            --- .editorconfig
            --- node_modules/a/.vscode/tasks.json
        passes: devcontainer: "workspaceMount": "type=volume,source=work,target=/work",
            "workspaceFolder": "/work"
        passes: service: volumes: [".:/src:ro"]
    "#,
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    for root in cx.project_roots() {
        let what = "which configures the editor";
        let severity = if cx.checkout.runs_task_on_open(&root) { Error } else { Warning };
        let found = cx.writes(&root.join(".vscode"), what, "the editor");
        hits.extend(found.into_iter().map(|hit| hit.severity(severity)));
        for (name, _) in cx.checkout.list(&root) {
            if name == ".idea" || name.ends_with(".code-workspace") {
                hits.extend(cx.writes(&root.join(&name), what, "the editor"));
            }
        }
    }
}
