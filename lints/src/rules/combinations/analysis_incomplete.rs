use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "analysis-incomplete",
    severity: Warning,
    properties: &[],
    summary: "Something that could change the verdict was not checked",
    why: "envc could not look at this, so the absence of other findings does not show that it is \
        safe.",
    fix: "Write the path out in full, or make it readable.",
    container_fix: ContainerFix::Same,
    details: "Reported for a variable in a mount's source; for a file or folder that a rule needed \
        and could not read in full; for a damaged lock; for a Feature, Dockerfile, include, \
        `env_file` or `runArgs` flag that was not read; and for a firewall script that was not \
        found, is not understood or runs only under a condition. A writable mount under `~` is a \
        note, because envc does not look inside it. So is the label of a devcontainer's image, a \
        `USER` that the base image names, and in a script, an env file that is absent or a \
        variable deep in a folder of the script's own.",
    cases: r#"
        warning: mount "$DATASETS/images" at="/data"
        warning: mount "~/$PROJECT" at="/data"
        warning: mount "loop" at="/data"
            --- loop -> loop
        note: devcontainer: "image": "registry.example/dev"
        note: mount "~/results" at="/out" writable=#true
        warning: mount "$SSH_AUTH_SOCK/.." at="/ssh"
        warning: mount "%USERPROFILE%/data" at="/data"
        warning: image { debian trixie }
            --- envc.lock
            <<<<<<< ours
        warning: devcontainer: "postStartCommand": "sudo /opt/firewall.sh"
        warning: firewall: exec filterctl apply
        warning: service: build: .
        note: dockerfile: FROM registry.example/dev
            USER $BASE_USER
        warning: service: volumes: ["${DATA}:/data"]
        warning: devcontainer: "capAdd": ["NET_ADMIN"],
            "build": { "dockerfile": "Dockerfile" },
            "postCreateCommand": "./lock.sh"
            --- .devcontainer/Dockerfile
            FROM scratch
            --- lock.sh
            if [ -n "$LOCKED" ]; then
              iptables -P OUTPUT DROP
            fi
        passes: mount "$HOME/datasets" at="/data"
        passes: mount "/home/$USER/datasets" at="/data"
        passes: env GREETING="$USER"
        passes: dockerfile: FROM registry.example/dev
            USER dev
        passes: service: build: .
            labels: { owner: "${OWNER}" }
            --- Dockerfile
            FROM scratch
        passes: devcontainer: "name": "${localEnv:USER}",
            "build": { "dockerfile": "Dockerfile" }
            --- .devcontainer/Dockerfile
            FROM scratch
        passes: devcontainer: "capAdd": ["NET_ADMIN"],
            "build": { "dockerfile": "Dockerfile" },
            "postStartCommand": "sh start.sh"
            --- .devcontainer/Dockerfile
            FROM scratch
            --- start.sh
            if [ -n "$DEBUG" ]; then set -x; fi
            iptables -P OUTPUT DROP
    "#,
    check,
};

/// Variables whose meaning the rules know.
const KNOWN: &[&str] = &["SSH_AUTH_SOCK", "VSCODE_IPC_HOOK_CLI"];

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    for bind in &cx.binds.all {
        let Bind { written, source, at, .. } = bind;
        let hit =
            |fault: &str| Hit::new(bind.cause, format!("`{written}` {fault}")).on(written).on(at);
        let is_unknown = matches!(&source.anchor, Anchor::Variable(name) if !KNOWN.contains(&name.as_str()))
            || source.parts.iter().any(|part| part.contains('$') && part != "$UID")
            || source.escapes()
            || written.parts.iter().any(|part| part.contains('*') || part.matches('%').count() > 1);
        let is_unseen = !cx.checkout.can_see(&bind.absolute) && !cx.is_in_repository(bind);
        if is_unknown && cx.is_from(ContainerFormat::Launcher) && is_in_own_folder(source) {
            hits.push(hit("has a part that the script works out").severity(Note));
        } else if is_unknown {
            hits.push(hit("could be any path on the host"));
        } else if bind.writable && is_unseen {
            let help = "Make sure that it holds no repository, and nothing that the host runs.";
            let hit = hit("is writable, and what it holds was not looked at");
            hits.push(hit.severity(Note).help(help));
        }
    }
    for path in cx.checkout.unread() {
        let routes = cx.binds.routes(&path);
        if routes.is_empty() && cx.index > 0 && cx.container().is_some() {
            continue;
        }
        let span = routes.first().map_or(cx.environment.name.span, |route| route.bind.cause);
        let name = cx.name(&path);
        hits.push(Hit::new(span, format!("`{name}` could not be read in full")).on(name));
    }
    for unread in cx.each(|container| &container.unread) {
        // An unknown mount source is told above.
        let is_about_line = |hit: &Hit| hit.topic == Topic::Line && hit.severity.is_none();
        if !hits.iter().any(|hit| hit.span == unread.span && is_about_line(hit)) {
            let hit = Hit::new(unread.span, &unread.message).on(&unread.subject);
            // Nothing that the project can write shows an image's label, so it cannot clear this.
            let images = cx.each(|container| &container.build.images);
            let is_label = images.iter().any(|image| image.value == unread.subject);
            // `agent-is-root` tells of a user that is not known.
            let line = cx.sources.get(unread.span.file).text.get(unread.span.start..);
            let is_user = line.is_some_and(|line| line.starts_with("USER "));
            // Each user writes their own, and a script mostly passes it only if it is there.
            let is_local = cx.is_from(ContainerFormat::Launcher)
                && unread.message.starts_with("the env file ")
                && unread.message.ends_with("does not exist");
            let hit = if is_label || is_user || is_local { hit.severity(Note) } else { hit };
            hits.push(hit.help(sentence(&unread.help)).about(Topic::Inputs));
        }
    }
    let startup = &cx.service.startup;
    for (span, unread) in &startup.unread {
        let script = &unread.script;
        let message = format!("the firewall script `{script}` {}", unread.fault);
        let help = "Keep the script in the repository, `COPY` it into the image, and have it call \
            iptables, nft or ufw.";
        hits.push(Hit::new(*span, message).on(script).help(help));
    }
    if let Some(firewall) = startup.firewall.as_ref().filter(|it| it.is_conditional) {
        let message = "the firewall is set only under a condition, which may be false";
        let help = "Set the firewall unconditionally.";
        hits.push(Hit::new(firewall.span, message).on("firewall").help(help));
    }
    if let Some(Err(fault)) = &cx.services.lock {
        let Environment { name, image, .. } = cx.environment;
        let span = image.base.as_ref().map_or(name.span, |base| base.span);
        let message = format!("`envc.lock` was not read, because {fault}");
        let help = "Restore it from version control, or write a new one with `envc lock --update`.";
        hits.push(Hit::new(span, message).on("envc.lock").help(help));
    }
}

/// Whether a path starts with two plain names in a hidden folder, as in `~/.box/projects/$NAME`.
fn is_in_own_folder(path: &HostPath) -> bool {
    let is_plain = |part: &String| !part.contains(['$', '*', '%']);
    path.anchor == Anchor::Home
        && !path.escapes()
        && matches!(&path.parts[..], [a, b, ..] if a.starts_with('.') && is_plain(a) && is_plain(b))
}

fn sentence(clause: &str) -> String {
    let (first, rest) = clause.split_at(clause.ceil_char_boundary(1));
    format!("{}{}.", first.to_uppercase(), rest.trim_end_matches('.'))
}
