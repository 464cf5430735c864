use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "port-published-wide",
    severity: Warning,
    properties: &[],
    summary: "A port is published beyond the host's loopback",
    why: "Anyone on your network can connect to what listens there, and Docker's rules take \
        priority over the host's own firewall.",
    fix: "Put `127.0.0.1:` in front of the port.",
    container_fix: ContainerFix::Same,
    details: "Reported for a port that is published with no host address, or on `0.0.0.0` or `::`. \
        KDL's `publish` is always on loopback.",
    cases: r#"
        warning: service: ports: [25:25]
        warning: service: ports: [{ target: 80, host_ip: "::" }]
        warning: devcontainer: "runArgs": ["-p", "0.0.0.0:3000:3000"]
        passes: service: ports: ["127.0.0.1:80:80"]
            expose: ["81"]
        passes: devcontainer: "forwardPorts": [3000]
        passes: dockerfile: FROM registry.example/dev
            EXPOSE 80
    "#,
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    for grant in cx.grants() {
        if let Ability::Listen(published @ PublishedPort { port, .. }) = &grant.can
            && published.address().is_none()
        {
            let message = format!("port {port} is published on every address of the host");
            hits.push(Hit::new(grant.cause, message).on(port));
        }
    }
}
