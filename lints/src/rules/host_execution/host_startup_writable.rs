use std::sync::LazyLock;

use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "host-startup-writable",
    severity: Error,
    properties: &[],
    summary: "A file that the host runs at login or from `PATH` is writable",
    why: "Your shell, git, ssh or session manager runs what is here without asking, long after the \
        task has ended.",
    fix: "Mount it read-only, or `copy` the few settings that the guest needs into the image.",
    container_fix: ContainerFix::All(
        "Mount it read-only, or copy the few settings that the guest needs into the image.",
    ),
    details: "Covers shell start-up files, git's and ssh's user configuration, autostart, cron and \
        user units, and folders of programs such as `~/.local/bin`.",
    cases: r#"
        error: mount "~/.gitconfig" at="~/.gitconfig" writable=#true
        error: mount "/home/sam/.local" at="/l" writable=#true
        error: devcontainer: "mounts": ["type=bind,source=${localEnv:HOME}/.zshrc,target=/root/.zshrc"]
        error: service: volumes: ["~/.gitconfig:/root/.gitconfig"]
        passes: mount "~/.gitconfig" at="~/.gitconfig"
        passes: keep "~/.bashrc"
        passes: devcontainer: "mounts": ["type=bind,source=${localEnv:HOME}/.gitconfig,target=/root/.gitconfig,readonly"]
        passes: service: volumes: ["~/.gitconfig:/root/.gitconfig:ro"]
    "#,
    check,
};

const STARTUP: &[(&str, &str)] = &[
    (
        "the shell",
        "~/.bashrc ~/.bash_profile ~/.bash_login ~/.bash_aliases ~/.bash_logout ~/.profile \
         ~/.zshrc ~/.zshenv ~/.zprofile ~/.zlogin ~/.oh-my-zsh ~/.config/fish ~/.config/direnv \
         ~/bin ~/.local/bin ~/.cargo/bin ~/.cargo/env ~/.rustup ~/.nvm ~/.pyenv ~/go/bin",
    ),
    ("git", "~/.gitconfig ~/.config/git"),
    ("ssh", "~/.ssh"),
    ("cargo", "~/.cargo/config.toml"),
    ("the editor", "~/.vimrc ~/.vim ~/.config/nvim ~/.emacs.d ~/.vscode ~/.config/Code"),
    (
        "the session manager",
        "~/.config/autostart ~/.config/systemd ~/.local/share/systemd ~/.config/environment.d \
         ~/Library/LaunchAgents /var/spool/cron",
    ),
];

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    static PATHS: LazyLock<Vec<Vec<HostPath>>> = LazyLock::new(|| {
        STARTUP.iter().map(|(_, paths)| paths.split_whitespace().map(place).collect()).collect()
    });
    for ((program, _), paths) in STARTUP.iter().zip(PATHS.iter()) {
        let what = format!("which {program} trusts");
        for path in paths {
            hits.extend(cx.writes(path, &what, program));
        }
    }
}
