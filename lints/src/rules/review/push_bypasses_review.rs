use crate::reach::pushes::takes_in_protected;
use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "push-bypasses-review",
    severity: Error,
    properties: &[],
    summary: "The agent's work can land without review",
    why: "The hand-off creates one new branch for a person to read. An agent that can push, merge \
        or publish can skip that review.",
    fix: "Allow only `git=fetch`, or `git=push` with no `branches=`, and let the hand-off return a \
        branch such as `agent/{task}`.",
    container_fix: ContainerFix::All(
        "Keep the credential on the host, and push the agent's branch from there after review.",
    ),
    details: "It is an error to allow `git=push` with a credential where `branches=` matches a \
        default or release branch; to declare a scope that merges, approves or publishes; and to \
        hand off to such a branch. Any other `branches=`, and a credential that may write to a \
        forge with no limits, are warnings. `git=push` alone reaches only the task's own branch, \
        and is a note. In other formats, a forge's token or your SSH keys with a route to the outside \
        are a warning, since their limits are not known.",
    cases: r#"
        error: network { allow "git.example" git=push branches="*" }
            credential forge { from env=FORGE_TOKEN; inject "git.example" bearer=#true }
        error: network { allow "git.example" git=push branches="fix/* release/2.*" }
            credential forge { from env=FORGE_TOKEN; inject "git.example" bearer=#true }
        warning: network { allow "git.example" git=push branches="fix/*" }
            credential forge { from env=FORGE_TOKEN; inject "git.example" bearer=#true }
        note: network { allow "git.example" git=push }
            credential forge { from env=FORGE_TOKEN; inject "git.example" bearer=#true }
        error: handoff branch=main
        error: credential forge { from env=FORGE_TOKEN; inject "git.example" bearer=#true; scope "merge" }
        warning: network { allow "github.com" }
            credential forge { from env=FORGE_TOKEN; inject "github.com" bearer=#true }
        warning: devcontainer: "remoteEnv": { "GH_TOKEN": "${localEnv:GH_TOKEN}" }
        warning: service: volumes: ["~/.ssh:/root/.ssh:ro"]
        passes: handoff branch="release-notes/{task}"
        passes: network { allow "github.com" git=fetch }
            credential forge { from env=FORGE_TOKEN; inject "github.com" bearer=#true }
        passes: network { allow "github.com" }
            credential forge { from env=FORGE_TOKEN; inject "github.com" bearer=#true; scope "contents:read" }
        passes: devcontainer: "remoteEnv": { "GH_TOKEN": "${localEnv:GH_TOKEN}" },
            "runArgs": ["--network=none"]
        passes: service: environment: [SEARCH_API_KEY]
    "#,
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    hits.extend(cx.reach.pushes.iter().map(|path| match &path.to {
        Push::Branches { reached, host, .. } => path.can(&format!("push to {reached} at `{host}`")),
        Push::Login(name) => {
            path.can(&format!("push with {name}, to branches that nothing here limits"))
        }
    }));
    for grant in cx.grants().filter(|grant| grant.who == Actor::Agent) {
        if let Ability::Scope(Secret { name, .. }, Some(scope)) = &grant.can
            && has_word(scope, &["merge", "approve", "publish"])
        {
            let message = format!("credential `{name}` can merge, approve or publish");
            let hit = Hit::new(grant.cause, message).on(name);
            hits.push(hit.then(Edge::Uses, format!("credential {name}")));
        }
    }
    if let Some(branch) = &cx.environment.handoff.branch
        && takes_in_protected(branch)
    {
        let name = &branch.value;
        let hit = Hit::new(branch.span, format!("the agent's work is handed straight to `{name}`"));
        hits.push(hit.on(name).then(Edge::Writes, format!("branch {name}")));
    }
}
