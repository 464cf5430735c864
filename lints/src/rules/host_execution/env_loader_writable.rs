use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "env-loader-writable",
    severity: Warning,
    properties: &[],
    summary: "A file that sets up your shell on entering the folder is writable",
    why: "direnv and mise load these files into your shell. direnv asks again when `.envrc` \
        changes, but not when a file that it sources does.",
    fix: "Use `mode=clone`, or protect the file and all that it sources.",
    container_fix: super::PRIVATE_CLONE,
    details: "Covers an existing `.envrc` or `mise.toml`, and the files that it names with \
        `source`, `source_env` or `dotenv`.",
    cases: r#"
        warning: workspace mode=bind
            --- .envrc
        warning: workspace mode=bind { protect ".envrc" }
            --- .envrc
            source_env tools/env.sh
        warning: mount "tools" at="/tools" writable=#true
            --- .envrc
            . tools/env.sh
        warning: devcontainer: "name": "shop"
            --- .envrc
        warning: service: volumes: [".:/src"]
            --- .envrc
        passes: workspace mode=bind
            --- .envrc.example
        passes: workspace mode=bind { protect ".envrc" }
            --- .envrc
            export A=1
        passes: devcontainer: "workspaceMount": "type=volume,source=work,target=/work",
            "workspaceFolder": "/work"
            --- .envrc
        passes: service: volumes: [".:/src:ro"]
            --- .envrc
    "#,
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    if !cx.binds.any_writable() {
        return;
    }
    // The root's loader may source a bound file without being bound itself.
    let at_root = Some(cx.checkout.root().join(".envrc")).filter(|file| cx.checkout.exists(file));
    let surveys = cx.surveys();
    for loader in at_root.iter().chain(surveys.iter().flat_map(|survey| &survey.loaders)) {
        let program = if file_name(loader) == ".envrc" { "direnv" } else { "mise" };
        for file in cx.checkout.sourced_by(loader) {
            hits.extend(cx.writes(&file, &format!("which {program} loads"), program));
        }
    }
}
