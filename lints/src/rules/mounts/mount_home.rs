use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "mount-home",
    severity: Error,
    properties: &[Property::RootCause],
    summary: "The host's home folder is mounted",
    why: "Your home folder holds every login, key and browser session that you have, and all your \
        other projects. Read-only access gives them all away.",
    fix: "Mount the one folder that the task needs.",
    container_fix: ContainerFix::Same,
    details: "Reported for the home folder however its path is written, a folder above it, and all \
        of `~/.config`.",
    cases: r#"
        error: mount "~" at="/home/me"
        error: mount "/Users" at="/u"
        error: mount "$HOME/.config/" at="/c"
        error: mount "~/.." at="/h"
        error: mount "../.." at="/up"
        error: devcontainer: "mounts": ["type=bind,source=${localEnv:HOME}${localEnv:USERPROFILE},target=/host"]
        error: service: volumes: ["${HOME}:/host:ro"]
        passes: mount "~/src/library" at="/library"
        passes: keep "~"
        passes: devcontainer: "mounts": ["type=volume,source=home,target=/home/dev"]
        passes: service: volumes: ["~/src/library:/library"]
    "#,
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    hits.extend(cx.reach.folders.iter().filter_map(|path| Some(super::broad(path, path.to.home?))));
}
