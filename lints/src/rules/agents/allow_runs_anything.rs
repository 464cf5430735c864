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
        or `make`, and in CI, in a skill and beside a tight environment. One such rule is enough \
        to approve everything, so the first in a file is the warning and the rest are notes.",
    cases: r#"
        warning: claude: "permissions": { "allow": ["Bash(node *)"] }
        warning: claude: "permissions": { "allow": ["Bash(git:*)"] }
        warning: claude: "permissions": { "allow": ["Bash(git * main)"] }
        warning: claude: "permissions": { "allow": ["Bash(uv run python3 -c:*)"] }
        warning: claude: "permissions": { "allow": ["Bash(* --version)"] }
        warning: claude: "permissions": { "allow": ["Bash(pnpm --filter:*)"] }
        note: claude: "permissions": { "allow": ["Bash(find:*)"] }
        passes: claude: "permissions": { "allow": ["Bash(pnpm --filter web test:*)"] }
        passes: claude: "permissions": { "allow": ["Bash(git status:*)", "Bash(node --version)"] }
        passes: claude: "permissions": { "allow": ["Bash(uv run pytest *)", "Bash(./scripts/*)"] }
        passes: claude: "permissions": { "allow": ["Bash(node *)"], "deny": ["Bash(node:*)"] }
    "#,
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    let mut warnings = 0;
    for setting in cx.settings() {
        if let Setting::AllowCommand(pattern) = &setting.value
            && let Some(severity) = patterns::runs_anything(pattern)
        {
            let pattern = masked(pattern);
            let message = format!("`{pattern}` lets the agent run any code without asking");
            let severity = capped(cx, severity);
            warnings += usize::from(severity == Warning);
            let severity = if warnings > 1 { Note } else { severity };
            hits.push(Hit::new(setting.span, message).on(pattern).severity(severity));
        }
    }
    let first = hits.iter_mut().find(|hit| hit.severity == Some(Warning));
    if let Some(first) = first.filter(|_| warnings > 1) {
        let fix = RULE.fix;
        first.help = Some(format!("{fix} This file has {warnings} such rules; see the notes."));
    }
}
