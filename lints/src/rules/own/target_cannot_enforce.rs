use crate::rules::prelude::*;
use crate::{Cell, Shortfall, Target};

pub(crate) const RULE: Rule = Rule {
    id: "target-cannot-enforce",
    severity: Error,
    properties: &[],
    summary: "A written restriction cannot be enforced",
    why: "A reviewer assumes that a written restriction holds, so envc never weakens one without \
        saying so.",
    fix: "Remove what defeats the restriction, or the restriction itself.",
    container_fix: ContainerFix::Same,
    details: "`check` reports what no runtime can enforce: read-only mounts, `protect` and \
        `hide` of a bind with the right to mount; `resources` in a privileged guest; \
        a record of connections on the host's network; and limits on requests at the \
        SSH port. With `isolation vm` the host enforces the mounts, `cpus` and `memory`, and records \
        reads, but an agent that owns the VM can lift `processes` and `shm`, and hide commands. \
        `build --target bundle` reports a user that this machine cannot \
        map, as a warning if that user is only the default. `run` reports a limit on \
        `cpus`, or on root's `processes`, for which the machine gives no cgroup. No waiver clears those two. \
        `run` and `emit` also report each promise that their target lacks in the book's table of targets.",
    cases: r#"
        error: mount "~/data" at="/data"
            privileges { capability SYS_ADMIN }
        error: resources memory="4GiB"
            privileges { privileged }
        error: audit network=#true
            privileges { namespace network=host }
        error: isolation vm; user root; resources processes=100
        error: isolation vm; privileges { privileged }; audit commands=#true
        error: network { allow "git.example" port=22 git=fetch }
        error: network { allow "git.example" port=22 git=push }
        passes: mount "~/data" at="/data"
            resources memory="4GiB"
        passes: privileges { privileged }
        passes: isolation vm
            privileges { privileged }
            mount "~/data" at="/data"
            resources memory="4GiB"
        passes: isolation vm; resources processes=100
        passes: isolation vm; user root; audit reads=#true
        passes: network { allow "git.example" git=fetch }
    "#,
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    if cx.container().is_some() {
        return;
    }
    check_target(cx, hits);
    let Environment { workspace, resources, audit, .. } = cx.environment;
    let mut defeats = |cause: Option<_>, restriction: Option<_>, message: &str| {
        if let Some((cause, restriction)) = Option::zip(cause, restriction) {
            hits.push(Hit::new(cause, message).see(restriction, "this cannot be enforced"));
        }
    };
    let granted = |wanted: Privilege| {
        cx.reach.privileges.iter().find(|path| *path.to == wanted).map(|path| path.cause)
    };
    let privileged = granted(Privilege::Privileged);
    let capable = |name: &str| granted(Privilege::Capability(name.into()));
    let may_mount = privileged.or(capable("SYS_ADMIN")).or(capable("ALL"));
    let is_bound = workspace.mode.value == WorkspaceMode::Bind;
    let covers = workspace.protect.iter().chain(&workspace.hide).filter(|_| is_bound);
    let read_only = cx.binds.all.iter().filter(|bind| !bind.writable).map(|bind| bind.cause);
    let mounted = read_only.chain(covers.map(|pattern| pattern.span)).next();
    defeats(may_mount, mounted, "a guest that can mount can undo what its mounts forbid");
    let limit = (resources.cpus.as_ref().map(|cpus| cpus.span))
        .or(resources.memory.as_ref().map(|memory| memory.span))
        .or(resources.processes.as_ref().map(|processes| processes.span));
    defeats(privileged, limit, "a privileged guest can lift its own resource limits");
    let asked = |flag: &Option<Spanned<bool>>| {
        flag.as_ref().filter(|flag| flag.value).map(|flag| flag.span)
    };
    let owner = cx.environment.owns_its_vm();
    let inner = (resources.processes.as_ref().map(|processes| processes.span))
        .or(resources.shm.as_ref().map(|shm| shm.span));
    defeats(owner, inner, "root in a VM can lift the limits on processes and shared memory");
    defeats(owner, asked(&audit.commands), "root in a VM can keep commands out of the log");
    let recorded = asked(&audit.network);
    defeats(cx.host_network(), recorded, "connections on the host's network cannot be recorded");
    for reach::Path { cause, to, .. } in &cx.reach.connections {
        if to.port == Port::Number(22) && crate::hosts::is_inspected(to) {
            let hit = Hit::new(*cause, "the gateway cannot see into SSH to limit its requests");
            hits.push(hit.on(&to.host).help("Reach the host over HTTPS."));
        }
    }
}

fn check_target(cx: &Context, hits: &mut Vec<Hit>) {
    let (promises, default) = (&cx.service.grants.promises, cx.environment.name.span);
    for target in Target::ALL {
        for Shortfall { span, message, topic, cell } in target.shortfalls(promises, default) {
            // Nobody reviewed a default as a promise.
            let severity =
                if cell == Cell::NeedsWaiver && span != default { Error } else { Warning };
            let is_latent =
                cell == Cell::Refused || cx.target.is_none_or(|it| it.name != target.name);
            let hit = Hit::new(span, message).on(topic.name).help(topic.help).severity(severity);
            hits.push(Hit { is_latent, ..hit });
        }
    }
}
