use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "analysis-incomplete",
    severity: Warning,
    summary: "Something that could change the verdict was not checked",
    why: "envc could not look at this, so the absence of other findings does not show that it \
        is safe.",
    fix: "Write the path out in full, or make it readable.",
    details: "Reported for a variable in a mount's source, for a file or folder that a rule needed \
        and could not read in full, for a devcontainer in a folder that is searched, and for \
        a limit on the image's age, which this version does not check. A writable mount \
        under `~` is a note.",
    fires: &[
        (Warning, r#"mount "$DATASETS/images" at="/data""#),
        (Warning, r#"mount "~/$PROJECT" at="/data""#),
        (
            Warning,
            r#"mount "loop" at="/data"
--- loop -> loop"#,
        ),
        (Warning, r#"image { max-age "14d" }"#),
        (Note, r#"mount "~/results" at="/out" writable=#true"#),
        (Warning, r#"mount "$SSH_AUTH_SOCK/.." at="/ssh""#),
        (Warning, r#"mount "%USERPROFILE%/data" at="/data""#),
    ],
    passes: &[
        r#"mount "$HOME/datasets" at="/data""#,
        r#"mount "/home/$USER/datasets" at="/data""#,
        r#"env GREETING="$USER""#,
    ],
    check,
};

/// Variables whose meaning the rules know.
const KNOWN: &[&str] = &["SSH_AUTH_SOCK", "VSCODE_IPC_HOOK_CLI"];

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    for bind in &cx.binds.all {
        let is_unknown = matches!(&bind.source.anchor, Anchor::Variable(name) if !KNOWN.contains(&name.as_str()))
            || bind.source.parts.iter().any(|part| part.contains('$') && part != "$UID")
            || bind.source.escapes()
            || bind
                .written
                .parts
                .iter()
                .any(|part| part.contains('*') || part.matches('%').count() > 1);
        if is_unknown {
            let message = format!("`{}` could be any path on the host", bind.written);
            hits.push(Hit::new(bind.cause, message).on(&bind.written).on(&bind.at));
        } else if bind.writable
            && !cx.checkout.can_see(&bind.absolute)
            && !cx.is_in_repository(bind)
        {
            let message =
                format!("`{}` is writable, and what it holds was not looked at", bind.written);
            let hit = Hit::new(bind.cause, message).on(&bind.written).on(&bind.at).severity(Note);
            hits.push(
                hit.help("Make sure that it holds no repository, and nothing that the host runs."),
            );
        }
    }
    for path in cx.checkout.unread() {
        let routes = cx.binds.routes(&path);
        let span = routes.first().map_or(cx.environment.name.span, |route| route.bind.cause);
        hits.push(
            Hit::new(span, format!("`{}` could not be read in full", cx.name(&path)))
                .on(cx.name(&path)),
        );
    }
    let limits = cx.policies.iter().flat_map(|policy| &policy.image_age_limit);
    for limit in limits.chain(&cx.environment.image.max_age) {
        let hit = Hit::new(limit.span, "this version of envc does not check an image's age")
            .on("image-age");
        hits.push(hit.help("Refresh the lock on a schedule with `envc lock --update`."));
    }
}
