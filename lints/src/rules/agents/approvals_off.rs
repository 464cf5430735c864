use crate::agents::capped;
use crate::rules::prelude::*;

pub(super) const RULE: Rule = Rule {
    id: "approvals-off",
    severity: Error,
    properties: &[Property::OfAgents, Property::RootCause],
    summary: "An agent's settings approve everything beforehand",
    why: "Any text that the agent reads can steer it, and nobody is asked before it acts with your \
        rights. The setting holds for everyone who opens the repository.",
    fix: "Remove it, and approve the commands that the work needs. Or run the agent in a tight \
        environment, such as the one that `envc init` writes.",
    container_fix: ContainerFix::Same,
    details: "An error where every command is approved, and a warning where every MCP server of \
        the project is. It is a note in CI, in a skill or a command, inside the agent's own \
        sandbox, and beside a tight environment. Beside an environment that reaches the host, the \
        two are one finding.",
    cases: r#"
        error: claude: "permissions": { "defaultMode": "bypassPermissions" }
        error: claude: "permissions": { "allow": ["Bash"] }
        error: claude: "permissions": { "allow": ["Bash(*)"] }
        warning: claude: "enableAllProjectMcpServers": true
        note: claude: "permissions": { "allow": ["Bash"] },
            "sandbox": { "enabled": true, "allowUnsandboxedCommands": false }
        passes: claude: "permissions": { "defaultMode": "acceptEdits", "allow": ["Bash(ls *)"] }
        passes: claude: "permissions": { "allow": ["Bash"], "ask": ["Bash(*)"] }
        passes: claude: "enableAllProjectMcpServers": false
    "#,
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    for setting in cx.settings() {
        let Setting::ApprovalsOff(approved) = setting.value else { continue };
        let hit = Hit::new(setting.span, format!("the agent can {}", approved.describe()));
        hits.push(match approved {
            Approved::Commands => hit.on("commands").severity(capped(cx, Error)),
            Approved::SandboxedCommands => hit.on("commands").severity(Note),
            Approved::ProjectServers => {
                let hit = hit.on("servers").severity(capped(cx, Warning));
                hit.help("Approve each server by its name.")
            }
        });
    }
}
