use crate::hosts::{is_forge, is_read_only};
use crate::rules::prelude::*;
use crate::words::{has_word, only_reads};

pub(crate) const RULE: Rule = Rule {
    id: "push-bypasses-review",
    severity: Error,
    summary: "The agent's work can land without review",
    why: "The hand-off creates one new branch for a person to read. With a right to push, \
        merge or publish, the agent does not need it.",
    fix: "Allow only `git=fetch`, and let the hand-off return a branch such as `agent/{task}`.",
    container_fix: ContainerFix::All(
        "Keep the credential on the host, and push the agent's branch from there \
        after review.",
    ),
    details: "It is an error to allow `git=push` with a credential, since no branch limit \
        applies; to declare a scope that merges, approves or publishes; and to hand \
        off to a default or release branch. `git=push` alone, and a credential that \
        may write to an uninspected forge, are warnings. In other formats, a forge's \
        token or your SSH keys with a route to the outside are a warning, since \
        their limits are not known.",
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
        (Warning, r#"devcontainer: "remoteEnv": { "GH_TOKEN": "${localEnv:GH_TOKEN}" }"#),
        (Warning, r#"service: volumes: ["~/.ssh:/root/.ssh:ro"]"#),
    ],
    passes: &[
        r#"handoff branch="release-notes/{task}""#,
        r#"network { allow "github.com" git=fetch }
credential forge { from env=FORGE_TOKEN; inject "github.com" bearer=#true }"#,
        r#"network { allow "github.com" }
credential forge { from env=FORGE_TOKEN; inject "github.com" bearer=#true; scope "contents:read" }"#,
        r#"devcontainer: "remoteEnv": { "GH_TOKEN": "${localEnv:GH_TOKEN}" },
"runArgs": ["--network=none"]"#,
        "service: environment: [SEARCH_API_KEY]",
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
    if cx.container().is_some() {
        hits.extend(with_host_logins(cx));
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

/// A hit for each login to a forge that a container holds, if it has a way there.
fn with_host_logins(cx: &Context) -> Vec<Hit> {
    let is_listed = cx.grants().iter().any(|grant| is_forge(&grant.access.host));
    let has_ssh = cx.firewall().is_some_and(|firewall| {
        firewall.filter.open_ports.iter().any(|port| port == "22" || port == "ssh")
    });
    if cx.open_network().is_none() && !is_listed && !has_ssh {
        return Vec::new();
    }
    let held = cx.reach.readable_secrets().into_iter().chain(cx.reach.edges(Edge::Controls));
    let names = ["ssh", "forge", "github", "gh", "gitlab", "glab", "bitbucket"];
    let logins =
        held.filter(|login| login.severity == Error && has_word(&login.node.to_string(), &names));
    logins
        .map(|login| {
            let hit = Hit::new(
                login.cause,
                format!(
                    "the agent can push with {}, to branches that nothing here limits",
                    login.node
                ),
            );
            let hit = Hit { steps: login.steps, ..hit.severity(Warning) };
            hit.then(Edge::Pushes, Node::Destination("your repositories".into()))
        })
        .collect()
}
