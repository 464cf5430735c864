use crate::reach::controls::Socket;
use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "key-agent-socket",
    severity: Error,
    properties: &[],
    summary: "The host's SSH or GPG agent is mounted",
    why: "The agent can sign with every key that you have loaded: log in to servers, push to \
        any repository, and sign commits as you.",
    fix: "Remove the mount, and push and sign on the host after review.",
    container_fix: ContainerFix::Same,
    details: "Covers `$SSH_AUTH_SOCK`, the usual places of SSH and GPG agents' sockets, \
        and a desktop VM's relay of them. So does whatever is mounted where the \
        guest's `SSH_AUTH_SOCK` points. All of `/tmp` or `~/.gnupg` is a note, since \
        only some hosts keep a socket there.",
    fires: &[
        (Error, r#"mount "$SSH_AUTH_SOCK" at="/ssh-agent""#),
        (Error, r#"mount "/run/user/1000/gnupg/S.gpg-agent" at="/g""#),
        (Error, r#"mount "/tmp/ssh-a1b2c3" at="/s""#),
        (
            Error,
            r#"devcontainer: "mounts": ["type=bind,source=${localEnv:SSH_AUTH_SOCK},target=/ssh-agent"]"#,
        ),
        (Error, r#"service: volumes: ["/run/host-services/ssh-auth.sock:/agent"]"#),
        (
            Error,
            r#"service: volumes: ["~/keys/socket:/agent"]
environment: { SSH_AUTH_SOCK: /agent }"#,
        ),
        (Note, r#"service: volumes: ["~/.gnupg:/root/.gnupg:ro"]"#),
        (Error, r#"service: volumes: ["~/.ssh/agent.sock:/agent"]"#),
        (Error, r#"service: volumes: ["${SSH_AUTH_SOCK:-/dev/null}:/agent"]"#),
    ],
    passes: &[
        r#"env SSH_AUTH_SOCK="""#,
        r#"mount "~/.ssh/known_hosts" at="/etc/ssh/ssh_known_hosts""#,
        r#"devcontainer: "remoteEnv": { "SSH_AUTH_SOCK": "" }"#,
        r#"service: volumes: ["/dev/null:/agent"]
environment: { SSH_AUTH_SOCK: /agent }"#,
        "dockerfile: FROM scratch
RUN --mount=type=ssh git fetch",
    ],
    check: |cx, hits| hits.extend(super::sockets(cx, Socket::KeyAgent)),
};
