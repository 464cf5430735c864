use envc_schema::{FileKind, Patterns};

use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "protection-ineffective",
    severity: Error,
    properties: &[Property::GrantsNothing],
    summary: "A declared protection has no effect",
    why: "A reviewer who reads this line believes that the path is safe, and it is not.",
    fix: "Name a real, existing path, and remove any other mount of it, or use `mode=clone`.",
    container_fix: ContainerFix::All("Remove the second mount, or make it read-only as well."),
    details: "A bind is protected by mounting over what exists at the start. So with `mode=bind`, \
        `protect` fails for a wildcard, a link or a missing path, and `hide` for a link. In any \
        mode it is reported when another mount bypasses `protect`, `hide`, `only` or a read-only \
        mount, when a `!` cancels a named path, and when a `!` in `only` has no effect. In a \
        devcontainer, a mount that is written as an object loses its `readonly`.",
    cases: r#"
        error: workspace mode=bind { protect "packages/*/.vscode" }
            --- packages/a/.vscode/settings.json
        error: workspace mode=bind { protect ".vscode" }
        error: workspace mode=bind { hide "data" }
            --- data -> real
            --- real/a
        error: workspace { hide "private" }
            mount "." at="/src"
            --- private/notes
        error: workspace { hide "private" }
            mount ".git" at="/git"
        error: workspace { only "src" }
            mount "." at="/all"
        error: workspace { only "src" "!src/private" }
        error: mount "docs" at="/docs"
            mount "." at="/src" writable=#true
        error: workspace { hide "private" "!priv*" }
        error: devcontainer: "mounts": [{ "type": "bind", "source": "/srv/data", "target": "/data", "readonly": true }]
        error: service: volumes: [".:/src", "./conf:/conf:ro"]
        passes: workspace { protect "packages/*/.vscode" }
        passes: workspace mode=bind { protect ".vscode"; hide "**/.env" }
            --- .vscode/settings.json
        passes: workspace mode=bind
            mount ".git" at="/workspace/.git"
        passes: workspace { protect "docs" }
            mount "docs" at="/docs"
            --- docs/a
        passes: workspace { only "src/*" "!src/private" }
        passes: devcontainer: "workspaceMount": "type=bind,source=${localWorkspaceFolder},target=/src",
            "mounts": ["type=bind,source=${localWorkspaceFolder}/.git,target=/src/.git,readonly"]
        passes: service: volumes: [".:/src", "./conf:/src/conf:ro"]
    "#,
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    let workspace = &cx.environment.workspace;
    let compiled =
        [&workspace.only, &workspace.hide, &workspace.protect].map(|it| Patterns::of(it));
    let [Ok(only), Ok(hide), Ok(protect)] = compiled else {
        let message = "the workspace's patterns do not compile";
        return hits.push(Hit::new(cx.environment.name.span, message));
    };
    for (verb, patterns, together) in
        [("protect", &workspace.protect, protect), ("hide", &workspace.hide, hide)]
    {
        for pattern in patterns.iter().filter(|pattern| !pattern.starts_with('!')) {
            if is_wildcard(pattern) || together.may_cover(&place(".").join(pattern).parts) {
                hits.extend(check_pattern(cx, verb, pattern));
            } else {
                let hit =
                    Hit::new(pattern.span, format!("a later `!` cancels `{}`", pattern.value));
                hits.push(hit.on(&pattern.value).help("Remove one of the two patterns."));
            }
        }
    }
    for pattern in &workspace.only {
        let Some(path) = pattern.strip_prefix('!') else { continue };
        let parts = place(path.trim_start_matches('/')).join("..").parts;
        if only.may_cover(&parts) {
            let message = "`!` cannot exclude a path from a folder that `only` includes";
            let hit = Hit::new(pattern.span, message).on(&pattern.value);
            hits.push(hit.help("Move it to `hide`, without the `!`."));
        }
    }
    // A mount of the whole shows all that is left out, and so does git's history.
    if let Some(pattern) = workspace.only.iter().chain(&workspace.hide).next() {
        let objects = cx.git().map(|git| git.common.join("objects"));
        let whole = (!workspace.only.is_empty()).then_some(&workspace.source.value);
        for target in whole.into_iter().chain(&objects) {
            for route in cx.binds.routes(target) {
                if !route.is_partial && !is_part_of_workspace(cx, &route) {
                    hits.push(bypassed(pattern.span, &pattern.value, &route, Edge::Reads));
                }
            }
        }
    }
    for span in cx.each(|container| &container.dropped_read_only) {
        let hit =
            Hit::new(*span, "this mount is marked read-only, but the runtime makes it writable");
        hits.push(hit.help("Write the mount as a string: `type=bind,source=…,target=…,readonly`."));
    }
    // A Compose secret is read-only by nature, and not because someone meant to protect it.
    let is_declared = |at: &str| !at.starts_with("/run/secrets/");
    for bind in cx.binds.all.iter().filter(|bind| !bind.writable && is_declared(&bind.at)) {
        for route in cx.binds.writable(&bind.absolute).filter(|route| !route.is_partial) {
            hits.push(bypassed(bind.cause, &bind.written.to_string(), &route, Edge::Writes));
        }
    }
}

fn check_pattern(cx: &Context, verb: &str, pattern: &Spanned<String>) -> Option<Hit> {
    let workspace = &cx.environment.workspace;
    let root = cx.checkout.resolve(&workspace.source);
    if cx.binds.routes(&root).is_empty() {
        return None;
    }
    let found = matches(cx, &root, pattern);
    if workspace.mode.value == WorkspaceMode::Bind {
        let name = &pattern.value;
        let hit = |fault: &str| Some(Hit::new(pattern.span, format!("`{name}` {fault}")).on(name));
        if found.iter().any(|path| cx.checkout.resolve(path) != *path) {
            return hit("is a symbolic link, and its target stays accessible");
        } else if verb == "protect" && is_wildcard(pattern) {
            return hit("cannot cover files that the agent creates later in a bind");
        } else if verb == "protect" && found.is_empty() && cx.checkout.can_see(&root) {
            return hit("does not exist, so the agent can create it");
        }
    }
    let routes = found.iter().flat_map(|path| cx.binds.routes(path));
    let route = routes
        .filter(|route| !route.bind.is_workspace)
        .find(|route| verb == "hide" || route.writable)?;
    let edge = if verb == "hide" { Edge::Reads } else { Edge::Writes };
    Some(bypassed(pattern.span, pattern, &route, edge))
}

/// The existing paths that a pattern matches.
fn matches(cx: &Context, root: &HostPath, pattern: &Spanned<String>) -> Vec<HostPath> {
    if !is_wildcard(pattern) && pattern.trim_end_matches('/').contains('/') {
        return Vec::from_iter(Some(root.join(pattern)).filter(|path| cx.checkout.exists(path)));
    }
    let mut found = Vec::new();
    // It has compiled as a part of its list.
    let Ok(patterns) = Patterns::of(std::slice::from_ref(pattern)) else { return found };
    cx.checkout.walk(root, |path, kind| {
        let is_match =
            patterns.matches(path.parts[root.parts.len()..].join("/"), kind != FileKind::File);
        found.extend(is_match.then(|| path.clone()));
        !is_match && ![".git", "node_modules"].contains(&file_name(path).as_str())
    });
    found
}

fn is_wildcard(pattern: &str) -> bool {
    pattern.contains(['*', '?', '['])
}

/// A bound workspace has its `.git` anyway, unless its own patterns say otherwise.
fn is_part_of_workspace(cx: &Context, route: &Route) -> bool {
    let workspace = &cx.environment.workspace;
    workspace.mode.value == WorkspaceMode::Bind && is_within(&route.bind.at, &workspace.at)
}

fn bypassed(span: Span, subject: &str, route: &Route, edge: Edge) -> Hit {
    Hit::new(span, format!("a second mount bypasses the limit on `{subject}`"))
        .on(subject)
        .see(route.bind.cause, "this mount bypasses it")
        .then(edge, &route.guest)
}
