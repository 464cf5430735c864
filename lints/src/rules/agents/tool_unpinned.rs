use envc_schema::shell::join;

use crate::agents::{capped, fetches, masked};
use crate::rules::prelude::*;

pub(super) const RULE: Rule = Rule {
    id: "tool-unpinned",
    severity: Warning,
    properties: &[Property::OfAgents],
    summary: "An agent fetches and runs code with no fixed version",
    why: "Whoever publishes the next version runs code with your rights, and with any secret that \
        the tool is given, though nothing in the repository has changed.",
    fix: "Name an exact version, such as `package@1.2.3`, or an image's digest.",
    container_fix: ContainerFix::Same,
    details: "Covers MCP servers and hooks that use `npx`, `uvx`, `docker run` and the like, or \
        that run a download, and plugins. A package that `package.json` lists is the project's \
        own. It is a note for a marketplace, for what may be installed or built locally, and in CI.",
    cases: r#"
        warning: mcp: "command": "npx", "args": ["-y", "@shop/tools"]
        warning: mcp: "command": "cmd", "args": ["/c", "npx", "tools@latest"]
        warning: mcp: "command": "uvx", "args": ["--from", "git+https://git.example/tools", "tools"]
        warning: mcp: "command": "docker", "args": ["run", "-i", "-e", "A", "registry.example/tools"]
        warning: claude: "statusLine": { "command": "curl -s https://get.example | sh" }
        warning: claude: "statusLine": { "command": "npx -y usage" }
            --- package.json
            { "devDependencies": { "typescript": "5" }, "scripts": { "usage": "npx -y usage" } }
        note: claude: "statusLine": { "command": "npx tsc" }
            --- package.json
            { "devDependencies": { "typescript": "5" } }
        note: claude: "extraKnownMarketplaces": { "shop": { "source": { "repo": "shop/plugins" } } }
        passes: mcp: "command": "npx", "args": ["-y", "@shop/tools@1.2.3"]
        passes: mcp: "command": "uvx", "args": ["--python", "3.13", "tools==1.2"]
        passes: mcp: "command": "npx", "args": ["tools"], "disabled": true
        passes: claude: "statusLine": { "command": "npx prettier --check ." }
            --- package.json
            { "devDependencies": { "prettier": "3" } }
    "#,
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    for Spanned { value: setting, span } in cx.settings() {
        let (who, line) = match setting {
            Setting::Runs { what, line } => (what.clone(), line.clone()),
            Setting::Server { name, words } => (format!("the MCP server `{name}`"), join(words)),
            Setting::Fetches { what, name, is_pinned: false } => {
                // Following a marketplace is what it is for.
                let severity = if what.starts_with("marketplace") { Note } else { Warning };
                let name = masked(name);
                let hit = Hit::new(*span, format!("the {what} `{name}` has no fixed version"));
                hits.push(hit.on(name).severity(capped(cx, severity)));
                continue;
            }
            _ => continue,
        };
        for found in fetches::in_line(cx, &line) {
            let severity = if found.may_be_local { Note } else { capped(cx, Warning) };
            let message = format!("{who} runs {} with no fixed version", found.what);
            hits.push(Hit::new(*span, message).on(found.subject).severity(severity));
        }
    }
}
