use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "secret-exfiltration-path",
    severity: Error,
    properties: &[],
    summary: "The agent can read a secret and send it out",
    why: "Any text that the agent reads can tell it to send the secret away, and here it has both \
        the secret and the route.",
    fix: "Keep the secret on the host with `inject`, or close the route.",
    container_fix: ContainerFix::All("Keep the secret out of the container, or close the route."),
    details: "Reported on each route by which data can reach an outsider, with the most valuable \
        secret that the agent can read. Waiving the findings about the secret and the route does \
        not clear this one. With only the source code or a model's key at stake it is a warning.",
    cases: r#"
        error: mount "~/.aws" at="/aws"
            network { allow "github.com" }
        error: env API_TOKEN="fake-but-plausible"
            network { allow "resolver.example" port=53 }
        error: mount "~/.aws" at="/aws"
            network { allow "*" }
            waive credential-file-mounted reason=Needed
            waive egress-open reason=Needed
        warning: network { allow "*" }
        error: devcontainer: "remoteEnv": { "GH_TOKEN": "${localEnv:GH_TOKEN}" }
        warning: devcontainer: "name": "shop"
        error: service: volumes: ["~/.aws:/root/.aws:ro"]
        passes: mount "~/.aws" at="/aws"
            network { allow "github.com" git=fetch }
        passes: mount "~/.aws" at="/aws"
            image { step fetch { run "make"; allow "*" } }
        passes: network { allow "api.example" }
            credential forge { from env=FORGE_TOKEN; inject "api.example" bearer=#true }
        passes: network { allow "api.openai.com" }
        passes: devcontainer: "remoteEnv": { "GH_TOKEN": "${localEnv:GH_TOKEN}" },
            "runArgs": ["--network=none"]
        passes: service: image: postgres
            environment: { POSTGRES_PASSWORD: fake-password }
    "#,
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    let secret = reach::of_agent(&cx.reach.secrets).first().copied();
    let is_valuable = secret.is_some_and(|secret| secret.risk > Some(Note));
    let has_source = cx.container().is_none_or(|container| {
        container.format == ContainerFormat::Devcontainer
            || !container.build.copies.is_empty()
            || cx.binds.all.iter().any(|bind| cx.is_in_repository(bind))
    });
    for exit in reach::of_agent(&cx.reach.exits) {
        // A model's API sees the source and its own key in any case.
        if (exit.risk == Some(Note) && !is_valuable) || (secret.is_none() && !has_source) {
            continue;
        }
        let (what, to) = (secret.map_or("your source code".into(), |it| it.end()), exit.end());
        let hit = Hit::new(exit.cause, format!("the agent can send {what} to {to}"));
        let hit = hit.on(&to).about(exit.topic).severity(if is_valuable { Error } else { Warning });
        let hit = match secret {
            Some(it) => {
                Hit { steps: it.steps.clone(), ..hit.see(it.cause, "made readable by this") }
            }
            None => hit.then(Edge::Reads, &cx.environment.workspace.at.value),
        };
        hits.push(hit.then(Edge::SentTo, to));
    }
}
