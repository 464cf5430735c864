use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "key-agent-socket",
    severity: Error,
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
    check,
};

const SOCKETS: &[(&str, &str)] = &[
    (
        "the SSH agent",
        "$SSH_AUTH_SOCK /run/host-services/ssh-auth.sock /run/user/$UID/keyring /run/user/$UID/gcr \
         /run/user/$UID/openssh_agent ~/.1password /tmp/ssh-* /tmp/com.apple.launchd.* \
         /pipe/openssh-ssh-agent ssh-agent* ssh-auth.sock ssh_auth_sock* ssh_agent* *_ssh_auth_sock \
         ",
    ),
    ("the GPG agent", "/run/user/$UID/gnupg ~/.gnupg/S.gpg-agent s.gpg-agent* gpg_agent*"),
];

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    hits.extend(super::connections(cx, SOCKETS));
    let is_named =
        |at: &String| cx.values_of("SSH_AUTH_SOCK").any(|variable| variable.value.value == *at);
    for bind in cx.binds.all.iter().filter(|bind| is_named(&bind.at) || is_agents_own(&bind.source))
    {
        let is_stub = cx.is_in_repository(bind) || bind.source == place("/dev/null");
        if !is_stub && !hits.iter().any(|hit| hit.span == bind.cause) {
            let hit = Hit::new(bind.cause, "the agent can control the SSH agent on the host")
                .on(&bind.written)
                .on(&bind.at);
            let hit = hit.then(Edge::Connects, Node::Socket(bind.at.clone()));
            hits.push(hit.then(Edge::Controls, Node::HostProgram("the SSH agent".into())));
        }
    }
}

/// A socket in a folder of SSH, or of a program that keeps its keys.
fn is_agents_own(source: &HostPath) -> bool {
    let name = file_name(source);
    (name.ends_with(".sock") || name.starts_with("socket"))
        && crate::words::has_word(
            &source.to_string(),
            &["ssh", "1password", "secretive", "bitwarden"],
        )
}
