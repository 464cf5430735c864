use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "credential-long-lived",
    severity: Warning,
    summary: "A credential outlives the task",
    why: "If the secret leaks, it can be used until someone notices and revokes it.",
    fix: "Give it a `ttl`, and mint a short-lived secret with `from command=`.",
    details: "Reported for a credential with no `ttl`, and for an exposed one that is read from a \
        variable or a file, since no `ttl` can take that back. One that is only injected is \
        a note.",
    fires: &[
        (Warning, r#"credential c { from command="mint"; expose env=KEY }"#),
        (Warning, r#"credential c { from env=KEY; expose env=KEY; ttl "1h" }"#),
        (Note, r#"credential c { from env=KEY; inject "api.example" bearer=#true }"#),
    ],
    passes: &[
        r#"credential c { from env=KEY; inject "api.example" bearer=#true; ttl "4h" }"#,
        r#"credential c { from command="mint"; expose env=KEY; ttl "1h" }"#,
    ],
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    for credential in &cx.environment.credentials {
        let is_minted = matches!(credential.from.value, CredentialSource::Command(_));
        let (fault, severity) = match (&credential.ttl, credential.expose.is_empty()) {
            (None, true) => ("has no `ttl`", Note),
            (None, false) => ("has no `ttl`", Warning),
            (Some(_), false) if !is_minted => {
                ("is a stored secret, which stays valid after its `ttl`", Warning)
            }
            _ => continue,
        };
        hits.push(super::about(credential, credential.span, fault).severity(severity));
    }
}
