use envc_facts::secrets;

use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "secret-in-image",
    severity: Error,
    properties: &[],
    summary: "A file with a secret is copied into the image",
    why: "Everyone who can pull the image gets the file, and deleting it in a later step does not \
        take it out of its layer.",
    fix: "Copy only what is needed. For a step that needs the secret, declare a `credential` with \
        `during build`.",
    container_fix: ContainerFix::All(
        "Give the step that needs it `RUN --mount=type=secret`, and list the file in \
        `.dockerignore`.",
    ),
    details: "Reported when `copy`, `COPY` or `ADD` takes a file that `workspace-secret-visible` \
        would report, or a folder with one, and when `ENV` holds a secret. Only the stages that \
        end up in the image count, and files that `.dockerignore` lists do not. A credential file \
        that is copied by name but does not exist is a warning.",
    cases: r#"
        error: image { copy "deploy" to="/opt/deploy" }
            --- deploy/.env
            DEPLOY_TOKEN=fake-but-plausible
        error: dockerfile: FROM registry.example/dev
            ENV API_TOKEN=fake-but-plausible
        error: dockerfile: FROM registry.example/dev
            ARG NPM_TOKEN
            ENV NPM_TOKEN=$NPM_TOKEN
        error: dockerfile: FROM registry.example/dev
            COPY . /app
            RUN rm /app/api/.env
            --- api/.env
            DB_PASSWORD=fake-but-plausible
        error: service: build: .
            --- Dockerfile
            FROM scratch
            COPY a*i /api
            --- api/.env
            DB_PASSWORD=fake-but-plausible
        warning: dockerfile: FROM registry.example/dev
            COPY id_ed25519 /root/.ssh/
        passes: image { copy "deploy" to="/opt/deploy" }
            --- deploy/id_ed25519.pub
            --- .env
            DEPLOY_TOKEN=fake-but-plausible
        passes: dockerfile: FROM registry.example/dev
            COPY . /app
            --- .dockerignore
            **/.env
            --- api/.env
            DB_PASSWORD=fake-but-plausible
        passes: dockerfile: FROM scratch AS tools
            ENV API_TOKEN=fake-but-plausible
            FROM scratch
        passes: dockerfile: FROM registry.example/dev
            ENV GPG_KEY=0123456789ABCDEF
            RUN --mount=type=secret,id=token make
        passes: service: build: .
            --- Dockerfile
            FROM scratch
            COPY src /src
            --- api/.env
            DB_PASSWORD=fake-but-plausible
    "#,
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    for (path, file) in cx.reach.secrets_in(Origin::Image) {
        hits.push(path.hit(format!("the image gets {} from `{file}`", path.to.what)));
    }
    let Some(Container { build, .. }) = cx.container() else { return };
    for variable in &build.variables {
        let (name, value) = &variable.value;
        let is_given = !secrets::is_placeholder(value)
            || build.arguments.iter().any(|argument| {
                let is_passed = value.trim_matches(['$', '{', '}']) == argument.0
                    || (value.is_empty() && *name == argument.0);
                is_passed && secrets::is_secret_name(&argument.0)
            });
        let is_local = |end: usize| value[end..].starts_with("@localhost");
        let has_secret = secrets::find(value).iter().any(|found| !is_local(found.range.end));
        if has_secret || (secrets::is_secret_name(name) && is_given) {
            let message = format!("the image keeps the secret in `{name}`");
            hits.push(Hit::new(variable.span, message).on(name));
        }
    }
}
