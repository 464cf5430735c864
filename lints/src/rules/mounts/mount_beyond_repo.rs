use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "mount-beyond-repo",
    severity: Warning,
    summary: "A mount takes in more than this repository",
    why: "The folder holds other projects, with their code, their untracked secrets and their \
        git hooks.",
    fix: "Narrow the source to this repository, or mount the one other repository that is \
        needed, read-only.",
    container_fix: ContainerFix::Same,
    details: "Reported when a source is above the repository's root or has other repositories \
        directly inside it, and when the workspace is cloned from outside the repository.",
    fires: &[
        (Warning, r#"mount ".." at="/projects""#),
        (Warning, r#"mount "~/src" at="/projects""#),
        (
            Warning,
            r#"mount "/srv" at="/srv"
--- /srv/billing/.git/HEAD"#,
        ),
        (Warning, r#"workspace "~/notes""#),
        (
            Warning,
            r#"devcontainer: "mounts": ["type=bind,source=${localWorkspaceFolder}/..,target=/projects"]"#,
        ),
        (Warning, r#"service: volumes: ["..:/workspaces"]"#),
    ],
    passes: &[
        r#"mount "docs/.." at="/src"
--- lib/.git"#,
        r#"mount "../reference" at="/reference"
--- ../reference/.git/HEAD"#,
        r#"devcontainer: "dockerComposeFile": "compose.yaml",
"service": "agent"
--- .devcontainer/compose.yaml
services: { agent: { image: dev, volumes: ["..:/src"] } }"#,
        r#"service: volumes: [".:/src"]"#,
    ],
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    let Workspace { source, at, mode, .. } = &cx.environment.workspace;
    let real = crate::places::canonical(&cx.checkout.resolve(source));
    if cx.container().is_none() && mode.value == WorkspaceMode::Clone && !contains(&cx.root, &real)
    {
        let hit = Hit::new(
            source.span,
            format!("the agent gets a clone of `{real}`, outside this repository"),
        );
        let hit = hit.on(&source.value).then(Edge::Reads, Node::Path(at.value.clone()));
        hits.push(hit.help("Keep the definition in the repository that it gives to the agent."));
    }
    for bind in cx.binds.all.iter().filter(|bind| !cx.is_in_repository(bind)) {
        if contains(&bind.source, &cx.root) {
            hits.push(super::broad(bind, "a folder above this repository"));
        } else if !cx.other_repositories(bind).is_empty() {
            hits.push(super::broad(bind, "a folder of other repositories"));
        }
    }
}
