use envc_facts::secrets;
use envc_schema::Span;
use envc_schema::matches_glob;

use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "secret-in-image",
    severity: Error,
    summary: "A file with a secret is copied into the image",
    why: "Everyone who can pull the image gets the file, and deleting it in a later step does \
        not take it out of its layer.",
    fix: "Copy only what is needed. For a step that needs the secret, declare a `credential` \
        with `during build`.",
    container_fix: ContainerFix::All(
        "Give the step that needs it `RUN --mount=type=secret`, and list the file in \
        `.dockerignore`.",
    ),
    details: "Reported when `copy`, `COPY` or `ADD` takes a file that \
        `workspace-secret-visible` would report, or a folder with one, and when \
        `ENV` holds a secret. Only the stages that are shipped count, less what \
        `.dockerignore` lists. A credential file that is named but not there to be \
        read is a warning.",
    fires: &[
        (
            Error,
            r#"image { copy "deploy" to="/opt/deploy" }
--- deploy/.env
DEPLOY_TOKEN=fake-but-plausible"#,
        ),
        (
            Error,
            "dockerfile: FROM registry.example/dev
ENV API_TOKEN=fake-but-plausible",
        ),
        (
            Error,
            "dockerfile: FROM registry.example/dev
ARG NPM_TOKEN
ENV NPM_TOKEN=$NPM_TOKEN",
        ),
        (
            Error,
            "dockerfile: FROM registry.example/dev
COPY . /app
RUN rm /app/api/.env
--- api/.env
DB_PASSWORD=fake-but-plausible",
        ),
        (
            Error,
            "service: build: .
--- Dockerfile
FROM scratch
COPY a*i /api
--- api/.env
DB_PASSWORD=fake-but-plausible",
        ),
        (
            Warning,
            "dockerfile: FROM registry.example/dev
COPY id_ed25519 /root/.ssh/",
        ),
    ],
    passes: &[
        r#"image { copy "deploy" to="/opt/deploy" }
--- deploy/id_ed25519.pub
--- .env
DEPLOY_TOKEN=fake-but-plausible"#,
        "dockerfile: FROM registry.example/dev
COPY . /app
--- .dockerignore
**/.env
--- api/.env
DB_PASSWORD=fake-but-plausible",
        "dockerfile: FROM scratch AS tools
ENV API_TOKEN=fake-but-plausible
FROM scratch",
        "dockerfile: FROM registry.example/dev
ENV GPG_KEY=0123456789ABCDEF
RUN --mount=type=secret,id=token make",
        "service: build: .
--- Dockerfile
FROM scratch
COPY src /src
--- api/.env
DB_PASSWORD=fake-but-plausible",
    ],
    check,
};

const CREDENTIAL_FILES: &str =
    ".env .netrc .git-credentials .pypirc .ssh .aws id_rsa id_ecdsa id_ed25519";

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    for copy in &cx.environment.image.copies {
        let source = cx.checkout.root().join(&copy.source.path);
        hits.extend(
            secrets_in(cx, &source)
                .map(|(file, what)| copied(cx, copy.span, &source, &file, &copy.to, what)),
        );
    }
    let Some(Container { build, .. }) = cx.container() else { return };
    for copy in &build.copies {
        let source = cx.checkout.absolute(&copy.source);
        let mut fixed = source.clone();
        fixed.parts.truncate(
            source.parts.iter().take_while(|part| !part.contains(['*', '?', '['])).count(),
        );
        let taken = secrets_in(cx, &fixed).filter(|(file, _)| {
            starts_with(&file.parts, &source.parts) && !is_ignored(cx, build, file)
        });
        hits.extend(
            taken.map(|(file, what)| copied(cx, copy.span, &source, &file, &copy.to, what)),
        );
        if !cx.checkout.exists(&source)
            && CREDENTIAL_FILES.split(' ').any(|name| name == file_name(&source))
        {
            hits.push(
                copied(cx, copy.span, &source, &source, &copy.to, "any secrets").severity(Warning),
            );
        }
    }
    for variable in &build.variables {
        let (name, value) = &variable.value;
        let is_given = !secrets::is_placeholder(value)
            || build.arguments.iter().any(|argument| {
                let is_passed = value.trim_matches(['$', '{', '}']) == argument.0
                    || (value.is_empty() && *name == argument.0);
                is_passed && secrets::is_secret_name(&argument.0)
            });
        if (secrets::is_secret_name(name) && is_given)
            || secrets::find(value)
                .iter()
                .any(|found| !value[found.range.end..].starts_with("@localhost"))
        {
            hits.push(
                Hit::new(variable.span, format!("the image keeps the secret in `{name}`")).on(name),
            );
        }
    }
}

fn secrets_in(
    cx: &Context,
    source: &HostPath,
) -> impl Iterator<Item = (HostPath, &'static str)> + use<> {
    let mut files = cx.checkout.survey(source).secrets.clone();
    if contains(source, cx.checkout.root()) {
        let configs =
            cx.checkout.git().configs_with_secrets.iter().filter(|config| contains(source, config));
        files.extend(configs.map(|config| (config.clone(), "a token")));
    }
    files.into_iter()
}

fn copied(
    cx: &Context,
    span: Span,
    source: &HostPath,
    file: &HostPath,
    to: &str,
    what: &str,
) -> Hit {
    let (name, guest) =
        (cx.name(file), place(to).join(&file.parts[source.parts.len()..].join("/")));
    let hit = Hit::new(span, format!("the image gets {what} from `{name}`")).on(name);
    hit.then(Edge::Reads, Node::Path(guest.to_string()))
        .then(Edge::Holds, Node::Credential(what.into()))
}

/// Unlike git's, these patterns start at the context, and the last that matches a folder wins.
fn is_ignored(cx: &Context, build: &Build, file: &HostPath) -> bool {
    let context = build.context.as_ref().map(|context| cx.checkout.absolute(context));
    let Some(path) = context.and_then(|context| crate::places::descent(&context, file)) else {
        return false;
    };
    let matches = |pattern: &&String| {
        starts_with(&path, &place(".").join(pattern.trim_start_matches('!')).parts)
    };
    build.ignored.iter().rfind(matches).is_some_and(|pattern| !pattern.starts_with('!'))
}

/// Whether the pattern matches `path` or a folder above it. `**` is any number of folders.
fn starts_with(path: &[String], pattern: &[String]) -> bool {
    let mut depths = vec![0];
    for part in pattern {
        depths = match depths.first() {
            Some(&least) if part == "**" => (least..=path.len()).collect(),
            _ => (depths.into_iter())
                .filter(|depth| path.get(*depth).is_some_and(|name| matches_glob(part, name)))
                .map(|depth| depth + 1)
                .collect(),
        };
    }
    !depths.is_empty()
}
