use crate::hosts::{has_word, is_forge, is_read_only, only_reads};
use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "push-bypasses-review",
    severity: Error,
    summary: "The agent's work can land without review",
    why: "The hand-off creates one new branch for a person to read. With a right to push, \
        merge or publish, the agent does not need it.",
    fix: "Allow only `git=fetch`, and let the hand-off return a branch such as `agent/{task}`.",
    details: "It is an error to allow `git=push` with a credential, since no branch limit applies; \
        to declare a scope that merges, approves or publishes; and to hand off to a default \
        or release branch. `git=push` alone, and a credential that may write to an \
        uninspected forge, are warnings.",
    fires: &[
        (
            Error,
            r#"network { allow "git.example" git=push }
credential forge { from env=FORGE_TOKEN; inject "git.example" bearer=#true }"#,
        ),
        (Error, "handoff branch=main"),
        (
            Error,
            r#"credential forge { from env=FORGE_TOKEN; inject "git.example" bearer=#true; scope "merge" }"#,
        ),
        (
            Warning,
            r#"network { allow "github.com" }
credential forge { from env=FORGE_TOKEN; inject "github.com" bearer=#true }"#,
        ),
    ],
    passes: &[
        r#"handoff branch="release-notes/{task}""#,
        r#"network { allow "github.com" git=fetch }
credential forge { from env=FORGE_TOKEN; inject "github.com" bearer=#true }"#,
        r#"network { allow "github.com" }
credential forge { from env=FORGE_TOKEN; inject "github.com" bearer=#true; scope "contents:read" }"#,
    ],
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    for grant in cx.grants().iter().filter(|grant| grant.actor == Node::Agent) {
        let host = &grant.access.host;
        let has_key = cx.credentials_for(host).iter().any(|credential| !only_reads(credential));
        let is_open_forge = *host != Host::Any && is_forge(host) && !is_read_only(&grant.access);
        let severity = match grant.access.git {
            Some(GitAccess::Push) if has_key => Error,
            Some(GitAccess::Push) => Warning,
            None if has_key && is_open_forge => Warning,
            _ => continue,
        };
        hits.push(
            grant.hit(&format!("push to any branch at `{host}`"), Edge::Pushes).severity(severity),
        );
    }
    for credential in
        cx.environment.credentials.iter().filter(|credential| credential.during == Phase::Run)
    {
        for scope in credential
            .scope
            .iter()
            .filter(|scope| has_word(scope, &["merge", "approve", "publish"]))
        {
            let hit = Hit::new(
                scope.span,
                format!("credential `{}` can merge, approve or publish", credential.name),
            );
            hits.push(
                hit.on(&credential.name)
                    .then(Edge::Uses, Node::Credential(format!("credential {}", credential.name))),
            );
        }
    }
    if let Some(branch) = &cx.environment.handoff.branch
        && let Some(first) = branch.split('/').next()
        && ["main", "master", "trunk", "develop", "production", "release", "releases"]
            .contains(&first)
    {
        let hit = Hit::new(
            branch.span,
            format!("the agent's work is handed straight to `{}`", branch.value),
        );
        hits.push(
            hit.on(&branch.value)
                .then(Edge::Writes, Node::Destination(format!("branch {}", branch.value))),
        );
    }
}
