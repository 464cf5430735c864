use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "persistent-agent-state",
    severity: Warning,
    summary: "The agent's own settings outlive the task",
    why: "Instructions, hooks or tools that one task plants there take effect in every later \
        task.",
    fix: "Use `keep`, which gives a path back only when the same task is resumed.",
    details: "Reported for a writable mount at the guest's home, at an agent's settings or at a \
        shell's start-up file. Shell history is a note.",
    fires: &[
        (Warning, r#"mount "/srv/state" at="~/.claude" writable=#true"#),
        (Warning, r#"mount "/srv/home" at="/home/agent" writable=#true"#),
        (Note, r#"mount "/srv/history" at="~/.bash_history" writable=#true"#),
    ],
    passes: &[r#"keep "~/.claude""#, r#"mount "/srv/out" at="~/out" writable=#true"#],
    check,
};

const SETTINGS: &str = "~/.claude ~/.claude.json ~/.codex ~/.gemini ~/.cursor ~/.config \
    ~/.local/bin \
    ~/.bashrc ~/.profile ~/.zshrc";

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    for path in SETTINGS.split_whitespace() {
        hits.extend(super::outliving(cx, path, "settings"));
    }
    for path in ["~/.bash_history", "~/.zsh_history"] {
        hits.extend(super::outliving(cx, path, "shell history").map(|hit| hit.severity(Note)));
    }
}
