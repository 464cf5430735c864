use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "secret-env-passthrough",
    severity: Warning,
    summary: "A secret of the host enters the guest's environment",
    why: "Every process in the guest can read the variable, and the value stays valid wherever \
        it is copied to.",
    fix: "Replace `expose` with `inject`, so that the guest holds only a placeholder.",
    details: "Reported for a credential's `expose env=`. It is an error for cloud, forge and \
        publishing keys, under either name, and a note for a model's API key.",
    fires: &[
        (Warning, "credential c { from env=SEARCH_KEY; expose env=SEARCH_KEY }"),
        (Error, "credential c { from env=GITHUB_TOKEN; expose env=HARMLESS }"),
        (Note, "credential c { from env=ANTHROPIC_API_KEY; expose env=ANTHROPIC_API_KEY }"),
    ],
    passes: &[
        r#"credential c { from env=GITHUB_TOKEN; inject "api.github.com" bearer=#true as=GITHUB_TOKEN }"#,
        "env TERM=xterm",
    ],
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    for credential in &cx.environment.credentials {
        for exposure in &credential.expose {
            let Exposure::Env(name) = &exposure.value else { continue };
            let is_from_store = super::credential_file_mounted::is_from_store(cx, credential);
            let severity = if is_from_store { Error } else { super::worth(credential, name) };
            hits.push(
                super::exposed(credential, exposure.span, &format!("${name}"))
                    .on(name)
                    .severity(severity),
            );
        }
    }
}
