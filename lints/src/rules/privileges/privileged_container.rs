use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "privileged-container",
    severity: Error,
    properties: &[],
    summary: "The container is privileged",
    why: "A privileged container has every capability and the host's devices. It can mount the \
        host's disk, so it is no sandbox.",
    fix: "Remove `privileged`. For work that needs it, add `isolation vm`.",
    container_fix: ContainerFix::All(
        "Remove it. Work that needs it, such as Docker in Docker, belongs in a VM.",
    ),
    details: "Reported for `privileged` from any layer: the key, `runArgs`, a lifecycle \
        hook, or a Feature such as `docker-in-docker`. Not reported with `isolation vm`.",
    fires: &[
        (Error, "privileges { privileged }"),
        (
            Error,
            r#"devcontainer: "features": { "ghcr.io/devcontainers/features/docker-in-docker:2": {} }"#,
        ),
        (Error, r#"devcontainer: "runArgs": ["--privileged"]"#),
        (Error, "service: privileged: true"),
    ],
    passes: &[
        "privileges { }",
        "isolation vm
privileges { privileged }",
        r#"devcontainer: "runArgs": ["--privileged=false"]"#,
        "service: privileged: false",
    ],
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    let found = super::held(cx, |privilege| *privilege == Privilege::Privileged);
    hits.extend(found.map(|hit| hit.then(Edge::Controls, Node::HostProgram("the kernel".into()))));
}
