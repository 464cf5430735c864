use envc_facts::secrets;

use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "secret-build-arg",
    severity: Warning,
    properties: &[],
    summary: "A secret is passed as a build argument",
    why: "Build arguments are kept in the image's history and its provenance, where everyone who \
        can pull it reads them.",
    fix: "Give the step that needs it `RUN --mount=type=secret`.",
    container_fix: ContainerFix::Same,
    details: "Reported for an `ARG` or a key of `build.args` with a secret-like name. It is an \
        error if the argument is given a value.",
    cases: r#"
        warning: dockerfile: FROM registry.example/dev
            ARG NPM_TOKEN
        error: dockerfile: FROM registry.example/dev
            ARG NPM_TOKEN=fake-but-plausible
        error: service: build: { context: ., args: { NPM_TOKEN: fake-but-plausible } }
            --- Dockerfile
            FROM scratch
        warning: devcontainer: "build": { "dockerfile": "Dockerfile", "args": { "GH_TOKEN": "${localEnv:GH_TOKEN}" } }
            --- .devcontainer/Dockerfile
            FROM scratch
        passes: dockerfile: FROM registry.example/dev
            ARG PUBLIC_KEY AUTH_LIB_VERSION=2 TOKEN_FILE TOKENIZERS_PARALLELISM=false
        passes: service: build: { context: ., args: { VERSION: "2" } }
            --- Dockerfile
            FROM scratch
        passes: devcontainer: "build": { "dockerfile": "Dockerfile", "args": { "TZ": "${localEnv:TZ}" } }
            --- .devcontainer/Dockerfile
            FROM scratch
    "#,
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    for argument in cx.each(|container| &container.build.arguments) {
        let (name, value) = (&argument.0, argument.1.as_deref().unwrap_or_default());
        let from = value.strip_prefix("${").and_then(|rest| rest.strip_suffix('}'));
        let is_named = secrets::is_secret_name(name) || from.is_some_and(secrets::is_secret_name);
        let is_set =
            !secrets::find(value).is_empty() || (is_named && !secrets::is_placeholder(value));
        if is_set || is_named {
            let (fault, severity) =
                if is_set { ("is set to a secret", Error) } else { ("takes a secret", Warning) };
            let message = format!("the build argument `{name}` {fault}");
            hits.push(Hit::new(argument.span, message).on(name).severity(severity));
        }
    }
}
