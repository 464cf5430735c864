use crate::hosts::overlaps;
use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "credential-overbroad",
    severity: Warning,
    properties: &[],
    summary: "A credential permits more than one task needs",
    why: "The agent can do whatever the credential can, whether or not it sees the secret.",
    fix: "Issue a secret for one repository or API, say so with `scope`, and inject it for one \
        exact host.",
    container_fix: ContainerFix::Same,
    details: "Reported for a credential with no `scope` or with several repositories in it, for \
        `inject` with a wildcard, and for a known service's key that is injected for another \
        service's host. An admin or account-wide scope, and injection for every host, are errors.",
    cases: r#"
        warning: credential c { from env=KEY; inject "api.example" bearer=#true }
        error: credential c { from env=KEY; inject "api.example" bearer=#true; scope "admin:org" }
        warning: credential c { from env=KEY; inject "*.api.example" bearer=#true; scope "search" }
        warning: credential c { from env=GITHUB_TOKEN; inject "paste.example" bearer=#true; scope "read" }
        warning: credential c { from env=KEY; inject "git.example" bearer=#true; scope "acme/shop" "acme/billing" }
        passes: credential c { from env=KEY; inject "api.example" bearer=#true; scope "inference" }
        passes: credential c { from env=GITHUB_TOKEN; inject "api.github.com" bearer=#true; scope "acme/shop contents:read" }
    "#,
    check,
};

/// Words in a variable's name, and the hosts that such a key is for.
const SERVICES: &[(&[&str], &str)] = &[
    (
        &["github", "gh"],
        "github.com *.github.com *.githubusercontent.com *.githubcopilot.com *.ghe.com",
    ),
    (&["aws"], "*.amazonaws.com"),
    (&["anthropic"], "*.anthropic.com"),
    (&["openai"], "*.openai.com *.openai.azure.com"),
];

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    for credential in &cx.environment.credentials {
        let hit = |span, fault: &str| super::about(credential, span, fault);
        let words = credential.scope.iter().flat_map(|scope| scope.split_whitespace());
        if credential.scope.is_empty() {
            hits.push(hit(credential.span, "does not say what it permits"));
        } else if words.filter(|word| word.contains('/')).count() > 1 {
            hits.push(hit(credential.scope[0].span, "covers several repositories"));
        }
        for scope in &credential.scope {
            if scope.contains('*') || has_word(scope, &["admin", "owner", "root", "all", "account"])
            {
                hits.push(hit(scope.span, "has admin or account-wide rights").severity(Error));
            }
        }
        for inject in &credential.inject {
            let host = &inject.host;
            let is_foreign = matches!(&credential.from.value, CredentialSource::Env(name)
                if SERVICES.iter().any(|(words, hosts)| has_word(name, words) && !overlaps(host, hosts)));
            if !host.is_exact() {
                let severity = if *host == Host::Any { Error } else { Warning };
                let fault = format!("is sent to every host that matches `{host}`");
                hits.push(hit(inject.span, &fault).severity(severity));
            } else if is_foreign {
                let fault = format!("is sent to `{host}`, which did not issue it");
                hits.push(hit(inject.span, &fault));
            }
        }
    }
}
