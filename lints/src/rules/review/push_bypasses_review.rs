use envc_schema::matches_glob;

use crate::context::Grant;
use crate::hosts::{is_forge, is_read_only};
use crate::rules::prelude::*;
use crate::words::has_word;

pub(crate) const RULE: Rule = Rule {
    id: "push-bypasses-review",
    severity: Error,
    summary: "The agent's work can land without review",
    why: "The hand-off creates one new branch for a person to read. With a right to push, \
        merge or publish, the agent does not need it.",
    fix: "Allow only `git=fetch`, or `git=push` with no `branches=`, and let the hand-off return a \
        branch such as `agent/{task}`.",
    container_fix: ContainerFix::All(
        "Keep the credential on the host, and push the agent's branch from there \
        after review.",
    ),
    details: "It is an error to allow `git=push` with a credential where `branches=` takes in a \
        default or release branch; to declare a scope that merges, approves or publishes; and to \
        hand off to such a branch. Any other `branches=`, and a credential that may write to an \
        uninspected forge, are warnings. `git=push` alone reaches only the task's own branch, and \
        is a note. In other formats, a forge's \
        token or your SSH keys with a route to the outside are a warning, since \
        their limits are not known.",
    fires: &[
        (
            Error,
            r#"network { allow "git.example" git=push branches="*" }
credential forge { from env=FORGE_TOKEN; inject "git.example" bearer=#true }"#,
        ),
        (
            Error,
            r#"network { allow "git.example" git=push branches="fix/* release/2.*" }
credential forge { from env=FORGE_TOKEN; inject "git.example" bearer=#true }"#,
        ),
        (
            Warning,
            r#"network { allow "git.example" git=push branches="fix/*" }
credential forge { from env=FORGE_TOKEN; inject "git.example" bearer=#true }"#,
        ),
        (
            Note,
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

/// The first part of the name of a default or release branch.
const PROTECTED: [&str; 7] =
    ["main", "master", "trunk", "develop", "production", "release", "releases"];

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    hits.extend(
        cx.grants().iter().filter(|it| it.actor == Node::Agent).filter_map(|it| push(cx, it)),
    );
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
        && takes_in_protected(branch)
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

fn push(cx: &Context, grant: &Grant) -> Option<Hit> {
    let HostAccess { host, port, git, branches, .. } = &grant.access;
    let has_key = cx.may_write_at(host);
    let is_open_forge = *host != Host::Any && is_forge(host) && !is_read_only(&grant.access);
    let at_worst = if has_key { Error } else { Warning };
    let listed = || format!("`{}`", branches.join("`, `"));
    let (reached, severity) = match git {
        // The gateway cannot see into SSH.
        Some(GitAccess::Push) if *port == Port::Number(22) => ("any branch".into(), at_worst),
        Some(GitAccess::Push) if branches.is_empty() => ("its task's own branch".into(), Note),
        Some(GitAccess::Push) if branches.iter().any(|it| takes_in_protected(it)) => {
            (listed(), at_worst)
        }
        Some(GitAccess::Push) => (listed(), Warning),
        None if has_key && is_open_forge => ("any branch".into(), Warning),
        _ => return None,
    };
    Some(grant.hit(&format!("push to {reached} at `{host}`"), Edge::Pushes).severity(severity))
}

fn takes_in_protected(pattern: &str) -> bool {
    let first = pattern.split('/').next().unwrap_or(pattern);
    PROTECTED.iter().any(|name| matches_glob(first, name))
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
