use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "key-agent-socket",
    severity: Error,
    properties: &[],
    summary: "The socket of the host's ssh-agent or gpg-agent is mounted",
    why: "The agent can sign with every key that you have loaded: log in to servers, push to any \
        repository, and sign commits as you.",
    fix: "Remove the mount, and push and sign on the host after review.",
    container_fix: ContainerFix::Same,
    details: "Covers `$SSH_AUTH_SOCK`, the usual places of the ssh-agent and gpg-agent sockets, \
        and a desktop VM's relay of them. It also covers whatever is mounted where the guest's \
        `SSH_AUTH_SOCK` points. All of `/tmp` or `~/.gnupg` is a note, since only some hosts keep \
        a socket there.",
    cases: r#"
        error: mount "$SSH_AUTH_SOCK" at="/ssh-agent"
        error: mount "/run/user/1000/gnupg/S.gpg-agent" at="/g"
        error: mount "/tmp/ssh-a1b2c3" at="/s"
        error: devcontainer: "mounts": ["type=bind,source=${localEnv:SSH_AUTH_SOCK},target=/ssh-agent"]
        error: service: volumes: ["/run/host-services/ssh-auth.sock:/agent"]
        error: service: volumes: ["~/keys/socket:/agent"]
            environment: { SSH_AUTH_SOCK: /agent }
        note: service: volumes: ["~/.gnupg:/root/.gnupg:ro"]
        error: service: volumes: ["~/.ssh/agent.sock:/agent"]
        error: service: volumes: ["${SSH_AUTH_SOCK:-/dev/null}:/agent"]
        passes: env SSH_AUTH_SOCK=""
        passes: mount "~/.ssh/known_hosts" at="/etc/ssh/ssh_known_hosts"
        passes: devcontainer: "remoteEnv": { "SSH_AUTH_SOCK": "" }
        passes: service: volumes: ["/dev/null:/agent"]
            environment: { SSH_AUTH_SOCK: /agent }
        passes: dockerfile: FROM scratch
            RUN --mount=type=ssh git fetch
    "#,
    check: |cx, hits| hits.extend(super::sockets(cx, Socket::KeyAgent)),
};
