use crate::agents::{capped, masked, patterns};
use crate::rules::prelude::*;

pub(super) const RULE: Rule = Rule {
    id: "allow-runs-anything",
    severity: Warning,
    properties: &[Property::OfAgents],
    summary: "A rule that looks narrow approves any code",
    why: "The program runs whatever its arguments say, so approving it with any arguments approves \
        every command.",
    fix: "Approve whole commands or harmless subcommands, such as `npm test` or `git status *`.",
    container_fix: ContainerFix::Same,
    details: "Reported for a wildcard straight after a shell, an interpreter, a package runner, \
        `git` or `docker`. It is a note for a program that runs code less directly, such as `find` \
        or `make`, and in CI, in a skill and beside a tight environment.",
    cases: r#"
        warning: claude: "permissions": { "allow": ["Bash(node *)"] }
        warning: claude: "permissions": { "allow": ["Bash(git:*)"] }
        warning: claude: "permissions": { "allow": ["Bash(git * main)"] }
        warning: claude: "permissions": { "allow": ["Bash(uv run python3 -c:*)"] }
        warning: claude: "permissions": { "allow": ["Bash(* --version)"] }
        note: claude: "permissions": { "allow": ["Bash(find:*)"] }
        passes: claude: "permissions": { "allow": ["Bash(git status:*)", "Bash(node --version)"] }
        passes: claude: "permissions": { "allow": ["Bash(uv run pytest *)", "Bash(./scripts/*)"] }
        passes: claude: "permissions": { "allow": ["Bash(node *)"], "deny": ["Bash(node:*)"] }
    "#,
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    for setting in cx.settings() {
        if let Setting::AllowCommand(pattern) = &setting.value
            && let Some(severity) = patterns::runs_anything(pattern)
        {
            let pattern = masked(pattern);
            let message = format!("`{pattern}` lets the agent run any code without asking");
            hits.push(Hit::new(setting.span, message).on(pattern).severity(capped(cx, severity)));
        }
    }
}
