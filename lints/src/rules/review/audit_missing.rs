use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "audit-missing",
    severity: Warning,
    properties: &[],
    summary: "What the agent does is not recorded",
    why: "Without a record that the agent cannot touch, nobody can say afterwards what it ran or \
        where it connected.",
    fix: "Leave `commands` and `network` on, and keep envc's state folder out of writable mounts.",
    container_fix: ContainerFix::All(
        "Keep logging on, and send it to a place that the agent cannot write.",
    ),
    details: "Reported for `commands=#false` or `network=#false`, and when `~/.local/state/envc` \
        is writable. In other formats it is reported when logging is off, and is otherwise a note, \
        because those formats cannot ask for such a log.",
    cases: r#"
        warning: audit network=#false
        warning: mount "~/.local/state" at="/state" writable=#true
        note: devcontainer: "name": "shop"
        warning: service: logging: { driver: none }
        passes: audit reads=#false
        passes: dockerfile: FROM registry.example/dev
            USER dev
    "#,
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    if let Some(span) = cx.container().and_then(|container| container.no_logging) {
        let message = "logging is off, so not even the agent's output is recorded";
        hits.push(Hit::new(span, message).on("logging"));
    } else if cx.is_started_container() {
        let message = "the agent's commands and connections are not recorded";
        let hit = Hit::new(cx.environment.name.span, message).severity(Note).about(Topic::Audit);
        hits.push(hit.help("Record them outside the container, such as in the log of a proxy."));
    }
    let Audit { commands, network, .. } = &cx.environment.audit;
    for (key, what, flag) in
        [("commands", "commands", commands), ("network", "connections", network)]
    {
        if let Some(flag) = flag.as_ref().filter(|flag| !flag.value) {
            hits.push(Hit::new(flag.span, format!("the agent's {what} are not recorded")).on(key));
        }
    }
    let state = place("~/.local/state/envc");
    hits.extend(cx.writes(&state, "which holds its log and its approvals", "envc"));
}
