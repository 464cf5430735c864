use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "persistent-agent-state",
    severity: Warning,
    properties: &[],
    summary: "The agent's own settings outlive the task",
    why: "Instructions, hooks or tools that one task plants there take effect in every later \
        task.",
    fix: "Use `keep`, which gives a path back only when the same task is resumed.",
    container_fix: ContainerFix::All(
        "Use a tmpfs or an anonymous volume, so that each task starts clean.",
    ),
    details: "Reported for a writable mount at the guest's home, at an agent's settings or at a \
        shell's start-up file. Shell history is a note. A named volume counts as such a mount, \
        also with `${devcontainerId}` in its name, which stays the same across rebuilds.",
    cases: r#"
        warning: mount "/srv/state" at="~/.claude" writable=#true
        warning: mount "/srv/home" at="/home/agent" writable=#true
        note: mount "/srv/history" at="~/.bash_history" writable=#true
        warning: devcontainer: "mounts": ["type=volume,source=claude-${devcontainerId},target=/home/node/.claude"]
        note: devcontainer: "mounts": ["type=volume,source=history,target=/commandhistory"]
        warning: compose: agent:
              image: registry.example/dev
              volumes: ["home:/root"]
            volumes:
              home:
        passes: keep "~/.claude"
        passes: mount "/srv/out" at="~/out" writable=#true
        passes: devcontainer: "mounts": ["type=tmpfs,target=/home/node/.claude"]
        passes: service: volumes: ["/root/.claude"]
    "#,
    check,
};

const SETTINGS: &str = "~/.claude ~/.claude.json ~/.codex ~/.gemini ~/.cursor ~/.config \
    ~/.local/bin ~/.local/share/opencode \
    ~/.bashrc ~/.profile ~/.zshrc";

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    for path in SETTINGS.split_whitespace() {
        hits.extend(super::outliving(cx, path, "settings"));
    }
    for name in ["CLAUDE_CONFIG_DIR", "CODEX_HOME"] {
        let folders = cx.values_of(name).map(|variable| super::from_home(&variable.value.value));
        hits.extend(folders.flat_map(|folder| super::outliving(cx, &folder, "settings")));
    }
    let histories = super::lasting(cx).filter(|(_, at, _)| at.contains("history"));
    hits.extend(histories.map(|place| super::left_in(place, "shell history").severity(Note)));
}
