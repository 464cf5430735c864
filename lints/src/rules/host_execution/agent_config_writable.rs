use envc_facts::AGENT_SETTINGS;

use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "agent-config-writable",
    severity: Error,
    properties: &[],
    summary: "The configuration of an agent on the host is writable",
    why: "These files declare hooks and MCP servers. The next agent that you start on the host \
        runs them with no sandbox.",
    fix: "Use `mode=clone` or protect the whole folder, and give the guest settings of its own.",
    container_fix: ContainerFix::All(
        "Give the guest settings of its own in a volume, and mount the whole folder read-only or \
        not at all.",
    ),
    details: "Covers `.claude`, `.mcp.json`, `.codex`, `.gemini`, `.cursor` and `.amazonq`, in the \
        project and in the host's home. It is a warning if the project has none of them yet.",
    cases: r#"
        error: workspace mode=bind
            --- .claude/settings.json
        warning: workspace mode=bind
        error: mount "~/.claude" at="~/.claude" writable=#true
        error: mount "~/.codex/config.toml" at="/c" writable=#true
        error: devcontainer: "name": "shop"
            --- .mcp.json
        error: service: volumes: [".:/src"]
            --- .mcp.json
        error: service: volumes: ["~/.claude:/root/.claude"]
        passes: keep "~/.claude"
        passes: mount "AGENTS.md" at="/AGENTS.md" writable=#true
        passes: mount ".claude/worktrees/a" at="/a" writable=#true
        passes: devcontainer: "workspaceMount": "type=volume,source=work,target=/work",
            "workspaceFolder": "/work"
            --- .mcp.json
        passes: service: volumes: [".:/src:ro"]
            --- .mcp.json
    "#,
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    let (what, program) = ("which configures coding agents", "a coding agent");
    for name in AGENT_SETTINGS.iter().chain(&[".claude.json"]) {
        hits.extend(cx.writes(&place("~").join(name), what, program));
    }
    for root in cx.project_roots() {
        // Agents keep checkouts here, which hold no settings of this project.
        let worktrees = format!("{}/", cx.name(&root.join(".claude/worktrees")));
        for config in AGENT_SETTINGS.iter().map(|name| root.join(name)) {
            let severity = if cx.checkout.exists(&config) { Error } else { Warning };
            let found = cx.writes(&config, what, program).into_iter();
            let found = found.filter(|hit| !hit.subjects[0].starts_with(&worktrees));
            hits.extend(found.map(|hit| hit.severity(severity)));
        }
    }
}
