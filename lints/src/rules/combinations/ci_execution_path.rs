use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "ci-execution-path",
    severity: Error,
    properties: &[],
    summary: "A push by the agent starts CI that holds secrets",
    why: "The workflow runs the pushed code before anyone has read it, with the repository's \
        secrets or on a machine of yours.",
    fix: "Remove the right to push, or put the secrets behind an environment that needs \
        approval.",
    container_fix: ContainerFix::Same,
    details: "Reported when the agent can push and a GitHub workflow starts on `push` or `create` \
        and has a job with secrets and no `environment`, or with a runner of yours. `secrets: \
        inherit` counts as secrets, and `GITHUB_TOKEN` does not. An `environment` that is an \
        expression may be empty, so it excuses nothing. A runner is yours if it is `self-hosted`, \
        in a group, or has no label that GitHub hosts. The finding is an error with `git=push` \
        and a credential, and else a warning. Neither a branch filter nor a limit to the task's \
        own branch clears it, since the pushed commit brings its own workflows.",
    cases: r#"
        error: network { allow "git.example" git=push }
            credential forge { from env=FORGE_TOKEN; inject "git.example" bearer=#true }
            --- .github/workflows/ci.yml
            on: [push]
            jobs: { test: { runs-on: self-hosted } }
        error: network { allow "git.example" git=push }
            credential forge { from env=FORGE_TOKEN; inject "git.example" bearer=#true }
            --- .github/workflows/ci.yml
            on:
              push:
            env:
              KEY: ${{ secrets.DEPLOY }}
        warning: devcontainer: "remoteEnv": { "GH_TOKEN": "${localEnv:GH_TOKEN}" }
            --- .github/workflows/ci.yml
            on: [push]
            jobs: { test: { runs-on: self-hosted } }
        warning: service: environment: [GH_TOKEN]
            --- .github/workflows/ci.yml
            on: [push]
            jobs: { test: { runs-on: self-hosted } }
        passes: handoff branch="agent/{task}"
            --- .github/workflows/ci.yml
            on: [push]
            jobs: { test: { runs-on: self-hosted } }
        passes: network { allow "git.example" git=push }
            credential forge { from env=FORGE_TOKEN; inject "git.example" bearer=#true }
            --- .github/workflows/ci.yml
            on: workflow_dispatch
            jobs: { push: { runs-on: self-hosted } }
        passes: devcontainer: "name": "shop"
            --- .github/workflows/ci.yml
            on: [push]
            jobs: { test: { runs-on: self-hosted } }
        passes: service: volumes: [".:/src"]
            --- .github/workflows/ci.yml
            on: [push]
            jobs: { test: { runs-on: self-hosted } }
    "#,
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    for push in reach::of_agent(&cx.reach.pushes) {
        let is_certain = matches!(push.to, Push::Branches { is_certain: true, .. });
        for workflow in cx.checkout.privileged_push_workflows().iter().map(|file| cx.name(file)) {
            let hit = push.hit(format!("a push by the agent starts `{workflow}` unreviewed"));
            let hit = Hit { subjects: vec![workflow.clone()], ..hit };
            let hit = hit.severity(if is_certain { Error } else { Warning });
            hits.push(hit.then(Edge::Starts, workflow));
        }
    }
}
