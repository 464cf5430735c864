use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "host-bus-socket",
    severity: Error,
    summary: "A message bus or session socket of the host is mounted",
    why: "D-Bus, systemd, tmux and editors all accept requests to start a program, and start \
        it on the host.",
    fix: "Remove the mount.",
    details: "Covers the system and session buses, systemd's control sockets, all of \
        `$XDG_RUNTIME_DIR`, and the sockets of tmux, screen and VS Code.",
    fires: &[
        (Error, r#"mount "/var/run/dbus" at="/run/dbus""#),
        (Error, r#"mount "${XDG_RUNTIME_DIR}" at="/xdg""#),
        (Error, r#"mount "/tmp" at="/host-tmp""#),
    ],
    passes: &[
        r#"service bus { run "dbus-daemon --session" }"#,
        r#"mount "/tmp/build" at="/build""#,
        r#"mount "/run/systemd/resolve/resolv.conf" at="/etc/resolv.conf""#,
    ],
    check,
};

const SOCKETS: &[(&str, &str)] = &[
    ("D-Bus", "/run/dbus /run/user/$UID/bus"),
    ("systemd", "/run/systemd/private /run/user/$UID/systemd"),
    ("your terminal sessions", "/tmp/tmux-* /run/screen"),
    ("your editor", "$VSCODE_IPC_HOOK_CLI vscode-ipc-*"),
];

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    hits.extend(super::connections(cx, SOCKETS));
}
