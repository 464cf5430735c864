use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "agent-is-root",
    severity: Warning,
    properties: &[],
    summary: "The agent runs as root",
    why: "Root can change every tool and setting in the guest, and turns a small gap in the \
        sandbox into a large one.",
    fix: "Remove `user root`, and install what the agent needs in `image`.",
    container_fix: ContainerFix::Each {
        devcontainer: "Set `remoteUser` to an unprivileged user, and add `\"securityOpt\": \
        [\"no-new-privileges\"]` so that `sudo` cannot undo that.",
        compose: "Name an unprivileged user, and start the container with the security option \
        `no-new-privileges`.",
    },
    details: "Reported when the agent's uid is 0, when the user is left to an image that was not \
        read, and for `sudo` with no password unless `no-new-privileges` is set. Build steps and \
        earlier stages may run as root, and so may an agent with `isolation vm`. A Kubernetes \
        manifest that leaves the user to its image gets a note.",
    cases: r#"
        warning: user root
        warning: devcontainer: "remoteUser": "root"
        warning: devcontainer: "image": "mcr.microsoft.com/devcontainers/base",
            "remoteUser": "vscode"
        warning: service: command: make
        warning: dockerfile: FROM registry.example/dev
            RUN echo "dev ALL=(ALL) NOPASSWD:ALL" > /etc/sudoers.d/dev
            USER dev
        passes: user dev uid=1001
        passes: isolation vm
            user root
        passes: image { step install { user root; run "make install" } }
        passes: devcontainer: "image": "mcr.microsoft.com/devcontainers/base",
            "remoteUser": "vscode",
            "securityOpt": ["no-new-privileges"]
        passes: service: user: "1000:1000"
        passes: dockerfile: FROM registry.example/dev
            USER root
            RUN make install
            USER dev
    "#,
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    if cx.environment.vm_only().is_some() {
        return;
    }
    let (user, root) = (&cx.environment.user, "root's rights in the guest");
    let is_known = cx.container().is_none_or(|container| container.is_user_known);
    let unnamed = "no user is named, so the agent is root unless the image says otherwise";
    let (span, message) = match cx.general_sudo() {
        _ if is_known && user.uid == 0 => (user.span, format!("the agent has {root}")),
        Some(sudo) => (sudo, "the agent can become root with `sudo`".into()),
        None if !is_known => (user.span, unnamed.into()),
        None => return,
    };
    let hit = Hit::new(span, message).on(&user.name).about(Topic::User);
    let is_guess = !is_known && cx.is_from(ContainerFormat::Kubernetes);
    let hit = if is_guess { hit.severity(Note) } else { hit };
    hits.push(hit.then(Edge::Holds, root));
}
