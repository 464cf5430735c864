use envc_facts::secrets;
use envc_schema::Span;

use crate::hosts;
use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "secret-literal",
    severity: Error,
    summary: "A secret is written in the definition",
    why: "Everyone who can read the repository or the image has it, and git keeps it after the \
        line is deleted.",
    fix: "Revoke the secret, then declare a `credential` that reads the new one from the host.",
    details: "Reported for a known token format, a private key or a password in a URL anywhere in \
        the definition, comments included. A variable that only has a secret-like name is a \
        warning. A password for a service on the guest's loopback is a note.",
    fires: &[
        (Error, r#"env DATABASE_URL="postgres://app:fake-password@db.example/app""#),
        (Error, "// was https://bot:fake-password@git.example"),
        (Warning, r#"env API_TOKEN="fake-but-plausible""#),
        (Note, r#"env DATABASE_URL="postgres://app:fake-password@localhost/app""#),
    ],
    passes: &[
        r#"env API_TOKEN="" OTHER_TOKEN="placeholder" USE_TOKEN="true""#,
        r#"env MAX_TOKENS="4096" TOKEN_FILE="/run/token""#,
    ],
    check,
};

/// The worst this many say enough about a file that is full of secrets.
const MAX_PER_FILE: usize = 100;

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    let Environment { env, extent, .. } = cx.environment;
    for variable in env {
        let Variable { name, value } = &variable.value;
        let (what, severity) = match secrets::find(value).first() {
            Some(secret) => (secret.what, severity(&value[secret.range.end..])),
            None if secrets::is_secret_name(name) && !secrets::is_placeholder(value) => {
                ("what looks like a secret", Warning)
            }
            None => continue,
        };
        let hit = Hit::new(variable.span, format!("`{name}` is set to {what}"))
            .on(name)
            .severity(severity);
        // A throwaway password is worth nothing outside the guest.
        hits.push(if severity == Note {
            hit
        } else {
            hit.then(Edge::Reads, Node::Path(format!("${name}")))
                .then(Edge::Holds, Node::Credential(what.into()))
        });
    }
    let others =
        cx.definition.environments.iter().map(|other| other.extent).filter(|other| other != extent);
    let elsewhere: Vec<_> = others.chain(env.iter().map(|variable| variable.span)).collect();
    for &file in &cx.definition.files {
        let text = &cx.sources.get(file).text;
        let found = secrets::find(text)
            .into_iter()
            .map(|secret| (Span::new(file, secret.range), secret.what));
        let mut found: Vec<_> = found
            .filter(|(span, _)| !elsewhere.iter().any(|other| other.contains(*span)))
            .map(|(span, what)| {
                Hit::new(span, format!("{what} is written here"))
                    .severity(severity(&text[span.end..]))
            })
            .collect();
        found.sort_by_key(|hit| std::cmp::Reverse(hit.severity));
        hits.extend(found.into_iter().take(MAX_PER_FILE));
    }
}

/// `after` is the text that follows the secret, which for a URL's password is the host.
fn severity(after: &str) -> Severity {
    let host = after.strip_prefix('@').and_then(hosts::in_authority);
    if host.is_some_and(|host| hosts::is_loopback(&host)) { Note } else { Error }
}
