use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "mount-home",
    severity: Error,
    properties: &[Property::RootCause],
    summary: "The host's home folder is mounted",
    why: "A home holds every login, key and browser session that you have, and all your other \
        projects. Read-only access gives them all away.",
    fix: "Mount the one folder that the task needs.",
    container_fix: ContainerFix::Same,
    details: "Reported for the home in any spelling, a folder above it, and all of `~/.config`.",
    fires: &[
        (Error, r#"mount "~" at="/home/me""#),
        (Error, r#"mount "/Users" at="/u""#),
        (Error, r#"mount "$HOME/.config/" at="/c""#),
        (Error, r#"mount "~/.." at="/h""#),
        (Error, r#"mount "../.." at="/up""#),
        (
            Error,
            r#"devcontainer: "mounts": ["type=bind,source=${localEnv:HOME}${localEnv:USERPROFILE},target=/host"]"#,
        ),
        (Error, r#"service: volumes: ["${HOME}:/host:ro"]"#),
    ],
    passes: &[
        r#"mount "~/src/library" at="/library""#,
        r#"keep "~""#,
        r#"devcontainer: "mounts": ["type=volume,source=home,target=/home/dev"]"#,
        r#"service: volumes: ["~/src/library:/library"]"#,
    ],
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    hits.extend(cx.reach.folders.iter().filter_map(|path| Some(super::broad(path, path.to.home?))));
}
