use crate::reach::controls::Socket;
use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "runtime-socket",
    severity: Error,
    properties: &[],
    summary: "A container runtime's socket is mounted",
    why: "Whoever can talk to this socket can start a privileged container with the host's \
        disk in it. That is root on the host, and a read-only mount does not stop it.",
    fix: "Remove the mount. If the agent needs containers, give it a daemon of its own inside \
        a VM.",
    container_fix: ContainerFix::All(
        "Remove the mount, or the Feature or setting that adds it. If the agent needs \
        containers, give it a daemon of its own inside a VM.",
    ),
    details: "Covers the sockets of Docker, Podman, containerd, CRI-O, BuildKit, libvirt \
        and Incus, rootless and desktop forms included, and any folder above one. \
        `use_api_socket` and the `docker-outside-of-docker` Feature count, and so \
        does a variable that is mounted where such a socket belongs.",
    fires: &[
        (Error, r#"mount "/var/run/docker.sock" at="/var/run/docker.sock""#),
        (Error, r#"mount "/run//./" at="/host-run""#),
        (Error, r#"mount "$XDG_RUNTIME_DIR/podman" at="/p""#),
        (Error, r#"mount "/opt/engine/docker.sock" at="/d""#),
        (Error, r#"mount "//./pipe/docker_engine" at="/d""#),
        (
            Error,
            r#"mount "engine" at="/d"
--- engine -> /run/docker.sock"#,
        ),
        (
            Error,
            r#"devcontainer: "features": { "ghcr.io/devcontainers/features/docker-outside-of-docker:1": {} }"#,
        ),
        (
            Error,
            r#"devcontainer: "runArgs": ["-v", "/var/run/docker.sock:/var/run/docker.sock:ro"]"#,
        ),
        (Error, "service: use_api_socket: true"),
        (Error, r#"service: volumes: ["${ENGINE}:/var/run/docker.sock"]"#),
        (Error, r#"service: volumes: ["${DOCKER_SOCKET}:/engine"]"#),
    ],
    passes: &[
        r#"mount "docs/docker.sock.md" at="/d""#,
        r#"mount "/run/myapp" at="/run/myapp""#,
        r#"mount "data" at="/var/run/docker.sock""#,
        r#"devcontainer: "mounts": ["type=volume,source=docker.sock,target=/d"]"#,
        r#"service: volumes: ["./stub:/var/run/docker.sock"]"#,
    ],
    check: |cx, hits| hits.extend(super::sockets(cx, Socket::Runtime)),
};
