use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "runtime-api-tcp",
    severity: Error,
    properties: &[],
    summary: "A container runtime is reached over the network",
    why: "The runtime's API gives the same rights over TCP or SSH as through its socket: root on \
        the machine that runs it. TLS does not limit those rights.",
    fix: "Remove the route. If the agent needs containers, give it a daemon of its own inside a \
        VM.",
    container_fix: ContainerFix::Same,
    details: "Reported when port 2375 or 2376 is allowed or forwarded, and when `DOCKER_HOST` or \
        `CONTAINER_HOST` names another machine. Another service of the project is left to \
        `neighbour-pivot` and `runtime-socket-proxy`.",
    cases: r#"
        error: network { forward engine host="127.0.0.1:2375" port=2375 }
        error: network { allow "builder.example" port=2376 }
        error: env DOCKER_HOST="ssh://ci@builder.example"
        error: devcontainer: "containerEnv": { "DOCKER_HOST": "tcp://host.docker.internal:2375" }
        error: service: network_mode: host
            environment: { DOCKER_HOST: "tcp://127.0.0.1:2375" }
        error: service: env_file: agent.env
            --- agent.env
            DOCKER_HOST=tcp://builder.example:2376
        passes: env DOCKER_HOST="tcp://localhost:2375"
        passes: env DOCKER_HOST="unix:///tmp/own.sock"
        passes: devcontainer: "containerEnv": { "DOCKER_HOST": "tcp://localhost:2375" }
        passes: compose: agent:
              image: registry.example/dev
              environment: { DOCKER_HOST: "tcp://engine:2375" }
            engine:
              image: docker:dind
    "#,
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    hits.extend(cx.reach.controls.iter().filter_map(|path| match &path.to {
        Control::RuntimeApi { at, variable: None } => {
            Some(path.can(&format!("control a container runtime at `{at}`")))
        }
        Control::RuntimeApi { at, variable: Some(name) } => {
            Some(path.hit(format!("`{name}` names a runtime at `{at}`")))
        }
        _ => None,
    }));
}
