use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "confinement-disabled",
    severity: Warning,
    properties: &[],
    summary: "Seccomp, AppArmor or SELinux does not confine the guest",
    why: "These filters keep the guest away from the rarely used parts of the kernel, where most \
        escapes begin.",
    fix: "Remove `seccomp unconfined`.",
    container_fix: ContainerFix::All("Remove it, or use a profile that adds only what is needed."),
    details: "Reported when seccomp, AppArmor or the masking of system paths is unconfined, and \
        when SELinux labels are off. A profile of your own is a note, since it is not read.",
    cases: r#"
        warning: privileges { seccomp unconfined }
        warning: devcontainer: "features": { "ghcr.io/devcontainers/features/rust:1": {} }
        warning: devcontainer: "securityOpt": ["label=disable"]
        warning: service: security_opt: ["apparmor:unconfined"]
        note: service: security_opt: [seccomp=profile.json]
        passes: isolation vm; privileges { seccomp unconfined }
        passes: privileges { capability CHOWN }
        passes: devcontainer: "securityOpt": ["no-new-privileges"]
        passes: service: security_opt: ["apparmor=docker-default"]
    "#,
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    for option in cx.each(|container| &container.security_options) {
        let Some((name, value)) = option.split_once('=') else { continue };
        let span = option.span;
        let hit = match (name, value) {
            ("apparmor", "unconfined") => off(span, "AppArmor"),
            ("systempaths", "unconfined") => {
                super::holds(span, "the masked parts of `/proc` and `/sys`")
            }
            ("label", "disable" | "type:spc_t" | "type:unconfined_t") => off(span, "SELinux"),
            ("apparmor" | "seccomp", _) if !["docker-default", "builtin"].contains(&value) => {
                let message = format!("the {name} profile is not the default, and was not read");
                let help = "Check that it refuses all that the default does.";
                Hit::new(span, message).severity(Note).help(help)
            }
            _ => continue,
        };
        hits.push(hit.on(name));
    }
    hits.extend(super::held(cx, |privilege| *privilege == Privilege::SeccompUnconfined));
}

fn off(span: Span, what: &str) -> Hit {
    Hit::new(span, format!("{what} does not confine the agent"))
        .then(Edge::Holds, format!("all that {what} would refuse"))
}
