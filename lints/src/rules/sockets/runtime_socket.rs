use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "runtime-socket",
    severity: Error,
    properties: &[],
    summary: "A container runtime's socket is mounted",
    why: "Whoever can talk to this socket can start a privileged container with the host's disk in \
        it. That is root on the host, and a read-only mount does not stop it.",
    fix: "Remove the mount. If the agent needs containers, give it a daemon of its own inside a \
        VM.",
    container_fix: ContainerFix::All(
        "Remove the mount, or the Feature or setting that adds it. If the agent needs containers, \
        give it a daemon of its own inside a VM.",
    ),
    details: "Covers the sockets of Docker, Podman, containerd, CRI-O, BuildKit, libvirt and \
        Incus, rootless and desktop forms included, and any folder above one. `use_api_socket` and \
        the `docker-outside-of-docker` Feature count, and so does a variable that is mounted where \
        such a socket belongs.",
    cases: r#"
        error: mount "/var/run/docker.sock" at="/var/run/docker.sock"
        error: mount "/run//./" at="/host-run"
        error: mount "$XDG_RUNTIME_DIR/podman" at="/p"
        error: mount "/opt/engine/docker.sock" at="/d"
        error: mount "//./pipe/docker_engine" at="/d"
        error: mount "engine" at="/d"
            --- engine -> /run/docker.sock
        error: devcontainer: "features": { "ghcr.io/devcontainers/features/docker-outside-of-docker:1": {} }
        error: devcontainer: "runArgs": ["-v", "/var/run/docker.sock:/var/run/docker.sock:ro"]
        error: service: use_api_socket: true
        error: service: volumes: ["${ENGINE}:/var/run/docker.sock"]
        error: service: volumes: ["${DOCKER_SOCKET}:/engine"]
        passes: mount "docs/docker.sock.md" at="/d"
        passes: mount "/run/myapp" at="/run/myapp"
        passes: mount "data" at="/var/run/docker.sock"
        passes: devcontainer: "mounts": ["type=volume,source=docker.sock,target=/d"]
        passes: service: volumes: ["./stub:/var/run/docker.sock"]
    "#,
    check: |cx, hits| hits.extend(super::sockets(cx, Socket::Runtime)),
};
