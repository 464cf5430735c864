use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "key-agent-socket",
    severity: Error,
    summary: "The host's SSH or GPG agent is mounted",
    why: "The agent can sign with every key that you have loaded: log in to servers, push to \
        any repository, and sign commits as you.",
    fix: "Remove the mount, and push and sign on the host after review.",
    details: "Covers `$SSH_AUTH_SOCK`, the usual places of SSH and GPG agents' sockets, and a \
        desktop VM's relay of them.",
    fires: &[
        (Error, r#"mount "$SSH_AUTH_SOCK" at="/ssh-agent""#),
        (Error, r#"mount "/run/user/1000/gnupg/S.gpg-agent" at="/g""#),
        (Error, r#"mount "/tmp/ssh-a1b2c3" at="/s""#),
    ],
    passes: &[
        r#"env SSH_AUTH_SOCK="""#,
        r#"mount "~/.ssh/known_hosts" at="/etc/ssh/ssh_known_hosts""#,
    ],
    check,
};

const SOCKETS: &[(&str, &str)] = &[
    (
        "the SSH agent",
        "$SSH_AUTH_SOCK /run/host-services/ssh-auth.sock /run/user/$UID/keyring /run/user/$UID/gcr \
         /run/user/$UID/openssh_agent ~/.1password /tmp/ssh-* /tmp/com.apple.launchd.* \
         ssh-agent.sock ssh-agent.socket ssh_auth_sock",
    ),
    ("the GPG agent", "/run/user/$UID/gnupg ~/.gnupg/S.gpg-agent s.gpg-agent*"),
];

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    hits.extend(super::connections(cx, SOCKETS));
}
