use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "ignored-executables-writable",
    severity: Warning,
    summary: "Installed dependencies or build output that the host runs are writable",
    why: "Git ignores this folder, so no review shows a change in it, yet your next test run \
        or editor session executes its contents.",
    fix: "Use `mode=clone`, or `hide` the folder so that the guest installs its own.",
    details: "Covers existing `node_modules` and `.venv` folders, any folder with a `pyvenv.cfg`, \
        and `target` beside a Cargo or Maven manifest.",
    fires: &[
        (
            Warning,
            "workspace mode=bind
--- web/node_modules/.bin/tsc",
        ),
        (
            Warning,
            "workspace mode=bind
--- env/pyvenv.cfg",
        ),
        (
            Warning,
            "workspace mode=bind
--- Cargo.toml
--- target/debug/app",
        ),
    ],
    passes: &[
        r#"workspace mode=bind { hide "node_modules" }
--- web/node_modules/.bin/tsc"#,
        "workspace mode=bind
--- docs/target/index.md",
    ],
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    for folder in cx.surveys().iter().flat_map(|survey| &survey.executables) {
        hits.extend(cx.writes(folder, "which holds programs that git ignores", "your tools"));
    }
}
