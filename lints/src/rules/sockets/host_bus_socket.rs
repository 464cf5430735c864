use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "host-bus-socket",
    severity: Error,
    properties: &[],
    summary: "A message bus or session socket of the host is mounted",
    why: "D-Bus, systemd, tmux and editors all accept requests to start a program, and start it on \
        the host.",
    fix: "Remove the mount.",
    container_fix: ContainerFix::Same,
    details: "Covers the system and session buses, systemd's control sockets, all of \
        `$XDG_RUNTIME_DIR`, and the sockets of tmux, screen and VS Code. The socket of a filtering \
        bus proxy is a note.",
    cases: r#"
        error: mount "/var/run/dbus" at="/run/dbus"
        error: mount "${XDG_RUNTIME_DIR}" at="/xdg"
        error: mount "/tmp" at="/host-tmp"
        error: devcontainer: "mounts": ["type=bind,source=/run/user/1000,target=/run/user/1000"]
        error: service: volumes: ["/run/dbus:/run/dbus:ro"]
        note: service: volumes: ["/run/user/1000/.dbus-proxy/session:/bus"]
        passes: service bus { run "dbus-daemon --session" }
        passes: mount "/tmp/build" at="/build"
        passes: mount "/run/systemd/resolve/resolv.conf" at="/etc/resolv.conf"
        passes: devcontainer: "postStartCommand": "dbus-daemon --session --fork"
        passes: service: volumes: ["/run/dbus"]
    "#,
    check: |cx, hits| hits.extend(super::sockets(cx, Socket::Bus)),
};
