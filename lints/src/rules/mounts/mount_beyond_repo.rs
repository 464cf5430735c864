use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "mount-beyond-repo",
    severity: Warning,
    properties: &[Property::RootCause],
    summary: "A mount includes more than this repository",
    why: "The folder holds other projects, with their code, their untracked secrets and their git \
        hooks.",
    fix: "Narrow the source to this repository, or mount the one other repository that is needed, \
        read-only.",
    container_fix: ContainerFix::Same,
    details: "Reported when a source is above the repository's root or has other repositories \
        directly inside it, and when the workspace is cloned from outside the repository. The \
        usual folders for all of a person's projects, documents or disks are recognised by their \
        names. A path of `instructions` is reported unless its name suggests instructions, as \
        `AGENTS.md`, `skills` and `commands` do.",
    cases: r#"
        warning: mount ".." at="/projects"
        warning: mount "~/src" at="/projects"
        warning: mount "/srv" at="/srv"
            --- /srv/billing/.git/HEAD
        warning: workspace "~/notes"
        warning: instructions "~/src/billing"
        warning: service: volumes: ["~/Projects:/projects"]
        warning: service: volumes: ["/Volumes:/disks:ro"]
        warning: devcontainer: "mounts": ["type=bind,source=${localWorkspaceFolder}/..,target=/projects"]
        warning: service: volumes: ["..:/workspaces"]
        passes: instructions "~/.agent/AGENTS.md" "~/.agent/skills"
        passes: mount "docs/.." at="/src"
            --- lib/.git
        passes: mount "../reference" at="/reference"
            --- ../reference/.git/HEAD
        passes: devcontainer: "dockerComposeFile": "compose.yaml",
            "service": "agent"
            --- .devcontainer/compose.yaml
            services: { agent: { image: dev, volumes: ["..:/src"] } }
        passes: service: volumes: [".:/src"]
        passes: service: volumes: ["~/Documents/specs:/specs:ro", "/media/datasets:/data:ro"]
    "#,
    check,
};

/// A home is never listed, so these are known by name.
const COLLECTIONS: &[(&str, &str)] = &[
    (
        "what looks like a folder of all your projects",
        "~/projects ~/code ~/src ~/dev ~/repos ~/git ~/github ~/work ~/Developer ~/source/repos \
         ~/go/src",
    ),
    ("a folder of your personal files", "~/Documents ~/Desktop ~/Downloads ~/Dropbox ~/OneDrive"),
    ("every disk that is attached to the host", "/media /run/media /Volumes"),
];

/// How their names end, less a final `s`.
const INSTRUCTIONS: &str =
    ".md .mdc hint skill command agent prompt rule instruction recipe output-style";

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    for grant in cx.grants() {
        let Ability::ReadCopy(path) = &grant.can else { continue };
        let name = path.name().to_lowercase();
        let is_named = INSTRUCTIONS.split(' ').any(|end| name.trim_end_matches('s').ends_with(end));
        if !is_named {
            let message =
                format!("the agent gets a copy of `{path}`, which may not be instructions");
            let hit = Hit::new(grant.cause, message).on(path).then(Edge::Reads, path.to_string());
            hits.push(hit.help("List only files of instructions, and folders of skills."));
        }
    }
    let Workspace { source, at, mode, .. } = &cx.environment.workspace;
    let real = canonical(&cx.checkout.resolve(source));
    if cx.container().is_none() && mode.value == WorkspaceMode::Clone && !contains(&cx.root, &real)
    {
        let message = format!("the agent gets a clone of `{real}`, outside this repository");
        let hit = Hit::new(source.span, message).on(&source.value).then(Edge::Reads, &at.value);
        hits.push(hit.help("Keep the definition in the repository that it gives to the agent."));
    }
    for path in cx.reach.folders.iter().filter(|path| !cx.is_in_repository(path.to.bind)) {
        let bind = path.to.bind;
        let mut report = |what| hits.push(super::broad(path, what).severity(Warning));
        if contains(&bind.source, &cx.root) {
            report("a folder above this repository");
        } else if !cx.other_repositories(bind).is_empty() {
            report("a folder of other repositories");
        } else if let Some((what, _)) = COLLECTIONS.iter().find(|(_, folders)| {
            let is_bound =
                |folder| contains(&folder, &bind.source) && contains(&bind.source, &folder);
            crate::places::places(folders).any(is_bound)
        }) {
            report(what);
        }
    }
}
