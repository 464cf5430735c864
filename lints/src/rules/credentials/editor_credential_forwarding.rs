use crate::rules::prelude::*;
use crate::words::has_listed;

pub(crate) const RULE: Rule = Rule {
    id: "editor-credential-forwarding",
    severity: Warning,
    properties: &[],
    summary: "An attached editor passes on the host's logins",
    why: "VS Code gives every container that it attaches to your git credentials and your \
        ssh-agent and gpg-agent, although the definition does not ask for that. Blanking \
        `SSH_AUTH_SOCK` leaves the socket in place.",
    fix: "Start the container with `devcontainer up`, attach no editor, and review on the host. If \
        you use the container that way, waive this finding.",
    container_fix: ContainerFix::Same,
    details: "Reported for a devcontainer that has a coding agent, going by its image, Features, \
        extensions, commands, volumes and variables.",
    cases: r#"
        warning: devcontainer: "customizations": { "vscode": { "extensions": ["anthropic.claude-code"] } },
            "remoteEnv": { "SSH_AUTH_SOCK": "" }
        warning: devcontainer: "postCreateCommand": "pipx install aider-chat"
        passes: devcontainer: "name": "shop"
        passes: service: command: claude
    "#,
    check,
};

const AGENTS: &str = "claude anthropic codex chatgpt opencode aider gemini copilot cline \
    openhands";

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    let is_attached = |container: &&Container| {
        container.format == ContainerFormat::Devcontainer && container.role == Role::Agent
    };
    let Some(container) = cx.container().filter(is_attached) else { return };
    let Container { features, extensions, hooks, build, volumes, passed, .. } = container;
    let mounts = cx.binds.all.iter().filter(|bind| !bind.is_workspace);
    let mut texts = (features.iter().map(|feature| (feature.span, &feature.reference)))
        .chain(extensions.iter().chain(&build.images).map(|name| (name.span, &name.value)))
        .chain(hooks.iter().map(|hook| (hook.span, &hook.1)))
        .chain(build.commands.iter().map(|command| (command.span, &command.0)))
        .chain(volumes.iter().map(|volume| (volume.span, &volume.at)))
        .chain(mounts.map(|bind| (bind.cause, &bind.at)))
        .chain(passed.iter().map(|passed| (passed.span, &passed.name)));
    if let Some((span, _)) = texts.find(|(_, text)| has_listed(text, AGENTS)) {
        let hit =
            Hit::new(span, "an attached editor gives this agent your git, SSH and GPG access");
        hits.push(hit.about(Topic::Editor).then(Edge::Uses, "the logins that the editor forwards"));
    }
}
