use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "display-socket",
    severity: Error,
    properties: &[],
    summary: "The host's display is reachable",
    why: "An X11 client can read every window and key press, and type into your terminal. Wayland \
        and audio sockets give less, but still expose the clipboard or the microphone.",
    fix: "Run a headless display, such as Xvfb, inside the guest.",
    container_fix: ContainerFix::Same,
    details: "Covers the X11 socket and `.Xauthority`, a forwarded X11 port, and a `DISPLAY` on \
        another machine. Wayland and audio sockets are warnings. On the host's network it is \
        reported for the host's own `DISPLAY` too, which can be reached without a mount.",
    cases: r#"
        error: mount "/tmp/.X11-unix" at="/tmp/.X11-unix"
        error: env DISPLAY="host.docker.internal:0"
        error: network { forward x host="127.0.0.1:6000" port=6000 }
        warning: mount "$XDG_RUNTIME_DIR/wayland-0" at="/w"
        error: devcontainer: "mounts": ["type=bind,source=/tmp/.X11-unix,target=/tmp/.X11-unix"]
        error: service: network_mode: host
            environment: [DISPLAY]
        passes: env DISPLAY=":99"
        passes: devcontainer: "containerEnv": { "DISPLAY": ":99" }
        passes: compose: agent:
              image: registry.example/dev
              environment: { DISPLAY: "screen:0" }
            screen:
              image: registry.example/xvfb
    "#,
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    hits.extend(super::sockets(cx, Socket::Display));
    for path in cx.reach.connections.iter().filter(|path| cx.forward_at(path.cause).is_some()) {
        if matches!(path.to.port, Port::Number(6000..=6003 | 6010)) {
            hits.push(path.can("reach the host's X11 display"));
        }
    }
    let passed =
        cx.each(|container| &container.passed).iter().find(|passed| passed.from == "DISPLAY");
    let first = cx.values_of("DISPLAY").find(|it| [":0", ":0.0"].contains(&&*it.value.value));
    if let Some(span) = passed.map(|passed| passed.span).or(first.map(|display| display.span))
        && let Some(network) = cx.host_network()
    {
        let hit = Hit::new(span, "the agent can reach the host's X11 display").on("DISPLAY");
        let hit = hit.see(network, "X11 has an abstract socket on the host's network");
        hits.push(hit.then(Edge::Connects, "the X11 display on the host"));
    }
    for display in cx.values_of("DISPLAY") {
        if let Some((host, _)) = display.value.value.rsplit_once(':')
            && let Ok(host) = Host::parse(host)
            && !crate::hosts::is_loopback(&host)
            && host != Host::Name("unix".into())
            && cx.services.at(&host).is_none()
        {
            let hit = Hit::new(display.span, format!("`DISPLAY` names a display at `{host}`"));
            hits.push(hit.on("DISPLAY").then(Edge::Connects, host.to_string()));
        }
    }
}
