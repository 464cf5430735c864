use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "privileged-container",
    severity: Error,
    properties: &[],
    summary: "The container is privileged",
    why: "A privileged container has every capability and the host's devices. It can mount the \
        host's disk, so it is not a sandbox.",
    fix: "Remove `privileged`. For work that needs it, add `isolation vm`.",
    container_fix: ContainerFix::All(
        "Remove it. Work that needs it, such as Docker in Docker, belongs in a VM.",
    ),
    details: "Reported for `privileged` wherever it comes from: the key, `runArgs`, a lifecycle \
        hook, or a Feature such as `docker-in-docker`. Not reported with `isolation vm`.",
    cases: r#"
        error: privileges { privileged }
        error: devcontainer: "features": { "ghcr.io/devcontainers/features/docker-in-docker:2": {} }
        error: devcontainer: "runArgs": ["--privileged"]
        error: service: privileged: true
        passes: privileges { }
        passes: isolation vm
            privileges { privileged }
        passes: devcontainer: "runArgs": ["--privileged=false"]
        passes: service: privileged: false
    "#,
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    let found = super::held(cx, |privilege| *privilege == Privilege::Privileged);
    hits.extend(found.map(|hit| hit.then(Edge::Controls, "the kernel on the host")));
}
