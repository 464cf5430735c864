use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "policy-unused",
    severity: Warning,
    properties: &[Property::GrantsNothing],
    summary: "A policy file applies to nothing",
    why: "A reviewer assumes that its limits apply, but nothing is checked against them.",
    fix: "Keep the policy in `envc.policy.kdl` at the root of the git repository, or name it with \
        `--policy` or `ENVC_POLICY`.",
    container_fix: ContainerFix::Same,
    details: "Reported for an `envc.policy.kdl` beside or above a definition that it does not \
        apply to, as in a subfolder or where there is no git repository. `check` also reports each \
        other policy file that it finds and that is not in force, and a repository's policy with \
        nothing to apply to. It is a note for a policy file with another name that you pass to \
        `check`. To keep such a file for use elsewhere, waive this in the repository's policy, \
        with `file=`.",
    cases: r#"
        warning: devcontainer: "name": "shop"
            --- .devcontainer/envc.policy.kdl
            envc 1
            policy { forbid runtime-socket }
        passes: devcontainer: "name": "shop"
            --- policy { forbid runtime-socket }
    "#,
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    let Some(file) = cx.definition.files.first() else { return };
    if cx.index > 0 && cx.container().is_some() {
        return;
    }
    let root = cx.checkout.root();
    // With no repository, nothing says how far up the project goes.
    let has_repository = cx.checkout.exists(&root.join(".git"));
    for folder in cx.sources.get(*file).path.ancestors().skip(1) {
        let policy = folder.join("envc.policy.kdl");
        let path = HostPath::from_absolute(&policy);
        if HostPath::from_absolute(folder) == *root {
            if has_repository {
                break;
            }
        } else if !cx.policies.files.contains(&policy) && cx.checkout.exists(&path) {
            let name = cx.name(&path);
            let message = format!("the policy `{name}` does not apply here");
            hits.push(Hit::new(cx.environment.name.span, message).on(name).about(Topic::Inputs));
        }
    }
}
