use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "mount-beyond-repo",
    severity: Warning,
    summary: "A mount takes in more than this repository",
    why: "The folder holds other projects, with their code, their untracked secrets and their \
        git hooks.",
    fix: "Narrow the source to this repository, or mount the one other repository that is \
        needed, read-only.",
    details: "Reported when the source is above the repository's root, or has other repositories \
        directly inside it.",
    fires: &[
        (Warning, r#"mount ".." at="/projects""#),
        (Warning, r#"mount "~/src" at="/projects""#),
        (
            Warning,
            r#"mount "/srv" at="/srv"
--- /srv/billing/.git/HEAD"#,
        ),
    ],
    passes: &[
        r#"mount "docs/.." at="/src"
--- lib/.git"#,
        r#"mount "../reference" at="/reference"
--- ../reference/.git/HEAD"#,
    ],
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    for bind in cx.binds.all.iter().filter(|bind| !cx.is_in_repository(bind)) {
        if contains(&bind.source, &cx.root) {
            hits.push(super::broad(bind, "a folder above this repository"));
        } else if !cx.other_repositories(bind).is_empty() {
            hits.push(super::broad(bind, "a folder of other repositories"));
        }
    }
}
