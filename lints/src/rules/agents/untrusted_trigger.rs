use crate::agents::patterns::runs_anything;
use crate::rules::prelude::*;

pub(super) const RULE: Rule = Rule {
    id: "untrusted-trigger",
    severity: Error,
    properties: &[Property::OfAgents],
    summary: "Text that anyone can write reaches an agent in CI that has tools and a token that \
        writes",
    why: "An agent may follow instructions in whatever it reads, so the author of that text gets \
        the use of the job's token.",
    fix: "Let only people with write access start the job, or give the agent a read-only token \
        and apply its answer in another job.",
    container_fix: ContainerFix::Same,
    details: "Each job is judged by its triggers, its conditions, the jobs that it needs, and its \
        action's own check of the actor. Where anyone can start it, the finding is an error if \
        the agent can run any command and the token writes code, and a warning if one of the two \
        holds. It is at most a warning where the way in is an app, a webhook or a GitLab merge \
        request. It is a note for a few tools and a token that writes only issues and comments, \
        and where the answer depends on a label, an `environment`, a script that checks rights \
        or a caller that is out of sight. A job that only maintainers start gets a note if its \
        agent can run any command. `pull_request` is not reported, since a fork's run has no \
        secrets. envc assumes that the repository is public.",
    cases: r#"
        error: workflow: on: issues
            permissions: { contents: write }
            jobs:
              fix:
                steps:
                  - uses: google-github-actions/run-gemini-cli@v0
                    with:
                      prompt: Fix ${{ github.event.issue.body }}
        error: workflow: on: issue_comment
            permissions: { contents: write }
            jobs:
              fix:
                steps:
                  - uses: anthropics/claude-code-action@v1
                    with:
                      github_token: ${{ github.token }}
                      allowed_non_write_users: "*"
                      claude_args: --allowedTools "Edit,Bash(node:*)"
        error: workflow: on: pull_request_target
            permissions: write-all
            jobs:
              review:
                steps:
                  - uses: openai/codex-action@v1
                    with:
                      allow-users: "*"
                      sandbox: danger-full-access
                      prompt: Review ${{ github.event.pull_request.title }}
        warning: workflow: on: issues
            permissions: { issues: write }
            jobs:
              answer:
                steps:
                  - run: copilot -p "$BODY" --allow-all-tools
                    env:
                      BODY: ${{ github.event.issue.body }}
        warning: gitlab: fix:
              rules:
                - if: $CI_PIPELINE_SOURCE == "trigger"
              script:
                - claude -p "$AI_FLOW_INPUT" --dangerously-skip-permissions
                - git push
        note: workflow: on: issues
            permissions: { issues: write }
            jobs:
              triage:
                steps:
                  - uses: anthropics/claude-code-action@v1
                    with:
                      github_token: ${{ github.token }}
                      allowed_non_write_users: "*"
                      prompt: Label issue ${{ github.event.issue.number }}
                      claude_args: --allowedTools "Bash(gh issue edit:*)"
        note: workflow: on: { issues: { types: [labeled] } }
            permissions: { contents: write }
            jobs:
              fix:
                steps:
                  - run: opencode run "Fix issue ${{ github.event.issue.number }}"
        note: workflow: on: issue_comment
            permissions: { contents: write }
            jobs:
              answer:
                steps:
                  - uses: ask-bonk/ask-bonk/github@main
        passes: workflow: on: issue_comment
            permissions: { contents: write }
            jobs:
              answer:
                steps:
                  - uses: anthropics/claude-code-action@v1
        passes: workflow: on: issues
            permissions: { contents: read }
            jobs:
              answer:
                steps:
                  - run: gemini --yolo -p "Explain issue ${{ github.event.issue.number }}"
        passes: workflow: on: pull_request
            permissions: write-all
            jobs:
              review:
                steps:
                  - run: gemini --yolo -p "Review ${{ github.event.number }}"
        passes: workflow: on: issues
            permissions: { issues: write }
            jobs:
              answer:
                steps:
                  - run: codex exec "Explain issue ${{ github.event.issue.number }}"
        passes: gitlab: fix:
              rules:
                - if: $CI_PIPELINE_SOURCE == "schedule"
              script:
                - claude -p "$AI_FLOW_INPUT" --dangerously-skip-permissions
                - git push
    "#,
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    for agent in cx.job().into_iter().flat_map(|job| &job.agents) {
        let (Some(opening), Some(token)) = (&agent.opening, &agent.token) else { continue };
        let is_wide = agent.commands.iter().any(|it| runs_anything(it) == Some(Warning));
        let tools = if is_wide { JobTools::AnyCommand } else { agent.tools };
        let Some(severity) = severity(opening.starter, tools, token.writes) else { continue };
        let (name, text, event) = (agent.name.value, opening.text, &opening.event);
        let start = match opening.starter {
            Starter::Anyone => format!("anyone can instruct {name} through {text}"),
            Starter::Indirect => format!("an outsider can reach {name} through {text}"),
            Starter::Unsure => format!("an outsider may reach {name} through {text}"),
            Starter::Maintainer => format!("a maintainer can point {name} at an outsider's text"),
        };
        let can = if tools == JobTools::AnyCommand { "can run any command" } else { "has tools" };
        let message = format!("{start}, and it {can} in a job with {}", token.name);
        let hit = Hit::new(opening.bypass.unwrap_or(agent.name.span), message)
            .severity(severity)
            .on(&cx.environment.name.value)
            .on(&event.value)
            .see(event.span, "this starts the job");
        hits.push(hit.then(Edge::Reads, text).then(Edge::Uses, token.name.as_str()));
    }
}

fn severity(starter: Starter, tools: JobTools, writes: TokenWrites) -> Option<Severity> {
    use JobTools::{AnyCommand, Limited};
    use TokenWrites::{Code, Unknown};
    Some(match (starter, tools, writes) {
        (Starter::Anyone, AnyCommand, Code) => Error,
        (Starter::Anyone, AnyCommand, _)
        | (Starter::Anyone, Limited, Code)
        | (Starter::Indirect, AnyCommand, Code | Unknown) => Warning,
        (_, JobTools::None, _) | (Starter::Maintainer, JobTools::Unknown | Limited, _) => {
            return None;
        }
        _ => Note,
    })
}
