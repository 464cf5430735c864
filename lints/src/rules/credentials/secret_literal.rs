use std::collections::BTreeMap;

use envc_facts::secrets::{self, Assignment};

use crate::reach::secrets::literals::{by_destination, by_name, in_value, is_throwaway};
use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "secret-literal",
    severity: Error,
    properties: &[Property::EveryService],
    summary: "A secret is written in the definition",
    why: "Everyone who can read the repository or the image has it, and git keeps it after the \
        line is deleted.",
    fix: "Revoke the secret, then declare a `credential` that reads the new one from the host.",
    container_fix: ContainerFix::All(
        "Revoke the secret, and keep the new one out of the repository: in an ignored file that is \
        given as a secret, or behind a proxy.",
    ),
    details: "Reported for a known token format, a private key or a password in a URL anywhere in \
        the definition, comments included. A variable, setting or flag that only has a secret-like \
        name is a warning. A throwaway password, for the guest's loopback or a service of the same \
        project, is a note.",
    cases: r#"
        error: env DATABASE_URL="postgres://app:fake-password@db.example/app"
        error: // was https://bot:fake-password@git.example
        warning: env API_TOKEN="fake-but-plausible"
        note: env DATABASE_URL="postgres://app:fake-password@localhost/app"
        error: devcontainer: "containerEnv": { "INDEX": "https://bot:fake-password@index.example" }
        warning: devcontainer: "customizations": { "tool": { "apiKey": "fake-but-plausible" } }
        warning: service: environment: { API_TOKEN: "${API_TOKEN:-fake-but-plausible}" }
        note: service: environment: { OPENAI_API_KEY: ollama }
        note: service: environment: { SECRET_KEY: changeme }
        warning: service: command: mysql -h db.example -pfake-but-plausible
        warning: service: command: serve --password fake-but-plausible
        note: compose: agent:
              image: registry.example/dev
              environment: { DB_URL: "postgres://app:fake-password@db/app" }
            db:
              image: postgres
              environment: { POSTGRES_PASSWORD: fake-password }
        note: service: image: postgres
            environment: { POSTGRES_PASSWORD: example }
        error: dockerfile: FROM scratch
            RUN git clone https://bot:fake-password@git.example/a
        warning: service: environment: { DB: "Server=db.example;Password=fake-but-plausible;Pooling=true" }
        warning: service: build: { context: ., args: { NPM_TOKEN: fake-but-plausible } }
        error: service: environment: { DSN: "app:fake-password@tcp(db.example:3306)/app" }
        passes: env API_TOKEN="" OTHER_TOKEN="placeholder" USE_TOKEN="true"
        passes: env MAX_TOKENS="4096" TOKEN_FILE="/run/token"
        passes: devcontainer: "secrets": { "API_TOKEN": { "description": "For the search API" } }
        passes: service: environment:
              # API_TOKEN: fake-but-plausible
              API_TOKEN: ${API_TOKEN:?set it}
              DB_PASSWORD_FILE: /run/secrets/db
              ALLOW_EMPTY_PASSWORD: "yes"
        passes: dockerfile: FROM scratch
            RUN --mount=type=secret,id=token make
        passes: service: # Such as postgres://user:pass@db.example/app
            command: 'sh -c "echo Paste the token: below; login --password-stdin registry.example"'
        passes: service: command: mysql -p"$$PASSWORD" # or mysql -pfake-but-plausible
        passes: service: environment: { TLS_KEY: /certs/site.key, MODEL_API_KEY: not-needed }
    "#,
    check,
};

/// The worst this many say enough about a file that is full of secrets.
const MAX_PER_FILE: usize = 100;

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    for (path, name) in cx.reach.secrets_in(Origin::Literal) {
        hits.push(path.hit(format!("`{name}` is set to {}", path.to.what)));
    }
    // Throwaway passwords and build arguments give the agent nothing, so they are not in the graph.
    let Environment { env, extent, .. } = cx.environment;
    for variable in env {
        if let Some((what, Note)) = in_value(cx, &variable.name, &variable.value.value) {
            hits.push(written(variable.span, &variable.name, what, Note));
        }
    }
    for Spanned { value: (name, value), span } in cx.each(|container| &container.build.arguments) {
        let found = value.as_ref().and_then(|value| in_value(cx, name, value));
        hits.extend(found.map(|(what, severity)| written(*span, name, what, severity)));
    }
    let loose = cx.services.loose_secrets.get_or_init(|| outside_variables(cx));
    // In KDL, each environment answers for the shared text with waivers of its own.
    let shared = (cx.container().is_none() || cx.index == 0).then_some(None);
    let owners = shared.into_iter().chain([Some(*extent)]);
    hits.extend(owners.filter_map(|owner| loose.get(&owner)).flatten().cloned());
}

fn written(span: Span, name: &str, what: &str, severity: Severity) -> Hit {
    if severity > Note {
        return Hit::new(span, format!("`{name}` is set to {what}")).on(name).severity(severity);
    }
    let hit =
        Hit::new(span, format!("`{name}` holds a throwaway password")).on(name).severity(Note);
    hit.help("Use it nowhere else, and keep the service's port on loopback.")
}

/// What is written in comments, commands and settings, by the environment around it.
fn outside_variables(cx: &Context) -> BTreeMap<Option<Span>, Vec<Hit>> {
    let environments = || cx.services.all.iter().map(|service| service.environment);
    let containers = || environments().flat_map(|environment| &environment.container);
    let variables =
        environments().flat_map(|environment| &environment.env).map(|variable| variable.span);
    let arguments =
        containers().flat_map(|container| &container.build.arguments).map(|argument| argument.span);
    let judged = by_start(variables.chain(arguments));
    let extents = by_start(cx.definition.environments.iter().map(|environment| environment.extent));
    let mut owned = BTreeMap::<_, Vec<_>>::new();
    for &file in &cx.definition.files {
        let mut found = in_file(cx, file);
        found.retain(|hit| around(&judged, hit.span).is_none());
        found.sort_by_key(|hit| std::cmp::Reverse(hit.severity));
        for hit in found.into_iter().take(MAX_PER_FILE) {
            owned.entry(around(&extents, hit.span)).or_default().push(hit);
        }
    }
    owned
}

fn in_file(cx: &Context, file: FileId) -> Vec<Hit> {
    let source = cx.sources.get(file);
    let (text, name) = (&source.text, file_name(&HostPath::from_absolute(&source.path)));
    // Such a file is where secrets belong. Other rules say whether the agent gets them.
    if name.starts_with(".env") || name.ends_with(".env") {
        return Vec::new();
    }
    let by_form = secrets::find(text).into_iter().filter_map(|secret| {
        let severity = by_destination(cx, &text[secret.range.end..]);
        let is_illustration = is_throwaway(&text[secret.range.clone()])
            && text[..secret.range.start].ends_with("//user:");
        let hit =
            Hit::new(Span::new(file, secret.range), format!("{} is written here", secret.what));
        (!is_illustration).then(|| hit.severity(severity))
    });
    let has_settings = [".json", ".yaml", ".yml"].iter().any(|ending| name.ends_with(ending));
    let named = secrets::assignments(text).filter(|found| has_settings && is_setting(found));
    let named = named.filter_map(|Assignment { name, value, .. }| {
        let plain = text[value.clone()].split([' ', ',', '\n']).next()?;
        let is_other = plain.starts_with(['[', '|', '>', '*', '&', '!', '-', '\\'])
            || plain.starts_with("id=")
            || !secrets::find(&text[value.clone()]).is_empty();
        let severity = by_name(cx, name, plain).filter(|_| !is_other)?;
        Some(written(Span::new(file, value), name, "what looks like a secret", severity))
    });
    let given = secrets::in_commands(text).filter(|_| has_settings).filter_map(|range| {
        let (lead, value) = (&text[..range.start], &text[range.clone()]);
        let lead = &lead[lead.floor_char_boundary(lead.len().saturating_sub(400))..];
        // What is no word, such as `$PW` or `80:80`, is masked just in case but proves nothing.
        let is_word = value.contains(char::is_alphabetic) && !value.contains('$');
        let is_set = is_word && !is_comment(lead.rsplit('\n').next()?);
        let severity = by_name(cx, "password", value).filter(|_| is_set)?;
        let hit = Hit::new(Span::new(file, range), "a password is written in this command");
        Some(hit.severity(severity))
    });
    by_form.chain(named).chain(given).collect()
}

/// Whether a comment has begun in `lead`, the start of a line.
fn is_comment(lead: &str) -> bool {
    let lead = lead.trim_start();
    lead.starts_with('#') || lead.starts_with("//") || lead.contains(" # ") || lead.contains(" // ")
}

/// Not a comment, prose, a variable that is being read, or a part of a path, an image or a mount.
fn is_setting(found: &Assignment) -> bool {
    let lead = found.lead.trim_start();
    let is_item = lead.trim_end_matches(['"', '\'', ' ']) == "-"
        && found.name.starts_with(char::is_lowercase);
    let is_prose =
        found.has_colon && !lead.is_empty() && !lead.trim_end().ends_with(['"', '\'', '{', ',']);
    !is_comment(lead)
        && !is_item
        && !is_prose
        && !lead.ends_with(['/', '$', ':'])
        && !lead.ends_with("${")
}

fn by_start(spans: impl Iterator<Item = Span>) -> BTreeMap<(FileId, usize), Span> {
    spans.map(|span| ((span.file, span.start), span)).collect()
}

fn around(spans: &BTreeMap<(FileId, usize), Span>, inner: Span) -> Option<Span> {
    let (_, span) = spans.range(..=(inner.file, inner.start)).next_back()?;
    (span.file == inner.file && inner.start < span.end).then_some(*span)
}
