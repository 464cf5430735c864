use envc_facts::secrets::{is_secret_name, may_hold_secret};

use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "secret-env-passthrough",
    severity: Warning,
    properties: &[],
    summary: "A secret of the host enters the guest's environment",
    why: "Every process in the guest can read the variable, and the value stays valid wherever it \
        is copied to.",
    fix: "Replace `expose` with `inject`, so that the guest holds only a placeholder.",
    container_fix: ContainerFix::All(
        "Leave the value on the host, and have a proxy outside the guest add it to requests for \
        its one destination. If you cannot, pass a short-lived token of narrow scope.",
    ),
    details: "Reported for a credential's `expose env=`, and for a secret-like variable that \
        enters through `${localEnv:X}`, `${X}`, a key with no value, `-e X` or `env_file`. It is \
        an error for cloud, forge and publishing keys, going by the name on the host or in the \
        guest, and a note for a model's API key. A variable that is used in a command or in an \
        option of a Feature counts too. It is a note if only the build gets the variable (see \
        `secret-build-arg`), or if the variable only might hold a secret, such as `DATABASE_URL`.",
    cases: r#"
        warning: credential c { from env=SEARCH_KEY; expose env=SEARCH_KEY }
        error: credential c { from env=GITHUB_TOKEN; expose env=HARMLESS }
        note: credential c { from env=ANTHROPIC_API_KEY; expose env=ANTHROPIC_API_KEY }
        error: devcontainer: "remoteEnv": { "GH_TOKEN": "${localEnv:GH_TOKEN}" }
        note: devcontainer: "runArgs": ["-e", "ANTHROPIC_API_KEY"]
        warning: service: environment: [SEARCH_API_KEY]
        warning: service: environment: [BW_SESSION]
        warning: service: healthcheck: { test: "probe ${DB_PASSWORD}" }
        note: service: environment: [DATABASE_URL]
        note: service: build: { context: ., args: [NPM_TOKEN] }
        error: service: environment: { LOGIN: "${NPM_TOKEN}" }
        error: service: env_file: agent.env
            --- agent.env
            AWS_SECRET_ACCESS_KEY=fake-but-plausible
        warning: service: env_file: agent.env
            --- agent.env
            INDEX=https://bot:fake-password@index.example
        note: service: build: { context: ., args: { LOGIN: "${NPM_TOKEN}" } }
        error: devcontainer: "features": { "registry.example/tool:1": { "login": "${localEnv:GH_TOKEN}" } }
        error: devcontainer: "postCreateCommand": "login ${localEnv:GH_TOKEN}"
        warning: service: command: [serve, --key, "${SEARCH_API_KEY}"]
        passes: credential c { from env=GITHUB_TOKEN; inject "api.github.com" bearer=#true as=GITHUB_TOKEN }
        passes: env TERM=xterm
        passes: devcontainer: "remoteEnv": { "TZ": "${localEnv:TZ}" }
        passes: service: environment: [TERM, MAX_TOKENS, PUBLIC_KEY, TOKEN_FILE, TOKEN_TYPE]
        passes: service: command: sh -c "serve $$SEARCH_API_KEY"
        passes: devcontainer: "postCreateCommand": "login ${GH_TOKEN}"
    "#,
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    for (path, from) in cx.reach.secrets_in(Origin::Passed) {
        let message = match cx.is_from(ContainerFormat::Kubernetes) {
            true => format!(
                "the agent gets `{}` from the cluster's Secrets",
                from.trim_end_matches(".secret")
            ),
            false => format!("the agent gets the value of `{from}` from the host"),
        };
        hits.push(path.hit(message));
    }
    for grant in cx.grants() {
        if let Ability::HoldVariable(Passthrough { name, from }) = &grant.can
            && may_hold_secret(from)
            && !hits.iter().any(|hit| hit.span == grant.cause && hit.subjects == [&**name, from])
        {
            let message = format!("the agent gets `{from}` from the host, which may hold a secret");
            hits.push(Hit::new(grant.cause, message).on(name).on(from).severity(Note));
        }
    }
    for argument in cx.each(|container| &container.build.arguments) {
        let from =
            argument.1.as_deref().and_then(|value| value.strip_prefix("${")?.strip_suffix('}'));
        // In Compose, unlike a Dockerfile, a bare name takes the host's value.
        let file = &cx.sources.get(argument.span.file).path;
        let is_compose = file.extension().is_some_and(|end| end == "yaml" || end == "yml");
        let from = from.or((argument.1.is_none() && is_compose).then_some(argument.0.as_str()));
        if let Some(from) = from.filter(|from| is_secret_name(from)) {
            let message = format!("the build gets the value of `{from}` from the host");
            hits.push(Hit::new(argument.span, message).on(&argument.0).on(from).severity(Note));
        }
    }
    hits.extend(cx.reach.secrets_in(Origin::ExposedVariable).map(super::exposed));
}
