use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "ignored-executables-writable",
    severity: Warning,
    properties: &[],
    summary: "Installed dependencies or build output that the host runs are writable",
    why: "Git ignores this folder, so no review shows a change in it, yet your next test run or \
        editor session executes its contents.",
    fix: "Use `mode=clone`, or `hide` the folder so that the guest installs its own.",
    container_fix: ContainerFix::All(
        "Mount a volume over the folder, so that the guest installs its own.",
    ),
    details: "Covers existing `node_modules` and `.venv` folders, any folder with a `pyvenv.cfg`, \
        and `target` beside a Cargo or Maven manifest.",
    cases: r#"
        warning: workspace mode=bind
            --- web/node_modules/.bin/tsc
        warning: workspace mode=bind
            --- env/pyvenv.cfg
        warning: workspace mode=bind
            --- Cargo.toml
            --- target/debug/app
        warning: mount "node_modules/.bin" at="/tools" writable=#true
        warning: devcontainer: "name": "shop"
            --- node_modules/.bin/tsc
        warning: service: volumes: [".:/src"]
            --- node_modules/.bin/tsc
        passes: workspace mode=bind { hide "node_modules" }
            --- web/node_modules/.bin/tsc
        passes: workspace mode=bind
            --- docs/target/index.md
        passes: devcontainer: "workspaceMount": "type=volume,source=work,target=/work",
            "workspaceFolder": "/work"
            --- node_modules/.bin/tsc
        passes: service: volumes: [".:/src:ro"]
            --- node_modules/.bin/tsc
        passes: service: volumes: [".:/src", "/src/node_modules"]
            --- node_modules/.bin/tsc
    "#,
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    let surveys = cx.surveys();
    // A survey starts at its bind, so it cannot tell that the bind lies inside such a folder.
    let is_installed = |part: &String| part == "node_modules" || part == ".venv";
    let bound = cx.binds.all.iter().map(|bind| &bind.absolute);
    let inside = bound.filter(|path| path.parts.iter().any(is_installed));
    for folder in surveys.iter().flat_map(|survey| &survey.executables).chain(inside) {
        hits.extend(cx.writes(folder, "which holds programs that git ignores", "your tools"));
    }
}
