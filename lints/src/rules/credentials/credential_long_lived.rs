use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "credential-long-lived",
    severity: Warning,
    properties: &[],
    summary: "A credential outlives the task",
    why: "If the secret leaks, it can be used until someone notices and revokes it.",
    fix: "Give it a `ttl`, and create a short-lived secret with `from command=`.",
    container_fix: ContainerFix::All(
        "Create a short-lived token for each task, and revoke it at the end.",
    ),
    details: "Reported for a credential with no `ttl`, and for an exposed one that is read from a \
        variable or a file, because such a secret stays valid after the `ttl`. One that is only \
        injected is a note. In other formats a lifetime is not known, and only a permanent AWS key \
        is reported: one that comes with no session token.",
    cases: r#"
        warning: credential c { from command="mint"; expose env=KEY }
        warning: credential c { from env=KEY; expose env=KEY; ttl "1h" }
        note: credential c { from env=KEY; inject "api.example" bearer=#true }
        warning: service: environment: [AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY]
        passes: credential c { from env=KEY; inject "api.example" bearer=#true; ttl "4h" }
        passes: credential c { from command="mint"; expose env=KEY; ttl "1h" }
        passes: service: environment: [AWS_SECRET_ACCESS_KEY, AWS_SESSION_TOKEN]
        passes: devcontainer: "remoteEnv": { "GH_TOKEN": "${localEnv:GH_TOKEN}" }
    "#,
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    let passed =
        |name| cx.each(|container| &container.passed).iter().find(|passed| passed.name == name);
    if let (Some(key), None) = (passed("AWS_SECRET_ACCESS_KEY"), passed("AWS_SESSION_TOKEN")) {
        let message = "an AWS key that needs no session token never expires";
        hits.push(Hit::new(key.span, message).on(&key.name));
    }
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
